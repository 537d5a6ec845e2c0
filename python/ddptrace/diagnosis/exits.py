"""A process ended by itself, and only its launcher says so."""

from __future__ import annotations

import signal
from dataclasses import replace

from ddptrace.catalogue import EXITS
from ddptrace.catalogue.causes import CAUSES, LOG_CRASHES
from ddptrace.diagnosis.case import doubting, verdict
from ddptrace.diagnosis.trial import Trial
from ddptrace.inputs.scan import Event, first_lines
from ddptrace.jobs.claims import exit_code
from ddptrace.model import Cause, Verdict
from ddptrace.wording import phrases

_CRASHES = (signal.SIGSEGV, signal.SIGILL, signal.SIGFPE, signal.SIGBUS)
# A shell reports a signal as this much more than its number.
_SHELL_OFFSET = 128


def unprovoked(trial: Trial) -> list[Event]:
    """The ends that were not a launcher's or the scheduler's clean-up. The most exact launcher is believed."""
    case = trial.case
    cancelled = first_lines(
        it for it in trial.symptoms.causes if it.signature.strength in ("outside", "last")
    )
    killed = {case.who(event) for event in case.find("torchrun-killing")}

    def is_provoked(event: Event) -> bool:
        rank, number = case.who(event), _signal(event)
        is_cleaned_up = rank is not None and (rank in killed or (rank.stopped and number not in _CRASHES))
        return is_cleaned_up or (
            event.line > cancelled.get(event.source, event.line) and number not in _CRASHES
        )

    ends = trial.symptoms.find(*EXITS)
    exact = [it for it in ends if it.signature.id.startswith(("torchrun-", "spawn-", "lightning-"))]
    return [
        it
        for it in exact or [it for it in ends if it.signature.id == "child-exit"] or ends
        if not is_provoked(it)
    ]


def by_signal(trial: Trial) -> Verdict | None:
    """SIGKILL or a crash. SIGABRT is how the watchdog ends a rank, and SIGTERM how a launcher does."""
    ends = unprovoked(trial)
    first = ends[0] if ends else None
    events = [
        it
        for it in ends
        if _signal(it) in _CRASHES
        or (_signal(it) == signal.SIGKILL and (it is first or it.signature.id.startswith("torchrun-")))
    ]
    # A rank can crash on its way out, after a timeout or the loss of a peer.
    events = [it for it in events if trial.case.who(it) not in trial.victims]
    if not events or (trial.waits.timeouts and not any(map(trial.case.who, events))):
        return None
    return _verdict(trial, [it for it in events if _signal(it) == _signal(events[0])])


def by_code(trial: Trial) -> Verdict | None:
    """Any other end, if the process is known not to be a victim."""
    case, ends = trial.case, unprovoked(trial)
    is_victim_known = all(case.who(it) for it in trial.symptoms.echoes if it.context)
    events = [
        it
        for it in ends
        if not trial.symptoms.echoes
        or (is_victim_known and case.who(it) and case.who(it) not in trial.victims)
    ]
    if not events or (trial.symptoms.echoes and _signal(events[0]) == signal.SIGTERM):
        return None
    return _verdict(trial, [it for it in events if case.who(it) is case.who(events[0])])


def manner(code: int | None) -> str:
    if code is None:
        return "exited with an error"
    names = {it.value: it.name for it in signal.Signals}
    return f"exited with code {code}" if code >= 0 else f"was killed by {names.get(-code, f'signal {-code}')}"


def _signal(event: Event) -> int | None:
    code = exit_code(event) or 0
    if code - _SHELL_OFFSET in (signal.SIGKILL, signal.SIGABRT, signal.SIGTERM, *_CRASHES):
        return code - _SHELL_OFFSET
    return -code if code < 0 else None


def _verdict(trial: Trial, events: list[Event]) -> Verdict:
    case, number = trial.case, _signal(events[0])
    named = [
        rank for rank in dict.fromkeys(map(case.roster.of_event, events)) if rank.host or case.who(events[0])
    ]
    is_everyone = len(named) > 1 and len(named) >= case.roster.seen and any(rank.launched for rank in named)
    who = "every rank" if is_everyone else case.whereabouts(named)
    ended = manner(-number if number else exit_code(events[0]))
    summary = phrases.capitalised(
        f"{who} {ended if is_everyone or len(named) < 2 else ended.replace('was', 'were')}."
    )
    cause: Cause = (
        "application_error"
        if number is None
        else "shm_exhaustion"
        if number == signal.SIGBUS
        else "process_killed"
    )
    culprits = [] if is_everyone or number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP) else named
    found = verdict(
        cause, "high" if cause == "process_killed" else "low", summary, case.cite_some(events), culprits
    )
    if cause == "shm_exhaustion":
        return doubting(found, "a bus error has other causes too")
    if number == signal.SIGKILL:
        return found
    found = replace(found, action="investigate", advice=(LOG_CRASHES,), owner=CAUSES[cause].owner)
    return doubting(found, "the log does not show why" if number is None else None)
