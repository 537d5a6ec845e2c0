"""Which of this host's processes are ranks, and of which job.

Variables are inherited, so they alone do not tell. A rank is the first Python process that was started with its
rank, and that gave no other rank to a process below it.
"""

from __future__ import annotations

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePath

from ddptrace.errors import Error
from ddptrace.snapshot import processes
from ddptrace.snapshot.processes import Process
from ddptrace.wording import phrases

# The innermost launcher comes first: under `srun torchrun`, Slurm's number counts hosts.
_RANK_AND_SIZE = {
    "RANK": "WORLD_SIZE",
    "OMPI_COMM_WORLD_RANK": "OMPI_COMM_WORLD_SIZE",
    "PMI_RANK": "PMI_SIZE",
    "SLURM_PROCID": "SLURM_NTASKS",
}
VARIABLES = (
    *_RANK_AND_SIZE,
    *_RANK_AND_SIZE.values(),
    "SLURM_JOB_ID",
    "SLURM_STEP_ID",
    "TORCHELASTIC_RUN_ID",
    "PMIX_NAMESPACE",
    "OMPI_MCA_ess_base_jobid",
    "MASTER_ADDR",
    "MASTER_PORT",
)
# Slurm numbers its batch, extern and interactive steps from here up. Their one task is a shell.
_FIRST_SPECIAL_STEP = 0xFFFFFFF0
# Known by name too, since a launcher has no ranks below it while it waits for the other hosts.
_NO_RANKS = re.compile(
    r"torchrun|torch\.distributed\.(?:run|launch)|deepspeed(?:\.launcher\.\w+)?|accelerate(?:\.commands\.\w+)?"
    r"|ddptrace(?:\.[\w.]+)?|from multiprocessing\..*"
)


@dataclass(frozen=True)
class Place:
    """Where its variables put a process."""

    job: tuple[str, ...] = ()
    """Every id that the job has, the best known first."""
    rank: int | None = None
    size: int | None = None
    variable: str = ""
    """The one that gave the rank."""
    is_from_torchrun: bool = False
    """Kubeflow gives the launcher a RANK of its own, and only this tells it from its first worker."""


@dataclass(frozen=True)
class RankProcess:
    process: Process
    place: Place

    @property
    def label(self) -> str:
        pid = f"pid {self.process.pid}"
        return pid if self.place.rank is None else f"rank {self.place.rank} ({pid})"


def place(variables: Mapping[str, str]) -> Place:
    job, step = _job_ids(variables), _number(variables.get("SLURM_STEP_ID"))
    is_task = step is not None and step < _FIRST_SPECIAL_STEP
    for name, size in _RANK_AND_SIZE.items():
        rank = _number(variables.get(name))
        # RANK is a common word, as for LoRA's rank.
        is_meant = bool(job or size in variables) and (is_task or name != "SLURM_PROCID")
        if rank is not None and is_meant:
            stated = _number(variables.get(size)) or 0
            return Place(
                job, rank, stated if stated > rank else None, name, "TORCHELASTIC_RUN_ID" in variables
            )
    return Place(job)


def _job_ids(variables: Mapping[str, str]) -> tuple[str, ...]:
    def joined(first: str, mark: str, second: str) -> str | None:
        return f"{variables[first]}{mark}{variables[second]}" if {first, second} <= variables.keys() else None

    ids = (
        variables.get("SLURM_JOB_ID"),
        joined("SLURM_JOB_ID", ".", "SLURM_STEP_ID"),
        variables.get("TORCHELASTIC_RUN_ID"),
        variables.get("PMIX_NAMESPACE") or variables.get("OMPI_MCA_ess_base_jobid"),
        joined("MASTER_ADDR", ":", "MASTER_PORT"),
    )
    # torchrun's id is "none" unless it is given one.
    return tuple(dict.fromkeys(it for it in ids if it and it != "none"))


def _number(text: str | None) -> int | None:
    return int(text) if text and re.fullmatch(r"[0-9]{1,10}", text) else None


def of_job(job: str | None) -> list[RankProcess]:
    """The user's ranks on this host: those of `job`, or else of the only job."""
    everyone, users = processes.running(), processes.own_users()
    found = _ranks_among((it for it in everyone.values() if it.user in users), everyone)
    chosen = [it for it in found if job is None or job in it.place.job]
    if not chosen:
        which = "of yours" if job is None else f"of job {job}"
        raise Error(
            f"no rank {which} runs on this host; run this where the job runs, as its user and inside its container, "
            "or name the processes with --pid"
        )
    return _of_one_job(chosen)


def of_jobs(ids: Sequence[str]) -> list[RankProcess]:
    """The user's ranks on this host that have any of these ids, in whatever step."""
    everyone, users = processes.running(), processes.own_users()
    found = _ranks_among((it for it in everyone.values() if it.user in users), everyone)
    return [it for it in found if not set(ids).isdisjoint(it.place.job[:1])]


def with_pids(pids: Sequence[int]) -> list[RankProcess]:
    """A launcher stands for the ranks below it. Any other process is taken as it is."""
    everyone = processes.running()
    chosen: dict[int, RankProcess] = {}
    for pid in pids:
        if not (process := everyone.get(pid)):
            raise Error(f"no process has the pid {pid} on this host")
        if os.geteuid() not in (0, process.user):
            raise Error(f"process {pid} is another user's")
        below = [it for it in everyone.values() if process in processes.ancestors(it, everyone)]
        found = _ranks_among([process, *below], everyone)
        for it in found or [RankProcess(process, place(process.variables(VARIABLES)))]:
            chosen[it.process.pid] = it
    # Where a program starts its own ranks, they all inherit one number, which is then none of theirs.
    uses = Counter(it.place.rank for it in chosen.values())
    return _of_one_job(
        [it if uses[it.place.rank] == 1 else replace(it, place=Place(it.place.job)) for it in chosen.values()]
    )


def _ranks_among(candidates: Iterable[Process], everyone: Mapping[int, Process]) -> list[RankProcess]:
    placed = (RankProcess(it, place(it.variables(VARIABLES))) for it in candidates if it.pid != os.getpid())
    numbered = {it.process.pid: it for it in placed if it.place.rank is not None and _may_be_rank(it.process)}
    above = {
        pid: [numbered[up.pid] for up in processes.ancestors(it.process, everyone) if up.pid in numbered]
        for pid, it in numbered.items()
    }
    launchers = {
        up.process.pid for pid, it in numbered.items() for up in above[pid] if _launched(up.place, it.place)
    }
    first: dict[Place | int, RankProcess] = {}
    # A helper that has detached itself has no rank above it, but is younger than the rank.
    for it in sorted(numbered.values(), key=lambda it: (it.process.started, it.process.pid)):
        pid = it.process.pid
        is_helper = any(up.process.pid not in launchers or up.place == it.place for up in above[pid])
        # Without an id, two jobs can have the same places, and must not pass for one.
        key = it.place if it.place.job else pid
        if pid not in launchers and not is_helper:
            first.setdefault(key, it)
    return list(first.values())


def _launched(upper: Place, lower: Place) -> bool:
    """Other variables alone prove nothing, since a rank often copies SLURM_PROCID to RANK before it starts helpers."""
    if lower.is_from_torchrun and not upper.is_from_torchrun:
        return True
    # A helper that has lost the inner launcher's variables shows the outer one's number.
    order = list(_RANK_AND_SIZE)
    return upper.rank != lower.rank and order.index(lower.variable) <= order.index(upper.variable)


def _may_be_rank(process: Process) -> bool:
    program = next((it for it in process.command()[1:] if not it.startswith("-")), "")
    return not process.is_fork and not _NO_RANKS.fullmatch(PurePath(program).name) and process.is_python()


def _of_one_job(found: Sequence[RankProcess]) -> list[RankProcess]:
    jobs = defaultdict(list)
    for it in found:
        jobs[it.place.job].append(it)
    if len(jobs) > 1:
        choices = "; ".join(_choice(job, jobs) for job in sorted(jobs))
        raise Error(f"these are the ranks of {len(jobs)} jobs, so choose one: {choices}")
    numbers = [it.place.rank for it in found if it.place.rank is not None]
    if len(set(numbers)) < len(numbers):
        labels = phrases.listed([it.label for it in found], most=16)
        raise Error(f"{labels} must be of several jobs, which have no ids; choose with --pid")
    return sorted(found, key=lambda it: (it.place.rank or 0, it.process.pid))


def _choice(job: tuple[str, ...], jobs: Mapping[tuple[str, ...], Sequence[RankProcess]]) -> str:
    own = next((name for name in job if sum(name in other for other in jobs) == 1), None)
    pids = " ".join(f"--pid {it.process.pid}" for it in jobs[job])
    size = phrases.counted(len(jobs[job]), "process", "processes")
    return f"--job {own} ({size}, as pid {jobs[job][0].process.pid})" if own else pids
