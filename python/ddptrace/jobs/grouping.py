"""Groups files into jobs, by evidence alone. A shared folder, host or pid is not evidence."""

from __future__ import annotations

import hashlib
import os
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

from ddptrace.inputs.scan import Event, Source
from ddptrace.jobs import attachments, copies, ids, names, pods
from ddptrace.jobs.names import Name
from ddptrace.jobs.sets import Sets

Link = tuple[Source, Hashable]

_SHORTEST_ID = 3
_LOG_SUFFIXES = (".out", ".err", ".log")
# Containers hand out the same small pids every time.
_LARGE_PID = 10_000
_MOST_LAUNCHED = 1 << 16
# Two jobs seldom time out at the same sequence number, unless it is small.
_TELLING_SEQ_NUM = 100


@dataclass(frozen=True)
class Job:
    id: str
    key: str
    sources: list[Source]
    names: dict[Source, Name]
    copies: Sequence[Source] = ()
    """Files that only repeat its own, and are left out."""

    @property
    def subject(self) -> str:
        """What the names say besides a guessed id, which another job's may hold too."""
        return min((it.kin[1] for it in self.names.values() if it.kin), default="")


def group(
    sources: Sequence[Source],
    name: str | None,
    job_from: re.Pattern[str] | None,
    cluster: str,
    *,
    is_part: bool,
) -> list[Job]:
    """With `name`, all the sources are one job. `job_from` takes a job's id from a path.

    Files that do not look like logs are jobs only if there is nothing else. With `is_part`, there is.
    """
    parsed = {it: attachments.without_pid(it, names.parse(it, job_from)) for it in sources}
    repeated = copies.find(parsed)
    originals = repeated.originals
    parsed = pods.settle(ids.settle({source: it for source, it in parsed.items() if source not in originals}))
    if name is None:
        groups = _groups(parsed, repeated.merged, is_part=is_part)
        jobs = [_job(it, parsed, _job_id(it, parsed), cluster) for it in groups]
    else:
        jobs = [_job(list(parsed), parsed, name, cluster)] if parsed else []
    repeats = defaultdict(list)
    for copy, original in originals.items():
        repeats[original].append(copy)
    return [replace(job, copies=[it for own in job.sources for it in repeats.get(own, ())]) for job in jobs]


def _job_id(sources: Sequence[Source], parsed: dict[Source, Name]) -> str | None:
    own = [parsed[it] for it in sources if not attachments.is_attachment(it)] or [
        parsed[it] for it in sources
    ]
    if (pod := pods.named(own)) and not any(it.basis == "given" for it in own):
        return pod.job
    if job_id := next((it.job_id for it in own if it.job_id and not it.has_small_id), None):
        return job_id
    return own[0].job_id if len({it.job_id for it in own}) == 1 else None


def _groups(
    parsed: dict[Source, Name], merged: Sequence[Sequence[Source]], *, is_part: bool
) -> list[list[Source]]:
    sources = list(parsed)
    sets = Sets({source: _identity(it) for source, it in parsed.items()})
    sets.join_by((source, it.job_id) for source, it in parsed.items() if it.basis == "given")
    sets.join_by(pods.links(parsed))
    sets.join_by((source, own[0]) for own in merged for source in own)
    sets.join_by((source, key) for source, it in parsed.items() for key in _name_keys(it))
    sets.join_by(
        (source, ("ras", it.folder, it.kin if attachments.holds_only_stacks(source) else None))
        for source, it in parsed.items()
        if not source.dump and attachments.is_attachment(source)
    )
    sets.join_by((source, key) for source, it in parsed.items() for key in _dumps_of_ranks(source, it))
    for links in (_other_streams(parsed), _communicators(parsed), _processes(sources), _timeouts(parsed)):
        sets.join_by(links)
    sets.join_by(_namesakes(parsed, sets))
    groups = pods.without_strangers(sets.groups(), parsed)
    # A folder holds scripts and settings too.
    logs = [members for members in groups if any(_is_log(source, parsed[source]) for source in members)]
    return attachments.attach(logs if logs or is_part else groups, parsed, is_part=is_part)


def _identity(name: Name) -> tuple[str | None, str | None]:
    """Files that differ in a part of this are never one job."""
    if name.pod and not name.job_id:
        return (None if name.pod.is_job_guessed else name.pod.job), name.pod.namespace or None
    return (None if name.has_small_id else name.job_id), None


def clues(source: Source, name: Name) -> Iterator[Hashable]:
    """What `group` could join another file to this one by."""
    yield from _name_keys(replace(name, kin=None))
    if name.pod:
        yield pods.key(replace(name.pod, job=name.pod.likely_job))
    yield from (("pod", it) for it in ({name.pod.name} if name.pod else pods.prefixed(source)) if it)
    if name.job_id:
        yield "id", name.folder, name.job_id, name.family
    if number := name.kin[0] if name.kin else name.job_id:
        yield number if name.basis == "given" else (name.folder.parent, number, name.family)
    if not name.job_id or name.has_small_id:
        yield from filter(None, [_pattern(source, name)])
    yield from _dumps_of_ranks(source, name)
    yield from (gpu.comm_id for it in source.processes for gpu in it.gpus if gpu.comm_id)
    yield from ((name.folder, event.fields["seq"]) for event in _telling_timeouts(source))


def offers(source: Source, name: Name) -> Iterator[Hashable]:
    """Like `clues`, but each ties this file only to one that `seeks` it."""
    yield from (("process", it.host, it.pid) for it in source.processes if it.pid >= _LARGE_PID)
    yield from (("launcher", *it) for it in _launched(source))
    kind = "attachment" if attachments.is_attachment(source) else "log"
    yield from ((kind, folder) for folder in (name.folder, name.folder.parent))


def seeks(source: Source, name: Name) -> Iterator[Hashable]:
    yield from (("launcher", it.host, it.pid) for it in source.processes if it.pid >= _LARGE_PID)
    yield from (("process", *it) for it in _launched(source))
    if attachments.is_attachment(source):
        yield from (("log", folder) for folder in (name.folder, name.folder.parent))
    else:
        yield "attachment", name.folder


def _is_log(source: Source, name: Name) -> bool:
    return bool(
        source.input.named
        or source.is_telling
        or name.job_id
        or name.pod
        or name.file.endswith(_LOG_SUFFIXES)
    )


def _name_keys(name: Name) -> Iterator[Hashable]:
    yield "stem", name.folder, name.stem
    if name.kin:
        yield "kin", name.folder, name.kin
    if name.attempt is not None and (run_id := name.stem.rpartition("_")[0]) not in ("", "none"):
        yield "run", name.folder.parent, run_id


def _dumps_of_ranks(source: Source, name: Name) -> Iterator[Hashable]:
    """Each rank's own stderr, where all that ties them together is that they hold stacks."""
    pattern, count = re.subn(r"(?i)rank[-_]?\d+", "rank", name.file) if source.last_stack_line else ("", 0)
    if count and any(it.is_a("stack") for it in source.events):
        yield "stacks", name.folder, pattern


def _other_streams(parsed: dict[Source, Name]) -> Iterator[Link]:
    """One id in neighbouring folders, such as out/ and err/. A name that repeats there is another job's."""
    named = [(source, it) for source, it in parsed.items() if it.job_id and it.kin]
    if len({it.folder for _, it in named}) < 2:
        return
    counts = Counter((it.folder.parent, it.file) for _, it in named)
    doubled = {(it.folder.parent, it.job_id) for _, it in named if counts[it.folder.parent, it.file] > 1}
    folders = Counter(key for key, _ in {((it.folder.parent, it.kin), it.folder) for _, it in named})
    for source, it in named:
        if folders[it.folder.parent, it.kin] > 1 and (it.folder.parent, it.job_id) not in doubled:
            yield source, (it.folder.parent, ids.folder_subject(source, it), it.kin)


def _communicators(parsed: dict[Source, Name]) -> Iterator[Link]:
    # Under NCCL_COMM_ID every job has the same id. It shows as one rank held by two processes, or under two ids.
    holders, numbers = defaultdict(set), defaultdict(set)
    for source, name in parsed.items():
        for process in source.processes:
            for gpu in process.gpus:
                holders[gpu.comm_id, gpu.rank].add((process.host, process.pid))
                numbers[gpu.comm_id, gpu.rank].update([name.job_id] if name.job_id else [])
    reused = {comm_id for kind in (holders, numbers) for (comm_id, _), own in kind.items() if len(own) > 1}
    for source in parsed:
        for comm_id in {comm_id for process in source.processes for comm_id in process.comm_ids} - reused:
            yield source, comm_id


def _processes(sources: Sequence[Source]) -> Iterator[Link]:
    """A launcher's log, and the NCCL files of the very processes that it names."""
    writers = defaultdict(list)
    for source in sources:
        for process in source.processes:
            writers[process.host, process.pid].append(source)
    for source in sources:
        found: dict[int, list[Source]] = defaultdict(list)
        for host, pid in _launched(source):
            found[pid] += writers.get((host, pid), ())
        for pid, others in found.items():
            if len(others) == 1:
                yield from ((member, (source, pid)) for member in (source, *others))


def _launched(source: Source) -> Iterator[tuple[str, int]]:
    """The processes that a launcher may mean: it gives a host for only some of its pids."""
    named = [it for it in source.events if it.is_a("torchrun") and "pid" in it.fields]
    hosts = {it.origin.host.split(".")[0] for it in named if it.origin.host}
    pids = {it.number("pid") or 0 for it in named} - {process.pid for process in source.processes}
    if len(hosts) * len(pids) <= _MOST_LAUNCHED:
        yield from product(sorted(hosts), sorted(pid for pid in pids if pid >= _LARGE_PID))
    else:
        yield from {(it.origin.host.split(".")[0], it.number("pid") or 0) for it in named if it.origin.host}


def _timeouts(parsed: dict[Source, Name]) -> Iterator[Link]:
    """Files of one folder in which different ranks time out at the same, advanced collective."""
    waiters = defaultdict(list)
    for source, name in parsed.items():
        for event in _telling_timeouts(source):
            waiters[name.folder, event.fields["seq"]].append((source, event.origin.rank))
    for key, found in waiters.items():
        # Two launchers that each begin at the same rank belong to two jobs.
        sources = {source for source, _ in found}
        bases = [base for source in sources for base in _bases(source)]
        if len({rank for _, rank in found}) == len(set(found)) and len(set(bases)) == len(bases):
            yield from ((source, key) for source, _ in found)


def _telling_timeouts(source: Source) -> Iterator[Event]:
    for event in source.events:
        is_timeout = event.is_a("watchdog_timeout") and event.origin.rank is not None
        if is_timeout and (event.number("seq") or 0) >= _TELLING_SEQ_NUM:
            yield event


def _bases(source: Source) -> set[int]:
    entries = [event.origin for event in source.events if event.is_a("summary_entry")]
    return {(it.rank or 0) - (it.local_rank or 0) for it in entries}


def _namesakes(parsed: dict[Source, Name], sets: Sets[Source, str]) -> Iterable[Link]:
    """Files without ids that one pattern named, such as `nccl.%h.%p.log`, and whose ranks fit together."""
    patterns = defaultdict(list)
    for source, name in parsed.items():
        if not sets.values(source)[0] and (pattern := _pattern(source, name)):
            patterns[pattern].append(source)
    links: list[Link] = []
    for key, members in patterns.items():
        gpus = {
            (it.host, it.pid, gpu.device, gpu.rank)
            for source in members
            for it in source.processes
            for gpu in it.gpus
        }
        ranks = [rank for *_, rank in gpus if rank is not None]
        is_one_host = len({host for host, *_ in gpus}) == 1 and len(
            {device for _, _, device, _ in gpus}
        ) == len(gpus)
        if len(set(ranks)) == len(ranks) and (len(gpus) <= key[2] or is_one_host):
            links += [(source, key) for source in members]
    return links


def _pattern(source: Source, name: Name) -> tuple[Path, str, int] | None:
    real = [process for process in source.processes if process.gpus]
    if not real or any(process.comm_ids for process in real):
        return None
    pattern = name.stem.replace(real[-1].host, "%h").replace(str(real[-1].pid), "%p")
    pattern = re.sub(r"(?i)(rank|node|worker|host|task)[-_.]?\d+", r"\1%n", pattern)
    return name.folder, pattern, max(gpu.nranks for it in real for gpu in it.gpus)


def _job(sources: list[Source], parsed: dict[Source, Name], job_id: str | None, cluster: str) -> Job:
    own = {source: parsed[source] for source in sources}
    # A job keeps its key when its dumps appear.
    logs = [name for source, name in own.items() if not attachments.is_attachment(source)] or list(
        own.values()
    )
    bearers = [name for name in logs if job_id and name.job_id == job_id]
    folder = Path(os.path.commonpath({name.folder for name in bearers or logs}))
    where = str(folder / min(name.family for name in bearers)) if bearers else str(folder)
    if (pod := pods.named(logs)) and pod.job == job_id:
        # It stays as pods come and go.
        where = f"pods {pod.home} {pod.namespace} {pod.group if pod.is_job_guessed else ''}"
    elif len(sources) == 1 and sources[0].piped and not sources[0].input.archive:
        # A pipe has no place, so all of its text tells one job from the next.
        where, job_id = f"pipe {sources[0].piped.digest}", job_id or "stdin"
    if job_id is None:
        stems = {name.stem for name in logs}
        job_id = min(stems) if len(stems) == 1 else folder.name or min(stems)
        if job_id.isdecimal() and len(job_id) < _SHORTEST_ID:
            # Kubernetes calls every container's file 0.log.
            job_id = "/".join([*folder.parts[-2:], job_id]).lstrip("/")
        # One folder may hold several such jobs.
        where += f"/{min(stems)}"
    key = hashlib.sha256(f"{cluster}\0{job_id}\0{where}".encode(errors="replace")).hexdigest()[:16]
    if not bearers and names.is_nameless(job_id) and job_id in {it.stem for it in logs}:
        job_id = "/".join(filter(None, [names.telling_folder(folder), job_id]))
    return Job(job_id, key, sources, own)
