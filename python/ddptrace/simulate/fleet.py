"""A fleet's quarter: many small jobs, some failing, with a few hosts that fail far more than the rest."""

from __future__ import annotations

import os
import random
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from pathlib import Path

from ddptrace.errors import Error
from ddptrace.outputs import files
from ddptrace.simulate.lines import GPUS_PER_HOST, TIMEOUT_SECONDS, Job
from ddptrace.wording import phrases
from ddptrace.wording.terms import Cause

_FAULTS_PER_HOST_HOUR = 1 / 1500
_BAD_HOST_FACTOR = 150
_OUTCOMES: dict[Cause, int] = {
    "none": 76,
    "scheduler_kill": 6,
    "gpu_oom": 5,
    "application_error": 5,
    "collective_mismatch": 3,
    "rank_absent": 3,
    "dataloader_failure": 2,
}
_STEPS = 3


@dataclass(frozen=True)
class Run:
    job: Job
    name: str
    user: str
    cause: Cause
    rank: int
    """The culprit, where the cause has one."""
    started_at: datetime
    last_progress_at: datetime
    ended_at: datetime


@dataclass(frozen=True)
class Fleet:
    """What a correct fleet report must find."""

    runs: list[Run]
    bad_hosts: list[str]


def plan(jobs: int, hosts: int = 200, bad_hosts: int = 3, days: int = 91, seed: int = 0) -> Fleet:
    """The days end at the last midnight."""
    if min(jobs, hosts, days) < 1 or not 0 <= bad_hosts <= hosts:
        raise Error("a fleet needs at least one job, host and day, and no more bad hosts than hosts")
    pick = random.Random(seed)
    names = [f"gpu-{number:04}" for number in range(hosts)]
    bad = sorted(pick.sample(names, bad_hosts))
    # Some hosts get four times the work of others, and so four times the faults, through no fault of their own.
    load = [pick.uniform(1, 4) for _ in names]
    end = datetime.now().astimezone().replace(hour=0, minute=0, second=0, microsecond=0)
    starts = sorted(end - timedelta(seconds=round(pick.uniform(1, days) * 86400)) for _ in range(jobs))
    runs = []
    for number, start in enumerate(starts):
        job = Job(
            100_000 + number, tuple(sorted(set(pick.choices(names, load, k=pick.choice((1, 1, 2, 2, 4))))))
        )
        (cause,) = pick.choices(list(_OUTCOMES), list(_OUTCOMES.values()))
        rank, hours, recipe = pick.choice(job.ranks), pick.uniform(1, 20), pick.randrange(max(jobs // 10, 1))
        if recipe == 0 and cause == "none":
            cause = "gpu_oom"
        for index, host in enumerate(job.hosts):
            lasts = pick.expovariate(_FAULTS_PER_HOST_HOUR * (_BAD_HOST_FACTOR if host in bad else 1))
            if lasts < hours:
                hours, rank = lasts, index * GPUS_PER_HOST + rank % GPUS_PER_HOST
                cause = "gpu_fault" if pick.random() < 2 / 3 else "network_fault"
        progress = start + timedelta(seconds=60 + round(hours * 3600))
        hangs = cause in ("collective_mismatch", "rank_absent")
        ended = progress + timedelta(seconds=TIMEOUT_SECONDS if hangs else pick.randrange(10, 300))
        times = (time.astimezone(timezone.utc) for time in (start, progress, ended))
        runs.append(Run(job, f"recipe{recipe}", f"user{recipe % 12}", cause, rank, *times))
    return Fleet(runs, bad)


def write(folder: str | os.PathLike[str], fleet: Fleet) -> None:
    """Writes `logs/` and `sacct.txt`, with times in this machine's zone."""
    with files.written_together(Path(folder), "simulated file") as staging:
        (logs := staging / "logs").mkdir()
        for run in fleet.runs:
            path = logs / f"{run.name}-{run.job.id}.out"
            path.write_text("\n".join(_log(run)) + "\n")
            os.utime(path, (run.ended_at.timestamp(),) * 2)
        header = "JobID|JobName|User|Start|End|AllocTRES|NodeList"
        (staging / "sacct.txt").write_text("\n".join([header, *map(_accounting, fleet.runs), ""]))


def _log(run: Run) -> Iterator[str]:
    job = run.job
    start, progress, end = (
        time.astimezone() for time in (run.started_at, run.last_progress_at, run.ended_at)
    )
    yield from job.start(start)
    for step in range(_STEPS):
        yield from job.step(step, start + (progress - start) * (step + 1) / _STEPS)
    if run.cause == "none":
        yield from job.finish(end)
    elif run.cause == "scheduler_kill":
        yield from job.time_limit(end)
    elif run.cause == "collective_mismatch":
        yield from [*job.step(_STEPS, progress, odd=run.rank), *job.timeouts(_STEPS, end)]
    elif run.cause == "rank_absent":
        yield from [*job.step(_STEPS, progress, absent=run.rank), *job.timeouts(_STEPS, end, run.rank)]
    else:
        yield from job.crash(run.cause, run.rank, end)


def _accounting(run: Run) -> str:
    start, end = (f"{time.astimezone():%Y-%m-%dT%H:%M:%S}" for time in (run.started_at, run.ended_at))
    resources = f"gres/gpu={len(run.job.ranks)},node={len(run.job.hosts)}"
    return f"{run.job.id}|{run.name}|{run.user}|{start}|{end}|{resources}|{phrases.host_list(run.job.hosts)}"
