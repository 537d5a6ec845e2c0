"""An exception that no signature knows ended a rank."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

from ddptrace.catalogue.causes import LOG_CRASHES
from ddptrace.diagnosis import blame, components
from ddptrace.diagnosis.case import doubting, verdict
from ddptrace.diagnosis.trial import Trial
from ddptrace.inputs.scan import Event, first_lines
from ddptrace.model import Confidence, Verdict

_LONGEST_MESSAGE = 200


def uncaught(trial: Trial) -> Verdict | None:
    events = [it for it in trial.symptoms.unexplained if trial.symptoms.is_fatal(it) and "type" in it.fields]
    if trial.waits.timeouts:
        # A helper process can die loudly in a job that hangs much later, for another reason.
        firsts = first_lines(trial.waits.timeouts)
        events = [
            it
            for it in events
            if it.context == "reported"
            or it.origin.rank is not None
            or it.line <= firsts.get(it.source, it.line)
        ]
    return _verdict(trial, events, "high") if events else None


def possible(trial: Trial) -> Verdict | None:
    """The job failed, and all that it shows is a traceback that is cut short or may have been caught."""
    case, is_fatal = trial.case, trial.symptoms.is_fatal
    events = [
        it
        for it in trial.symptoms.unexplained
        if case.who(it) not in trial.victims and ("type" in it.fields or is_fatal(it))
    ]
    if not events or (trial.symptoms.echoes and not any(map(is_fatal, events))):
        return None
    events = [it for it in events if is_fatal(it)] or events[-1:]
    doubt = (
        "the program may have caught this exception"
        if "type" in events[0].fields
        else "the traceback is cut short"
    )
    return doubting(_verdict(trial, events, "low"), doubt)


def clipped(message: str) -> str:
    return message if len(message) <= _LONGEST_MESSAGE else f"{message[:_LONGEST_MESSAGE]}..."


def _verdict(trial: Trial, events: list[Event], confidence: Confidence) -> Verdict:
    case = trial.case
    alike = defaultdict(list)
    for event in sorted(events, key=lambda it: case.who(it) is None):
        alike[event.fields.get("type"), event.fields.get("innermost")].append(event)
    first, *others = alike.values()
    exception, charge = first[0], blame.charge_unknown(trial, first)
    message = clipped(exception.fields.get("message", "An exception"))
    name, _, detail = message.partition(": ")
    summary = f"{name.rstrip(':')} was raised{charge.where}{f': {detail}' if detail else '.'}"
    explanation = [
        *charge.explanation,
        *blame.raised_at(exception),
    ]
    if "first" in exception.fields:
        explanation.append(f"It followed from {exception.fields['first'][:_LONGEST_MESSAGE]}")
    rivals = [
        group[0]
        for group in others
        if case.who(group[0]) and group[0].fields.get("type") != exception.fields.get("type")
    ]
    found = verdict(
        "application_error", confidence, summary, case.cite_some([*first[:2], *rivals]), charge.culprits
    )
    found = components.sharpened(found, exception)
    if "type" not in exception.fields:
        found = replace(found, advice=(LOG_CRASHES,), action="investigate")
    if rivals and confidence == "high":
        return doubting(
            replace(found, confidence="medium"), "other ranks raised other exceptions", *explanation
        )
    return doubting(found, found.doubt, *explanation)
