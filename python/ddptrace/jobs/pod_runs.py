"""Puts the runs of a job's pods in order. A container's restart, or a pod that replaces another, begins an attempt."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence

from ddptrace.inputs.scan import Source
from ddptrace.jobs.grouping import Job
from ddptrace.jobs.pod_names import PREVIOUS, Pod
from ddptrace.jobs.pod_status import PodStatus
from ddptrace.jobs.recounts import is_end_of_run
from ddptrace.jobs.runs import Attempt, Run

Log = list[Attempt]
"""The parts of one log."""

# Kubernetes gives whole seconds.
_SLACK = 2
# A peer may finish the step that it is in.
_DYING = 30


def log_key(source: Source, job: Job) -> Hashable:
    """Several exports may each hold a stretch of one run."""
    name = job.names[source]
    return name.pod and (name.pod.name, name.pod.uid, name.pod.container, name.pod.run, name.file)


def time_at(source: Source, line: int) -> float | None:
    """Only a time with a zone can be compared with another pod's."""
    stamp = source.series.time_at(line)
    return (
        stamp.micros / 1e6 - 60 * stamp.zone if stamp and stamp.has_year and stamp.zone is not None else None
    )


def start(runs: Sequence[Run]) -> float | None:
    return min(filter(None, (time_at(it.source, it.start) for it in runs)), default=None)


def chained(logs: Sequence[Log]) -> list[Log]:
    """Joins the logs of each slot's runs into one."""
    slots = defaultdict[Hashable, list[tuple[Pod, Log]]](list)
    for log in logs:
        if pod := log[0].runs[0].name.pod:
            slots[pod.slot, pod.container].append((pod, log))
    found = [it for it in logs if not it[0].runs[0].name.pod]
    for own in slots.values():
        lanes: list[tuple[Pod, Log]] = []
        for pod, log in sorted(own, key=lambda it: _order(*it)):
            at = next((at for at, lane in enumerate(lanes) if _follows(*lane, pod, log)), len(lanes))
            lanes[at : at + 1] = [(pod, [*(lanes[at][1] if at < len(lanes) else ()), *log])]
        found += [log for _, log in lanes]
    return found


def _order(pod: Pod, log: Log) -> tuple[float, int, int]:
    """A reboot can reset the restart count, so it comes second."""
    first = log[0].runs[0]
    changed = first.source.input.state[1] if first.source.input.state else 0
    return start([first]) or 0, int(pod.run) if pod.run.isdecimal() else -(pod.run == PREVIOUS), changed


def _follows(before: Pod, earlier: Log, pod: Pod, log: Log) -> bool:
    if before.name == pod.name:
        pairs = ((before.uid, pod.uid), (before.run, pod.run))
        return any(one and two and one != two for one, two in pairs)
    last = earlier[-1].runs[-1]
    began, ended, begins = start([last]), time_at(last.source, last.end), start(log[0].runs)
    has_ended = any(map(is_end_of_run, last.events))
    if not (began and ended and begins):
        return pod.is_indexed
    # A pod may still be shutting down when its replacement starts.
    return begins > (began + ended) / 2 if pod.is_indexed else has_ended and begins > ended


def nearest(part: Attempt, attempts: Sequence[Attempt]) -> int | None:
    """The attempt that began when this part of a pod's log did, or the last one that it lived on into."""
    own = start(part.runs) if part.runs[0].name.pod else None
    starts = [start(it.runs) for it in attempts] if own else []
    gaps = {number: abs(it - own) for number, it in enumerate(starts) if it and own}
    if len(gaps) < len(attempts):
        return None
    latest = max(filter(None, map(_last_sign_of_life, part.runs)), default=0)
    lived = [number for number, it in enumerate(starts) if it and it + _SLACK < latest]
    return max([min(gaps, key=gaps.__getitem__), *lived])


def _last_sign_of_life(run: Run) -> float | None:
    """Work, or an error of its own. A victim may go on waiting long after the culprit was started again."""
    steps = run.source.series.some_steps(1, run.start - 1, run.end, from_end=True)
    errors = (
        it for it in run.events if it.signature.role == "cause" and not it.is_a("exit") and not it.signatures
    )
    lines = [*(it.line for it in steps), *(it.line for it in errors), min(run.source.last_call, run.end)]
    return time_at(run.source, max(lines)) if max(lines) >= run.start else None


def without_false_start(attempts: list[Attempt]) -> list[Attempt]:
    """Some containers that were started again, and do no work without the others, are no new attempt yet."""
    if len(attempts) < 2:
        return attempts
    *earlier, before, last = attempts
    slots, later = ({run.name.pod.slot for run in it.runs if run.name.pod} for it in (before, last))
    has_work = any(
        run.source.last_call >= run.start or run.source.series.count_steps(run.start - 1, run.end)
        for run in last.runs
    )
    if has_work or not later or slots <= later or any(run.start > 1 for run in last.runs):
        return attempts
    return [
        *earlier,
        Attempt(before.number, sorted([*before.runs, *last.runs], key=lambda it: it.source.number)),
    ]


def with_statuses(attempts: list[Attempt], job: Job) -> list[Attempt]:
    """A run that came before all of the logs is an attempt too."""
    statuses = [PodStatus.of(it, name.pod or Pod("")) for it, name in job.names.items() if it.is_status]
    if not statuses:
        return attempts
    attempts, unlogged = attempts or [Attempt(0, [])], Attempt(0, [])
    starts, holders, latest = (
        [start(it.runs) for it in attempts],
        dict[Hashable, Attempt](),
        dict[str, float](),
    )
    for attempt in attempts:
        pods = (run.name.pod for run in attempt.runs if run.name.pod)
        holders |= {(it.name, it.uid, it.run): attempt for it in pods if it.run}
    for status in (it for it in statuses if it.pod.is_indexed):
        latest[status.pod.slot] = max(latest.get(status.pod.slot, 0), _began(status))
    failed = [it for it in statuses if it.state != "restarted" and (it.exit_code or it.stopped)]
    worked_until = max(filter(None, map(_last_sign_of_life, attempts[0].runs)), default=0)
    for status in statuses:
        pod, end = status.pod, status.finished_at and status.finished_at.timestamp()
        is_replaced = bool(end and end - _SLACK <= latest.get(pod.slot, 0) > _began(status))
        holder = holders.get((pod.name, pod.uid, pod.run)) or holders.get((pod.name, "", pod.run))
        if status.state != "restarted" and not is_replaced:
            # Nothing has taken its place, so the last attempt has it too.
            for attempt in {attempts[-1], holder or attempts[-1]}:
                attempt.statuses.append(status)
        elif holder:
            holder.statuses.append(status)
        else:
            begun = [it for it, time in zip(attempts, starts, strict=True) if time and end and time <= end]
            if earlier := begun if end and all(starts) else attempts[:-1]:
                earlier[-1].statuses.append(status)
            else:
                is_of_first = _failed_together(status, failed, worked_until)
                (attempts[0] if is_of_first else unlogged).statuses.append(status)
    found = [unlogged, *attempts] if unlogged.statuses else attempts
    return [Attempt(number, it.runs, it.statuses) for number, it in enumerate(found)]


def _failed_together(status: PodStatus, failed: Sequence[PodStatus], worked_until: float) -> bool:
    """Whether a run that has been replaced was of one attempt with another pod's that failed and has not."""
    if not (status.started_at and status.finished_at):
        return False
    began, ended = status.started_at.timestamp(), status.finished_at.timestamp()
    return worked_until <= ended + _DYING and any(
        _began(it) < ended - _SLACK and began + _SLACK < it.finished_at.timestamp()
        for it in failed
        if it.finished_at
    )


def _began(status: PodStatus) -> float:
    """A pod that is still waiting is the newest."""
    if status.started_at:
        return status.started_at.timestamp()
    return 0 if status.stopped or status.state != "waiting" else float("inf")
