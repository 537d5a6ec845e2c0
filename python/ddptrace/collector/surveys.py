"""Asks Slurm what has changed, seldom and beside the polls, so that a slow controller holds up no verdict."""

from __future__ import annotations

from collections.abc import Collection, Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field

from ddptrace.schedulers.job import ScheduledJob
from ddptrace.schedulers.slurm import Slurm

# Slurm's word holds for so many intervals without an answer.
_TRUSTED_INTERVALS = 4
# Even in a hurry, it waits this share of the interval.
_SOONEST = 0.1


@dataclass
class Survey:
    asked_at: float
    present: set[str] = field(default_factory=set)
    """The jobs that the controller remembers."""
    changed: list[ScheduledJob] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


class Surveys:
    def __init__(self, every: float) -> None:
        self._every, self._worker = every, ThreadPoolExecutor(1)
        self._warnings: list[str] = []
        self._slurm = Slurm(self._warnings.append)
        self._signs: dict[str, Hashable] = {}
        self._pending: Future[Survey] | None = None
        self._asked_at: float | None = None
        self.answered_at: float | None = None
        """When the last survey that Slurm answered was begun."""

    def is_fresh(self, now: float) -> bool:
        return self.answered_at is not None and now - self.answered_at <= _TRUSTED_INTERVALS * self._every

    def take(self) -> Survey | None:
        """The survey that has come in, if one has. Raises what it raised."""
        if not (self._pending and self._pending.done()):
            return None
        done, self._pending = self._pending, None
        self.answered_at = done.result().asked_at
        return done.result()

    def ask(self, now: float, running: Collection[str], *, is_urgent: bool) -> None:
        """`running` are the jobs whose end is still to be heard of."""
        wait = self._every * (_SOONEST if is_urgent else 1)
        if not self._pending and (self._asked_at is None or now - self._asked_at >= wait):
            self._asked_at, self._pending = now, self._worker.submit(self._survey, now, set(running))

    def _survey(self, now: float, running: set[str]) -> Survey:
        """While no job changes, this is one request."""
        self._warnings.clear()
        signs = self._slurm.signs()
        wanted = {it for it, sign in signs.items() if self._signs.get(it) != sign} | (running - signs.keys())
        changed = [it for it in self._slurm.jobs(sorted(wanted)) if it.id in wanted]
        again = {it.id for it in changed if it.is_ending}
        self._signs = {job_id: sign for job_id, sign in signs.items() if job_id not in again}
        return Survey(now, set(signs), changed, list(self._warnings))

    def close(self) -> None:
        self._worker.shutdown(wait=False, cancel_futures=True)
