"""A process ended by itself, and only its launcher says so."""

from __future__ import annotations

import signal
from collections.abc import Iterator

from ddptrace.diagnosis import unknown_errors
from ddptrace.diagnosis.evidence import AttemptEvidence
from ddptrace.diagnosis.hypothesis import Directness, Hypothesis, Words
from ddptrace.diagnosis.wording import fates, remedies
from ddptrace.diagnosis.wording.citing import cite_some
from ddptrace.inputs.scan import Event
from ddptrace.jobs.identity import exit_code
from ddptrace.timeline.exits import CRASHES, signal_of
from ddptrace.wording import phrases
from ddptrace.wording.terms import Cause

_CAUSES: dict[int | None, Cause] = {None: "application_error", signal.SIGBUS: "shm_exhaustion"}
_DOUBTS = {None: "the log does not show why", signal.SIGBUS.value: "a bus error has other causes too"}


def hypotheses(evidence: AttemptEvidence) -> Iterator[Hypothesis]:
    if events := _violent(evidence):
        yield _hypothesis(evidence, events, Directness.WITNESSED)
    elif events := _other(evidence):
        yield unknown_errors.with_lead(evidence, _hypothesis(evidence, events, Directness.EXIT))


def _violent(evidence: AttemptEvidence) -> list[Event]:
    """SIGKILL or a crash. SIGABRT is how the watchdog ends a rank, and SIGTERM how a launcher does."""
    ends, who = evidence.outcomes.exits, evidence.log.who
    events = [
        it
        for it in ends
        if signal_of(it) in CRASHES
        or (signal_of(it) == signal.SIGKILL and (it is ends[0] or it.is_a("worker_exit")))
    ]
    # A rank can crash on its way out, after a timeout or the loss of a peer.
    events = [it for it in events if who(it) not in evidence.victims]
    if evidence.waits.timeouts and not any(map(who, events)):
        return []
    return [it for it in events if signal_of(it) == signal_of(events[0])]


def _other(evidence: AttemptEvidence) -> list[Event]:
    """Any other end, if the process is known not to be a victim."""
    echoes, who = evidence.standing.echoes, evidence.log.who
    is_victim_known = all(who(it) for it in echoes if it.context or it.signature.fatal)
    events = [it for it in evidence.outcomes.exits if who(it) not in evidence.victims]
    events = [it for it in events if not echoes or (is_victim_known and who(it))]
    if events and echoes and signal_of(events[0]) == signal.SIGTERM:
        return []
    return [it for it in events if who(it) is who(events[0])]


def _hypothesis(evidence: AttemptEvidence, events: list[Event], directness: Directness) -> Hypothesis:
    roster, number = evidence.roster, signal_of(events[0])
    named = [
        it for it in dict.fromkeys(map(roster.of_event, events)) if it.host or evidence.log.who(events[0])
    ]
    is_everyone = len(named) > 1 and len(named) >= roster.seen and any(rank.launched for rank in named)
    cause = _CAUSES.get(number, "process_killed")

    def words() -> Words:
        who = "every rank" if is_everyone else roster.whereabouts(named)
        ended = fates.manner(
            -number if number else exit_code(events[0]), is_plural=len(named) > 1 and not is_everyone
        )
        remedy = None if number in (signal.SIGKILL, signal.SIGBUS) else remedies.for_more_logs(cause)
        return Words(
            phrases.capitalised(f"{who} {ended}."),
            cite_some(evidence.log, events),
            _DOUBTS.get(number),
            remedy=remedy,
        )

    culprits = [] if is_everyone or number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP) else named
    return Hypothesis(
        cause, directness, "high" if cause == "process_killed" else "low", words, culprits, events[0]
    )
