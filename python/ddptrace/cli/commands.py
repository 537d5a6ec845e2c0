"""The commands, and the parser that is made of them. A command's docstring is its help.

It uses argparse because importing Typer alone takes most of the time allowed for a small log.
"""

from __future__ import annotations

import inspect
from argparse import ArgumentParser, RawDescriptionHelpFormatter
from importlib import import_module
from typing import NoReturn

from ddptrace._core import __version__
from ddptrace.report.terminal import inert

_DESCRIPTION = """\
Reads the logs of a multi-GPU job and says which rank went wrong first, how,
and what to do."""
_EXAMPLES = """\
Examples:
  ddptrace diagnose slurm-4242.err
  ddptrace ingest '/logs/*.err'
  ddptrace fleet --since 90d

`ddptrace COMMAND --help` has more. NO_COLOR=1 turns colours off."""
# Each has a function of its name in this module, beside the one that adds its options.
_COMMANDS = {
    "diagnose": ("diagnose", "add_options"),
    "snapshot": ("snapshot", "add_options"),
    "ingest": ("ingest", "add_options"),
    "serve": ("serve", "add_options"),
    "requeue": ("requeue", "add_options"),
    "jobs": ("history", "add_jobs_options"),
    "show": ("history", "add_show_options"),
    "fleet": ("history", "add_fleet_options"),
    "compare": ("compare", "add_options"),
    "compact": ("compact", "add_options"),
    "share": ("share", "add_options"),
    "bundle": ("bundle", "add_options"),
    "explain": ("explain", "add_options"),
    "signatures": ("signatures", "add_options"),
    "simulate": ("simulate", "add_options"),
    "dashboards": ("dashboards", "add_options"),
    "completion": ("completion", "add_options"),
}


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """It repeats arguments, which a glob may have made of anyone's file names."""
        super().error(inert(message))


def parser(wanted: str | None = None) -> ArgumentParser:
    """If `wanted` is a command, the others are not even imported."""
    root = _Parser(
        "ddptrace",
        description=_DESCRIPTION,
        epilog=_EXAMPLES,
        formatter_class=RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    root.add_argument("--version", action="version", version=f"ddptrace {__version__}")
    commands = root.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in [wanted] if wanted in _COMMANDS else _COMMANDS:
        module = import_module(f"ddptrace.cli.{_COMMANDS[name][0]}")
        run = getattr(module, name)
        about, heading, examples = inspect.cleandoc(run.__doc__ or "").partition("Examples:")
        command = commands.add_parser(
            name,
            help=about.partition("\n")[0],
            description=about,
            epilog=heading + examples,
            formatter_class=RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        getattr(module, _COMMANDS[name][1])(command)
        command.set_defaults(run=run)
    return root
