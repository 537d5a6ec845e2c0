"""A job as its scheduler knows it."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass

from ddptrace.model import Allocation


@dataclass(frozen=True)
class Output:
    """Where a job was told to write."""

    patterns: tuple[str, ...] = ()
    """Those of its stdout and stderr, if Slurm still has them."""
    folder: str = ""
    command: str = ""
    """The one that submitted it."""


@dataclass(frozen=True)
class ScheduledJob:
    id: str
    """As people write it: `6_2` for a task of an array, and `7` for all of a heterogeneous job."""
    numbers: tuple[str, ...]
    """The plain id of each component. The first is what `%j` stands for."""
    cluster: str
    user_id: int
    runs: tuple[Allocation, ...]
    """Those that have started, oldest first."""
    output: Output = Output()

    def key(self, cluster: str | None) -> str:
        """`cluster` is the user's name for it."""
        parts = ["slurm", cluster or "", self.cluster, self.id, str(self.user_id)]
        return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:16]

    @property
    def component_ids(self) -> list[str]:
        """For Slurm's commands. The plain id of an array's last task would stand for the whole array."""
        return [f"{self.id}+{at}" for at in range(len(self.numbers))] if len(self.numbers) > 1 else [self.id]

    @property
    def is_ending(self) -> bool:
        """Whether a run is over, and Slurm has yet to say how it ended."""
        return any(it.state == "COMPLETING" for it in self.runs)
