"""When an attempt began, last made progress and ended, as far as the times in its lines tell."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property

from ddptrace import _core
from ddptrace.inputs.scan import Event
from ddptrace.inputs.series import Stamp, StepLine, stamp
from ddptrace.jobs.runs import Run
from ddptrace.timeline.attempt_log import AttemptLog
from ddptrace.timeline.clocks import Clocks
from ddptrace.timeline.progress import TrainingLog
from ddptrace.wording.terms import Cause, State

# So many lines are looked at, at the end of so many files. A job's hosts start and stop together.
_LINES = 30
_FILES = 6
_FEWEST_TIMED_STEPS = 3
_LONGEST_RUN = timedelta(days=366)
_LONGEST_TIMEOUT_MS = 7 * 86_400_000
_BEFORE_TRAINING = ("rendezvous_failure", "init_failure")
# A job that fails so soon, and has shown no work, has done none.
_SET_UP = timedelta(minutes=15)
_DYING = timedelta(minutes=2)


@dataclass(frozen=True)
class Span:
    started_at: datetime | None
    last_progress_at: datetime | None
    ended_at: datetime | None


class Times:
    def __init__(self, log: AttemptLog, training: TrainingLog, clocks: Clocks) -> None:
        self._log, self._training, self._clocks = log, training, clocks
        self._spans: dict[tuple[Cause, State], Span] = {}

    @cached_property
    def _steps(self) -> dict[Run, list[StepLine]]:
        """The last steps of the files that are looked at."""
        runs = self._log.attempt.runs
        troubled_first = sorted(runs, key=lambda run: _first_trouble(run) > run.end)
        stepping_first = sorted(runs, key=lambda run: -run.source.series.steps)
        return {it: _last_steps(it) for it in [*troubled_first[:_FILES], *stepping_first[:_FILES]]}

    def _of(self, stamps: Iterable[Stamp | None]) -> list[datetime]:
        return [time for it in stamps if it and (time := self._clocks.utc(it))]

    @cached_property
    def _events(self) -> dict[Event, datetime]:
        return {it: time for it in self._log.events if it.time and (time := self._clocks.utc(it.time))}

    @cached_property
    def _step_times(self) -> list[datetime]:
        return self._of(it.time for own in self._steps.values() for it in own)

    @cached_property
    def last_work(self) -> datetime | None:
        """Its last step or call, or when it entered the call that timed out."""
        count, reached = sum(map(len, self._steps.values())), self._training.reached
        # One timed line at the start of an epoch says nothing of the untimed steps after it.
        steps = self._step_times if len(self._step_times) >= min(count, _FEWEST_TIMED_STEPS) else []
        calls = _calls(self._log, self._steps, at_end=True)
        # A bar's time is estimated. A step that other loops follow is not the last work.
        lines = self._steps.get(self._log.runs[reached.place[0]], []) if reached else []
        if reached and any(it.line > reached.place[1] and it.time is None for it in lines):
            reached = None
        return max(
            [*steps, *self._of([reached and reached.time, *calls]), *_entered(self._events)], default=None
        )

    @cached_property
    def closing(self) -> list[datetime]:
        """The times of its events, and of its last lines but for steps."""
        stamps = (it for run, steps in self._steps.items() for it in _closing(run, steps))
        return [*self._of(stamps), *self._events.values()]

    def span(self, cause: Cause, state: State) -> Span:
        if (cause, state) not in self._spans:
            self._spans[cause, state] = self._span(cause, state)
        return self._spans[cause, state]

    def _span(self, cause: Cause, state: State) -> Span:
        progress, opening = self.last_work, [it for run in self._steps for it in _opening(run)]
        started = min(self._of([*_calls(self._log, self._steps, at_end=False), *opening]), default=None)
        ended = max([*self.closing, *self._step_times, *filter(None, [progress])], default=None)
        if cause == "none":
            lasts = (
                it.source.series.some_times(1, it.start - 1, it.end, from_end=True) for it in self._steps
            )
            stamps = [
                *(it for own in lasts for it in own.values()),
                self._training.reached and self._training.reached.time,
            ]
            ended = max([*self._of(stamps), *filter(None, [ended])], default=None)
        else:
            # Where the last time is a step's, nothing says how long a failed job hung on.
            troubled = (
                self.closing if progress else [at for it, at in self._events.items() if _is_trouble(it)]
            )
            ended = (
                ended
                if ended and any(ended - it <= (timedelta() if progress else _DYING) for it in troubled)
                else None
            )
        is_short = started and ended and ended - started <= _SET_UP
        has_worked = self._training.steps or self._training.losses or self._log.alignment.records
        if state == "finished":
            progress = ended
        elif progress is None and (
            cause in _BEFORE_TRAINING or (cause != "none" and is_short and not has_worked)
        ):
            progress = started
        if started and (last := ended or progress) and not timedelta() <= last - started <= _LONGEST_RUN:
            started = None
        return Span(started, progress, ended)


def _opening(run: Run) -> list[Stamp | None]:
    """A file that begins with the failure does not show the start."""
    series, until = run.source.series, _first_trouble(run) - 1
    first = series.time_at(run.start) if run.start <= until else None
    return [first, *series.some_times(1, run.start - 1, until).values()]


def _closing(run: Run, steps: list[StepLine]) -> list[Stamp | None]:
    series, last, working = run.source.series, min(run.end, run.source.lines), {it.line for it in steps}
    stamps = {last: series.time_at(last), **series.some_times(_LINES, run.start - 1, run.end, from_end=True)}
    return [it for line, it in stamps.items() if line not in working and line >= last - _LINES]


def _calls(log: AttemptLog, runs: Iterable[Run], *, at_end: bool) -> list[Stamp | None]:
    """Each process's first or last line is read again, since a call's own time is kept without its clock."""
    places = [
        (run.source.number, it.last_line if at_end else it.first_line)
        for run in runs
        for it in run.processes[: _LINES if at_end else 1]
        if it.records
    ]
    return [
        log.runs[source].source.series.time_at(line) or stamp(_core.time_of(text.rpartition("\r")[2]))
        for (source, line), text in zip(places, log.scan.excerpts(places), strict=True)
        if text and (": opCount " in text or not at_end)
    ]


def _last_steps(run: Run) -> list[StepLine]:
    """A traceback may quote a step's number."""
    quoted = {it.line for it in run.events if _is_trouble(it) or it.context}
    steps = run.source.series.some_steps(_LINES, run.start - 1, run.end, from_end=True)
    return [it for it in steps if it.line not in quoted]


def _is_trouble(event: Event) -> bool:
    return event.signature.role in ("cause", "echo") or event.is_a(
        "timeout", "group_failure", "stop_signal", "job_failure"
    )


def _first_trouble(run: Run) -> int:
    return next((it.line for it in run.events if _is_trouble(it)), run.end + 1)


def _entered(timed: dict[Event, datetime]) -> list[datetime]:
    """When the first rank to time out entered its collective."""
    waits = [(time, it.number("timeout") or 0) for it, time in timed.items() if it.is_a("timeout")]
    return sorted(time - timedelta(milliseconds=ms) for time, ms in waits if 0 < ms < _LONGEST_TIMEOUT_MS)[:1]
