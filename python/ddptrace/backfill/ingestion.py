"""Ingests paths, in this process or on Dask."""

from __future__ import annotations

import os
from collections.abc import Iterable

from ddptrace.backfill import driver
from ddptrace.diagnosis.engine import Engine, Options
from ddptrace.inputs import search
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
) -> Outcome:
    """`scheduler` is a Dask client, or a scheduler's address."""
    engine, writer = Engine(options), Writer(store)
    messages.notes += writer.notes
    found = search.find(paths, messages, siblings=options.siblings)
    found = search.beside_store(found, writer.root, layout.own_paths(writer.root), messages)
    if scheduler is None:
        return Ingest(engine, writer, messages, force=force, collectives=collectives).run(found)
    return driver.run(scheduler, found, engine, writer, messages, force=force, collectives=collectives)
