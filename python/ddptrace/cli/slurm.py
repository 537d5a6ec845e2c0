"""What `--slurm` means to `diagnose`, `ingest` and `requeue`."""

from __future__ import annotations

import time
from argparse import Namespace
from collections.abc import Sequence
from datetime import datetime, timezone
from pathlib import Path

from ddptrace.diagnosis import scheduled, scheduler
from ddptrace.diagnosis.engine import Engine
from ddptrace.diagnosis.scheduled import Reading
from ddptrace.errors import Error
from ddptrace.inputs import search, timestamps
from ddptrace.schedulers import logs
from ddptrace.schedulers.commands import SlurmError
from ddptrace.schedulers.job import ScheduledJob
from ddptrace.schedulers.slurm import Slurm, checked_id
from ddptrace.wording import phrases
from ddptrace.wording.messages import Messages

# How long to wait for Slurm to say how a job ended. An epilog runs before it has.
_PAUSES = (0.5, 1, 2, 4, 8)


def ids_of(options: Namespace) -> list[str]:
    if options.job or options.job_from:
        raise Error("Slurm says which files are a job, so --job and --job-from cannot go with --slurm")
    return [checked_id(it) for given in options.slurm for it in given.split(",")]


def ask(ids: Sequence[str], messages: Messages) -> list[ScheduledJob]:
    slurm = Slurm(lambda it: messages.warnings.append(f"{it}; going on without it"))
    jobs = {it.id: it for it in slurm.jobs(ids)}
    for pause in _PAUSES:
        if ending := [it.id for it in jobs.values() if it.is_ending]:
            time.sleep(pause)
            jobs |= {it.id: it for it in slurm.jobs(ending)}
    return list(jobs.values())


def started(ids: Sequence[str], messages: Messages) -> list[ScheduledJob]:
    """Raises SlurmError if Slurm knows none of them."""
    jobs = ask(ids, messages)
    known = {name for it in jobs for name in (it.id, it.id.partition("_")[0], *it.numbers)}
    if unknown := [it for it in ids if it not in known]:
        message = f"Slurm knows no job {phrases.listed(unknown)} that has started"
        if not jobs:
            raise SlurmError(message)
        messages.errors.append(message)
    if not (begun := [it for it in jobs if it.runs]):
        raise SlurmError(
            f"job {phrases.listed([it.id for it in jobs])} is waiting, and Slurm knows of no earlier run"
        )
    return begun


def read(options: Namespace, engine: Engine, messages: Messages) -> list[Reading]:
    """The jobs' own logs, with any that the user gave. Where Slurm cannot help, it goes on from those alone."""
    ids = ids_of(options)
    given = search.find(options.paths, messages, siblings=options.siblings)
    try:
        found = scheduled.files(started(ids, messages))
    except SlurmError as error:
        if not given and len(ids) == 1 and Path(default := f"slurm-{ids[0]}.out").exists():
            given = search.find([default], messages)
        if not given or len(ids) > 1:
            raise Error(f"{error}; give the job's log as a PATH") from None
        messages.warnings.append(f"{error}; going on from the logs alone")
        found = {ScheduledJob(ids[0], (ids[0],), "", 0, ()): []}
    if given and len(found) > 1:
        raise Error("a PATH can go with only one job")
    for job, own in found.items():
        own += [it for it in given if it.identity not in {known.identity for known in own}]
        if not own:
            where = f" at {phrases.listed(paths)}" if (paths := logs.paths(job)) else ""
            messages.warnings.append(f"job {job.id}: no log of it is{where or ' known'}; give it as a PATH")
    return [_as_of_now(it) for it in scheduled.read(engine, found, messages)]


def _as_of_now(reading: Reading) -> Reading:
    report, span = reading.diagnosis.report, reading.diagnosis.spans[-1]
    if report.allocation and report.allocation.state == "RUNNING":
        report = scheduler.running(report, span, datetime.now(timezone.utc))
    return reading._replace(diagnosis=reading.diagnosis._replace(report=report))


def to_ingest(options: Namespace, messages: Messages) -> list[ScheduledJob]:
    ids = ids_of(options)
    if options.paths or options.scheduler or bool(ids) == bool(options.since):
        raise Error(
            "give --slurm either job ids or --since, as in --slurm --since 1d, and no PATH or --scheduler"
        )
    if ids:
        return started(ids, messages)
    since = timestamps.moment(options.since, timestamps.zone(options.timezone))
    return ask(Slurm(messages.warnings.append).ended_since(since), messages)
