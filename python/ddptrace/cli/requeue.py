"""`ddptrace requeue`."""

from __future__ import annotations

import os
import shlex
from argparse import ArgumentParser, Namespace
from dataclasses import replace
from datetime import datetime, timedelta, timezone

from ddptrace.cli import arguments, console
from ddptrace.diagnosis import scheduled
from ddptrace.diagnosis.engine import Engine
from ddptrace.errors import Error
from ddptrace.inputs import search, timestamps
from ddptrace.model import Report
from ddptrace.report.terminal import inert
from ddptrace.schedulers import commands
from ddptrace.schedulers import requeue as policy
from ddptrace.schedulers.job import ScheduledJob
from ddptrace.schedulers.slurm import Slurm, checked_id
from ddptrace.wording import phrases
from ddptrace.wording.messages import Messages

# A shell adds a signal's number to this.
_SIGNALLED = 128


def add_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("paths", nargs="*", metavar="LOG", help="logs that Slurm does not know of, such as those of srun -o")
    add("--act", action="store_true", help="do it; without this, it only says what it would do")
    add("--status", type=int, metavar="N", help="the program's exit status, as in --status $?")
    add("--max-attempts", type=int, default=5, metavar="N", help="the most runs of the job; default: 5")
    add(
        "--limit-within",
        default="5m",
        metavar="TIME",
        help="a job this near its time limit has reached it; as in sbatch --signal; default: 5m",
    )
    arguments.add_reading_options(parser)
    parser.set_defaults(job=None, job_from=None, cluster=None)


def requeue(options: Namespace) -> int:
    """At the end of a batch script, requeue the job if that can help.

    It requeues after a fault of the cluster, without the bad host, and after a time
    limit that found the job training. It refuses after a bug, a hang, a NaN, a
    cancellation, or two attempts that got no further. It touches only its own job.

    Put `trap : TERM` before srun and `trap '' TERM` after it, or a time limit ends
    the script first.

    If the job failed and is not requeued, it exits with --status or else with 1, so
    that Slurm records that.

    Examples:
      ddptrace requeue
      ddptrace requeue --act --status 1 --max-attempts 10
    """
    policy.outlive_the_job()
    within, messages = timestamps.duration(options.limit_within), Messages()
    try:
        job = _own_job(messages)
        report = _diagnose(job, options, within, messages)
    finally:
        console.tell(messages)
    request = policy.Requeue(job)
    reached = [*request.reached, policy.position(report.progress)]
    decision = policy.decide(report, reached, options.max_attempts, options.status)
    if obstacle := decision.requeues and request.obstacle(decision):
        decision = policy.Decision(False, obstacle)
    failure = (options.status or 0) & 255 or int(report.state == "failed" and options.status is None)
    # These lines go into the job's log, so they quote no error, which would be read as a new one.
    if not decision.requeues:
        _say(f"job {job.id} is not requeued: {decision.reason}")
        return failure
    steps = request.commands(decision, reached)
    without = f" without {phrases.host_list(decision.exclude)}" if decision.exclude else ""
    _say(f"job {job.id} {'is' if options.act else 'would be'} requeued{without}: {decision.reason}")
    for command in steps:
        if options.act:
            commands.run(*command)
        else:
            _say(f"with --act: {shlex.join(command)}")
    return 0 if options.act else failure


def _say(text: str) -> None:
    console.show(f"ddptrace requeue: {inert(text)}")


def _own_job(messages: Messages) -> ScheduledJob:
    if not (number := os.environ.get("SLURM_JOB_ID")):
        raise Error("this acts on the job that it runs in, so put it at the end of a batch script")
    task = [os.environ.get(f"SLURM_ARRAY_{it}_ID", "") for it in ("JOB", "TASK")]
    jobs = Slurm(messages.warnings.append).jobs([checked_id("_".join(task) if all(task) else number)])
    for job in (it for it in jobs if number in it.numbers and it.runs):
        if os.getuid() != job.user_id:
            raise Error(f"job {job.id} is another user's")
        return job
    raise Error(f"Slurm knows no job {number} that has started")


def _diagnose(job: ScheduledJob, options: Namespace, within: timedelta, messages: Messages) -> Report:
    run, now = job.runs[-1], datetime.now(timezone.utc)
    engine, found = Engine(arguments.engine_options(options)), scheduled.files([job])[job]
    found += search.find(options.paths, messages, siblings=options.siblings)
    found = list({it.identity: it for it in found}.values())
    if not found:
        raise Error(f"job {job.id}: its log was not found; give it as a LOG")

    def verdict(as_if: ScheduledJob) -> Report:
        return scheduled.read(engine, {as_if: found}, messages)[0].diagnosis.report

    report = verdict(job)
    cause, status = report.verdict.cause, options.status
    is_stopped = report.state in ("unknown", "failed") and cause in (
        "none",
        "process_killed",
        "scheduler_kill",
    )
    was_signalled = cause != "none" if status is None else status > _SIGNALLED
    if is_stopped and policy.at_time_limit(job, now, within, was_signalled=was_signalled):
        # Slurm will not say so, since the job ends itself first. A signature knows this line.
        console.show(f"{now.astimezone():%FT%T%z} ddptrace requeue: the job has come to its time limit")
        return verdict(replace(job, runs=(*job.runs[:-1], replace(run, state="TIMEOUT", ended_at=now))))
    return report
