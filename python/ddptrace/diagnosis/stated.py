"""The hypothesis that a signature's lines make by themselves."""

from __future__ import annotations

from ddptrace.catalogue import Strength
from ddptrace.diagnosis import blame, unknown_errors
from ddptrace.diagnosis.evidence import AttemptEvidence
from ddptrace.diagnosis.hypothesis import Directness, Hypothesis, Words
from ddptrace.diagnosis.wording import remedies
from ddptrace.diagnosis.wording.citing import cite_some
from ddptrace.inputs.scan import Event
from ddptrace.timeline.groups import group
from ddptrace.wording.terms import Confidence

_MEANINGS: dict[Strength, tuple[Directness, Confidence, str | None]] = {
    "strong": (Directness.STATED, "high", None),
    "outside": (Directness.EXIT, "high", None),
    "weak": (Directness.LIKELY, "medium", "this can also follow another failure"),
    "caught": (Directness.LIKELY, "medium", "the program may have caught this error"),
    "vague": (Directness.VAGUE, "low", "the log gives no detail"),
    "last": (Directness.ECHO, "medium", None),
}


def strength(evidence: AttemptEvidence, event: Event) -> Strength:
    """A program may print an error that it has caught. That matters little if it is about its own affairs."""
    signature = event.signature
    if evidence.standing.is_fatal(event):
        return signature.strength
    is_telling = (
        event.context and signature.strength in ("strong", "weak") and signature.cause != "application_error"
    )
    is_last = event.is_a("last_words", "storage") and evidence.standing.ends_the_log(event)
    return "caught" if is_telling or is_last else "vague"


def hypothesis(evidence: AttemptEvidence, events: list[Event]) -> Hypothesis:
    """The events have one cause and one strength. The catalogue lists the most specific signature first."""
    log, order = evidence.log, evidence.log.scan.catalogue.order
    events = sorted(events, key=lambda it: (order[it.signature], evidence.standing.is_relayed(it)))
    signature, own_strength = events[0].signature, strength(evidence, events[0])
    cause, own = (
        signature.cause or "application_error",
        group(log, (it for it in events if it.signature.blames == signature.blames)),
    )
    directness, confidence, doubt = _MEANINGS[own_strength]
    if own.first.is_a("waiter"):
        directness, confidence, doubt = (
            Directness.SYMPTOM,
            "medium",
            "the log does not show whom it waited for, or why",
        )
    charge = blame.charge(evidence, own, signature.blames)

    def words() -> Words:
        # NCCL's last warning is the best lead that a vague error leaves.
        lead = log.find("nccl_warning")[-1:] if own_strength == "vague" else []
        fact, remedy = remedies.for_event(evidence, own.first, cause)
        return Words(
            charge.headline(f"{remedies.says(own.first)}."),
            (*cite_some(log, own.events), *cite_some(log, lead)),
            doubt,
            (*charge.explanation, fact, blame.raised_at(evidence.standing.traceback(own.first))),
            remedy,
        )

    detail = int(bool(own.ranks))
    found = Hypothesis(cause, directness, confidence, words, charge.culprits, own.first, detail=detail)
    return unknown_errors.with_lead(evidence, found) if own.first.is_a("bare_death") else found
