"""Divides files among tasks by their names alone, without reading any."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence

from ddptrace.diagnosis.engine import Engine
from ddptrace.inputs.files import Input
from ddptrace.jobs import attachments

WorkUnit = list[Input]

# Each task commits once, and each commit rewrites the store's catalog.
_TASKS_PER_THREAD = 6
_MOST_BYTES = 2 << 30
_MOST_FILES = 1000
# What a file costs to diagnose, in bytes read.
_FILE_COST = 4 << 20


def size(unit: Sequence[Input]) -> int:
    return sum(it.state[0] for it in unit if it.state)


def cost(unit: Sequence[Input]) -> int:
    return size(unit) + _FILE_COST * len(unit)


def count_jobs(found: Sequence[Input], engine: Engine) -> int:
    """Those whose names give an id."""
    return 1 if engine.options.job else len({engine.name(it).firm_id for it in found})


def waves(found: Sequence[Input], engine: Engine, threads: int) -> list[list[WorkUnit]]:
    """First the jobs with an id. Files without one go by folder, and after those that they may belong to."""
    names = {it: engine.name(it) for it in found}
    ids = {name.job_id for name in names.values()} - {None}
    if engine.options.job or (len(ids) <= 1 and len({it.folder for it in names.values()}) <= 2):
        return [[list(found)]] if found else []
    named: dict[Hashable, WorkUnit] = defaultdict(list)
    others: dict[Hashable, WorkUnit] = defaultdict(list)
    for it, name in names.items():
        job_id = name.job_id or next((number for number in attachments.ids_in(name) if number in ids), None)
        if name.pod and not job_id:
            job_id = f"{name.pod.namespace}/{name.pod.likely_job}"
        (named[job_id] if job_id else others[name.folder]).append(it)
    return [list(_batched(list(units.values()), threads)) for units in (named, others)]


def _batched(groups: list[WorkUnit], threads: int) -> Iterator[WorkUnit]:
    """Largest first, so that the run does not end with one worker on a huge job."""
    groups.sort(key=cost, reverse=True)
    target = min(sum(map(cost, groups)) / (threads * _TASKS_PER_THREAD), _MOST_BYTES)
    unit, total = list[Input](), 0
    for group in groups:
        unit += group
        total += cost(group)
        if total >= target or len(unit) >= _MOST_FILES:
            yield unit
            unit, total = [], 0
    yield from filter(None, [unit])
