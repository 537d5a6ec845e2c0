"""Chooses one hypothesis, and records why each of the others lost."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

from ddptrace.diagnosis.evidence import AttemptEvidence
from ddptrace.diagnosis.hypothesis import Directness, Hypothesis
from ddptrace.wording.terms import Cause

Reason = Literal["no_failure", "less_direct", "echo", "less_specific", "later", "less_confident", "tie"]

# A cause can bring about those after it, but not those before. One that is not listed comes last.
_CHAIN: tuple[Cause, ...] = (
    "gpu_fault",
    "host_oom",
    "shm_exhaustion",
    "fd_exhaustion",
    "storage_failure",
    "gpu_oom",
    "config_mismatch",
    "cuda_error",
    "dataloader_failure",
    "application_error",
    "collective_mismatch",
    "p2p_mismatch",
    "process_killed",
    "init_failure",
    "network_fault",
    "rendezvous_failure",
    "rank_absent",
    "deadlock",
    "collective_timeout",
    "stall",
    "peer_lost",
)
# The kernel and the scheduler may report these well after their effects.
_REPORTED_LATE: tuple[Cause, ...] = ("gpu_fault", "host_oom")
_OF_OTHERS: tuple[Cause, ...] = ("rank_absent", "collective_timeout", "stall", "peer_lost")
_CONFIDENCES = ("low", "medium", "high")


class Resolution(NamedTuple):
    winner: Hypothesis | None
    losses: dict[Hypothesis, Reason]
    rivals: list[Hypothesis]
    """Losers that are as direct as the winner, blame others, and are not known to have come later."""


def without_victims(evidence: AttemptEvidence, hypothesis: Hypothesis) -> Hypothesis:
    """A rank that waited is a culprit only for a fault of its own: an error, or a call that differs."""
    if hypothesis.cause not in _OF_OTHERS or evidence.victims.isdisjoint(hypothesis.culprits):
        return hypothesis
    return replace(hypothesis, culprits=[it for it in hypothesis.culprits if it not in evidence.victims])


def resolve(evidence: AttemptEvidence, hypotheses: Sequence[Hypothesis]) -> Resolution:
    def is_timed_before(one: Hypothesis, other: Hypothesis) -> bool:
        return bool(one.began and other.began and evidence.clocks.is_before(one.began, other.began))

    def brings_about(one: Hypothesis, other: Hypothesis) -> bool:
        return _depth(one) < _depth(other) and (
            one.cause in _REPORTED_LATE or not is_timed_before(other, one)
        )

    def is_earlier(one: Hypothesis, other: Hypothesis) -> bool:
        return is_timed_before(one, other) or (_is_above(one, other) and not is_timed_before(other, one))

    rounds: dict[Reason, Callable[[Hypothesis, Hypothesis], bool]] = {
        "less_direct": lambda one, other: one.directness > other.directness,
        "echo": brings_about,
        "less_specific": lambda one, other: one.cause == other.cause and _specifics(one) > _specifics(other),
        "later": is_earlier,
        "less_confident": lambda one, other: (
            _CONFIDENCES.index(one.confidence) > _CONFIDENCES.index(other.confidence)
        ),
    }
    left = [it for it in hypotheses if evidence.standing.has_failed or it.shows_failure]
    losses: dict[Hypothesis, Reason] = {it: "no_failure" for it in hypotheses if it not in left}
    if not left:
        return Resolution(None, losses, [])
    for reason, beats in rounds.items():
        unbeaten = [it for it in left if not any(beats(other, it) for other in left)] or left
        losses |= {it: reason for it in left if it not in unbeaten}
        left = unbeaten
    winner, *tied = left
    losses |= dict.fromkeys(tied, "tie")
    if origin := next((it for it in losses if winner.cause in it.explains and not _is_sure(winner)), None):
        del losses[origin]
        losses[winner], winner = "echo", origin
    rivals = [it for it in losses if _is_rival(evidence, it, winner) and not is_timed_before(winner, it)]
    return Resolution(winner, losses, rivals)


def _depth(hypothesis: Hypothesis) -> int:
    return _CHAIN.index(hypothesis.cause) if hypothesis.cause in _CHAIN else len(_CHAIN)


def _specifics(hypothesis: Hypothesis) -> tuple[bool, bool, int]:
    return (
        bool(hypothesis.culprits or hypothesis.detail),
        hypothesis.collective is not None,
        hypothesis.detail,
    )


def _is_above(one: Hypothesis, other: Hypothesis) -> bool:
    """Line numbers order one file only."""
    first, second = one.began, other.began
    return bool(first and second and first.source == second.source and first.line < second.line)


def _is_sure(hypothesis: Hypothesis) -> bool:
    has_compared = hypothesis.cause == "collective_mismatch" and hypothesis.collective is not None
    return has_compared or (bool(hypothesis.culprits) and hypothesis.confidence == "high")


def _is_rival(evidence: AttemptEvidence, loser: Hypothesis, winner: Hypothesis) -> bool:
    blamed = {it for it in loser.culprits if it.rank is not None or it.pid is not None}
    is_as_direct = loser.directness == winner.directness == Directness.STATED
    return (
        is_as_direct
        and bool(blamed and winner.culprits)
        and blamed.isdisjoint({*winner.culprits, *evidence.victims})
    )
