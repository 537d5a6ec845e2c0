"""Which ranks have made fewer calls than others on a communicator."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from ddptrace.diagnosis import calls
from ddptrace.diagnosis.case import Case
from ddptrace.inputs.alignment import Call
from ddptrace.jobs.claims import Rank
from ddptrace.model import Evidence


class Lag(NamedTuple):
    communicator: str | None
    position: int
    """Of the first call that some ranks have made and the slowest have not."""
    behind: dict[Rank, int]
    ahead: dict[Rank, int]
    """Each rank with its number among the alignment's members."""


def lags(case: Case) -> list[Lag]:
    """First those whose slowest ranks are ahead nowhere else, since they wait for nobody."""
    alignment, reached = case.alignment, defaultdict(list)
    for number, member in enumerate(alignment.members):
        rank, home = case.roster.of_member(member), member.communicator
        if rank and home is not None and member.reached is not None:
            reached[home].append((member.reached, rank, number))
    found = []
    for home, members in reached.items():
        communicator, least = alignment.communicators[home], min(it[0] for it in members)
        ahead = {rank: number for made, rank, number in members if made > least}
        is_over = all(alignment.members[number].destroyed for *_, number in members)
        if ahead and not is_over and communicator.identity != "pool":
            behind = {rank: number for made, rank, number in members if made == least}
            found.append(Lag(communicator.name, least, behind, ahead))
    waiting = {rank for it in found for rank in it.ahead}
    return sorted(found, key=lambda it: not waiting.isdisjoint(it.behind))


def awaited(case: Case, lag: Lag, rank: Rank) -> Call | None:
    """The call that a rank has made and the slowest have not. It is counted from the end, since lines get lost."""
    member = case.alignment.members[lag.ahead[rank]]
    return case.alignment.call(lag.ahead[rank], member.collectives - (member.reached or 0) + lag.position)


def describe(case: Case, lag: Lag) -> tuple[str | None, str, tuple[Evidence, ...]]:
    """The awaited call's operation, the call in words, and its line."""
    call = awaited(case, lag, next(iter(lag.ahead)))
    evidence = calls.quote(case, [call], [case.roster.name(lag.ahead)]) if call else ()
    op = call.op if call else None
    return op, f"{op or 'the call'} at position {lag.position:,}", evidence
