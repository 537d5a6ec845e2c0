"""Whether a job should run again, and having Slurm do it. Nothing here touches another job, or any node."""

from __future__ import annotations

import re
import signal
from datetime import datetime, timedelta
from typing import NamedTuple

from ddptrace.model import Allocation, Progress, Report
from ddptrace.schedulers import commands
from ddptrace.schedulers.job import ScheduledJob
from ddptrace.wording import phrases

# A requeue may truncate the log, so the job's comment keeps how far each attempt came.
_NOTE = re.compile(r" ?ddptrace-reached=([\d,]+)")
_FRUITLESS = 2
_STEPS_OF_AN_EPOCH = 10**9
# Slurm may send the signal that warns of the limit a minute early.
_EARLY = timedelta(seconds=60)


class Decision(NamedTuple):
    requeues: bool
    reason: str
    exclude: tuple[str, ...] = ()


def at_time_limit(job: ScheduledJob, now: datetime, within: timedelta) -> bool:
    """A job that is near its limit from the start has reached it only if something cut its step short."""
    run = job.runs[-1]
    if (
        not (run.state == "RUNNING" and run.deadline and run.started_at)
        or run.deadline - now > within + _EARLY
    ):
        return False
    if run.deadline - now <= now - run.started_at:
        return True
    steps = commands.run("squeue", "--noheader", "--steps", f"--jobs={job.id}", "--format=%i").split()
    return any(it.rpartition(".")[2].isdecimal() for it in steps)


def position(progress: Progress | None) -> int:
    """Where the next attempt will begin, as far as the log shows. Steps that were not saved count for nothing."""
    if progress is None:
        return 0
    saved = (progress.resume_epoch or 0) * _STEPS_OF_AN_EPOCH + (progress.resume_step or 0)
    return max(saved, progress.first_step or 0)


def decide(report: Report, reached: list[int], most_attempts: int) -> Decision:
    """`reached` has the position of each attempt so far, this one's last."""
    verdict, run = report.verdict, report.allocation or Allocation(None)
    attempts = (run.restarts or 0) + 1
    if report.state == "finished":
        return Decision(False, "the job has finished")
    if report.state == "cancelled" or run.state == "CANCELLED":
        return Decision(False, "the job was cancelled")
    if run.state not in ("RUNNING", "TIMEOUT") and not is_timed_out(report):
        return Decision(False, "Slurm is already ending the job, and decides itself whether it runs again")
    if any(it.kind == "nan_loss" and not it.is_over for it in report.findings):
        return Decision(False, "the job had stopped learning, and its latest checkpoints may hold NaN")
    if verdict.cause == "none":
        return Decision(False, "the log shows no failure")
    if verdict.action not in ("requeue", "exclude"):
        return Decision(False, f"another attempt would not mend this ({verdict.cause})")
    if verdict.cause == "scheduler_kill" and not (is_timed_out(report) or verdict.culprits):
        return Decision(False, "Slurm stopped its step, and names no fault")
    if is_timed_out(report) and not (report.progress and report.progress.reached_step is not None):
        return Decision(False, "the time limit came, and the log shows no training")
    if len(reached) >= _FRUITLESS and max(reached[-_FRUITLESS:]) <= max(reached[:-_FRUITLESS], default=0):
        return Decision(False, f"the last {_FRUITLESS} attempts got no further")
    if attempts >= most_attempts:
        return Decision(False, f"this was attempt {attempts}, and --max-attempts is {most_attempts}")
    # A log can name any host, but only the job's own can have failed it.
    exclude = tuple(it for it in verdict.exclude_hosts if it in phrases.hosts(run.nodes))
    reason = "the time limit found the job training" if is_timed_out(report) else "the cluster failed the job"
    return Decision(True, reason, exclude)


def is_timed_out(report: Report) -> bool:
    return report.verdict.cause == "scheduler_kill" and report.verdict.owner == "set-up"


class Requeue:
    """A job's exclusions and its comment, as they are before it is requeued."""

    def __init__(self, job: ScheduledJob) -> None:
        self._job = job
        (row, *_) = commands.squeue(("JobID", "Comment", "Requeue"), job.component_ids[:1]) or [{}]
        comment = row.get("Comment", "").replace("(null)", "")
        self.is_allowed = row.get("Requeue") != "0"
        self.reached = [int(it) for note in _NOTE.findall(comment) for it in note.split(",") if it]
        self._comment = _NOTE.sub("", comment)

    def commands(self, decision: Decision, reached: list[int]) -> list[list[str]]:
        """Slurm changes the exclusions of a waiting job only."""
        ids = self._job.component_ids
        # The best so far and the last are all that the next decision needs.
        kept = [*([max(reached[:-1])] if reached[:-1] else []), reached[-1]]
        comment = f"{self._comment} ddptrace-reached={','.join(map(str, kept))}".strip()
        found = [
            ["scontrol", "update", f"JobId={ids[0]}", f"Comment={comment}"],
            ["scontrol", "requeue", ids[0]],
        ]
        for own in ids if decision.exclude else ():
            before = commands.run(
                "squeue", "--noheader", "--states=all", f"--jobs={own}", "--format=%x"
            ).split()
            hosts = [*(host for it in before for host in phrases.hosts(it)), *decision.exclude]
            found.append(["scontrol", "update", f"JobId={own}", f"ExcNodeList={phrases.host_list(hosts)}"])
        return found


def outlive_the_job() -> None:
    """A requeue or a time limit sends SIGTERM to all of the job's processes, and the work here goes on after that."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
