"""`ddptrace explain`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from ddptrace.catalogue.causes import CAUSES
from ddptrace.cli import console
from ddptrace.report.terminal import columns


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("cause", nargs="?", choices=CAUSES, metavar="CAUSE", help="leave it out for a list")


def explain(options: Namespace) -> int:
    """Say what a cause means, how it is recognised, and what to do.

    Examples:
      ddptrace explain rank_absent
    """
    if options.cause is None:
        console.show("\n".join(columns([(name, entry.meaning) for name, entry in CAUSES.items()])))
        return 0
    entry, screen = CAUSES[options.cause], console.screen()
    owner = f"Whose problem: {entry.owner}." if entry.owner else ""
    paragraphs = [
        f"{options.cause}: {entry.meaning} {owner}",
        f"Recognised by: {entry.signs}",
        f"What to do: {entry.advice}",
    ]
    console.show("\n\n".join("\n".join(screen.wrap(paragraph)) for paragraph in paragraphs))
    return 0
