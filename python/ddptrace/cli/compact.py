"""`ddptrace compact`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from ddptrace.cli import console
from ddptrace.cli.arguments import add_store_option
from ddptrace.inputs import timestamps
from ddptrace.wording import phrases


def add_options(parser: ArgumentParser) -> None:
    add_store_option(parser)
    add = parser.add_argument
    add("--drop-collectives", metavar="AGE", help="of the jobs that ended longer ago than this, as in 30d")
    add(
        "--purge",
        action="store_true",
        help="delete replaced files now, although a running query may need them",
    )


def compact(options: Namespace) -> int:
    """Merge a store's small files, and drop old collectives if asked.

    Other writers wait meanwhile.

    Examples:
      ddptrace compact --drop-collectives 30d
    """
    from ddptrace.store import compaction

    age = (
        None
        if options.drop_collectives is None
        else timestamps.duration(options.drop_collectives, bare=False)
    )
    done = compaction.compact(options.store, age, purge=options.purge)
    dropped = f" Dropped {phrases.counted(done.collectives_dropped, 'collective')}." * (age is not None)
    console.show(
        f"The tables had {phrases.counted(done.files_before, 'file')} and have {done.files_after:,}.{dropped}"
    )
    return 0
