"""`ddptrace jobs`, `show` and `fleet`: the commands that read a store."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from functools import wraps
from typing import TYPE_CHECKING

from ddptrace import api
from ddptrace.catalogue.causes import CAUSES
from ddptrace.cli import console
from ddptrace.cli.arguments import add_explain_option, add_html_option, add_redact_option, add_store_option
from ddptrace.errors import Error
from ddptrace.inputs.files import as_text
from ddptrace.outputs import files
from ddptrace.report import json, markdown, text
from ddptrace.report.terminal import inert
from ddptrace.wording import phrases

if TYPE_CHECKING:
    from ddptrace.fleet.reader import Store

_TEXT_LIMIT = 40


def _add_reading_options(parser: ArgumentParser, *formats: str) -> None:
    add_store_option(parser)
    add = parser.add_argument
    add("--format", choices=("text", "table", "json", "csv", *formats), default="text")
    add("--cluster", type=as_text, metavar="NAME", help="only the jobs ingested with this --cluster")
    add(
        "--sacct",
        metavar="FILE",
        help="the output of sacct -P, for how jobs ended, users, times, GPUs and hosts",
    )
    add("--host-map", metavar="FILE", help="lines of a pod's name or an address, and then its node")
    add(
        "--timezone", metavar="ZONE", help="of sacct's times and of dates given here; default: this machine's"
    )


def _add_period_options(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--since", metavar="TIME", help="as in 2026-01-05, 2026-01-05T10:00, or 7d for a week ago"
    )
    parser.add_argument("--until", metavar="TIME", help="up to, but not including")


def add_jobs_options(parser: ArgumentParser) -> None:
    _add_reading_options(parser)
    _add_period_options(parser)
    add = parser.add_argument
    add("--cause", action="append", default=[], choices=CAUSES, metavar="CAUSE", help="repeatable")
    add("--failed", action="store_true", help="any cause but none")
    add(
        "--host",
        type=as_text,
        action="append",
        default=[],
        help="jobs that ran on it; repeatable, or as in gpu-[003-009]",
    )
    add(
        "--limit",
        type=int,
        metavar="N",
        help=f"the last N, or 0 for all; default: {_TEXT_LIMIT} as text, else all",
    )


def add_show_options(parser: ArgumentParser) -> None:
    parser.add_argument(
        "job", type=as_text, metavar="JOB", help="its id, or its key where several jobs have that id"
    )
    parser.add_argument("--attempt", type=int, metavar="N", help="default: the last")
    add_explain_option(parser)
    add_html_option(parser)
    add_redact_option(parser)
    _add_reading_options(parser, "markdown")


def add_fleet_options(parser: ArgumentParser) -> None:
    _add_reading_options(parser, "hostlist")
    _add_period_options(parser)
    parser.add_argument(
        "--table",
        choices=("causes", "hosts", "slow", "weeks", "repeats", "unexplained", "totals"),
        help="the one to print; for CSV, default: causes",
    )


def _reading(command: Callable[[Namespace], int]) -> Callable[[Namespace], int]:
    """A lazy query meets a missing or damaged file only when it runs."""

    @wraps(command)
    def run(options: Namespace) -> int:
        import polars as pl

        from ddptrace.store import layout

        try:
            return command(options)
        except (OSError, pl.exceptions.ComputeError) as error:
            raise Error(f"{layout.given(options.store)}: cannot read the store: {error}") from None

    return run


def _open(options: Namespace) -> Store:
    return api.open(options.store, sacct=options.sacct, host_map=options.host_map, timezone=options.timezone)


@_reading
def jobs(options: Namespace) -> int:
    """List the stored attempts, oldest first.

    Examples:
      ddptrace jobs --failed --since 7d
      ddptrace jobs --host 'gpu-[003-009]' --format csv
    """
    from ddptrace.fleet.costs import HAS_FAILED
    from ddptrace.report import fleet, tables

    if (options.limit or 0) < 0:
        raise Error("--limit must not be negative")
    found = _open(options).find_jobs(
        since=options.since,
        until=options.until,
        cluster=options.cluster,
        cause=options.cause,
        host=options.host,
    )
    found = found.filter(HAS_FAILED) if options.failed else found
    rows = found.drop("report", "detail").sort("time", "job_id", "job_key", "attempt").collect()
    is_text = options.format in ("text", "table")
    shown = rows.tail((_TEXT_LIMIT * is_text if options.limit is None else options.limit) or rows.height)
    if is_text:
        console.show(fleet.jobs(shown, rows.height, console.screen()))
    else:
        console.show(tables.as_csv(shown) if options.format == "csv" else tables.as_json({"jobs": shown}))
    return 0


@_reading
def show(options: Namespace) -> int:
    """Print a stored job's full report. Its logs are not needed.

    Examples:
      ddptrace show 4242
      ddptrace show 4242 --attempt 0 --html incident.html
    """
    from ddptrace.report import fleet, tables

    store = _open(options)
    key = store.job_key(options.job, cluster=options.cluster)
    report = store.report(key, attempt=options.attempt)
    row = store.attempts(key).filter(attempt=report.attempt).drop("report", "detail").collect()
    if options.redact:
        from ddptrace.sharing.redaction import redacted

        report, cells = redacted((report, row.row(0, named=True)))
        row = type(row)([cells], schema=row.schema)
    facts = fleet.facts(row.row(0, named=True), report)
    if options.html:
        from ddptrace.report import html

        files.write(options.html, html.page(report, facts).encode(), "incident page")
    if options.format == "markdown":
        console.show(markdown.render([report], explains=options.explain))
    elif options.format == "json":
        console.show(json.render([report], stored=row.row(0, named=True)))
    elif options.format == "csv":
        console.show(tables.as_csv(row))
    else:
        console.show(text.job(report, console.screen(), facts))
        if options.explain:
            console.show(f"\n{text.hypotheses(report, console.screen())}")
    return 0


@_reading
def fleet(options: Namespace) -> int:
    """Say which causes, hosts and jobs cost the most.

    --format hostlist prints only the suspect hosts, for Slurm's --exclude.

    Examples:
      ddptrace fleet --since 90d
      ddptrace fleet --format hostlist
    """
    from ddptrace.fleet.overview import overview
    from ddptrace.report import fleet, tables

    store = _open(options)
    parts = overview(
        store.find_jobs(since=options.since, until=options.until, cluster=options.cluster), store.findings
    )
    if options.format == "hostlist":
        console.show(inert(phrases.host_list(parts["hosts"].filter("suspect")["host"])))
    elif options.format == "csv":
        console.show(tables.as_csv(parts[options.table or "causes"]))
    elif options.format == "json":
        console.show(tables.as_json({options.table: parts[options.table]} if options.table else parts))
    elif options.table == "unexplained":
        console.show("\n".join(fleet.error_shapes(parts["unexplained"], console.screen())))
    elif options.table:
        console.show("\n".join(tables.as_text(parts[options.table], console.screen())))
    else:
        console.show(fleet.fleet(parts, console.screen()))
    return 0
