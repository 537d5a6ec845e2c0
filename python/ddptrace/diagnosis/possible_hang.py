"""A log that just stops, with its ranks in different places. A running job's looks the same, so it is only a lead."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from ddptrace.diagnosis import calls, divergence
from ddptrace.diagnosis.case import Case
from ddptrace.diagnosis.lags import describe, lags
from ddptrace.inputs.alignment import Call
from ddptrace.jobs.claims import Rank
from ddptrace.model import Evidence, Finding
from ddptrace.wording import phrases

# Each member's last call is fetched on its own.
_MOST_MEMBERS = 4096


def finding(case: Case) -> Finding | None:
    return _shifted(case) or _crossed(case) or _behind(case) or _not_joined(case)


def _finding(lead: str, evidence: tuple[Evidence, ...], ranks: Iterable[Rank]) -> Finding:
    ranks = list(ranks)
    return Finding(
        "possible_hang",
        f"If the job is stuck, this is the lead: {lead}",
        hosts=tuple(sorted({it.host for it in ranks if it.host})),
        evidence=evidence,
        ranks=tuple(sorted(it.rank for it in ranks if it.rank is not None)),
    )


def _shifted(case: Case) -> Finding | None:
    """A host can queue hundreds of calls behind the one that hangs."""
    found = next((it for it in case.alignment.divergences if not it.stops), None)
    if found is None:
        return None
    note, suspects = divergence.unproven(case, found), divergence.suspects(case, found)
    return _finding(note.summary[:1].lower() + note.summary[1:], note.evidence, suspects)


def _crossed(case: Case) -> Finding | None:
    """Two ranks made their last calls on the same two communicators, in opposite orders."""
    alignment = case.alignment
    lasts: dict[Rank, list[tuple[Call, int]]] = defaultdict(list)
    for number, member in enumerate(alignment.members if len(alignment.members) <= _MOST_MEMBERS else ()):
        rank, call = case.roster.of_member(member), alignment.call(number, member.collectives - 1)
        if rank and call and member.whole and member.communicator is not None:
            lasts[rank].append((call, number))
    orders: dict[tuple[object, ...], dict[Rank, Call]] = defaultdict(dict)
    for rank, own in lasts.items():
        final = sorted(own, key=lambda it: it[0].place)[-2:]
        members = [alignment.members[number] for _, number in final]
        orders[tuple((it.communicator, it.collectives) for it in members)][rank] = final[0][0]
    for order, ranks in sorted(orders.items(), key=lambda it: len(it[1])):
        if len(order) == 2 and (others := orders.get(order[::-1])):
            names = [case.roster.name(it) for it in (ranks, others)]
            evidence = calls.quote(case, [next(iter(it.values())) for it in (ranks, others)], names)
            lead = f"{names[0]} made the last calls on two communicators in the opposite order to {names[1]}."
            return _finding(lead, evidence, ranks if len(ranks) < len(others) else ())
    return None


def _behind(case: Case) -> Finding | None:
    found = lags(case)
    if not found:
        return None
    lag, waiting = found[0], {rank for it in found for rank in it.ahead}
    _, call, evidence = describe(case, lag)
    lead = f"{case.whereabouts(list(lag.behind))} had not entered {call}, which {case.roster.name(lag.ahead)} had."
    return _finding(lead, evidence, [it for it in lag.behind if it not in waiting])


def _not_joined(case: Case) -> Finding | None:
    """Every rank that is there has begun to set up a communicator, and none has finished."""
    alignment, joined = case.alignment, defaultdict(list)
    for member in alignment.members:
        joined[member.communicator].append(member)
    for home, members in joined.items():
        if home is None or not all(it.is_starting for it in members):
            continue
        missing = set(range(alignment.communicators[home].nranks)) - {it.rank for it in members}
        if missing and alignment.communicators[home].nranks == case.roster.expected:
            absent = [case.roster.numbered(it) for it in missing]
            lead = f"the ranks wait to set up NCCL, and these logs show nothing of {phrases.ranks(missing)}."
            return _finding(lead, (), absent)
    return None
