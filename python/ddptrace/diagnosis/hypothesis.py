"""What a rule proposes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from ddptrace.inputs.scan import Event
from ddptrace.jobs.identity import Rank
from ddptrace.model import Collective, Comparison, Evidence
from ddptrace.wording.terms import Action, Cause, Confidence, Owner


class Directness(IntEnum):
    """How directly the evidence shows what went wrong first."""

    PROVEN = 10
    """The ranks' own calls were compared, and they differ."""
    STATED = 9
    """A line states the fault, and it ended a process."""
    WITNESSED = 8
    """A launcher saw a process die of a signal that it had not sent."""
    LIKELY = 7
    """A line states a fault that can also follow from another, or that the program may have caught."""
    INFERRED = 6
    """It follows from who waits for whom."""
    SYMPTOM = 5
    """A line shows that ranks waited, and not why."""
    VAGUE = 4
    """A line shows an error, and nothing of its nature or of whether it mattered."""
    EXIT = 3
    """A line shows only that a process ended."""
    ECHO = 2
    """A line shows only that some other process, or the whole job, had ended."""
    CIRCUMSTANTIAL = 1
    """Nothing ties the line to the failure."""


class Remedy(NamedTuple):
    action: Action
    owner: Owner | None
    advice: tuple[str, ...]


class Words(NamedTuple):
    """A hypothesis as the user reads it."""

    summary: str
    evidence: Sequence[Evidence]
    doubt: str | None = None
    """Why the confidence is not high."""
    explanation: Sequence[str] = ()
    """Empty sentences are left out."""
    remedy: Remedy | None = None
    """In place of the cause's usual one."""
    comparison: Comparison | None = None
    stack: Sequence[str] = ()


@dataclass(frozen=True, eq=False)
class Hypothesis:
    cause: Cause
    directness: Directness
    confidence: Confidence
    words: Callable[[], Words]
    """It is called only after the resolver has chosen."""
    culprits: Sequence[Rank] = ()
    began: Event | None = None
    """The line at which the fault struck, if there is one. It orders hypotheses."""
    collective: Collective | None = None
    detail: int = 0
    """How many things it can show besides culprits and a collective, such as a stack."""
    shows_failure: bool = False
    """Whether it needs no other sign that the job failed."""
    explains: Sequence[Cause] = ()
    """It is the origin of a hypothesis with one of these causes, unless that one is sure of its own."""
    is_cancellation: bool = False
