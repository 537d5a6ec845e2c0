"""What the incident page draws beyond the verdict. It is stored, so a field that is added needs a default."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

Role = Literal["culprit", "waiting", "victim", "quiet"]


@dataclass(repr=False)
class Band:
    """Ranks that fared alike."""

    role: Role
    name: str
    hosts: str
    ranks: int
    spans: tuple[tuple[int, int], ...]
    op: str | None
    seq: int | None


@dataclass(repr=False)
class Waiting:
    who: str
    call: str
    needs: str | None
    op: str | None
    seq: int | None
    needs_culprits: bool


@dataclass(repr=False)
class Moment:
    kind: Literal["cause", "echo"]
    time: str | None
    """Of day, by the log's own clock."""
    text: str
    who: str | None


@dataclass(repr=False)
class Excerpt:
    file: str
    line: int
    lines: tuple[tuple[int, str], ...]


@dataclass(repr=False)
class HostGroup:
    hosts: str
    size: int
    values: tuple[tuple[str, str], ...]


@dataclass(repr=False)
class Curve:
    """A few hundred of an attempt's steps, by their positions. A loss that is not finite is None."""

    losses: tuple[tuple[int, float | None], ...]
    seconds: tuple[tuple[int, float], ...]
    checkpoints: tuple[int, ...]
    start: int
    end: int
    """The position that it went on from, and the one that it reached."""
    is_numbered: bool
    """Otherwise the losses are only counted."""


@dataclass(repr=False)
class Branch:
    """Frames that some ranks share, outermost first. It goes on from the last branch that is less deep."""

    depth: int
    who: str
    frames: tuple[str, ...]
    is_culprit: bool


@dataclass(repr=False)
class Lateness:
    who: str
    shares: tuple[float, ...]
    """Of a step, in samples from the attempt's start to its end."""
    is_late: bool


@dataclass(repr=False)
class Detail:
    size: int = 0
    bands: tuple[Band, ...] = ()
    waits: tuple[Waiting, ...] = ()
    moments: tuple[Moment, ...] = ()
    excerpts: tuple[Excerpt, ...] = ()
    hosts: tuple[HostGroup, ...] = ()
    curve: Curve | None = None
    stacks: tuple[Branch, ...] = ()
    lateness: tuple[Lateness, ...] = ()
    patience: float | None = None
    """The seconds without progress that would be a stall."""
    is_certain: bool = True
    """Whether the logs prove its failure. With `patience`, this lets a scheduler's word be weighed later."""
