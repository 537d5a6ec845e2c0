"""Where a job's time went, attempt by attempt, and the share of it that made steps that were kept."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from ddptrace.inputs.training import Training
from ddptrace.model import TimeSpent
from ddptrace.timeline.clocks import Clocks
from ddptrace.timeline.progress import TrainingLog
from ddptrace.timeline.span import Span
from ddptrace.wording.terms import State


class Stint(NamedTuple):
    """What is needed of one attempt."""

    training: TrainingLog
    clocks: Clocks
    span: Span
    state: State
    was_requeued: bool
    """Whether the time until the next attempt was spent in the queue."""


def time_spent(stints: Sequence[Stint]) -> list[TimeSpent | None]:
    """The time between two attempts is the later one's start-up, unless it is known to have been queued."""
    found: list[TimeSpent | None] = []
    last_end, resumes = None, list[int | None]([None])
    for stint in stints[:0:-1]:
        resumes.append(
            min((it for it in (resumes[-1], stint.training.start) if it is not None), default=None)
        )
    for stint, resumed_at in zip(stints, reversed(resumes), strict=False):
        start, end = stint.span.started_at, stint.span.ended_at or stint.span.last_progress_at
        start = min(filter(None, [start, last_end]), default=None)
        kept = _kept_until(stint, resumed_at)
        found.append(
            _split(stint, start, end, kept)
            if start and end and end > start and not stint.clocks.is_in_doubt
            else None
        )
        last_end = None if stint.was_requeued else end
    return found


def goodput(attempts: Sequence[TimeSpent | None]) -> Iterator[float | None]:
    """Up to each attempt. None unless the fate of some step is known, and of all that are timed."""
    kept, whole, is_known = 0.0, 0.0, True
    for spent in attempts:
        if spent:
            is_known &= spent.kept is not None
            kept, whole = kept + (spent.kept or 0), whole + sum(filter(None, vars(spent).values()))
        yield kept / whole if spent and is_known else None


def _kept_until(stint: Stint, resumed_at: int | None) -> float | None:
    """The last position whose work was kept. None where the log shows no checkpoint, though there may be some.

    `resumed_at` is the lowest that a later attempt went on from.
    """
    training = stint.training
    if resumed_at is not None and stint.state != "finished":
        return resumed_at
    nan = training.nan if training.nan and training.nan.is_open else None
    if stint.state in ("finished", "unknown"):
        return (
            (good.position if (good := training.last_good()) else nan.first.position - 1) if nan else math.inf
        )
    if checkpoint := training.last_good():
        return checkpoint.position
    return training.start if nan or training.resumed or training.checkpoints() else None


def _split(stint: Stint, start: datetime, end: datetime, kept_until: float | None) -> TimeSpent:
    training, whole = stint.training, (end - start).total_seconds()
    steps, has_failed, last_work = training.steps, stint.state == "failed", stint.span.last_progress_at
    idle = min(max((end - last_work).total_seconds(), 0), whole) if has_failed and last_work else 0
    if not (steps and steps.opening and steps.reached and steps.seconds_per_step):
        return (
            TimeSpent(0, 0, whole, 0, 0, 0)
            if idle == whole
            else TimeSpent(None, None, 0, 0, idle, whole - idle)
        )
    # A step that was under way is no hang.
    idle = idle if idle > steps.stride * steps.seconds_per_step else 0
    first, last = (it.time and stint.clocks.utc(it.time) for it in (steps.opening, steps.reached))
    before = min(max((first - start).total_seconds(), 0), whole - idle) if first else None
    # The first step is logged when it is done.
    lead = (steps.opening.position - (training.start or 0)) * steps.seconds_per_step
    start_up = max(before - lead, 0) if before else 0
    saving = min(training.saving_seconds, whole - start_up)
    idle = min(idle, whole - start_up - saving)
    room = whole - start_up - saving - idle
    if first and last and before is not None:
        room = min(room, max((last - first).total_seconds(), 0) + before - start_up)
    counted = _seconds(steps, training.start or 0, math.inf)
    stepping = min(counted, room)
    rest = whole - start_up - saving - idle - stepping
    if kept_until is None:
        return TimeSpent(None, None, start_up, saving, idle, rest + stepping)
    kept = stepping * _seconds(steps, training.start or 0, kept_until) / (counted or 1)
    return TimeSpent(kept, stepping - kept, start_up, saving, idle, rest)


def _seconds(steps: Training, start: int, until: float) -> float:
    """The time in steps up to a position. A single long step held an evaluation or a save, so its neighbours count."""
    usual = steps.seconds_per_step or 0
    positions = [*(it.position for it in steps.curve), steps.reached.position if steps.reached else start]
    paces = [*(it.seconds or usual for it in steps.curve), usual]
    total, done = 0.0, start
    for at, position in enumerate(positions):
        near = sorted(paces[max(at - 1, 0) : at + 2])
        total += max(min(position, until) - done, 0) * near[(len(near) - 1) // 2]
        done = max(done, position)
    return total
