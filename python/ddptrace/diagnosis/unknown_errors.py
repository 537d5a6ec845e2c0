"""Errors that no signature knows."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from ddptrace.diagnosis.evidence import AttemptEvidence
from ddptrace.diagnosis.hypothesis import Directness, Hypothesis, Words
from ddptrace.diagnosis.wording import remedies
from ddptrace.diagnosis.wording.citing import cite, clipped
from ddptrace.inputs.scan import Event, first_lines
from ddptrace.timeline import components
from ddptrace.wording.terms import Cause

# Such an error may be a victim's, so its writer is not blamed and it is no more direct than this.
_OF_VICTIMS: dict[Cause, Directness] = {
    "collective_timeout": Directness.SYMPTOM,
    "peer_lost": Directness.SYMPTOM,
    "network_fault": Directness.LIKELY,
    "rendezvous_failure": Directness.LIKELY,
}


def sharpened(evidence: AttemptEvidence, found: Hypothesis, event: Event) -> Hypothesis:
    """With the cause that the error's component and way of failing give, if they give one."""
    cause = components.reading(event)
    if cause is None:
        return found

    def words() -> Words:
        own, (fact, remedy) = found.words(), remedies.for_event(evidence, event, cause)
        return own._replace(
            doubt="the cause is read from the error's words",
            explanation=(*own.explanation, fact),
            remedy=remedy,
        )

    return replace(
        found,
        cause=cause,
        directness=min(found.directness, _OF_VICTIMS.get(cause, found.directness)),
        confidence="low" if found.confidence == "low" else "medium",
        culprits=() if cause in _OF_VICTIMS else found.culprits,
        words=words,
    )


def shaped(evidence: AttemptEvidence, shape: str) -> list[Event]:
    return [it for it in evidence.standing.unknown if it.fields["shape"] == shape]


def before_any_echo(evidence: AttemptEvidence, shape: str, others: Iterable[Event] = ()) -> list[Event]:
    """Those that come before `others` too, where they share a file."""
    firsts = first_lines([*evidence.standing.echoes, *evidence.waits.timeouts, *others])
    return [it for it in shaped(evidence, shape) if it.line <= firsts.get(it.source, it.line)]


def message(event: Event) -> str:
    return clipped(event.fields["message"].lstrip("]:- "))


def with_lead(evidence: AttemptEvidence, death: Hypothesis) -> Hypothesis:
    """Adds the first unknown error before it to a hypothesis that says only that a process ended."""
    until = [death.began] if death.began else []
    errors = [it for shape in ("component", "error") for it in before_any_echo(evidence, shape, until)]
    errors.sort(key=lambda it: components.reading(it) is None)
    if not errors:
        return death

    def words() -> Words:
        own, lead = (
            death.words(),
            f"The log also shows an error that no signature knows: {message(errors[0])}",
        )
        return own._replace(
            evidence=(cite(evidence.log, errors[0]), *own.evidence), explanation=(*own.explanation, lead)
        )

    return sharpened(evidence, replace(death, words=words), errors[0])
