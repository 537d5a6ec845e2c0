"""Ingests paths, in this process, in several, or on Dask."""

from __future__ import annotations

import os
from collections.abc import Iterable

from ddptrace.backfill import driver, processes, work_units
from ddptrace.diagnosis.engine import Engine, Options
from ddptrace.inputs import search
from ddptrace.inputs.files import Input
from ddptrace.store import layout
from ddptrace.store.ingest import Ingest, Outcome
from ddptrace.store.writer import Writer
from ddptrace.wording.messages import Messages


def ingest(
    paths: Iterable[str | os.PathLike[str]],
    store: str | os.PathLike[str] | None,
    options: Options,
    messages: Messages,
    *,
    force: bool = False,
    collectives: bool = True,
    scheduler: object = None,
    may_spawn: bool = False,
) -> Outcome:
    """`scheduler` is a Dask client, or a scheduler's address. Without one, it `may_spawn` workers here."""
    engine, writer = Engine(options), Writer(store)
    messages.notes += writer.notes
    found = search.find(paths, messages, siblings=options.siblings)
    found = search.beside_store(found, writer.root, layout.own_paths(writer.root), messages)
    local = Ingest(engine, writer, messages, force=force, collectives=collectives)
    if scheduler is None and may_spawn:
        scheduler = _processes(found, local, engine)
    if scheduler is None:
        return local.run(found)
    return driver.run(scheduler, found, engine, writer, messages, force=force, collectives=collectives)


def _processes(found: list[Input], local: Ingest, engine: Engine) -> int | None:
    """How many to start, if any. A few wide jobs are read faster by one process's threads."""
    threads = engine.options.threads
    if processes.worthwhile(len(found), threads) < 2 or any(map(driver.is_pipe, found)):
        return None
    count = processes.worthwhile(work_units.count_jobs(local.changed(found), engine), threads)
    return count if count > 1 else None
