"""When an attempt began, last made progress and ended, as far as the times in its lines tell."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta

from ddptrace.diagnosis.case import Case
from ddptrace.diagnosis.symptoms import TIMEOUTS
from ddptrace.inputs.scan import Event, Place
from ddptrace.inputs.timestamps import Clock
from ddptrace.jobs.attempts import Run
from ddptrace.model import Report

# So many lines are read at each end of so many files. A job's hosts start and stop together.
_LINES = 30
_FILES = 6
_FEWEST_TIMED_STEPS = 3
_LONGEST_RUN = timedelta(days=366)
_LONGEST_TIMEOUT_MS = 7 * 86_400_000
_BEFORE_TRAINING = ("rendezvous_failure", "init_failure")


@dataclass(frozen=True)
class Timeline:
    started_at: datetime | None
    last_progress_at: datetime | None
    ended_at: datetime | None


def event_time(event: Event, clock: Clock) -> datetime | None:
    # Slurm's time follows a host's name, and a prefix may follow a progress bar.
    return clock.read(event.text, len(event.text) if "scope" in event.fields else max(event.start, 8))


def timeline(case: Case, report: Report, clock: Clock) -> tuple[Timeline, dict[Event, datetime]]:
    """Also gives the time of each event that has one."""
    troubled_first = sorted(case.attempt.runs, key=lambda run: _first_trouble(run) > run.end)
    stepping_first = sorted(case.attempt.runs, key=lambda run: -len(run.source.progress))
    runs = list(dict.fromkeys([*troubled_first[:_FILES], *stepping_first[:_FILES]]))
    heads = [
        it for run in runs for it in _places(run, run.start, min(run.start + _LINES, _first_trouble(run)))
    ]
    tails = [it for run in runs for it in _places(run, run.end - _LINES, run.end + 1)]
    steps = [(run.source.number, line) for run in runs for line in _steps(run)[-_LINES:]]
    # A process's last line is progress if it is a call.
    lasts = [(run.source.number, it.last_line) for run in runs for it in run.processes[:_LINES] if it.records]
    places = list({*heads, *tails, *steps, *lasts})
    texts = {place: text or "" for place, text in zip(places, case.scan.excerpts(places), strict=True)}
    clock = clock.near(texts.values())
    times = {place: time for place, text in texts.items() if (time := clock.read(text))}

    def at(chosen: Iterable[Place]) -> list[datetime]:
        return [times[place] for place in chosen if place in times]

    calls = {place for place in times if ": opCount " in texts[place]}
    working = {*steps, *calls}
    # One timed line at the start of an epoch says nothing of the untimed steps after it.
    are_steps_timed = len(at(steps)) >= min(len(steps), _FEWEST_TIMED_STEPS)
    timed = {it: time for it in case.events if (time := event_time(it, clock))}
    progress = max([*at(working if are_steps_timed else calls), *_entered(timed)], default=None)
    started = min(at(heads), default=None)
    # Where the last time is a step's, nothing says how long a failed job hung on.
    closing = [*at(set(tails) - working), *timed.values()]
    ended = max([*closing, *at(working)], default=None)
    if report.verdict.cause != "none":
        troubled = [*closing] if progress else [time for it, time in timed.items() if _is_trouble(it)]
        ended = ended if ended in troubled else None
    if report.state == "finished":
        progress = ended
    elif progress is None and report.verdict.cause in _BEFORE_TRAINING:
        progress = started
    if started and (last := ended or progress) and not timedelta() <= last - started <= _LONGEST_RUN:
        started = None
    return Timeline(started, progress, ended), timed


def _places(run: Run, first: int, end: int) -> list[Place]:
    return [(run.source.number, line) for line in range(max(first, run.start), min(end, run.end + 1))]


def _steps(run: Run) -> list[int]:
    """A traceback may quote a step's number."""
    quoted = {it.line for it in run.events if _is_trouble(it)}
    return [line for line in run.source.progress if run.start <= line <= run.end and line not in quoted]


def _is_trouble(event: Event) -> bool:
    signature = event.signature
    is_launchers = signature.id in ("torchrun-failed", "torchrun-stopping")
    return signature.role in ("cause", "echo") or signature.id in TIMEOUTS or is_launchers


def _first_trouble(run: Run) -> int:
    """A file that begins with the failure does not show the start."""
    return next((it.line for it in run.events if _is_trouble(it)), run.end + 1)


def _entered(timed: dict[Event, datetime]) -> list[datetime]:
    """When the first rank to time out entered its collective."""
    waits = [(time, it.number("timeout") or 0) for it, time in timed.items() if it.signature.id in TIMEOUTS]
    return sorted(time - timedelta(milliseconds=ms) for time, ms in waits if 0 < ms < _LONGEST_TIMEOUT_MS)[:1]
