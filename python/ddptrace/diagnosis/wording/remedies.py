"""What to do, and whose problem it is."""

from __future__ import annotations

import re

from ddptrace.catalogue.causes import CAUSES, LOG_CRASHES
from ddptrace.diagnosis.evidence import AttemptEvidence
from ddptrace.diagnosis.hypothesis import Remedy
from ddptrace.diagnosis.wording import advice
from ddptrace.inputs.scan import Event
from ddptrace.wording.terms import Cause

EQUAL_STEPS = "Give every rank the same number of steps, or wrap the loop in DDP's join()."


def usual(cause: Cause) -> Remedy:
    entry = CAUSES[cause]
    return Remedy(entry.action, entry.owner, (entry.advice,))


def for_event(evidence: AttemptEvidence, event: Event, cause: Cause) -> tuple[str, Remedy]:
    """Also gives what the line adds to the explanation."""
    signature, (action, owner, (words,)) = event.signature, usual(cause)
    fact, specific = advice.from_the_line(cause, event, evidence.standing.traceback(event))
    words = signature.advice or specific or words
    if signature not in evidence.log.scan.catalogue.site_signatures:
        words = advice.for_vendor(evidence.log, event, words)
    return fact, Remedy(signature.action or action, signature.owner or owner, (words,))


def says(event: Event) -> str:
    """The signature's clause, with the line's own values for the pattern's named groups."""
    signature = event.signature
    return re.sub(
        r"\{(\w+)\}",
        lambda it: event.fields.get(it[1], it[0]),
        signature.says or f"the signature {signature.id} matched",
    )


def for_more_logs(cause: Cause) -> Remedy:
    """For a crash of which the log shows too little."""
    return Remedy("investigate", CAUSES[cause].owner, (LOG_CRASHES,))
