"""What can be chosen about a collector. `ddptrace serve --help` describes each."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ddptrace.collector.shards import Shard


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
    shard: Shard = field(default_factory=Shard)


@dataclass(frozen=True)
class Otlp:
    listen: str
    token_file: Path | None
    is_open: bool
    """Whether to go without a token beyond loopback."""
    certificate: Path | None
    key: Path | None
    job_attribute: str | None
    most_streams: int
    spool_bytes: int
    spool_keep: float
