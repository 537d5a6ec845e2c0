"""Asks Slurm about jobs. The controller knows the recent ones and their logs, and the accounting knows every run.

It asks for columns that 22.05 has and later releases have kept, and for newer ones where `sacct` lists them.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta, timezone
from functools import cached_property
from typing import NamedTuple

from ddptrace.errors import Error
from ddptrace.inputs.files import as_text
from ddptrace.model import Allocation
from ddptrace.schedulers import commands, fields
from ddptrace.schedulers.commands import Row, SlurmError
from ddptrace.schedulers.job import Output, ScheduledJob
from ddptrace.wording import phrases

_BATCH = 2000
_LISTING_SECONDS = 300
# An id that comes again later than this has wrapped around.
_LONGEST_REQUEUE = timedelta(days=7)
# A node is marked down, and its jobs are ended, within so many seconds.
_TOGETHER = 10
_QUEUED = (
    *(
        "JobID",
        "ArrayJobID",
        "ArrayTaskID",
        "HetJobID",
        "HetJobOffset",
        "UserID",
        "UserName",
        "Cluster",
        "State",
    ),
    *("SubmitTime", "StartTime", "EndTime", "NodeList", "tres-alloc", "exit_code", "RestartCnt"),
)
_ACCOUNTED = (
    *("JobIDRaw", "JobID", "UID", "User", "Cluster", "State"),
    *("Submit", "Start", "End", "NodeList", "AllocTRES", "ExitCode"),
)


class _Record(NamedTuple):
    """One run of one component."""

    id: str
    number: str
    user_id: int
    cluster: str
    submitted_at: datetime | None
    run: Allocation


def checked_id(text: str) -> str:
    if not re.fullmatch(r"[1-9]\d{0,9}(_\d{1,10}|\+\d{1,3})?", text):
        raise Error(f"{text!r} is not a Slurm job id; write it as in 4242, or 4242_7 for a task of an array")
    return fields.leader(text)


class Slurm:
    def __init__(self, warn: Callable[[str], None]) -> None:
        """`warn` hears of a daemon that did not answer, where the other did."""
        self._warn = warn

    def signs(self) -> dict[str, Hashable]:
        """For each job that the controller remembers and that has ever started, what changes when its state does."""
        records = _by_job(map(_queued, commands.squeue(_QUEUED)))
        return {
            job_id: tuple((it.run.state, it.run.restarts, it.run.nodes) for it in own)
            for job_id, own in records.items()
            if own[0].run.nodes or own[0].run.restarts
        }

    def ended_since(self, start: datetime) -> list[str]:
        seconds = max(round((datetime.now(timezone.utc) - start).total_seconds()), 0)
        period = [f"--starttime=now-{seconds}", "--endtime=now"]
        records = map(_accounted, commands.sacct(_ACCOUNTED, *period, seconds=_LISTING_SECONDS))
        return list(_by_job(it for it in records if it.run.nodes and it.run.has_ended))

    def jobs(self, ids: Sequence[str]) -> list[ScheduledJob]:
        """An array's id gives all its tasks. Raises SlurmError if neither daemon answers."""
        found = {it.id: it for it in self._jobs(ids)} if ids else {}
        # The number of a later component leads to its job, but not to that job's other components.
        if others := [it for it in found if it.isdecimal() and it not in ids]:
            found |= {it.id: it for it in self._jobs(others)}
        return list(found.values())

    def _jobs(self, ids: Sequence[str]) -> list[ScheduledJob]:
        queued, accounted, failures = dict[str, list[_Record]](), dict[str, list[_Record]](), []
        texts: dict[str, tuple[str, Output]] = {}
        try:
            # The controller sends all its jobs for any list of them, and a long one does not fit a command.
            listed, wanted = ids if len(ids) <= _BATCH else (), set(ids)
            queued = _by_job(map(_queued, commands.squeue(_QUEUED, listed)))
            queued = {job_id: own for job_id, own in queued.items() if listed or job_id in wanted}
            texts = dict(_queued_texts(listed)) if queued else {}
        except SlurmError as error:
            failures.append(str(error))
        try:
            for at in range(0, len(ids), _BATCH):
                batch = f"--jobs={','.join(ids[at : at + _BATCH])}"
                runs = _by_job(
                    map(_accounted, commands.sacct([*_ACCOUNTED, *self._known("FailedNode")], batch))
                )
                accounted |= runs
                if any(own[0].number not in texts for own in runs.values()):
                    texts = dict(self._accounted_texts(batch)) | texts
        except SlurmError as error:
            failures += [] if "storage is disabled" in str(error) else [str(error)]
        if failures and not (queued or accounted):
            raise SlurmError("; ".join(failures))
        for failure in failures:
            self._warn(failure)
        found = (_job(it, queued.get(it, []), accounted.get(it, []), texts) for it in {**accounted, **queued})
        return _with_failed_nodes(list(found))

    @cached_property
    def _columns(self) -> set[str]:
        return set(commands.run("sacct", "--helpformat").split())

    def _known(self, *names: str) -> list[str]:
        return [it for it in names if it in self._columns]

    def _accounted_texts(self, wanted: str) -> Iterator[tuple[str, tuple[str, Output]]]:
        names = ["JobIDRaw", "JobName", "WorkDir", *self._known("SubmitLine", "StdOut", "StdErr")]
        for row in commands.sacct(names, wanted):
            patterns = (row["StdOut"], row["StdErr"]) if row.get("StdOut") else ()
            yield (
                row["JobIDRaw"],
                (row["JobName"], Output(patterns, row["WorkDir"], row.get("SubmitLine", ""))),
            )


def _queued_texts(ids: Sequence[str]) -> Iterator[tuple[str, tuple[str, Output]]]:
    for row in commands.squeue(("JobID", "Name", "WorkDir", "STDOUT", "STDERR", "BatchFlag"), ids):
        # An interactive job writes to a terminal.
        given = ["/dev/tty"] if row["BatchFlag"] == "0" else [row["STDOUT"], row["STDERR"]]
        patterns = tuple("" if it in ("(null)", "N/A") else it for it in given)
        yield row["JobID"], (row["Name"], Output(patterns, row["WorkDir"]))


def _time(text: str) -> datetime | None:
    return datetime.fromtimestamp(int(text), timezone.utc) if text.isdecimal() else None


def _queued(row: Row) -> _Record:
    job_id, (code, signal) = row["JobID"], fields.exit_status(row["exit_code"])
    if row["exit_code"].isdecimal():
        # Older releases print the status of wait().
        code, signal = int(row["exit_code"]) >> 8 & 255, int(row["exit_code"]) & 127 or None
    if row["HetJobOffset"].isdecimal():
        job_id = f"{row['HetJobID']}+{row['HetJobOffset']}"
    elif row["ArrayTaskID"] != "N/A":
        job_id = f"{row['ArrayJobID']}_{row['ArrayTaskID']}"
    run = Allocation(
        fields.state(row["State"]),
        user=row["UserName"],
        gpus=fields.gpus(row["tres-alloc"]),
        nodes=fields.nodes(row["NodeList"]),
        started_at=_time(row["StartTime"]),
        restarts=int(row["RestartCnt"]),
    )
    if run.has_ended:
        run = replace(run, ended_at=_time(row["EndTime"]), exit_code=code, signal=signal)
    elif run.state == "RUNNING":
        run = replace(run, deadline=_time(row["EndTime"]))
    return _Record(job_id, row["JobID"], int(row["UserID"]), row["Cluster"], _time(row["SubmitTime"]), run)


def _accounted(row: Row) -> _Record:
    code, signal = fields.exit_status(row["ExitCode"]) if _time(row["End"]) else (None, None)
    run = Allocation(
        fields.state(row["State"]),
        user=row["User"],
        gpus=fields.gpus(row["AllocTRES"]),
        nodes=fields.nodes(row["NodeList"]),
        started_at=_time(row["Start"]),
        ended_at=_time(row["End"]),
        exit_code=code,
        signal=signal,
        failed_nodes=fields.nodes(row.get("FailedNode", "")),
    )
    return _Record(row["JobID"], row["JobIDRaw"], int(row["UID"]), row["Cluster"], _time(row["Submit"]), run)


def _by_job(records: Iterable[_Record]) -> dict[str, list[_Record]]:
    """The first component's come first, oldest first. An array's waiting tasks share a record, which is no job's."""
    found = defaultdict(list)
    for record in sorted(records, key=_order):
        if re.fullmatch(r"\d+([_+]\d+)?", record.id):
            found[fields.leader(record.id)].append(record)
    return dict(found)


def _order(record: _Record) -> tuple[int, float, float]:
    times = [it.timestamp() if it else float("inf") for it in (record.submitted_at, record.run.started_at)]
    return int(record.id.partition("+")[2] or 0), times[0], times[1]


def _job(
    job_id: str, queued: list[_Record], accounted: list[_Record], texts: dict[str, tuple[str, Output]]
) -> ScheduledJob:
    components = defaultdict(list)
    for record in [*accounted, *queued]:
        components[record.id].append(record)
    latest = [own[-1] for own in components.values()]
    # An id that has wrapped may have been another sort of job's.
    newest = max(latest, key=lambda it: _order(it)[1])
    latest = [it for it in latest if it.user_id == newest.user_id and ("+" in it.id) == ("+" in newest.id)]
    name, output = texts.get(latest[0].number, ("", Output()))
    runs = fields.runs([_runs(components[it.id], is_queued=it in queued) for it in latest])
    restarts = queued[0].run.restarts if queued else len(runs) - 1
    # A job that waits to start again has already counted that restart.
    restarts = (restarts or 0) - bool(queued and runs and runs[-1].started_at != queued[0].run.started_at)
    named = [
        replace(it, name=as_text(name) or None, restarts=max(at, restarts + at + 1 - len(runs)))
        for at, it in enumerate(runs)
    ]
    numbers = tuple(it.number for it in latest)
    return ScheduledJob(job_id, numbers, newest.cluster, newest.user_id, tuple(named), output)


def _runs(records: list[_Record], *, is_queued: bool) -> list[Allocation]:
    """The controller's record, if there is one, is the last. The accounting may lag behind it."""
    own = records[-1:]
    for record in reversed(records[:-1]):
        end, next_time = record.run.ended_at, own[0].submitted_at
        if record.user_id != own[0].user_id or (end and next_time and next_time - end > _LONGEST_REQUEUE):
            break
        own.insert(0, record)
    listed = [it.run for it in own[: len(own) - is_queued] if it.run.nodes and it.run.started_at]
    runs, current = fields.without_resizings(listed), own[-1].run
    if is_queued and runs and runs[-1].started_at == current.started_at and current.state != "PENDING":
        # The controller leaves out a node that the run has lost, and the accounting may not have its GPUs.
        known = runs[-1] if runs[-1].has_ended else current
        runs[-1] = replace(known, nodes=runs[-1].nodes, gpus=runs[-1].gpus or current.gpus)
    elif is_queued:
        # The last run in the accounting is over, whether or not that knows it yet.
        runs = [it if it.has_ended else replace(it, state="COMPLETING") for it in runs]
        is_new = current.state != "PENDING" and not (runs and current.state == "COMPLETING")
        runs += [current] if is_new and current.nodes and current.started_at else []
    return [it if it.has_ended or it is runs[-1] else replace(it, state="REQUEUED") for it in runs]


def _with_failed_nodes(jobs: list[ScheduledJob]) -> list[ScheduledJob]:
    """Before 23.02 a run does not say which node failed, but the accounting says when each went down."""
    ends = [it.ended_at for job in jobs for it in job.runs if _lacks_failed_node(it) and it.ended_at]
    if not ends:
        return jobs
    downs: list[list[str]] = []
    with suppress(SlurmError):
        since = f"start=now-{round((datetime.now(timezone.utc) - min(ends)).total_seconds()) + 2 * _TOGETHER}"
        listed = commands.run("sacctmgr", "-nP", "list", "event", since, "format=NodeName,Start,State")
        downs = [row for it in listed.splitlines() if len(row := it.split("|")) == 3 and "DOWN" in row[2]]

    def completed(run: Allocation) -> Allocation:
        if not (_lacks_failed_node(run) and run.ended_at):
            return run
        end = run.ended_at.timestamp()
        near = {node for node, time, _ in downs if time.isdecimal() and abs(int(time) - end) <= _TOGETHER}
        return replace(run, failed_nodes=phrases.host_list(near.intersection(phrases.hosts(run.nodes))))

    return [replace(job, runs=tuple(map(completed, job.runs))) for job in jobs]


def _lacks_failed_node(run: Allocation) -> bool:
    return run.state == "NODE_FAIL" and not run.failed_nodes
