"""A line of the catalogue names the cause. Of several, the most specific one wins."""

from __future__ import annotations

from dataclasses import replace

from ddptrace.catalogue import Strength
from ddptrace.diagnosis import blame, fingerprints
from ddptrace.diagnosis.case import verdict
from ddptrace.diagnosis.trial import Rule, Trial
from ddptrace.inputs.scan import Event
from ddptrace.model import Cause, Confidence, Verdict

# A cause can bring about those after it, but not those before.
_PRECEDENCE: tuple[Cause, ...] = (
    "gpu_fault",
    "host_oom",
    "shm_exhaustion",
    "fd_exhaustion",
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
)
LOCAL = _PRECEDENCE[: _PRECEDENCE.index("collective_mismatch")]
"""Causes that begin inside one rank, whatever the others do."""
_CONFIDENCE: dict[Strength, Confidence] = {
    "strong": "high",
    "outside": "high",
    "weak": "medium",
    "caught": "medium",
    "vague": "low",
    "last": "medium",
}


_DOUBTS: dict[Strength, str] = {
    "weak": "this can also follow another failure",
    "caught": "the program may have caught this error",
    "vague": "the log gives no detail",
}


def rule(strength: Strength, *only: Cause) -> Rule:
    def apply(trial: Trial) -> Verdict | None:
        events = [
            it
            for it in trial.symptoms.causes
            if _strength(trial, it) == strength and (not only or it.signature.cause in only)
        ]
        if strength == "vague" and trial.symptoms.echoes:
            # A lost peer surfaces as any error class, and a C++ exception may be the watchdog's.
            return None
        events = blame.without_echoes(trial, events)
        return _verdict(trial, events, strength) if events else None

    return apply


def _strength(trial: Trial, event: Event) -> Strength:
    """A program may print an error that it has caught. That matters little if it is about its own affairs."""
    if trial.symptoms.is_fatal(event):
        return event.signature.strength
    is_telling = (
        event.context
        and event.signature.strength in ("strong", "weak")
        and event.signature.cause != "application_error"
    )
    return "caught" if is_telling else "vague"


def _verdict(trial: Trial, events: list[Event], strength: Strength) -> Verdict:
    case = trial.case
    order = {signature: number for number, signature in enumerate(case.scan.catalogue.signatures)}

    def precedence(event: Event) -> tuple[int, int]:
        cause = event.signature.cause
        return _PRECEDENCE.index(cause) if cause in _PRECEDENCE else len(_PRECEDENCE), order[event.signature]

    signature = min(events, key=precedence).signature
    cause = signature.cause or "application_error"
    events = sorted((it for it in events if it.signature.cause == cause), key=precedence)
    if signature.id == "fingerprint" and (compared := fingerprints.compare(case, events)):
        return compared
    own = [it for it in events if it.signature.blames == signature.blames]
    charge = blame.charge(trial, own, signature.blames)
    says = signature.says or f"the signature {signature.id} matched"
    found = verdict(
        cause,
        _CONFIDENCE[strength],
        charge.headline(f"{says}."),
        case.cite_some(own),
        charge.culprits,
    )
    return replace(
        found,
        owner=signature.owner or found.owner,
        action=signature.action or found.action,
        advice=(signature.advice,) if signature.advice else found.advice,
        doubt=_DOUBTS.get(strength),
        explanation=(*charge.explanation, *blame.raised_at(trial.symptoms.traceback(own[0]))),
        # NCCL's last warning is the best lead that a vague error leaves.
        evidence=(
            *found.evidence,
            *case.cite_some(case.find("nccl-warning")[-1:] if strength == "vague" else ()),
        ),
    )
