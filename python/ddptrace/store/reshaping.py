"""Knows a stored run whose text has been reshaped: trimmed, joined with `cat`, or saved with other line ends.

Such a text cannot be lined up with the stored one. If it holds all of the run and more, it takes the stored one's
place. Otherwise it adds no call, since any of its calls may be stored already.
"""

from __future__ import annotations

from dataclasses import replace

from ddptrace.inputs.scan import Source
from ddptrace.jobs.grouping import Job
from ddptrace.store import links, matching
from ddptrace.store.entries import Log
from ddptrace.store.matching import Match


def widened(match: Match, job: Job) -> Match:
    """The match with the sources that hold the stored text in another shape."""
    entry = match.entry
    strangers = [it for it in job.sources if it.mark[0] and it not in match.origins]
    is_piped = any(it.piped for it in job.sources) or any(it.is_piped for it in entry.logs)
    if not match.unseen or not (strangers or is_piped):
        return match
    known = set(entry.links)
    closings = {it.closing: it for it in match.unseen if it.closing is not None}
    has_init = any(it.has_init for it in entry.logs)
    holders: dict[Log, Source] = {}
    reshaped = set()
    for source in (it for it in job.sources if it in strangers or it.piped):
        starts = links.of_starts(source)
        is_same_run = not known.isdisjoint(starts)
        if log := closings.get(source.fingerprint.closing or 0):
            # Two runs can end in the same words, but not at the same time, nor one of them without having begun.
            is_cut = source.has_init != has_init and not known.isdisjoint(links.of_processes(source))
            if is_same_run or is_cut or source.fingerprint.is_closing_timed:
                holders[log] = source
                reshaped.add(source)
        if is_piped and is_same_run:
            held = {log: source for log in match.unseen if log.start in starts}
            holders |= held
            if held or source in strangers:
                reshaped.add(source)
    if not reshaped:
        return match
    is_moved = not any(
        matching.has_place(it) and it.input.location == log.path for log, it in holders.items()
    )
    is_moved &= match.is_moved or not match.origins
    is_longer = sum(it.lines for it in job.sources) > sum(it.lines for it in entry.logs)
    if is_longer and holders.keys() >= set(match.unseen) and not any(it.is_gone for it in entry.logs):
        return replace(match, found=match.found | holders, parts={}, is_moved=is_moved)
    found = {log: it for log, it in match.found.items() if it not in reshaped}
    parts = {it: log for it, log in match.parts.items() if it not in reshaped}
    return replace(match, found=found, parts=parts, unaligned=frozenset(reshaped), is_moved=is_moved)
