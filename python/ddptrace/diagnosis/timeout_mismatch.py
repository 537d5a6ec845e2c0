"""Ranks of one group time out at the same sequence number, in different calls."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

from ddptrace.catalogue import EXCEPTION
from ddptrace.diagnosis.case import doubting, verdict
from ddptrace.diagnosis.trial import Trial
from ddptrace.diagnosis.waits import Wait, nccl_name
from ddptrace.model import Collective, Verdict
from ddptrace.wording import phrases

# The size that must agree. The inputs of an uneven AllGather differ by right, but its outputs do not.
_SIZES = {
    "AllReduce": "numel_in",
    "Broadcast": "numel_in",
    "Reduce": "numel_in",
    "ReduceScatter": "numel_in",
    "AllGather": "numel_out",
}
_UNKNOWN_SIZE = 2**64 - 1
_FEWEST_FOR_FRAMES = 3


def by_watchdog(trial: Trial) -> Verdict | None:
    together = defaultdict(list)
    for wait in trial.waits.all:
        if wait.op and wait.op not in ("SEND", "RECV") and "COALESCED" not in wait.op:
            # A bare prefix whose rank is the job-wide one is most likely the default group's.
            is_default = wait.group is None and wait.rank and wait.rank.rank == wait.event.origin.group_rank
            together["0" if is_default and "0" in trial.waits.by_group else wait.group, wait.seq].append(wait)
    for waits in sorted(together.values(), key=lambda waits: waits[0].seq or 0):
        camps = defaultdict(list)
        for wait in waits:
            camps[_describe(wait)].append(wait)
        # A line that is cut short has lost its size, and differs from nothing.
        sized = {call.partition(" ")[0] for call in camps if " " in call}
        whole = {call: own for call, own in camps.items() if call not in sized}
        if len(whole) > 1 and trial.waits.are_one_group(waits) and (found := _verdict(trial, whole)):
            return found
    return None


def by_frames(trial: Trial) -> Verdict | None:
    """gloo blocks in the call itself, so where every rank's traceback ends shows what it was calling."""
    case, camps = trial.case, defaultdict(list)
    if not case.find("gloo-timeout"):
        return None
    for event in case.find(EXCEPTION.id):
        if (
            any(it.startswith("gloo-") for it in event.signatures)
            and "callee" in event.fields
            and (rank := case.who(event))
        ):
            camps[event.fields["callee"]].append(Wait(event, rank, None, None))
    ranks = {wait.rank for own in camps.values() for wait in own}
    # The two ends of a transfer are meant to make different calls.
    if any("send" in name or "recv" in name for name in camps):
        return None
    if len(camps) < 2 or len(ranks) < max(case.roster.seen, _FEWEST_FOR_FRAMES):
        return None
    found = _verdict(
        trial, {f"{name}()": list({wait.rank: wait for wait in own}.values()) for name, own in camps.items()}
    )
    return found and doubting(replace(found, confidence="low"), "only the tracebacks tell the ranks apart")


def _describe(wait: Wait) -> str:
    op = nccl_name(wait.op or "")
    size = wait.event.number(_SIZES.get(op, ""))
    return op if size in (None, _UNKNOWN_SIZE) else f"{op} of {phrases.counted(size or 0, 'element')}"


def _verdict(trial: Trial, camps: dict[str, list[Wait]]) -> Verdict | None:
    case, names = trial.case, trial.waits.names
    (usual, most), *others = sorted(camps.items(), key=lambda camp: -len(camp[1]))
    odd = [wait for _, own in others for wait in own]
    size = 1 + max(wait.event.origin.group_rank or 0 for wait in [*most, *odd])
    is_clear = len(most) > len(odd) and 2 * len(most) >= size
    seq = most[0].seq
    if seq is None and not is_clear:
        return None
    where = "" if seq is None else f", at SeqNum {seq}"
    summary = f"{names(others[0][1])} called {others[0][0]} where {names(most)} called {usual}{where}."
    evidence = [case.cite(own[0].event, names(own)) for own in (others[0][1], most)]
    culprits = [wait.rank for wait in odd if wait.rank and is_clear]
    found = verdict(
        "collective_mismatch",
        "low" if seq is None else "high" if culprits else "medium",
        phrases.capitalised(summary),
        evidence,
        culprits,
    )
    doubt = (
        "the lines have no sequence numbers"
        if seq is None
        else None
        if culprits
        else "the log does not show which side is odd"
    )
    return doubting(
        replace(found, collective=trial.waits.collective(most[0]) if most[0].op else Collective()), doubt
    )
