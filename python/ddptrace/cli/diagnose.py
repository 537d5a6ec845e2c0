"""`ddptrace diagnose`, and what `ingest` shares with it."""

from __future__ import annotations

import gc
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from ddptrace.cli import arguments, console
from ddptrace.diagnosis import engine
from ddptrace.errors import Error
from ddptrace.inputs.files import as_text
from ddptrace.wording import phrases
from ddptrace.wording.messages import Messages

if TYPE_CHECKING:
    from ddptrace.model import Report


def add_options(parser: ArgumentParser) -> None:
    add_shared_options(parser)
    parser.add_argument(
        "--slurm", nargs=1, metavar="JOBID", help="ask Slurm for this job's logs, size and state"
    )
    parser.add_argument(
        "--k8s", metavar="NAMESPACE/NAME", help="ask kubectl for this job's pods and their logs"
    )


def add_shared_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "paths", nargs="*", metavar="PATH", help="a file, a folder, a quoted pattern, or - for standard input"
    )
    add("--format", choices=("text", "json", "markdown"), default="text")
    add("--only", type=as_text, metavar="JOB", help="print only the job with this id or key")
    arguments.add_explain_option(parser)
    arguments.add_html_option(parser)
    arguments.add_redact_option(parser)
    arguments.add_job_options(parser)


def diagnose(options: Namespace) -> int:
    """Print a verdict for each job.

    Exits with 0 if no failure was seen, 1 if one was found, and 2 if some input
    could not be read.

    Examples:
      ddptrace diagnose slurm-4242.err
      ddptrace diagnose slurm-4242.err --explain
      ddptrace diagnose --slurm 4242
      ddptrace diagnose --k8s ml/train-7b
      ddptrace diagnose '/logs/*.err' --format json
      ddptrace diagnose logs.tar.gz --html incident.html
    """
    # Nearly all that it makes lives to the end, so a collection frees nothing.
    gc.disable()
    if not options.k8s:
        check_input(options)
    if options.redact:
        from ddptrace.sharing import redaction
    with reading(options) as (chosen, messages):
        if options.slurm or options.k8s:
            from ddptrace.cli import k8s, slurm

            asked = (options, engine.Engine(chosen), messages)
            with k8s.read(*asked) if options.k8s else nullcontext(slurm.read(*asked)) as readings:
                reports = [it.diagnosis.report for it in readings]
                names = redaction.names_of(readings) if options.redact else None
        elif options.redact:
            reports, names = redaction.run(options.paths, chosen, messages)
        else:
            reports = list(engine.run(options.paths, chosen, messages))
    reports = chosen_jobs(reports, options.only)
    if options.redact:
        reports = redaction.redacted(reports, names)
    print_reports(reports, options)
    return exit_status(reports, messages)


def check_input(options: Namespace) -> None:
    if not options.paths and options.slurm is None:
        raise Error("give a PATH to read, or --slurm")


def exit_status(reports: Sequence[Report], messages: Messages) -> int:
    failed = any(report.verdict.cause != "none" for report in reports)
    return 2 if messages.errors or not reports else int(failed)


@contextmanager
def reading(options: Namespace) -> Iterator[tuple[engine.Options, Messages]]:
    if options.html:
        from ddptrace.outputs import files

        # Where its name was forgotten, this is the first of the logs.
        files.check(options.html, "incident page")
    messages = Messages()
    try:
        with console.progress_bar() as progress:
            yield arguments.engine_options(options, progress), messages
    finally:
        console.tell(messages)


def chosen_jobs(reports: list[Report], job: str | None) -> list[Report]:
    chosen = [it for it in reports if job in (None, it.job_id, it.job_key)]
    if reports and not chosen:
        raise Error(
            f"no job {job} is among these logs; they hold {phrases.listed([it.job_id for it in reports])}"
        )
    return chosen


def print_reports(reports: Sequence[Report], options: Namespace, *, is_stored: bool = False) -> None:
    if rendered := _rendered(reports, options, is_stored=is_stored):
        console.show(rendered)
    if options.html and reports:
        _write_pages(reports, options.html)


def _rendered(reports: Sequence[Report], options: Namespace, *, is_stored: bool) -> str:
    """Only the renderer that is needed is loaded."""
    if options.format == "json":
        from ddptrace.report import json

        return json.render(reports)
    if options.format == "markdown":
        from ddptrace.report import markdown

        return markdown.render(reports, explains=options.explain)
    from ddptrace.report import overview, text

    screen = console.screen()
    if options.explain:
        return "\n\n".join(part(it, screen) for it in reports for part in (text.job, text.hypotheses))
    if len(reports) > 1:
        return overview.render(reports, screen, is_stored=is_stored)
    return "".join(text.job(it, screen) for it in reports)


def _write_pages(reports: Sequence[Report], path: Path) -> None:
    """With several jobs, each failed one gets a file of its own beside `path`."""
    from ddptrace.outputs import files
    from ddptrace.report import html

    failed = [it for it in reports if it.verdict.cause != "none"] or reports[:1]
    for report in failed:
        own = path if len(failed) == 1 else path.with_stem(f"{path.stem}-{report.job_key}")
        files.write(own, html.page(report).encode(), "incident page")
        if len(reports) > 1:
            console.complain("note", f"wrote job {report.job_id} to {own}")
