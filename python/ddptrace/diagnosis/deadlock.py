"""Each of several groups lacks a member that waits in the next, all the way round."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise

from ddptrace.diagnosis.case import doubting, verdict
from ddptrace.diagnosis.trial import Trial
from ddptrace.diagnosis.waits import DEFAULT_GROUP, Wait
from ddptrace.jobs.claims import Rank
from ddptrace.model import Verdict
from ddptrace.wording import phrases


def rule(trial: Trial) -> Verdict | None:
    queues = _queues(trial)
    needs = _needs(trial, queues)
    # A rank that waits for nobody would explain the same timeouts.
    if len(queues) < 2 or any(None in needed for needed in needs.values()):
        return None
    try:
        TopologicalSorter(needs).prepare()
    except CycleError as error:
        return _verdict(trial, queues, needs, error.args[1][::-1])
    return None


def root(trial: Trial) -> list[Wait]:
    """The waits in a group that has all its members and that other groups wait for, if there is one."""
    queues = _queues(trial)
    needs = _needs(trial, queues)
    awaited = {group for needed in needs.values() for group in needed}
    return next((queues[group] for group, needed in needs.items() if group in awaited and not needed), [])


def lacking(trial: Trial) -> dict[Hashable, list[Rank]]:
    """For each group in which ranks wait in a collective, the known members that wait elsewhere or not at all."""
    queues = _queues(trial)
    unplaced = {wait.rank for wait in trial.waits.all if wait.group is None}
    return {
        group: list(set(known) - unplaced - {wait.rank for wait in queues[group]})
        for group, known in _members(trial, queues).items()
        if queues[group][0].is_collective
    }


def _queues(trial: Trial) -> dict[Hashable, list[Wait]]:
    queues: dict[Hashable, list[Wait]] = defaultdict(list)
    for wait in trial.waits.all:
        is_named = wait.group is not None and not wait.group.startswith("~")
        group = wait.group if is_named else trial.waits.communicator(wait)
        if wait.rank and group is not None:
            queues[group].append(wait)
    return queues


def _members(trial: Trial, queues: dict[Hashable, list[Wait]]) -> dict[Hashable, list[Rank]]:
    case = trial.case
    members: dict[Hashable, list[Rank]] = {group: [] for group in queues}
    for event in case.events:
        if event.origin.group in queues and (rank := case.who(event)):
            members[event.origin.group].append(rank)
    for group, waits in queues.items():
        home = trial.waits.communicator(waits[0])
        members[group] += (
            [rank for rank in case.roster.ranks if rank.rank is not None] if group == DEFAULT_GROUP else []
        )
        members[group] += () if home is None else trial.waits.seats[home]
    return members


def _needs(trial: Trial, queues: dict[Hashable, list[Wait]]) -> dict[Hashable, dict[Hashable, Rank]]:
    """For each group, where its missing members wait, with one such member. `None` is nowhere that is known."""
    waiting_in = {wait.rank: group for group, waits in queues.items() for wait in waits}
    needs: dict[Hashable, dict[Hashable, Rank]] = {}
    for group, known in _members(trial, queues).items():
        # A Send waits for one peer, not for the whole group.
        is_whole_group = queues[group][0].is_collective or len(set(known)) == 2
        needs[group] = {
            waiting_in.get(it): it for it in known if waiting_in.get(it) != group and is_whole_group
        }
    return needs


def _verdict(
    trial: Trial,
    queues: dict[Hashable, list[Wait]],
    needs: dict[Hashable, dict[Hashable, Rank]],
    cycle: list[Hashable],
) -> Verdict:
    case, names = trial.case, trial.waits.names
    steps, missing = [], []
    for group, following in pairwise(cycle):
        missing.append(needs[group][following])
        where = f" of group {group}" if isinstance(group, str) else ""
        steps.append(
            f"{names(queues[group])} in {queues[group][0].words()}{where}, for {case.roster.name(missing[-1:])}"
        )
    summary = f"Ranks wait for each other in a cycle of {len(steps)} groups."
    evidence = [case.cite(queues[group][0].event, names(queues[group])) for group in cycle[:-1][:4]]
    found = replace(
        verdict("deadlock", "medium", summary, evidence),
        collective=trial.waits.collective(queues[cycle[0]][0]),
    )
    return doubting(
        found,
        "a rank may have died before it reported an earlier wait",
        f"Waiting are {phrases.listed(steps, 6)}.",
    )
