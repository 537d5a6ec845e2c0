"""What single lines say about who is who. `roster` joins these hints into ranks."""

from __future__ import annotations

import re
import signal
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from functools import lru_cache

from ddptrace.catalogue import UNKNOWN_ERROR
from ddptrace.inputs import scan
from ddptrace.inputs.scan import Event, Origin
from ddptrace.jobs import restarts
from ddptrace.jobs.runs import Attempt, Run
from ddptrace.model import Culprit
from ddptrace.wording.patterns import lazy

_SYSLOG = lazy(r"\d\d:\d\d:\d\d\S* (\S+) kernel:")
_SIGNAL_WORDS = {
    "Killed": 9,
    "Terminated": 15,
    "Segmentation fault": 11,
    "Bus error": 7,
    "Aborted": 6,
    "Illegal instruction": 4,
    "Floating point exception": 8,
    "Interrupt": 2,
    "Hangup": 1,
}
_RANK_IN_NAME = lazy(r"(?i)(?<!local)(?<!local[-_])(?<!node)(?<!node[-_])rank[-_]?(\d{1,6})(?!\d)")
_USUAL_HOST = 8
_SUBJECTS = {"host", "pid", "rank", "worker"}
_NAMES_RANK = lazy(
    r"(?:rror|ailed|xception|nan)\b[^:]{0,60} on rank (\d{1,6})\b|(?:^|[:\]] ?)Rank (\d{1,6})[,:] "
)


@dataclass(eq=False, slots=True)
class Rank:
    """One participant of the job, a process on one GPU, or as much of one as a line names."""

    rank: int | None = None
    host: str | None = None
    pid: int | None = None
    device: int | None = None
    local_rank: int | None = None
    task: int | None = None
    bus_id: int | None = None
    exit_code: int | None = None
    stopped: bool = False
    """Whether its launcher found it alive and sent it a signal."""
    launched: bool = False
    """Whether its launcher's output is among the logs, and so its own stderr too."""
    alias: str | None = None
    """A wrapper's name for its host. It joins nothing, since the host may call itself otherwise."""
    node: Hashable = None
    """What a local rank or a pid without a host is unique within."""
    worker: str | None = None
    """A server's name for it."""

    def culprit(self) -> Culprit:
        return Culprit(self.rank, self.host, self.pid, self.device, self.worker)


@lru_cache(maxsize=1 << 14)
def is_address(host: str) -> bool:
    return bool(re.fullmatch(r"\d{1,3}(\.\d{1,3}){3}|[0-9a-fA-F.]*:[0-9a-fA-F.:]*", host))


@lru_cache(maxsize=1 << 14)
def short_host(host: str) -> str:
    return host if is_address(host) else host.split(".")[0]


def exit_code(event: Event) -> int | None:
    """Negative for a signal."""
    word = event.fields.get("signal", "").removeprefix("Signals.")
    number = event.number("signal") or _SIGNAL_WORDS.get(word) or signal.Signals.__members__.get(word)
    return -int(number) if number else event.number("code")


class IdentityHints:
    def __init__(self, attempt: Attempt, *, has_subgroups: bool) -> None:
        events = attempt.events
        self.addresses = {
            it.fields["address"]: it.origin.host for it in events if it.is_a("address") and it.origin.host
        }
        self._hosts = {process.host for process in attempt.processes}
        origins = scan.origins(events)
        # One host's shipper may send what a launcher there gathered from all of them.
        self._has_own_hosts = len({run.name.host for run in attempt.runs} - {None}) > 1
        self._labels = _host_labels(origins, self._hosts)
        # With a launcher on each host, srun and mpirun number hosts rather than ranks.
        is_nested = any(it.is_a("torchrun", "spawner") or it.origin.local_rank is not None for it in events)
        self._numbers_ranks = not is_nested and all(
            it.rank is None or (it.task in (None, it.rank) and it.mpi_rank in (None, it.rank))
            for it in origins
        )
        self._is_one_group = not has_subgroups and _is_one_group(events)
        self._pairs = {
            (it.group, it.group_rank): it.rank
            for it in origins
            if it.rank is not None and it.group and it.group[0] != "~"
        }

    def host(self, name: str | None) -> str | None:
        return name and (self.addresses.get(name) or short_host(name))

    def of_writer(self, origin: Origin, run: Run) -> Rank:
        name = run.name
        label = (
            self.host(origin.label.removeprefix("pod/"))
            if origin.label in self._labels and origin.label
            else None
        )
        host = (origin.host and self.host(origin.host)) or (label if label in self._hosts else None)
        is_launcher = name.pod and re.search(r"-(launcher|head)$", name.pod.slot)
        if not (label or is_launcher or origin.mpi_rank is not None or origin.worker):
            label = name.pod.name if name.pod else self.host(name.host) if self._has_own_hosts else None
        task = origin.task if origin.task is not None else name.task
        node = (
            name.folder
            if name.attempt is not None
            else (run.source.number, task, origin.label, origin.mpi_rank)
        )
        local_rank = origin.local_rank if origin.local_rank is not None else name.local_rank
        hint = Rank(
            origin.rank, host, origin.pid, local_rank=local_rank, alias=label, node=node, worker=origin.worker
        )
        if origin.worker and (number := re.fullmatch(r"RANK (\d{1,6})", origin.worker)):
            hint.rank, hint.worker = int(number[1]), None
        if self._numbers_ranks:
            hint.task = task
            hint.rank = origin.mpi_rank if hint.rank is None else hint.rank
        if hint.rank is None and origin.group_rank is not None:
            is_job_wide = origin.group == "0" or self._is_one_group
            hint.rank = (
                origin.group_rank if is_job_wide else self._pairs.get((origin.group or "", origin.group_rank))
            )
        return hint

    def of(self, event: Event, run: Run) -> Rank:
        """The process that the event is about."""
        hint = self.of_writer(event.origin, run)
        if hint.rank is None and event.is_a("stack") and (number := _RANK_IN_NAME.search(run.name.file)):
            hint.rank = int(number[1])
        if event.is_a("exit", "stop_signal", "forced_kill", "worker_start") or (
            event.signature.cause and _SUBJECTS & event.fields.keys() and not event.is_a("call_report")
        ):
            return self._subject(event, hint)
        is_error = event.signature.role == "cause" or event.signature is UNKNOWN_ERROR
        if (
            hint.rank is None
            and is_error
            and self._is_one_group
            and (named := _NAMES_RANK.search(event.lead or event.text))
        ):
            hint.rank = int(named[1] or named[2])
        if hint.host is None and (match := _SYSLOG.search(event.lead)):
            hint.host = short_host(match[1])
        return hint

    def _subject(self, event: Event, writer: Rank) -> Rank:
        syslog = _SYSLOG.search(event.lead)
        host = (
            event.fields.get("host")
            or (syslog and syslog[1])
            or (event.is_a("host_first") and event.lead.endswith(": ") and event.lead[:-2].rpartition(" ")[2])
            or None
        )
        hint = Rank(
            host=self.host(host) or writer.host,
            pid=event.number("pid") or None,
            local_rank=event.number("local_rank"),
            alias=writer.alias,
            node=writer.node,
            worker=event.fields.get("worker"),
        )
        if event.is_a("summary_entry"):
            hint.rank, hint.local_rank = event.origin.rank, event.origin.local_rank
        elif self._numbers_ranks or event.is_a("worker_start"):
            hint.rank = event.number("rank")
            hint.task = event.number("tasks")
        hint.exit_code = exit_code(event) if event.is_a("exit") else None
        hint.stopped, hint.launched = event.is_a("stop_signal", "forced_kill"), event.is_a("torchrun")
        return hint


def by_file_names(attempt: Attempt) -> Iterator[Rank]:
    """A file for one rank's stderr shows that the rank exists, even if it has nothing to say."""
    for run in attempt.runs:
        if run.name.task is not None and run.name.file.endswith(".err"):
            yield Rank(task=run.name.task, launched=True)


def unlisted(events: list[Event], hints: dict[Event, Rank], crowded: list[Rank]) -> Iterator[Rank]:
    """The ranks that a launcher must have started, although it gives no entry for them."""
    launchers = defaultdict(list)
    for event in events:
        if event.is_a("torchrun") and event.is_a("group_failure", "stop_signal"):
            launchers[restarts.launcher(event)].append(hints[event])
    entries = defaultdict(list)
    for hint in (hints[event] for event in events if event.is_a("summary_entry")):
        entries[hint.node, hint.pid].append(hint)
    by_host = defaultdict(list)
    for entry in (entry for found in entries.values() for entry in found):
        by_host[entry.node, entry.host, (entry.rank or 0) - (entry.local_rank or 0)].append(entry)
    numbers: dict[Hashable, set[int]] = defaultdict(set)
    for hint in (*hints.values(), *crowded) if launchers else ():
        if hint.rank is not None:
            numbers[hint.node].add(hint.rank)
    sharing = Counter(own[0].node for own in launchers.values())
    for own in launchers.values():
        failed = [hint for hint in own if hint.local_rank is not None]
        if len(failed) != 1:
            continue
        node, host, base = failed[0].node, None, None
        if len(found := entries.get((node, failed[0].pid), [])) == 1 and found[0].rank is not None:
            host, base = found[0].host, found[0].rank - (found[0].local_rank or 0)
            failed = by_host[node, host, base]
        pids = {hint.local_rank: hint.pid for hint in failed if hint.local_rank is not None}
        stopped = [hint.pid for hint in own if hint.stopped and hint.pid not in pids.values()]
        count = max(len(pids) + len(stopped), max(pids, default=0) + 1)
        # A file with more ranks than a host has may hold any host's launcher.
        is_first_host = min(numbers[node], default=count) < count and max(numbers[node]) < max(
            count, _USUAL_HOST
        )
        if base is None and sharing[node] == 1 and is_first_host:
            base = 0
        # The launcher stops its workers in the order of their local ranks.
        others = [local_rank for local_rank in range(min(count, 1024)) if local_rank not in pids]
        pids |= dict(zip(others, stopped, strict=True)) if len(others) == len(stopped) else {}
        for local_rank in range(min(count, 1024)) if base is not None else ():
            code = 0 if local_rank in others and not stopped and host else None
            yield Rank(
                (base or 0) + local_rank,
                host,
                pids.get(local_rank),
                local_rank=local_rank,
                exit_code=code,
                launched=True,
                node=node,
            )


def _host_labels(origins: list[Origin], hosts: set[str]) -> set[str | None]:
    """`word: ` before a line is a host only if it is a known one, or stands before PyTorch's own prefix."""
    # A shipper's stream only tells writers apart.
    origins = [it for it in origins if it.label and not it.label.startswith("stream/")]
    return {
        it.label
        for it in origins
        if (it.label or "").startswith("pod/")
        or short_host(it.label or "") in hosts
        or it.rank is not None
        or it.group_rank is not None
    } - {"localhost"}


def _is_one_group(events: list[Event]) -> bool:
    """Whether a bare `[Rank N]` can be taken for the job-wide rank."""
    origins = {event.origin for event in events if event.origin.group_rank is not None}
    if any(it.group not in (None, "0") or it.rank not in (None, it.group_rank) for it in origins):
        return False
    # One number on two hosts, or one that the launcher of these lines did not start, is a subgroup's.
    places = {
        (it.origin.group_rank, it.origin.task, it.origin.label)
        for it in events
        if it.origin.group_rank is not None
    }
    bases = [(it.origin.rank or 0) - (it.origin.local_rank or 0) for it in events if it.is_a("summary_entry")]
    numbers = {number or 0 for number, *_ in places}
    sized = [
        it
        for it in events
        if it.is_a("watchdog_timeout") and "numel_in" in it.fields and it.origin.rank is None
    ]
    waits = {(it.origin.group_rank, it.fields.get("seq"), it.fields["numel_in"]) for it in sized}
    if len({number for number, *_ in waits}) < len(waits):
        return False
    return len(numbers) == len(places) and max(numbers, default=0) >= min(bases, default=0) * bool(numbers)
