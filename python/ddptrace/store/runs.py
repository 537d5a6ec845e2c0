"""Stores the jobs that a scheduler has named, with an entry for each run.

A run is known by its job and its start, so no texts need comparing. Only the last stored run is ever replaced, and
never by a reading that has lost its logs.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from datetime import datetime, timezone
from itertools import groupby

import polars as pl

from ddptrace.diagnosis import scheduled
from ddptrace.diagnosis.engine import Engine
from ddptrace.diagnosis.scheduled import Reading
from ddptrace.inputs.files import Input
from ddptrace.model import Allocation
from ddptrace.schedulers.job import ScheduledJob
from ddptrace.store import history, links
from ddptrace.store.batch import Batch
from ddptrace.store.catalog import Catalog
from ddptrace.store.entries import Entry
from ddptrace.store.history import Plan
from ddptrace.store.ingest import Outcome
from ddptrace.store.matching import Match
from ddptrace.store.rows import Rows
from ddptrace.store.writer import Writer
from ddptrace.wording.messages import Messages

_BATCH = 500


@dataclass(frozen=True)
class _Basis:
    catalog: Catalog

    def is_outdated_by(self, catalog: Catalog) -> bool:
        return catalog.stamps() != self.catalog.stamps()


@dataclass(frozen=True)
class Runs:
    engine: Engine
    writer: Writer
    force: bool = False
    collectives: bool = True
    is_live: bool = False
    """Whether a run that has not ended is stored too."""

    def ingest(self, jobs: Sequence[ScheduledJob], messages: Messages) -> Outcome:
        """Reads only the jobs that have changed."""
        found = {
            job: own for job, own in scheduled.files(jobs).items() if any(it.has_ended for it in job.runs)
        }
        keys = {job: job.key(self.engine.options.cluster) for job in found}
        entries = _by_key(self.writer.catalog(), list(keys.values()))
        changed = [job for job, own in found.items() if not self._is_stored(job, own, entries[keys[job]])]
        stored = set[str]()
        for at in range(0, len(changed), _BATCH):
            chosen = {job: found[job] for job in changed[at : at + _BATCH]}
            stored |= self.store(scheduled.read(self.engine, chosen, messages))
        return Outcome(list(keys.values()), stored)

    def _is_stored(self, job: ScheduledJob, files: Sequence[Input], entries: Sequence[Entry]) -> bool:
        run = [it for it in job.runs if it.has_ended][-1]
        if not entries or entries[-1].run_started_at != run.started_at:
            return False
        return not self._differs(entries[-1], run, files if run is job.runs[-1] else ())

    def _differs(self, entry: Entry, run: Allocation, files: Sequence[Input]) -> bool:
        has_changed = any(it.state and (it.location, *it.state) not in entry.states for it in files)
        return (
            self.force
            or has_changed
            or entry.run_state != run.state
            or (self.collectives and entry.lacks_calls)
        )

    def store(self, readings: Sequence[Reading]) -> set[str]:
        """Returns the keys of the jobs that were written. If another writer gets in first, it holds the lock."""
        for lock in (nullcontext(), self.writer.locked()):
            with lock:
                catalog = self.writer.catalog()
                batch = Batch(self.engine, _Basis(catalog))
                entries = _by_key(catalog, [it.job.key for it in readings])
                files = [source.input for it in readings for source in it.job.sources]
                owners = dict(zip(files, links.owners(catalog, files), strict=True))
                for reading in readings:
                    near = {it.stamp: it for source in reading.job.sources for it in owners[source.input]}
                    self._add(batch, reading, entries[reading.job.key], list(near.values()))
                if batch.commit(self.writer) is not None:
                    break
        return batch.keys

    def _add(self, batch: Batch, reading: Reading, own: list[Entry], near: list[Entry]) -> None:
        scan, job, diagnosis = reading
        # Where its files were given by their paths before, this takes their place, unless they showed more.
        by_paths = [it for it in near if it.is_open and not it.run_state and any(_held(it, reading))]
        if not all(all(_held(it, reading)) for it in by_paths):
            return
        last = next((it for it in reversed(own) if it.stamp not in {old.stamp for old in by_paths}), None)
        number, since = (last.end_attempt, last.run_started_at or last.time) if last else (0, None)
        attempts = zip(diagnosis.attempts, diagnosis.reports, diagnosis.spans, strict=True)
        runs = [(run, list(its)) for run, its in groupby(attempts, key=lambda it: it[1].allocation) if run]
        runs = [(run, its) for run, its in runs if run.has_ended or self.is_live]
        for run, its in runs:
            has_logs = any(evidence.log.runs for evidence, _, _ in its)
            logs, replaced = job if has_logs else replace(job, sources=[], names={}, copies=()), []
            if last and since and run.started_at and run.started_at <= since:
                is_no_less = (has_logs or not last.logs) and (run.has_ended or last.run_state == run.state)
                # Only a collector can see a stall in a log that has no times.
                is_news = self.is_live and its[-1][1].verdict.cause == "stall"
                is_news |= self._differs(last, run, [it.input for it in logs.sources])
                if not (run.started_at == last.run_started_at and is_no_less and is_news):
                    continue
                number, replaced = last.first_attempt, [last]
            if has_logs:
                replaced, by_paths = [*replaced, *by_paths], []
            choices = history.choices_of(self.engine)
            ingested_at = min((it.ingested_at for it in replaced), default=datetime.now(timezone.utc))
            rows = [
                Rows(evidence, replace(report, attempt=at), span, choices.cluster, ingested_at)
                for at, (evidence, report, span) in enumerate(its, number)
            ]
            plan = Plan(
                job=logs,
                home=job.key,
                choices=choices,
                first_attempt=number,
                replaced=[Match(it) for it in replaced],
                continued=None,
                closed=[last] if last and not replaced else [],
                past=own,
                copies=[],
                is_split=False,
                run=run,
                is_open=run is runs[-1][0],
            )
            batch.add(scan, plan, rows, collectives=self.collectives)
            number += len(rows)


def _held(entry: Entry, reading: Reading) -> list[bool]:
    """Whether the reading has the text of each of the entry's logs."""
    sources = {it.input.location: it for it in (*reading.job.sources, *reading.job.copies)}
    return [
        log.path in sources and sources[log.path].begins_with(log.mark) for log in entry.logs if log.length
    ]


def _by_key(catalog: Catalog, keys: list[str]) -> dict[str, list[Entry]]:
    found: dict[str, list[Entry]] = {key: [] for key in keys}
    stamps = set(catalog.frame.filter(pl.col("job_key").is_in(keys))["stamp"])
    for entry in sorted(catalog.entries(stamps).values(), key=lambda it: it.first_attempt):
        found[entry.job_key].append(entry)
    return found
