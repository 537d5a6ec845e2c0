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


def at_time_limit(job: ScheduledJob, now: datetime, within: timedelta, *, was_signalled: bool) -> bool:
    """Near its limit a job may also just end, so something must show that it was cut short."""
    run = job.runs[-1]
    if not (run.state == "RUNNING" and run.deadline) or run.deadline - now > within + _EARLY:
        return False
    steps = commands.run("squeue", "--noheader", "--steps", f"--jobs={job.id}", "--format=%i").split()
    return was_signalled or any(it.rpartition(".")[2].isdecimal() for it in steps)


def position(progress: Progress | None) -> int:
    """Where the next attempt will begin. Where the log shows no checkpoint, only this one's start can tell."""
    if progress is None or progress.resume_step is None:
        return (progress.first_step or 0) if progress else 0
    return (progress.resume_epoch or 0) * _STEPS_OF_AN_EPOCH + progress.resume_step


def decide(report: Report, reached: list[int], most_attempts: int, status: int | None) -> Decision:
    """`reached` has the position of each attempt so far, this one's last. `status` is the program's."""
    verdict, run = report.verdict, report.allocation or Allocation(None)
    attempts = (run.restarts or 0) + 1
    if report.state == "finished" or (status == 0 and not is_timed_out(report)):
        return Decision(False, "the job has finished")
    if report.state == "cancelled" or run.state == "CANCELLED":
        return Decision(False, "the job was cancelled")
    if run.state not in ("RUNNING", "TIMEOUT") and not is_timed_out(report):
        return Decision(False, "Slurm is already ending the job, and decides itself whether it runs again")
    if any(it.kind == "nan_loss" and not it.is_over for it in report.findings):
        return Decision(False, "the job had stopped learning, and its latest checkpoints may hold NaN")
    if verdict.cause == "none":
        return Decision(False, "the log does not show why it ended" if status else "the log shows no failure")
    if verdict.action not in ("requeue", "exclude"):
        doubt = (
            "nothing shows that another attempt would"
            if verdict.confidence == "low"
            else "another attempt would not"
        )
        return Decision(False, f"{doubt} mend this ({verdict.cause})")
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
        (row, *_) = commands.squeue(
            ("JobID", "Comment", "Requeue", "ReqNodes", "Partition", "NumNodes"), job.component_ids[:1]
        ) or [{}]
        comment = row.get("Comment", "").replace("(null)", "")
        self._row = row
        self.reached = [int(it) for note in _NOTE.findall(comment) for it in note.split(",") if it]
        self._comment = _NOTE.sub("", comment)

    def obstacle(self, decision: Decision) -> str | None:
        """What would keep Slurm from running it again."""
        row, hosts = self._row, set(decision.exclude)
        if row.get("Requeue") == "0":
            return "the job was submitted with --no-requeue"
        if required := hosts.intersection(phrases.hosts(row.get("ReqNodes", ""))):
            return f"the job asks for {phrases.host_list(required)}, which is at fault"
        if hosts and row.get("NumNodes", "").isdecimal():
            listed = commands.run(
                "sinfo", "--noheader", "--Node", f"--partition={row['Partition']}", "--format=%N"
            )
            if len(set(listed.split()) - hosts - set(self._excluded(self._job.component_ids[0]))) < int(
                row["NumNodes"]
            ):
                return f"its partition has too few nodes without {phrases.host_list(hosts)}"
        return None

    @staticmethod
    def _excluded(job_id: str) -> list[str]:
        listed = commands.run("squeue", "--noheader", "--states=all", f"--jobs={job_id}", "--format=%x")
        return [host for it in listed.split() for host in phrases.hosts(it)]

    def commands(self, decision: Decision, reached: list[int]) -> list[list[str]]:
        """Slurm changes the exclusions of a waiting job only, and nothing of one that its time limit has ended."""
        ids = self._job.component_ids
        # The best so far and the last are all that the next decision needs.
        kept = [*([max(reached[:-1])] if reached[:-1] else []), reached[-1]]
        comment = f"{self._comment} ddptrace-reached={','.join(map(str, kept))}".strip()
        found = [
            ["scontrol", "requeue", ids[0]],
            ["scontrol", "update", f"JobId={ids[0]}", f"Comment={comment}"],
        ]
        for own in ids if decision.exclude else ():
            hosts = [*self._excluded(own), *decision.exclude]
            found.append(["scontrol", "update", f"JobId={own}", f"ExcNodeList={phrases.host_list(hosts)}"])
        return found


def outlive_the_job() -> None:
    """A requeue or a time limit sends SIGTERM to all of the job's processes, and the work here goes on after that."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
