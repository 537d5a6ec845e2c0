"""`ddptrace snapshot`."""

from __future__ import annotations

import glob
import time
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ddptrace.cli import arguments, console, diagnose, slurm
from ddptrace.diagnosis import engine, scheduled
from ddptrace.errors import Error
from ddptrace.inputs import search
from ddptrace.inputs.files import as_text
from ddptrace.snapshot import capture, nodes, py_spy, ranks
from ddptrace.wording import phrases

_LONGEST_INTERVAL = 3600


def add_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("paths", nargs="*", metavar="LOG", help="the job's logs: a file, a folder or a quoted pattern")
    add("--job", type=as_text, metavar="ID", help="which job, if several run here; with --pid, a name for it")
    add("--slurm", nargs=1, metavar="JOBID", help="do it on every node of this job, and read its logs too")
    add("--pid", type=int, action="append", default=[], help="a rank, or a launcher of ranks; repeatable")
    add("--out", type=Path, metavar="DIR", help="hosts may share it; default: ./snapshot-JOB-TIME")
    add("--interval", type=_seconds, default=10.0, metavar="SECONDS", help="between the dumps; default: 10")
    add("--format", choices=("text", "json", "markdown"), default="text")
    arguments.add_explain_option(parser)
    arguments.add_html_option(parser)
    arguments.add_reading_options(parser)
    parser.set_defaults(job_from=None, cluster=None)


def _seconds(text: str) -> float:
    with suppress(ValueError):
        if 0 < (seconds := float(text.removesuffix("s"))) <= _LONGEST_INTERVAL:
            return seconds
    raise ArgumentTypeError(f"{text!r} is not a number of seconds above 0 and up to {_LONGEST_INTERVAL}")


def snapshot(options: Namespace) -> int:
    """Find where a job is hanging now.

    Dumps the stacks of your ranks on this host twice with py-spy,
    asks NCCL's RAS if the job has
    it, writes both to a folder, and diagnoses that with the logs. The job is never
    paused or signalled. Exits as diagnose does, and with 2 if a dump is missing.

    Examples:
      ddptrace snapshot
      ddptrace snapshot --slurm 4242
      ddptrace snapshot slurm-4242.err --job 4242 --html incident.html
      ddptrace snapshot --pid 4125 --pid 4126
      ddptrace snapshot --out /shared/hang-4242   # on each host
    """
    if options.slurm:
        return _on_every_node(options)
    program = py_spy.program()
    found = ranks.with_pids(options.pid) if options.pid else ranks.of_job(options.job)
    job = options.job or next(iter(found[0].place.job), capture.host_name())
    folder = options.out or _folder(job)
    with diagnose.reading(options) as (chosen, messages):
        # A wrong option should not cost the wait.
        engine.Engine(chosen)
        count, wait = phrases.counted(len(found), "process", "processes"), phrases.duration(options.interval)
        console.complain("note", f"dumping {count} of job {job} twice, {wait} apart, into {folder}")
        taken = capture.Capture(program, found, folder, messages)
        taken.take(options.interval)
        if not taken.written:
            return 2
        # The pattern leaves out the hidden files that other hosts are still writing.
        paths = [f"{glob.escape(str(folder))}/*", *options.paths]
        reports = list(engine.run(paths, replace(chosen, job=job), messages))
    diagnose.print_reports(reports, options)
    return diagnose.exit_status(reports, messages)


def _folder(job: str) -> Path:
    return Path(f"snapshot-{capture.file_name(job)}-{time.strftime('%Y%m%d-%H%M%S')}")


def _on_every_node(options: Namespace) -> int:
    if options.pid:
        raise Error("--pid is for this host's processes, and cannot go with --slurm")
    with diagnose.reading(options) as (chosen, messages):
        own, (job, *others) = engine.Engine(chosen), slurm.started(slurm.ids_of(options), messages)
        if others:
            raise Error(f"that is more than one job; give one, as in {job.id}")
        folder, wait = options.out or _folder(job.id), phrases.duration(options.interval)
        console.complain(
            "note", f"dumping job {job.id} on {job.runs[-1].nodes} twice, {wait} apart, into {folder}"
        )
        if not (written := nodes.take(job, folder, options.interval, messages)):
            return 2
        given = search.find([*written, *options.paths], messages, siblings=options.siblings)
        found = {it.identity: it for it in [*given, *scheduled.files([job])[job]]}
        reports = [it.diagnosis.report for it in scheduled.read(own, {job: list(found.values())}, messages)]
    diagnose.print_reports(reports, options)
    return diagnose.exit_status(reports, messages)
