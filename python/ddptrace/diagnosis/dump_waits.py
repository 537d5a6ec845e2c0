"""Follows who waits for whom through Flight Recorder dumps, to the ranks that wait for nobody, or round a cycle."""

from __future__ import annotations

from dataclasses import replace
from graphlib import CycleError, TopologicalSorter

from ddptrace.diagnosis.absent_rank import fate
from ddptrace.diagnosis.case import doubting, verdict
from ddptrace.diagnosis.recorder import Queue, Recorder
from ddptrace.diagnosis.trial import Trial
from ddptrace.model import Collective, Evidence, Verdict
from ddptrace.wording import phrases

# A launcher kills ranks before they can write a dump, so a missing one counts only if that is rare.
_DUMPS_PER_MISSING = 3


def rule(trial: Trial) -> Verdict | None:
    recorder = trial.recorder
    if trial.symptoms.successes or not any(map(recorder.is_shown_waiting, recorder.queues)):
        return None
    waiting = {rank for queue in recorder.queues for rank in queue.ranks}
    waiting |= {rank for rank, dump in recorder.dumps.items() if dump.is_unplaced}
    needed = {rank for queue in recorder.queues for rank in queue.needs} - waiting
    # A rank whose own log says that it timed out is waiting too, whatever became of its dump.
    needed -= {it.rank for it in trial.victims if it.rank in recorder.missing}
    if idle := needed - recorder.missing:
        return _absent(trial, idle, "Its dump shows it in no call.")
    if needed and len(recorder.missing) * _DUMPS_PER_MISSING <= max(len(recorder.dumps), _DUMPS_PER_MISSING):
        return _absent(
            trial, needed, "It left no usable dump, and every other rank waits for it or for one that does."
        )
    return None if needed else _cycle(recorder)


def _cite(recorder: Recorder, queue: Queue) -> Evidence:
    rank = queue.ranks[0]
    return recorder.cite(rank, f"waits in {recorder.words(rank, queue.point)}", phrases.ranks(queue.ranks))


def _at(recorder: Recorder, queue: Queue, found: Verdict) -> Verdict:
    rank, point = queue.ranks[0], queue.point
    collective = Collective(op=recorder.op(rank, point), seq_num=None if point.is_p2p else point.seq)
    return replace(found, collective=collective, stack=tuple(recorder.stack(rank, point)))


def _absent(trial: Trial, absent: set[int], why: str) -> Verdict:
    case, recorder = trial.case, trial.recorder
    direct = [it for it in recorder.queues if it.needs & absent]
    queue = min(direct, key=lambda it: (not it.needs <= absent, it.point.is_p2p, -len(it.ranks)))
    missed, first = sorted(queue.needs & absent), queue.ranks[0]
    culprits = [case.roster.numbered(rank) for rank in sorted(absent)]
    who = case.whereabouts([case.roster.numbered(rank) for rank in missed])
    summary = f"{who} never entered {recorder.words(first, queue.point)}, in which {phrases.ranks(queue.ranks)} waited."
    if rest := absent.difference(missed):
        summary += f" {phrases.capitalised(phrases.ranks(rest))} missed another call in the same way."
    if len(absent) > len(recorder.dumps) / 2:
        culprits, why = [], "Those that wait are the minority, so they may have made one call too many."
    evidence = [
        *(it for rank in sorted(absent)[:2] for it in recorder.cite_absent(rank)),
        _cite(recorder, queue),
    ]
    further = sum(len(it.ranks) for it in recorder.queues if it is not queue)
    is_sure = bool(culprits) and trial.symptoms.has_failed and not absent & recorder.missing
    found = _at(
        recorder,
        queue,
        verdict(
            "rank_absent", "high" if is_sure else "medium", phrases.capitalised(summary), evidence, culprits
        ),
    )
    doubt = (
        "it is named for its missing dump"
        if absent & recorder.missing
        else "no log shows that the wait timed out"
    )
    return doubting(
        found,
        None if is_sure else doubt if culprits else "no side is a majority",
        why,
        fate(culprits),
        f"The others made the call from {found.stack[0]}." if found.stack else "",
        f"{phrases.counted(further, 'more rank')} waited in other calls as a result." * bool(further),
    )


def _cycle(recorder: Recorder) -> Verdict | None:
    """The two ends of a transfer wait for each other by design."""
    queues = [it for it in recorder.queues if not it.point.is_p2p]
    homes = {rank: number for number, queue in enumerate(queues) for rank in queue.ranks}
    # Calls of different groups can run side by side, so one that a rank has issued is not one that it lacks.
    needs = {
        number: {
            homes[it]
            for it in queue.needs
            if it in homes and recorder.dumps[it].reached(queue.point.group) < queue.point.seq
        }
        for number, queue in enumerate(queues)
    }
    try:
        TopologicalSorter(needs).prepare()
    except CycleError as error:
        cycle = [queues[number] for number in error.args[1][:0:-1]]
        if len({it.point.group for it in cycle}) < len(cycle):
            return None
        steps = [f"{phrases.ranks(it.ranks)} in {recorder.words(it.ranks[0], it.point)}" for it in cycle]
        summary = f"Ranks wait for each other in a cycle of {len(cycle)} groups."
        found = verdict("deadlock", "high", summary, [_cite(recorder, it) for it in cycle[:4]])
        return doubting(
            _at(recorder, cycle[0], found), None, f"Each waits for the next: {phrases.listed(steps, 6)}."
        )
    return None
