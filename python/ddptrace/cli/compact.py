"""`ddptrace compact`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from datetime import datetime, timezone

from ddptrace.cli import console
from ddptrace.cli.arguments import add_store_option
from ddptrace.inputs import timestamps
from ddptrace.wording import phrases


def add_options(parser: ArgumentParser) -> None:
    add_store_option(parser)
    add = parser.add_argument
    add("--drop-collectives", metavar="AGE", help="of the jobs that ended longer ago than this, as in 30d")
    add("--drop-jobs", metavar="AGE", help="forget the jobs that ended longer ago than this, as in 400d")
    add(
        "--purge",
        action="store_true",
        help="delete replaced files now, although a running query may need them",
    )


def compact(options: Namespace) -> int:
    """Merge a store's small files, and drop what is old if asked.

    Other writers wait meanwhile. It works on a full disk too.

    Examples:
      ddptrace compact --drop-collectives 30d --drop-jobs 400d
    """
    from ddptrace.store import compaction
    from ddptrace.store.retention import Ages

    now = datetime.now(timezone.utc)
    given = options.drop_jobs, options.drop_collectives
    ages = Ages(*(None if it is None else now - timestamps.duration(it, bare=False) for it in given))
    done = compaction.compact(options.store, ages, purge=options.purge)
    if done.was_full:
        console.complain("note", "the disk was full, so replaced files were deleted at once")
    dropped = [phrases.counted(done.jobs_dropped, "job")] if ages.jobs else []
    dropped += [phrases.counted(done.collectives_dropped, "collective")] if any(ages) else []
    files = f"The tables had {phrases.counted(done.files_before, 'file')} and have {done.files_after:,}."
    console.show(f"{files} Dropped {phrases.listed(dropped)}." if dropped else files)
    return 0
