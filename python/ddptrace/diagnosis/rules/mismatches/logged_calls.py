"""Ranks disagree on a collective, or a Send on its Recv, as NCCL's per-collective lines show."""

from __future__ import annotations

from collections.abc import Iterator

from ddptrace.diagnosis.evidence import AttemptEvidence
from ddptrace.diagnosis.hypothesis import Directness, Hypothesis
from ddptrace.diagnosis.wording import divergences
from ddptrace.inputs.alignment import Divergence
from ddptrace.model import Collective
from ddptrace.wording.terms import Confidence

_OTHER_PATH = ("operation", "left_loop", "skipped", "extra")
_CONFIDENCES: tuple[Confidence, ...] = ("high", "medium", "low")


def hypotheses(evidence: AttemptEvidence) -> Iterator[Hypothesis]:
    found = evidence.log.alignment.divergences
    if found and found[0].proven:
        yield _hypothesis(evidence, found[0])
        return
    # Lost lines would explain a difference at the end of the log, but not a timeout at that very call.
    positions = {wait.seq - 1 for wait in evidence.waits.all if wait.seq is not None and wait.is_collective}
    for it in found:
        if not it.p2p and (it.position in positions or it.groups[0].calls[0].op_count in positions - {0}):
            yield _hypothesis(evidence, it)
            return


def _hypothesis(evidence: AttemptEvidence, divergence: Divergence) -> Hypothesis:
    log = evidence.log
    culprits, shown = log.roster.suspects(log.alignment, divergence), divergences.shown(divergence)
    doubts = divergences.doubts(log, divergence)
    # A rank that fails can make other calls on its way out. But wrong data can also make a rank fail.
    errors = (evidence.outcomes.of(it).event for it in culprits if evidence.outcomes.of(it).kind == "failed")
    has_failed = any(
        it and it.signature.strength == "strong" and not it.is_a("exit", "size_mismatch") for it in errors
    )
    is_first = divergence.proven and not (has_failed and divergence.difference in _OTHER_PATH)
    return Hypothesis(
        "p2p_mismatch" if divergence.p2p else "collective_mismatch",
        Directness.PROVEN if is_first else Directness.INFERRED,
        _CONFIDENCES[min(len(doubts), 2)],
        lambda: divergences.words(log, divergence, "; ".join(doubts) or None),
        culprits,
        collective=Collective(
            communicator=log.alignment.communicators[divergence.communicator].name,
            op=shown.usual.calls[0].op,
            position=divergence.position,
            op_count=shown.odd.calls[0].op_count,
        ),
        detail=1,
        shows_failure=divergence.proven,
    )
