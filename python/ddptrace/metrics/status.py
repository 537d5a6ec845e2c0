"""What the metrics are made from. It is complete in itself, so that rendering it touches no disk."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from ddptrace.model import Report, Verdict
from ddptrace.wording.terms import State


@dataclass
class Counters:
    values: dict[str, dict[str, float]] = field(default_factory=dict)
    """By name, and then by the value of its one label."""

    def add(self, name: str, label: str, amount: float) -> None:
        own = self.values.setdefault(name, {})
        own[label] = own.get(label, 0) + amount

    def copy(self) -> Counters:
        return Counters({name: dict(own) for name, own in self.values.items()})


@dataclass(frozen=True)
class Laggard:
    rank: int | None
    host: str | None
    calls: int


@dataclass(frozen=True)
class JobStatus:
    job_id: str
    job_key: str
    state: State
    verdict: Verdict | None
    """Of a failure that is worth an alert."""
    failed_at: float | None = None
    is_settled: bool = False
    gpus: int | None = None
    collectives: int = 0
    lag: int | None = None
    last_progress: float | None = None
    laggards: Sequence[Laggard] = ()
    report: Report | None = None
    is_allocated: bool = False
    """Whether the scheduler says that it is running."""
    pause: str | None = None


@dataclass(frozen=True)
class Host:
    name: str
    blamed: int
    expected: float
    is_suspect: bool


@dataclass(frozen=True)
class Health:
    last_success: float
    poll_seconds: float
    bytes_behind: int
    followed_files: int
    unreadable_files: int
    backfilling: bool
    errors: dict[str, int]
    spool_bytes: int | None = None
    streams: int | None = None


@dataclass(frozen=True)
class Status:
    counters: Counters
    jobs: Sequence[JobStatus]
    hosts: Sequence[Host]
    health: Health
