"""Many jobs as a table, with a line for each."""

from __future__ import annotations

import glob
import os
import shlex
from collections.abc import Sequence

from ddptrace.model import Report
from ddptrace.report.terminal import Screen, columns, inert, shorten
from ddptrace.report.text import title
from ddptrace.wording import phrases

_WIDEST_CELL = 32
_MOST_FILES = 3
_MAYBE_ONE = " If these files are all one job, add --job NAME."


def render(reports: Sequence[Report], screen: Screen, *, is_stored: bool) -> str:
    header, *rows = columns([("job", "verdict", "culprit", "action", "summary"), *map(_row, reports)])
    failed = [report for report in reports if report.state == "failed"]
    example = (failed or reports)[0]
    return "\n".join(
        [
            screen.paint(header, "2"),
            *(shorten(row, screen.width) for row in rows),
            "",
            f"{len(reports):,} jobs, {len(failed):,} failed.{'' if example.allocation else _MAYBE_ONE}",
            inert(_hint(example, reports, is_stored=is_stored)),
        ]
    )


def _row(report: Report) -> tuple[str, ...]:
    verdict = report.verdict
    ranks = [it.rank for it in verdict.culprits if it.rank is not None]
    hosts = {it.host for it in verdict.culprits if it.host}
    culprit = " ".join(filter(None, [phrases.ranks(ranks) if ranks else "", phrases.host_list(hosts)]))
    cells = (report.job_id, title(report), culprit or "-", verdict.action)
    note = report.findings[0].summary if report.findings else ""
    return *(
        shorten(cell, _WIDEST_CELL) for cell in cells
    ), note if verdict.cause == "none" else verdict.summary


def _hint(example: Report, reports: Sequence[Report], *, is_stored: bool) -> str:
    if is_stored:
        return f"To see one in full: ddptrace show {shlex.quote(example.job_id)}"
    if example.allocation and example.allocation.scheduler == "Slurm":
        return f"To see one in full: ddptrace diagnose --slurm {example.job_id}"
    is_shared = any(example.files[0] in it.files for it in reports if it is not example)
    if is_shared or not os.path.isfile(example.files[0]):  # noqa: PTH113 (Path.is_file raises on some errors)
        return f"To see one in full, add --only {shlex.quote(example.job_id)}"
    return f"To see one in full, give its files: ddptrace diagnose {_arguments(example, reports)}"


def _arguments(report: Report, reports: Sequence[Report]) -> str:
    """Its files, or a pattern that matches them and no other job's."""
    if len(report.files) > _MOST_FILES:
        first, last = min(report.files), max(report.files)
        stem = next(first[:end] for end in range(len(first), -1, -1) if last.startswith(first[:end]))
        if not any(file.startswith(stem) for other in reports if other is not report for file in other.files):
            return shlex.quote(f"{glob.escape(stem)}*")
    more = " ... (--format json lists them all)" if len(report.files) > _MOST_FILES else ""
    return shlex.join(report.files[:_MOST_FILES]) + more
