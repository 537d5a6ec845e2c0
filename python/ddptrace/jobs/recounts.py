"""Finds restarts that nothing announces: after a death, the steps are counted again."""

from __future__ import annotations

from bisect import bisect_right, insort
from collections import Counter, defaultdict
from itertools import pairwise

from ddptrace.catalogue import EXITS
from ddptrace.inputs.scan import Event, Source

_Step = tuple[int, tuple[int, ...]]
"""A line and its counters."""


def added_to(source: Source, cuts: list[int]) -> list[int]:
    """`cuts` are the lines at which other signs show a new attempt."""
    deaths = sorted(line for it in source.events if _is_death(it) for line in it.lines)
    loops: dict[tuple[str, int | None], list[_Step]] = defaultdict(list)
    for line, counters in zip(source.progress, source.counters, strict=False) if deaths else ():
        if counters["values"]:
            loops[counters["form"], counters["writer"]].append((line, tuple(counters["values"])))
    found = list(cuts)
    for (_, writer), steps in loops.items():
        start = 0
        for index, ((before, _), (after, _)) in enumerate(pairwise(steps), 1):
            last_words = deaths[bisect_right(deaths, before) : bisect_right(deaths, after)]
            if bisect_right(found, before) < bisect_right(found, after):
                start = index
            elif last_words and _is_again(
                source, steps[start:index], steps[index:], is_named=writer is not None
            ):
                insort(found, last_words[-1] + 1)
                start = index
    return found


def _is_again(source: Source, before: list[_Step], after: list[_Step], *, is_named: bool) -> bool:
    counted, (line, number) = Counter(it for _, it in before), after[0]
    # A rank that lags reports a step that others have, but never one that all have.
    if number >= max(counted) or counted[number] < max(counted.values()):
        return False
    # Lines that name no writer may be a victim's, from its buffer. But a victim does not finish, or die of the same.
    later = [it for it in source.events if it.last_line > line]
    return is_named or any(
        it.signature.id == "success" or (it.line < line and _is_origin(it)) for it in later
    )


def _is_origin(event: Event) -> bool:
    return event.signature.role == "cause" or (event.is_top_level and not event.signatures)


def _is_death(event: Event) -> bool:
    return event.signature.id in EXITS or event.is_top_level or event.fields.get("scope") == "JOB"
