"""Finds the lines of one file at which a new attempt begins."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Hashable, Iterator, Sequence
from datetime import datetime, timedelta

from ddptrace.inputs.scan import Event, Process, Source
from ddptrace.inputs.series import END
from ddptrace.jobs import recounts
from ddptrace.model import Allocation

# Messages that follow an end at most this many lines apart are still its echoes.
_ECHO_GAP = 12
_GRACE_STEPS, _STEPS_OF_A_NEW_TRY = 200, 5


def cuts(source: Source, runs: Sequence[Allocation] = ()) -> list[int]:
    """`runs` are those that Slurm knows of."""
    found = _cuts(source, runs[-1].started_at if runs[1:] else None)
    return sorted({*found, *_after_failed_steps(source, found)}) if runs else found


def _after_failed_steps(source: Source, known: list[int]) -> Iterator[int]:
    """A script may go on to another srun. A few steps before the next exit may only be a buffer that was flushed."""
    exits = [it for it in source.find("exit") if "tasks" in it.fields and "code" in it.fields]
    for end, later in zip(exits, [*exits[1:], None], strict=False):
        limit = min(later.line if later else END, _next(known, end.last_line, END) or END)
        if source.series.has_work(end.last_line, limit, _GRACE_STEPS if later else _STEPS_OF_A_NEW_TRY):
            yield _after_echoes(source, end, limit)


def _cuts(source: Source, restarted_at: datetime | None) -> list[int]:
    by_process = list(_replacements(source))
    ends = [event for event in source.events if _is_end(event)]
    if not ends:
        return recounts.added_to(source, by_process)
    announced, found = [event.line for event in source.find("launch")], set(by_process)
    later = _Later(source, ends)
    for index, end in enumerate(ends):
        limit = ends[index + 1].line if index + 1 < len(ends) else source.lines + 2
        bound = _next(by_process, end.line, limit)
        cut = _next(announced, end.line, bound or limit)
        if cut is None and bound is None and later.goes_on(end):
            cut = _after_echoes(source, end, limit)
        if restarted_at and _is_before(end, restarted_at):
            # The new run may fail before it shows any sign of starting.
            cut = min(filter(None, [cut, _after_srun(source, end, limit)]), default=None)
            cut = cut if cut and cut <= source.lines else None
        if cut is not None:
            found.discard(bound or 0)
            found.add(cut)
    return recounts.added_to(source, sorted(_one_per_round(found, ends)))


def _one_per_round(found: set[int], ends: list[Event]) -> set[int]:
    """Launchers that share a file each fail and restart. A round is over when one of them fails again."""
    lines, previous = sorted(found), 0
    failed: set[Hashable] = set()
    for end in ends:
        if not end.is_a("group_failure"):
            failed.clear()
            continue
        if (key := launcher(end)) in failed:
            failed.clear()
        elif failed and (cut := _next(lines, previous, end.line + 1)) == previous + 1:
            found.discard(cut)
        failed.add(key)
        previous = end.line
    return found


def launcher(event: Event) -> tuple[Hashable, ...]:
    """Tells apart the launchers that write to one file, by their label and the pid in their prefix."""
    pid = re.search(r"[EWI]\d{4} [\d:.]+ +(\d+) ", event.lead)
    return event.source, event.origin.task, event.origin.label, event.origin.mpi_rank, pid and pid[1]


def _is_end(event: Event) -> bool:
    return event.is_a("group_failure") or event.fields.get("scope") == "JOB"


def _next(lines: list[int], after: int, before: int) -> int | None:
    index = bisect_right(lines, after)
    return lines[index] if index < len(lines) and lines[index] < before else None


class _Later:
    """What follows an end. Neither torchrun nor Slurm announces a restart by default."""

    def __init__(self, source: Source, ends: list[Event]) -> None:
        self._source = source
        self._last_end = ends[-1] if ends else None
        self._last_by_writer = {self._writer(end): end for end in ends}
        summaries = [
            it for it in source.events if it.is_a("summary_exception", "summary_entry", "summary_heading")
        ]
        self._last_summary = max((it.last_line for it in summaries), default=0)
        # A launcher that gives up prints a summary, so more failures than summaries show a restart.
        failures = sum(end.is_a("group_failure") for end in ends)
        self._summaries = sum(it.is_a("summary_heading") for it in summaries)
        self._restarted = self._summaries < failures
        self._last_success = max((it.last_line for it in source.events if it.is_a("success")), default=0)

    @staticmethod
    def _writer(end: Event) -> tuple[Hashable, ...]:
        return launcher(end)[1:] if end.is_a("group_failure") else ("slurm",)

    def goes_on(self, end: Event) -> bool:
        writer = self._writer(end)
        steps = self._source.series.count_steps(end.line)
        if not end.is_a("group_failure"):
            if self._last_by_writer[writer] is not end:
                return True
            # A job trains on through its grace time, and flushes its output as it dies.
            is_sure = "REQUEUE" in end.text or end is not self._last_end or self._last_success > end.line
            is_resumable = end.is_a("requeue", "node_failure")
            return is_resumable and (
                steps > (1 if is_sure else _GRACE_STEPS) or self._last_success > end.line
            )
        if self._last_by_writer[writer] is not end:
            return self._restarted and (self._summaries > 0 or any(part is not None for part in writer))
        return (
            end is self._last_end
            and (steps > 1 or self._last_success > end.line)
            and self._last_summary < end.line
        )


def _after_echoes(source: Source, end: Event, limit: int) -> int:
    if end.is_a("group_failure"):
        return end.line + 1
    last, limit = end.line, next((it.line for it in source.series.some_steps(1, end.line, limit)), limit)
    for at in range(bisect_right(source.events, last, key=lambda it: it.line), len(source.events)):
        if not source.events[at].line < min(limit, last + _ECHO_GAP + 1):
            break
        last = source.events[at].line
    return last + 1


def _is_before(end: Event, time: datetime) -> bool:
    """Slurm's line has the cluster's local time."""
    shown = end.time and datetime(1970, 1, 1) + timedelta(microseconds=end.time.micros)
    return bool(shown and end.is_a("requeue", "node_failure") and shown.astimezone() < time)


def _after_srun(source: Source, end: Event, limit: int) -> int:
    """srun speaks last, of each task that was stopped."""
    bound = _after_echoes(source, end, limit)
    after = source.events[bisect_right(source.events, end.line, key=lambda it: it.line) :]
    own = [it for it in after if it.line < bound]
    stopped = [
        it for it in own if it.fields.get("signal") in ("Terminated", "Killed") and "tasks" in it.fields
    ]
    if stopped:
        return stopped[-1].line + 1
    # Without srun, only what a signal leads to is the old run's.
    is_signalled = any(it.is_a("launcher_signal") or it.signature.role == "echo" for it in own)
    return bound if is_signalled else max(it.line for it in [end, *own] if "scope" in it.fields) + 1


def _replacements(source: Source) -> Iterator[int]:
    """The lines at which new processes take the places of ones that have all fallen silent."""
    current: list[Process] = []
    taken: set[Hashable] = set()
    for wave in _waves(source):
        places = {place for process in wave for place in _places(process)}
        if places & taken and _is_whole(current, taken):
            yield wave[0].first_line
            current, taken = [], set()
        current += wave
        taken |= places


def _waves(source: Source) -> Iterator[list[Process]]:
    """Processes whose lines overlap."""
    wave: list[Process] = []
    end = 0
    for process in sorted((it for it in source.processes if not it.phantom), key=lambda it: it.first_line):
        if wave and process.first_line > end:
            yield wave
            wave = []
        wave.append(process)
        end = max(end, process.last_line)
    yield wave


def _places(process: Process) -> Iterator[Hashable]:
    for gpu in process.gpus:
        yield ("gpu", process.host, gpu.device) if gpu.rank is None else ("rank", gpu.nranks, gpu.rank)


def _is_whole(processes: list[Process], taken: set[Hashable]) -> bool:
    """Under CUDA_VISIBLE_DEVICES every process says device 0, and buffering can put one after another."""
    gpus = [gpu for process in processes for gpu in process.gpus]
    has_ranks = any(gpu.rank is not None for gpu in gpus)
    return has_ranks or len(taken) >= len(gpus) > 1 or len(gpus) >= max(gpu.nranks for gpu in gpus)
