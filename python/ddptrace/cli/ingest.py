"""`ddptrace ingest`."""

from __future__ import annotations

import time
from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from pathlib import Path

from ddptrace import api
from ddptrace.cli import arguments, console, diagnose
from ddptrace.outputs import files
from ddptrace.wording import phrases


def add_options(parser: ArgumentParser) -> None:
    diagnose.add_options(parser)
    arguments.add_store_option(parser)
    add = parser.add_argument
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
      ddptrace ingest /logs/ --store history --cluster east --no-collectives
    """
    from ddptrace.backfill.ingestion import ingest
    from ddptrace.fleet import pages

    if options.textfile:
        files.check(options.textfile, "metrics file")
    if options.report_dir:
        pages.check(options.report_dir)
    if options.scheduler:
        console.quieten_libraries()
    began = time.monotonic()
    with diagnose.reading(options) as (chosen, messages):
        outcome = ingest(
            options.paths,
            options.store,
            chosen,
            messages,
            force=options.force,
            collectives=options.collectives,
            scheduler=options.scheduler,
            may_spawn=True,
        )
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
    return 2 if messages.errors or not reports else 0
