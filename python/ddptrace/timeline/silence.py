"""Whether progress stopped long before some moment, by the job's own pace and pauses."""

from __future__ import annotations

from datetime import datetime
from typing import NamedTuple

from ddptrace.inputs.training import Step, Training
from ddptrace.timeline import pauses
from ddptrace.timeline.attempt_log import AttemptLog
from ddptrace.timeline.progress import TrainingLog
from ddptrace.timeline.span import Times
from ddptrace.wording.patterns import lazy

SURE_SECONDS = 1800
"""A shorter silence may be an evaluation that logs nothing."""
# In seconds: the shortest silence that is a stall, and the same after the log has announced a long task.
_SHORTEST, _ANNOUNCED = 180, 1800
_GAPS, _PAUSES = 10, 3
_FEWEST_STEPS = 3
# What `print` holds back, and loses when its process is killed. A logger flushes every line.
_BUFFER_BYTES = 8192
_IS_FLUSHED = lazy(r"INFO|DEBUG|\bI\d{4} |%\|| iteration +\d+/")


class Silence(NamedTuple):
    seconds: float
    last: Step
    usual_gap: float
    """The seconds from one logged step to the next."""


def before(end: datetime | None, log: AttemptLog, training: TrainingLog, times: Times) -> Silence | None:
    own, last = training.steps, training.reached
    if not (end and own and last and own.seconds_per_step and times.last_work):
        return None
    seconds = (end - times.last_work).total_seconds()
    longest = patience(log, training) if seconds > _SHORTEST else None
    return (
        Silence(seconds, last, own.seconds_per_step * own.stride) if longest and seconds > longest else None
    )


def patience(log: AttemptLog, training: TrainingLog) -> float | None:
    """The longest silence that is no stall, in seconds. None where no silence would show one."""
    own, last = training.steps, training.reached
    if not (own and last and own.opening and last.time and own.seconds_per_step):
        return None
    is_under_way = last.position - own.opening.position >= (_FEWEST_STEPS - 1) * own.stride
    if not is_under_way or training.has_reached_total or _goes_on_untimed(log, own):
        return None
    usual, text = own.seconds_per_step * own.stride, log.scan.excerpts([last.place])[0] or ""
    buffered = 0 if _IS_FLUSHED.search(text) else usual * _BUFFER_BYTES / (len(text) or 1)
    least = _ANNOUNCED if pauses.announced(log, training) else _SHORTEST
    return max(least, _GAPS * usual, _PAUSES * own.longest_pause, buffered)


def _goes_on_untimed(log: AttemptLog, own: Training) -> bool:
    """Whether an evaluation or the like follows the last step, and does not say until when."""
    assert own.reached
    source, line = own.reached.place
    run = log.runs[source]
    later = run.source.series.some_steps(1, line, run.end, from_end=True)
    return any(it.time is None for it in later) and run.source.series.count_steps(line, run.end) > 1
