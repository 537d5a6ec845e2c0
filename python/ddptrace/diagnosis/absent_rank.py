"""The others wait for a rank that waits for nobody."""

from __future__ import annotations

import re
import signal
from collections import defaultdict
from dataclasses import dataclass, field, replace

from ddptrace.diagnosis import exits
from ddptrace.diagnosis.case import doubting, verdict
from ddptrace.diagnosis.trial import Trial
from ddptrace.diagnosis.waits import DEFAULT_GROUP, Wait
from ddptrace.inputs.scan import Event
from ddptrace.jobs.claims import Rank
from ddptrace.model import Collective, Verdict
from ddptrace.wording import phrases

# The launcher kills ranks that have yet to print their timeout, so silence counts only if it is this rare.
_WAITERS_PER_SILENT = 6
_ACCUSATIONS = (
    "desync-absent",
    "desync-never-joined",
    "barrier-absent",
    "horovod-missing",
    "unique-id-timeout",
)


@dataclass(frozen=True)
class Suspects:
    ranks: list[Rank] = field(default_factory=list)
    why: str = ""
    evidence: list[Event] = field(default_factory=list)
    doubt: str | None = None


def rule(trial: Trial) -> Verdict | None:
    case, found = trial.case, suspects(trial)
    if not found.why:
        return None
    waits = _nearest_waits(trial, found.ranks)
    who = case.whereabouts(found.ranks) if found.ranks else "some rank"
    if waits:
        summary = f"{who} never entered {waits[0].words()}, in which {trial.waits.names(waits)} waited."
        evidence = [*case.cite_some(found.evidence)[:2], case.cite(waits[0].event, trial.waits.names(waits))]
    else:
        summary = f"{who} never entered the collective in which the others waited."
        evidence = list(case.cite_some([*found.evidence, *trial.symptoms.echoes]))
    further = len({wait for wait in trial.waits.all if wait.seq is not None} - set(waits))
    others, name = phrases.counted(further, "more rank"), case.roster.name(found.ranks)
    chain = f"{others} waited in other collectives, for those ranks or for {name}."
    seq = next((it.number("seq") for it in found.evidence if it.signature.id == "desync-absent"), None)
    result = verdict(
        "rank_absent",
        "medium" if found.doubt else "high",
        phrases.capitalised(summary),
        list({(it.file, it.line): it for it in evidence}.values()),
        found.ranks,
    )
    result = replace(
        result,
        collective=trial.waits.collective(waits[0]) if waits else Collective(seq_num=seq) if seq else None,
    )
    return doubting(
        result, found.doubt, found.why, fate(found.ranks), chain if further > 0 and found.ranks else ""
    )


def suspects(trial: Trial) -> Suspects:
    return _accused(trial) or _idle(trial) or _behind(trial) or _silent(trial) or Suspects()


def silent_ranks(trial: Trial) -> tuple[list[Rank], list[Rank]]:
    """The ranks that report nothing: those whose stderr is among the logs, and those whose may not be."""
    case, victims = trial.case, trial.victims
    reporters = defaultdict(set)
    for wait in trial.waits.all:
        reporters[wait.event.source].add(wait.rank)
    shared = [ranks for ranks in reporters.values() if len(ranks) > 1]
    hosts = {rank.host for ranks in shared for rank in ranks if rank}
    is_job_wide = any(len({rank.host for rank in ranks if rank} - {None}) > 1 for ranks in shared)
    speakers = {case.who(it) for it in case.events if it.origin.rank is not None and it.source in reporters}
    mixed = {
        process.id for run in case.attempt.runs if run.source.number in reporters for process in run.processes
    }
    speakers |= {
        case.roster.of_member(member) for member in case.alignment.members if member.process in mixed
    }
    # A process known only by its pid may be one of the ranks known only by their number.
    are_all_placed = all(rank.pid is not None for rank in victims)
    silent = [
        rank
        for rank in case.roster.ranks
        if rank not in victims and (rank.rank is not None or are_all_placed)
    ]
    heard = {
        rank
        for rank in silent
        if rank.launched or rank in speakers or is_job_wide or (rank.host and rank.host in hosts)
    }
    return [rank for rank in silent if rank in heard], [rank for rank in silent if rank not in heard]


def _accused(trial: Trial) -> Suspects | None:
    """A desync report, a monitored barrier, Horovod or the store names them, by their rank within the group."""
    events = trial.symptoms.find(*_ACCUSATIONS)
    if not events:
        return None
    last = max(events, key=lambda it: it.last_line)
    events = [last] if last.signature.id == "horovod-missing" else events
    listed = [it.fields.get("absent") or "".join(re.findall(r"\[([\d, ]+)\]", it.lead)[-1:]) for it in events]
    numbers = {number for text in listed for number in phrases.numbers(text)}
    origins = [it.origin for it in trial.case.events if it.origin.group_rank is not None]
    is_job_wide = all(
        it.rank in (None, it.group_rank) and it.group in (None, DEFAULT_GROUP) for it in origins
    )
    for event in events:
        own = re.findall(r"\[(\d+)\] $", event.lead)
        if event.signature.id == "unique-id-timeout" and (
            ":" in event.fields["key"] or (own and event.origin.rank not in (None, int(own[0])))
        ):
            is_job_wide = False
    waiting = {wait.rank for wait in trial.waits.all}
    ranks = [rank for rank in map(trial.case.roster.numbered, sorted(numbers)) if rank not in waiting]
    if not is_job_wide:
        return (
            _idle(trial)
            or _silent(trial)
            or Suspects(
                [],
                f"It is {phrases.ranks(numbers)} within its group.",
                events,
                "the group's members are unknown",
            )
        )
    return Suspects(ranks, "The line cited names it.", events) if ranks else None


def _idle(trial: Trial) -> Suspects | None:
    """A dump signal gives a rank's counters for the default group: it has issued less than the others wait in."""
    waiting = [wait for wait in trial.waits.all if wait.is_collective and wait.group in (None, DEFAULT_GROUP)]
    if not waiting or len(waiting) < len(trial.waits.all):
        return None
    if any(
        wait.group is None and wait.rank and wait.rank.rank != wait.event.origin.group_rank
        for wait in waiting
    ):
        return None
    seq, idle = min(wait.seq or 0 for wait in waiting), {}
    for event in trial.waits.signals:
        rank, enqueued = trial.case.who(event), event.number("enqueued")
        if rank and rank not in trial.victims and enqueued is not None and max(enqueued, 0) == seq - 1:
            idle[rank] = event
    if not idle:
        return None
    if len(idle) > len(waiting):
        why = f"{trial.case.roster.name(idle)} never issued it, so the ranks that did may have made one call too many."
        return Suspects(
            [], phrases.capitalised(why), list(idle.values()), "the waiting ranks are the minority"
        )
    return Suspects(
        list(idle),
        f"Its last collective was number {seq - 1}, and it was alive to say so.",
        list(idle.values()),
    )


def _behind(trial: Trial) -> Suspects | None:
    """NCCL's lines end just before the call in which the others wait. A buffered log seldom ends exactly there."""
    members, found = trial.case.alignment.members, []
    homes = {home: wait for wait in trial.waits.all if (home := trial.waits.communicator(wait)) is not None}
    for home, wait in homes.items():
        seats = {rank: members[number] for rank, number in trial.waits.seats[home].items()}
        late = [
            rank
            for rank, member in seats.items()
            if member.collectives < (wait.seq or 0) and rank not in trial.victims
        ]
        found += [
            rank for rank in late if seats[rank].whole and seats[rank].collectives == (wait.seq or 0) - 1
        ]
    heard, unheard = silent_ranks(trial) if found else ([], [])
    # One that has logged a call which another rank has not is itself waiting, although it has not said so yet.
    if len(heard) + len(unheard) > 1:
        least = {
            home: min(members[it].collectives for it in seats.values())
            for home, seats in trial.waits.seats.items()
        }
        ahead = {
            rank
            for home, seats in trial.waits.seats.items()
            for rank, it in seats.items()
            if members[it].collectives > least[home]
        }
        found = [rank for rank in found if rank not in ahead]
    ranks = list(dict.fromkeys(found))
    if not ranks or 2 * len(ranks) > trial.case.roster.seen:
        return None
    doubt = "its stderr is not among the logs" if set(ranks) & set(unheard) else None
    return Suspects(ranks, "NCCL's lines show that it never made this call.", doubt=doubt)


def _silent(trial: Trial) -> Suspects | None:
    """Every other rank reports a timeout or a lost peer."""
    case = trial.case
    if not trial.victims or case.find("ray-repeated") or any(wait.rank is None for wait in trial.waits.all):
        return None
    if any(case.who(it) is None for it in trial.symptoms.echoes if it.context and not trial.waits.timeouts):
        return None
    silent, unheard = silent_ranks(trial)
    if not silent or unheard or any(rank.exit_code == -signal.SIGABRT for rank in silent):
        return None
    if not trial.waits.timeouts and any(rank.exit_code != 0 for rank in silent):
        # Without a timeout, the peer that was lost has exited. One that was alive to be stopped is not it.
        return None
    hosts = {rank.host for rank in silent}
    is_one_host = (
        len(hosts) == 1
        and None not in hosts
        and not hosts & {rank.host for rank in trial.victims}
        and len(silent) < len(trial.victims)
    )
    if len(silent) > max(1, len(trial.victims) // _WAITERS_PER_SILENT) and not is_one_host:
        return None
    why = "Every other rank in the logs reports a timeout or a lost peer, and this one nothing."
    stopped = [it for it in case.find("torchrun-stopping") if case.who(it) in silent]
    return Suspects(silent, why, stopped, "it is named for its silence")


def _nearest_waits(trial: Trial, absent: list[Rank]) -> list[Wait]:
    """The waits in the collective that the absent rank missed, rather than those that followed from it."""
    waits = trial.waits
    homes = [(home, wait) for wait in waits.all if absent and (home := waits.communicator(wait)) is not None]
    direct = [(home, wait) for home, wait in homes if absent[0] in waits.seats[home]]
    smallest = min((len(waits.seats[home]) for home, _ in direct), default=0)
    nearest = [wait for home, wait in direct if len(waits.seats[home]) == smallest] or waits.all
    return waits.commonest(nearest) if nearest else []


def fate(ranks: list[Rank]) -> str:
    if len(ranks) != 1:
        return ""
    (rank,) = ranks
    if rank.stopped:
        return "It was still alive when the launcher stopped it, so it was busy or stuck elsewhere."
    if rank.exit_code == 0:
        return "It exited without an error, so it left early."
    return "" if rank.exit_code is None else f"It {exits.manner(rank.exit_code)}."
