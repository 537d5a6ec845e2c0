"""Flight Recorder dumps show different calls under one number of one group."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import replace

from ddptrace.diagnosis.case import Case, doubting, verdict
from ddptrace.diagnosis.recorder import Recorder
from ddptrace.inputs.dumps import Call, Dump
from ddptrace.model import Collective, Comparison, Verdict
from ddptrace.wording import phrases

_CONTEXT = 2
_MOST_CAMPS = 3


def rule(case: Case, recorder: Recorder) -> Verdict | None:
    firsts = {
        name: seq for name in recorder.holders if (seq := _first_difference(recorder, name)) is not None
    }
    if not firsts:
        return None
    # What follows a mismatch on other groups is its effect, and the ranks are still waiting in the first.
    waited = {(it.group, it.seq) for dump in recorder.dumps.values() if (it := dump.pending or dump.last)}
    name = min(firsts, key=lambda it: ((it, firsts[it]) not in waited, -len(recorder.holders[it]), it))
    return _verdict(case, recorder, name, firsts[name])


def _key(call: Call) -> Hashable:
    """NCCL sees one operation where PyTorch has several names for it."""
    op = call.op.strip("_").removesuffix("_base").removesuffix("_barrier")
    return ("all_to_all" if op.startswith("all_to_all") else op, call.elements, call.datatype) if op else None


def _keys(dump: Dump, name: str) -> tuple[int, tuple[Hashable, ...]]:
    known, group = [_key(call) for call in dump.calls], dump.groups[name]
    return group.first, tuple(map(known.__getitem__, group.calls))


def _first_difference(recorder: Recorder, name: str) -> int | None:
    """Buffers wrap at different points, so calls are lined up by number."""
    # Ranks that agree mostly hold the very same stretch.
    stretches = {}
    for dump in (recorder.dumps[rank] for rank in recorder.holders[name]):
        group = dump.groups[name]
        stretches[group.first, tuple(group.calls), tuple(dump.calls)] = dump
    seen: dict[int, Hashable] = {}
    differing = [
        seq
        for first, keys in {_keys(dump, name) for dump in stretches.values()}
        for seq, key in enumerate(keys, first)
        if key and seen.setdefault(seq, key) != key
    ]
    return min(differing, default=None)


def _verdict(case: Case, recorder: Recorder, name: str, seq: int) -> Verdict:
    points = {rank: it for rank in recorder.holders[name] if (it := recorder.dumps[rank].point(name, seq))}
    by_call = defaultdict(list)
    for rank, point in points.items():
        by_call[_key(recorder.dumps[rank].calls[point.call])].append(rank)
    most, *others = sorted(by_call.values(), key=len, reverse=True)
    is_clear = 2 * len(most) > len(points) and 2 * len(most) >= len(recorder.members(name) or points)
    shown = [*others[: _MOST_CAMPS - 1], most]

    def call(rank: int, at: int) -> str:
        if not (point := recorder.dumps[rank].point(name, at)):
            return "-"
        made = recorder.dumps[rank].calls[point.call]
        return recorder.op(rank, point) + (
            f" {made.elements:,} x {made.datatype or '?'}" if made.elements else ""
        )

    odd, usual = shown[0][0], most[0]
    summary = (
        f"{phrases.ranks(shown[0])} called {call(odd, seq)} where {phrases.ranks(most)} called {call(usual, seq)}, "
        f"at SeqNum {seq} of {recorder.group_name(usual, name)}."
    )
    evidence = [
        recorder.cite(it[0], f"SeqNum {seq} is {call(it[0], seq)}", phrases.ranks(it)) for it in shown
    ]
    culprits = [case.roster.numbered(rank) for camp in others for rank in camp if is_clear]
    found = verdict(
        "collective_mismatch",
        "high" if is_clear else "medium",
        phrases.capitalised(summary),
        evidence,
        culprits,
    )
    rows = [(str(at), *(call(it[0], at) for it in shown)) for at in range(seq - _CONTEXT, seq + _CONTEXT + 1)]
    rows = [row for row in rows if set(row[1:]) != {"-"}]
    stacks = [(camp, recorder.stack(camp[0], points[camp[0]])) for camp in shown]
    found = replace(
        found,
        collective=Collective(op=recorder.op(usual, points[usual]), seq_num=seq),
        comparison=Comparison(
            ("SeqNum", *map(phrases.ranks, shown)), tuple(rows), [it[0] for it in rows].index(str(seq))
        ),
        stack=tuple(stacks[0][1]),
    )
    places = [
        phrases.capitalised(f"{phrases.ranks(camp)} called it from {own[0]}.") for camp, own in stacks if own
    ]
    return doubting(found, None if is_clear else "no side is a majority", *places)
