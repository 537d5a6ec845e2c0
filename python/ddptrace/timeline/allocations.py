"""Which of a scheduler's runs each attempt in the logs belongs to.

A requeue truncates the log unless the job appends to it, so the logs show the latest runs and perhaps only the last.
"""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from ddptrace.model import Allocation

_SKEW = timedelta(seconds=2)


class Trace(NamedTuple):
    """What an attempt shows of when it ran."""

    was_ended: bool
    """Whether the scheduler's own line ends it."""
    last_work: datetime | None


def reached(runs: Sequence[Allocation], written: datetime) -> int:
    """How many of the runs had started when the logs last changed, and at least one."""
    return max(sum(not it.started_at or it.started_at <= written + _SKEW for it in runs), 1)


def covers(run: Allocation, time: datetime) -> bool:
    return (run.started_at or time) - _SKEW <= time <= (run.ended_at or time) + _SKEW


def assign(traces: Sequence[Trace], runs: Sequence[Allocation], written: datetime) -> list[list[int]]:
    """The attempts of each run. A launcher's restarts share one, and what came before the first is left out."""
    found, at = [list[int]() for _ in runs], reached(runs, written) - 1
    for number, trace in reversed(list(enumerate(traces))):
        start, later = runs[at].started_at, traces[found[at][-1]].last_work if found[at] else None
        is_earlier = start and later and trace.last_work and trace.last_work < start <= later
        if found[at] and (trace.was_ended or is_earlier):
            at -= 1
        if at < 0:
            break
        found[at].insert(0, number)
    return found
