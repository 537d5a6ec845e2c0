"""`ddptrace ingest`."""

from __future__ import annotations

import time
from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from ddptrace import api
from ddptrace.cli import arguments, console, diagnose
from ddptrace.diagnosis.engine import Engine, Options
from ddptrace.errors import Error
from ddptrace.outputs import files
from ddptrace.wording import phrases
from ddptrace.wording.messages import Messages

if TYPE_CHECKING:
    from ddptrace.store.ingest import Outcome


def add_options(parser: ArgumentParser) -> None:
    diagnose.add_shared_options(parser)
    arguments.add_store_option(parser)
    add = parser.add_argument
    add("--slurm", nargs="*", metavar="JOBID", help="ask Slurm for these jobs, or with --since, for all")
    add(
        "--since", metavar="TIME", help="with --slurm: the jobs that have ended since, as in 1d or 2026-01-05"
    )
    add("--scheduler", metavar="ADDRESS", help="have the workers of this Dask scheduler do the work")
    add("--force", action="store_true", help="diagnose the unchanged jobs again too")
    add(
        "--collectives",
        action=BooleanOptionalAction,
        default=True,
        help="write the table with a row per call",
    )
    add(
        "--textfile",
        type=Path,
        metavar="FILE",
        help="also write metrics for node_exporter's textfile collector",
    )
    arguments.add_metric_options(parser)
    arguments.add_report_option(parser)


def ingest(options: Namespace) -> int:
    """Print a verdict for each job, and store its tables as Parquet.

    Exits with 0 if everything was stored, whatever the verdicts, and 2 otherwise.

    Examples:
      ddptrace ingest '/logs/*.err'
      ddptrace ingest --slurm --since 1d
      ddptrace ingest /logs/ --store history --cluster east --no-collectives
    """
    diagnose.check_input(options)
    if options.since and options.slurm is None:
        raise Error("--since goes with --slurm")
    if options.textfile:
        files.check(options.textfile, "metrics file")
    if options.report_dir:
        from ddptrace.fleet import pages

        pages.check(options.report_dir)
    if options.scheduler:
        console.quieten_libraries()
    began = time.monotonic()
    with diagnose.reading(options) as (chosen, messages):
        outcome = _store(options, chosen, messages)
    store = api.open(options.store)
    if options.textfile:
        from ddptrace.metrics import exposition, stored

        form = exposition.Exposition(options.host_label, options.max_jobs, options.report_url, is_live=False)
        seconds, unreadable = time.monotonic() - began, len(set(messages.errors))
        stored.write_textfile(
            options.textfile, store, form, options.cluster, seconds=seconds, unreadable=unreadable
        )
    if options.report_dir:
        pages.publish(options.report_dir, store, outcome.stored, outcome.job_keys)
    reports = store.reports(outcome.job_keys)
    diagnose.print_reports(diagnose.chosen_jobs(reports, options.only), options, is_stored=True)
    if reports:
        unchanged = len(set(outcome.job_keys) - outcome.stored)
        rest = f"; {unchanged:,} unchanged" * bool(unchanged)
        console.complain(
            "note", f"stored {phrases.counted(len(outcome.stored), 'job')} in {store.path}{rest}"
        )
    elif options.slurm is not None:
        console.complain("note", "no run of those jobs has ended, so nothing was stored")
    return 2 if messages.errors or not (reports or options.slurm is not None) else 0


def _store(options: Namespace, chosen: Options, messages: Messages) -> Outcome:
    from ddptrace.backfill.ingestion import ingest
    from ddptrace.cli import slurm
    from ddptrace.store.runs import Runs
    from ddptrace.store.writer import Writer

    how = {"force": options.force, "collectives": options.collectives}
    if options.slurm is None:
        return ingest(
            options.paths, options.store, chosen, messages, **how, scheduler=options.scheduler, may_spawn=True
        )
    engine, jobs, writer = Engine(chosen), slurm.to_ingest(options, messages), Writer(options.store)
    messages.notes += writer.notes
    return Runs(engine, writer, **how).ingest(jobs, messages)
