"""Hands out the work and gathers the outcomes. It reads no log."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Protocol

from ddptrace._core import Error, __version__
from ddptrace.backfill import cluster, processes, task, work_units
from ddptrace.backfill.work_units import WorkUnit
from ddptrace.diagnosis.engine import Engine, Options
from ddptrace.inputs import timestamps
from ddptrace.inputs.files import STDIN, Input
from ddptrace.store.ingest import Ingest, Outcome
from ddptrace.store.writer import Writer
from ddptrace.wording import phrases
from ddptrace.wording.messages import Messages

_PROBED_FILES = 16


class Workers(Protocol):
    threads: int

    def run(self, order: task.Order, wave: list[WorkUnit]) -> Iterator[tuple[WorkUnit, task.Result]]: ...


def run(
    where: int | str | cluster.Client,
    found: Sequence[Input],
    engine: Engine,
    writer: Writer,
    messages: Messages,
    *,
    force: bool,
    collectives: bool,
) -> Outcome:
    """`where` is a number of processes to start here, a Dask scheduler's address, or a Dask client."""
    for it in filter(is_pipe, found):
        raise Error(f"{it.label}: a pipe cannot be read by Dask's workers")
    local = Ingest(engine, writer, messages, force=force, collectives=collectives)
    changed = local.changed(found)
    changed = list(found) if changed and engine.options.job else changed
    signatures = [str(Path(it).absolute()) for it in engine.options.signatures]
    # The workers have the cores, and give each task one.
    threads = 1 if isinstance(where, int) else engine.options.threads or 1
    options = replace(engine.options, threads=threads, signatures=signatures, progress=None)
    stored = set[str]()
    with _workers(where, changed, writer, options) as workers:
        waves = work_units.waves(changed, engine, workers.threads)
        is_part = len(changed) < len(found) or sum(map(len, waves)) > 1
        order = task.Order(
            __version__,
            timestamps.local_offsets(),
            str(writer.root.absolute()),
            options,
            force,
            collectives,
            is_part,
        )
        progress = _Progress(engine, work_units.size(changed))
        for unit, result in (it for wave in waves for it in workers.run(order, wave)):
            progress.advance(work_units.size(unit))
            if isinstance(result, BaseException):
                files = phrases.listed([it.label for it in unit], 2)
                cause = result if isinstance(result, Error) else repr(result)
                messages.errors.append(f"{files}: not stored: {cause}")
            else:
                stored |= result[0].stored
                messages.extend(result[1])
    # A later task may have joined two jobs, so only the store knows the keys.
    keys = local.keys_of(found)
    if not keys and not messages.errors:
        messages.errors.append(
            f"{phrases.listed([it.label for it in found], 2)}: no log is among these files"
        )
    return Outcome(keys, stored.intersection(keys))


def is_pipe(found: Input) -> bool:
    return found.path == STDIN or (found.state is None and found.identity != found.path)


@contextmanager
def _workers(
    where: int | str | cluster.Client, files: Sequence[Input], writer: Writer, options: Options
) -> Iterator[Workers]:
    if isinstance(where, int):
        with processes.started(where) as workers:
            yield workers
        return
    # The staging folder is new, so a worker that sees it sees this very store.
    with cluster.connected(where) as client, writer.staging() as staging:
        there = [it for it in files if it.state]
        samples = [os.fsdecode(it.location) for it in there[:: len(there) // _PROBED_FILES + 1]]
        shared = [*samples, writer.root.absolute(), staging.absolute(), *options.signatures]
        threads = cluster.check_workers(client, [str(it) for it in shared])
        if options.timezone is None:
            cluster.check_zones(client)
        with closing(cluster.Workers(client, threads)) as dask:
            yield dask


class _Progress:
    def __init__(self, engine: Engine, total: int) -> None:
        self._report, self._done, self._total = engine.options.progress, 0, total

    def advance(self, amount: int) -> None:
        self._done += amount
        if self._report:
            self._report("reading", self._done, self._total)
