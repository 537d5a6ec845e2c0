"""Finds restarts that nothing announces: after a death, the steps are counted again."""

from __future__ import annotations

from bisect import bisect_right
from collections import Counter
from itertools import pairwise

from ddptrace.catalogue import EXITS
from ddptrace.inputs.scan import Event, Source

# A victim may get one step further than the rank that died.
_FEWEST_NEW_STEPS = 2


def added_to(source: Source, cuts: list[int]) -> list[int]:
    """`cuts` are the lines at which other signs show a new attempt."""
    deaths = sorted(line for it in source.events if _is_death(it) for line in it.lines)
    steps = [(line, tuple(it)) for line, it in source.counters.items() if it] if deaths else []
    summaries = {it.line for it in source.events if it.signature.id == "torchrun-exit"}
    found, start = list(cuts), 0
    for index, ((before, _), (after, number)) in enumerate(pairwise(steps), 1):
        last_words = deaths[bisect_right(deaths, before) : bisect_right(deaths, after)]
        if bisect_right(cuts, before) < bisect_right(cuts, after):
            start = index
        elif last_words:
            counted = Counter(it for _, it in steps[start:index])
            furthest = max(counted)
            # A rank that lags reports a step that the others have, but never one that all have.
            is_again = counted[number] == max(counted.values())
            is_further = len({it for _, it in steps[index:] if it > furthest}) >= _FEWEST_NEW_STEPS
            # torchrun announces a launch, so steps that follow its summary with no end may only be late.
            is_summed_up = not summaries.isdisjoint(last_words)
            if is_again and ((is_further and not is_summed_up) or _has_own_end(source, after)):
                found.append(last_words[-1] + 1)
                start = index
    return found


def _is_death(event: Event) -> bool:
    return event.signature.id in EXITS or event.is_top_level or event.fields.get("scope") == "JOB"


def _has_own_end(source: Source, start: int) -> bool:
    """A victim's buffered steps also come after the death, but only an echo or a launcher's word follows them."""
    ends = [
        (line, it.signature.role != "echo" and it.signature.id not in EXITS)
        for it in source.events
        if it.signature.role in ("cause", "echo") or it.signature.id == "success" or _is_death(it)
        for line in it.lines
        if line > start
    ]
    return bool(ends) and min(ends)[1]
