"""Errors that no signature knows. They are the verdict if something died, and are shown in any case."""

from __future__ import annotations

from dataclasses import replace

from ddptrace.catalogue.causes import LOG_CRASHES
from ddptrace.diagnosis import blame, components, exceptions
from ddptrace.diagnosis.case import doubting, verdict
from ddptrace.diagnosis.trial import Trial
from ddptrace.inputs.scan import Event, first_lines
from ddptrace.model import Finding, Verdict

_ADVICE = "Read the lines before the one cited, and look its message up in the program that printed it."


def aborted(trial: Trial) -> Verdict | None:
    """A failed check or a panic, unless its writer had already timed out or lost a peer."""
    events = [it for it in _before_any_echo(trial, "abort") if trial.case.who(it) not in trial.victims]
    return _verdict(trial, events) if events else None


def signalled(trial: Trial) -> Verdict | None:
    """A shell says that its command was killed, and nothing else tells more."""
    stops = [it for it in trial.symptoms.causes if it.signature.strength in ("outside", "last")]
    events = _before_any_echo(trial, "signal", *stops)
    if not events:
        return None
    word = events[0].fields["message"]
    manner = "was killed by SIGKILL" if "Killed" in word else "aborted" if "Aborted" in word else "crashed"
    found = verdict("process_killed", "medium", f"A process {manner}.", trial.case.cite_some(events))
    if "Killed" not in word:
        found = replace(found, action="investigate", advice=(LOG_CRASHES,))
    return with_lead(trial, doubting(found, "only the shell reports it"))


def last_resort(trial: Trial) -> Verdict | None:
    events = _shaped(trial, "abort") or _shaped(trial, "error") or _shaped(trial, "signal")
    return _verdict(trial, events) if events else None


def with_lead(trial: Trial, found: Verdict) -> Verdict:
    """Adds the first unknown error to a verdict that says only that a process ended."""
    events = _before_any_echo(trial, "error")[:1]
    if not events:
        return found
    lead = f"Before that, the log shows an error that no signature knows: {_message(events[0])}"
    found = replace(found, evidence=(trial.case.cite(events[0]), *found.evidence))
    return components.sharpened(doubting(found, found.doubt, lead), events[0])


def findings(trial: Trial) -> list[Finding]:
    """For a job that is not known to have failed, or that a person stopped."""
    symptoms = trial.symptoms
    errors = [it for it in symptoms.causes if it.signature.strength in ("strong", "weak") or it.context]
    errors = [it for it in errors if it.signature.strength not in ("outside", "last")]
    unknown = [it for it in symptoms.unknown if not symptoms.has_worked_since(it)]
    events = errors or [*symptoms.unexplained, *symptoms.echoes] or unknown
    summary = "The log shows an error, and no work after it. If the job is stuck, start there."
    return [Finding("unexplained_error", summary, evidence=trial.case.cite_some(events))] if events else []


def _shaped(trial: Trial, shape: str) -> list[Event]:
    return [it for it in trial.symptoms.unknown if it.fields["shape"] == shape]


def _before_any_echo(trial: Trial, shape: str, *others: Event) -> list[Event]:
    firsts = first_lines([*trial.symptoms.echoes, *trial.waits.timeouts, *others])
    return [it for it in _shaped(trial, shape) if it.line <= firsts.get(it.source, it.line)]


def _message(event: Event) -> str:
    return exceptions.clipped(event.fields["message"].lstrip("]:- "))


def _verdict(trial: Trial, events: list[Event]) -> Verdict:
    first = events[0]
    has_ended = first.fields["shape"] == "abort"
    charge = blame.charge_unknown(trial, events) if has_ended else blame.Charge()
    what = "a process aborted" if has_ended else "the job failed after an error"
    summary = charge.headline(f"{what}: {_message(first)}")
    found = verdict(
        "application_error",
        "medium" if has_ended else "low",
        summary,
        trial.case.cite_some(events),
        charge.culprits,
    )
    found = doubting(
        replace(found, action="investigate", owner=None, advice=(_ADVICE,)),
        "no signature knows this error",
        *charge.explanation,
    )
    return components.sharpened(found, first)
