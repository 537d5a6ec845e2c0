"""Reads the logs of jobs that a scheduler has named. Which files are one job is then known, and is not guessed."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ddptrace.diagnosis.engine import Engine
from ddptrace.diagnosis.reports import Diagnosis, diagnose
from ddptrace.inputs import rotation
from ddptrace.inputs.files import Input, ordered
from ddptrace.inputs.scan import Scan
from ddptrace.jobs.grouping import Job
from ddptrace.schedulers import logs
from ddptrace.schedulers.job import ScheduledJob
from ddptrace.wording.messages import Messages


class Reading(NamedTuple):
    scan: Scan
    job: Job
    diagnosis: Diagnosis


def files(jobs: Sequence[ScheduledJob]) -> dict[ScheduledJob, list[Input]]:
    """A file that several jobs wrote to holds the last one's text."""
    rotation.forget_pieces()
    by_start = sorted(
        jobs, key=lambda job: [it.started_at.timestamp() for it in job.runs[-1:] if it.started_at]
    )
    claims = {(it.location, job.user_id): (job, it) for job in by_start for it in logs.find(job)}
    found: dict[ScheduledJob, list[Input]] = {job: [] for job in jobs}
    for job, it in claims.values():
        found[job].append(it)
    return found


def read(engine: Engine, found: Mapping[ScheduledJob, Sequence[Input]], messages: Messages) -> list[Reading]:
    holders = {(it.location, it.owner): (job, it) for job, own in found.items() for it in own}
    scan, sources = engine.scan(ordered(it for _, it in holders.values()), messages), defaultdict(list)
    for source in scan.sources:
        sources[holders[source.input.file.location, source.input.owner][0]].append(source)
    jobs = {it: engine.job(sources[it], it.id, it.key(engine.options.cluster)) for it in found}
    return [
        Reading(
            scan, job, diagnose(scan, job, engine.zone, runs=it.runs, is_shared=not logs.has_own_name(it))
        )
        for it, job in jobs.items()
    ]
