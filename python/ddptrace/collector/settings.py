"""What can be chosen about a collector. `ddptrace serve --help` describes each."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Settings:
    """Times are in seconds."""

    paths: Sequence[str]
    store: str | None = None
    state: Path | None = None
    report_dir: Path | None = None
    poll: float = 2
    settle: float = 10
    stall_after: float = 300
    pause_up_to: float = 1800
    forget_after: float = 3600
    checkpoint_every: float = 60
    slurm_every: float = 30
