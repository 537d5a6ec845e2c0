"""Whom an error is charged to: its writer, the process that died of it, or the peer that it accuses."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field

from ddptrace.catalogue import Blames
from ddptrace.diagnosis import absent_rank, components, exits
from ddptrace.diagnosis.case import Case
from ddptrace.diagnosis.trial import Trial
from ddptrace.inputs.scan import Event
from ddptrace.jobs.claims import Rank
from ddptrace.wording import phrases

_OF_HOSTS = ("shm_exhaustion", "gpu_fault", "network_fault", "init_failure", "host_oom")


@dataclass(frozen=True)
class Charge:
    culprits: list[Rank] = field(default_factory=list)
    where: str = ""
    """Ends a sentence, as in " on rank 3"."""
    explanation: tuple[str, ...] = ()

    def headline(self, what: str) -> str:
        return phrases.capitalised(f"{self.where.strip()}, {what}" if self.where else what)


def charge(trial: Trial, events: list[Event], blames: Blames = "writer") -> Charge:
    case = trial.case
    if blames == "nobody":
        return Charge()
    if blames == "peer":
        return _accused(case, events)
    ranks = list(dict.fromkeys(filter(None, map(case.who, events))))
    hosts = sorted({host for it in events for host in phrases.hosts(case.roster.of_event(it).host or "")})
    if not ranks:
        inferred = _inferred(trial, events)
        # A pod on its node's network goes by both names.
        if not hosts or hosts in (
            [it.host for it in inferred.culprits],
            [it.alias for it in inferred.culprits],
        ):
            return inferred
        return Charge([Rank(host=host) for host in hosts], f" on {phrases.listed(hosts)}")
    size = case.roster.expected or (case.roster.seen if any(rank.launched for rank in ranks) else None)
    if size and len(ranks) >= size > 1:
        culprits = [Rank(host=hosts[0])] if len(hosts) == 1 and events[0].signature.cause in _OF_HOSTS else []
        return Charge(culprits, " on every rank")
    return Charge(ranks, f" on {case.whereabouts(ranks)}")


def charge_unknown(trial: Trial, events: list[Event]) -> Charge:
    """For an error that no signature knows. Its writer may only have been the first to give up waiting."""
    found = charge(trial, events)
    if not components.speaks_of_others(events[0]) or trial.victims - set(found.culprits):
        return found
    why = "The error is about a wait or another process, so its writer may be a victim and is not named."
    return Charge(where=found.where, explanation=(why,)) if found.culprits else found


def raised_at(exception: Event | None) -> list[str]:
    frame = exception and exception.fields.get("frame")
    return [f"It was raised in, or below, {frame}."] if frame else []


def without_echoes(trial: Trial, events: list[Event]) -> list[Event]:
    """A peer that timed out or exited by itself stops answering, and then the link to it is not at fault."""
    case = trial.case
    accusing = [it for it in events if it.signature.blames == "peer"]
    if not accusing:
        return events
    gone = {case.roster.of_event(it).host for it in [*trial.waits.timeouts, *exits.unprovoked(trial)]}
    gone -= {None, *(case.roster.of_event(it).host for it in accusing)}
    return [
        it
        for it in events
        if it.signature.blames != "peer" or case.roster.host(it.fields.get("peer", "")) not in gone
    ]


def _inferred(trial: Trial, events: list[Event]) -> Charge:
    """The lines name no rank. One process that died by itself, or one that the others wait for, is theirs."""
    case = trial.case
    died = {rank for event in exits.unprovoked(trial) if (rank := case.who(event))} - trial.victims
    sources = {event.source for event in events}
    anonymous = [
        it
        for it in [*trial.symptoms.echoes, *trial.waits.timeouts]
        if not case.who(it) and it.source in sources
    ]
    # With other tracebacks that name no rank, the first to die may have printed one of those.
    rivals = [it for it in anonymous if it.context]
    if len(died) == 1 and not rivals:
        why = "The error names no rank, but this is the one process that died by itself."
        return Charge(list(died), f" on {case.whereabouts(list(died))}", (why,))
    if len(silent := absent_rank.suspects(trial).ranks) == 1:
        why = "The error names no rank, but this is the one that the others wait for."
        return Charge(silent, f" on {case.whereabouts(silent)}", (why,))
    return Charge(explanation=("The log does not say on which rank.",))


def accusations(case: Case, events: list[Event]) -> dict[str, set[str]]:
    """For each peer, the other hosts that could not reach it."""
    accusers = defaultdict(set)
    hosts = {rank.host for rank in case.roster.ranks if rank.host}
    for event in events:
        writer, peer = case.roster.of_event(event).host, case.roster.host(event.fields.get("peer", ""))
        # A host's fabric interface often has a name of its own, such as node-7-ib0.
        if peer and peer not in hosts and (stem := peer.rpartition("-")[0]) in hosts:
            peer = stem
        if peer and writer and peer != writer:
            accusers[peer].add(writer)
    return accusers


def _accused(case: Case, events: list[Event]) -> Charge:
    """Either end of a link may be at fault, so a host is named only if it is in more broken links than any other."""
    partners = defaultdict(set)
    accusers = accusations(case, events)
    for peer, writers in accusers.items():
        for writer in writers:
            partners[peer].add(writer)
            partners[writer].add(peer)
    ranked = sorted(partners, key=lambda host: (-len(partners[host]), host))
    if not ranked:
        hosts = sorted({host for host in (case.roster.of_event(it).host for it in events) if host})
        return Charge(
            where=f" on {phrases.listed(hosts)}" * bool(hosts),
            explanation=("The log does not name the other end.",),
        )
    first, second = ranked[:2]
    # An address that maps to no host may be one of the writers.
    is_mapped = accusers.keys() <= {rank.host for rank in case.roster.ranks}
    is_accused = len(accusers.get(first, ())) > 1
    if len(partners[first]) >= 2 * len(partners[second]) and (is_accused or is_mapped):
        others = phrases.listed(sorted(partners[first]))
        why = (
            f"{others} could not reach {first}." if is_accused else f"{first} alone fails to reach {others}."
        )
        return Charge([Rank(host=first)], f" at {first}", (why,))
    return Charge(
        where=f" between {first} and {min(partners[first])}",
        explanation=("Either end, or the fabric between, may be at fault.",),
    )
