"""`ddptrace dashboards`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from pathlib import Path

from ddptrace import monitoring
from ddptrace.cli import console
from ddptrace.outputs import files
from ddptrace.report.terminal import inert


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="gets grafana/ and prometheus/")


def dashboards(options: Namespace) -> int:
    """Write out the Grafana dashboards and the Prometheus alert rules.

    Examples:
      ddptrace dashboards monitoring
    """
    contents = monitoring.files()
    with files.written_together(options.folder, "monitoring file") as staging:
        for name, data in contents.items():
            (staging / name).parent.mkdir(exist_ok=True)
            (staging / name).write_bytes(data)
    console.show("\n".join(inert(str(options.folder / name)) for name in contents))
    return 0
