"""Stages the rows of some jobs, without the store's lock where it can, and commits them under it."""

from __future__ import annotations

import secrets
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import datetime, timezone
from pathlib import Path
from typing import Protocol

import polars as pl

from ddptrace.diagnosis.engine import Engine
from ddptrace.diagnosis.reports import diagnose
from ddptrace.inputs.scan import Scan
from ddptrace.store import calls, catalog, continuation, history, layout, links, matching, segments, steps
from ddptrace.store.catalog import Catalog
from ddptrace.store.entries import Entry, Log
from ddptrace.store.history import Plan
from ddptrace.store.rows import Rows, Tables
from ddptrace.store.schemas import SMALL_TABLES
from ddptrace.store.writer import Writer

# A log that is copied every night must not make its entry grow for ever.
_MOST_COPIES_OF_A_LOG = 8
_MOST_EARLIER = 8


@dataclass
class _Item:
    scan: Scan
    plan: Plan
    attempts: list[Rows]
    has_fresh_calls: bool
    """Whether the scan's calls are to be written."""
    date: str
    summary: str = ""
    calls: str | None = None
    call_rows: int = 0
    is_reusing: bool = False
    """Whether `calls` is the segment that it had."""
    time: datetime | None = None

    @property
    def keeps_rows(self) -> bool:
        """Whether it is made of stored rows too."""
        has_stored_calls = any(it.entry.calls for it in self.plan.replaced)
        return self.plan.continued is not None or (has_stored_calls and not self.has_fresh_calls)


class Basis(Protocol):
    """The catalog that some plans were made on."""

    @property
    def catalog(self) -> Catalog: ...

    def is_outdated_by(self, catalog: Catalog) -> bool: ...


class Batch:
    """Jobs that are committed together. No two may change one entry, unless they divide it between them."""

    def __init__(self, engine: Engine, planned_on: Basis) -> None:
        self._engine, self._history = engine, planned_on
        self._items: list[_Item] = []
        self._noted: dict[str, Entry] = {}
        """Entries that have only gained copies, by their old stamps."""
        self._taken: set[str] = set()

    @property
    def keys(self) -> set[str]:
        """Of the jobs whose rows it writes."""
        return {it.plan.job.key for it in self._items}

    def can_take(self, plan: Plan) -> bool:
        wanted = {plan.job.key, *(it.stamp for it in plan.touched)}
        return plan.is_split or self._taken.isdisjoint(wanted)

    def rows(self, scan: Scan, plan: Plan) -> list[Rows]:
        """Diagnoses the job, attempt by attempt."""
        first = continuation.first_attempt(plan, plan.continued) if plan.continued else plan.first_attempt
        diagnosis, now = diagnose(scan, plan.job, self._engine.zone, first), datetime.now(timezone.utc)
        ingested_at = min((it.entry.ingested_at for it in plan.replaced), default=now)
        attempts = zip(diagnosis.attempts, diagnosis.reports, diagnosis.spans, strict=True)
        return [Rows(*it, plan.choices.cluster, ingested_at) for it in attempts]

    def add(self, scan: Scan, plan: Plan, attempts: list[Rows], *, collectives: bool) -> None:
        """Without `collectives`, those that are stored stay."""
        dates = (it.date for it in (*plan.touched, *plan.past))
        date = min(dates, default=f"{datetime.now(timezone.utc):%Y-%m-%d}")
        self._items.append(_Item(scan, plan, attempts, collectives, date))
        self._taken |= {plan.job.key, *(it.stamp for it in plan.touched)}

    def note(self, plan: Plan) -> None:
        """Records that the job's files hold nothing new, so that they are not read again. No row changes."""
        seen = [*map(Log.of, plan.job.sources), *plan.copies]
        for entry in [it.entry for it in plan.replaced][:1] or plan.past[-1:]:
            if any(it.size >= 0 and it.state not in entry.states for it in seen):
                moved = _moved(entry, plan)
                unknown = [it for it in seen if it.state not in moved.states]
                own = {*entry.links, *links.of_logs(seen), *links.of_archives(plan.job)}
                if moved is not entry:
                    own |= links.offered(replace(plan.job, key=plan.home), entry.cluster)
                copies = _copies(moved.logs, [*entry.copies, *unknown])
                self._noted[entry.stamp] = replace(moved, copies=copies, links=sorted(own))
                self._taken |= {entry.job_key, entry.stamp}

    def commit(self, writer: Writer) -> list[Entry] | None:
        """None if another writer has stored a related job since the plans were made. Nothing is changed then."""
        if not self._items and not self._noted:
            return []
        # Stored rows must not move while they are read.
        keeps_rows = any(it.keeps_rows for it in self._items)
        with writer.staging() as staging:
            if not keeps_rows:
                self._stage(writer.root, staging, self._history.catalog)
            with writer.locked():
                old = writer.catalog()
                if self._history.is_outdated_by(old):
                    return None
                if keeps_rows:
                    self._stage(writer.root, staging, old)
                entries = [*map(self._entry, self._items), *self._with_copies(old)]
                writer.commit(old, self._changed(old, entries, writer.root, staging), staging)
        return entries

    def _stage(self, root: Path, staging: Path, stored: Catalog) -> None:
        # A compaction moves an entry's rows, and leaves its stamp.
        current = stored.entries({it.entry.stamp for item in self._items for it in item.plan.replaced})
        by_date = defaultdict(list)
        for item in self._items:
            by_date[item.date].append(item)
        for items in by_date.values():
            name, tables = layout.new_segment(), [self._tables(item, current, root) for item in items]
            for table in SMALL_TABLES:
                rows = [row for own in tables for row in own[table]]
                layout.segment_path(staging, name, table).write_bytes(segments.encode(table, rows))
            _stage_steps(items, current, root, staging, name)
            for item, own in zip(items, tables, strict=True):
                item.summary, item.time = name, own["jobs"][-1]["time"]
            _stage_fresh_calls([it for it in items if it.has_fresh_calls and not it.keeps_rows], staging)
            for item in (it for it in items if it.keeps_rows):
                _stage_kept_calls(item, current, root, staging)

    def _tables(self, item: _Item, current: dict[str, Entry], root: Path) -> Tables:
        if not (match := item.plan.continued):
            return {
                table: [row for it in item.attempts for row in it.tables[table]] for table in SMALL_TABLES
            }
        entry = current[match.entry.stamp]
        stored = {table: segments.of_entry(root, entry, table).collect().to_dicts() for table in SMALL_TABLES}
        return continuation.continued(item.plan, match, stored, item.attempts)

    def _entry(self, item: _Item) -> Entry:
        plan, job, cluster = item.plan, item.plan.job, item.plan.choices.cluster or ""
        logs = _logs(item)
        before = [] if plan.is_split else [it.entry for it in plan.replaced]
        former = [log for it in before for log in (*it.copies, *it.logs) if not log.is_gone]
        paths = {log.path for log in logs if not log.is_gone}
        others = [*former, *map(Log.of, job.sources), *plan.copies]
        copies = _copies(logs, [it for it in others if it.path not in paths])
        known = {
            *links.offered(job, cluster),
            links.of_key(plan.home, cluster),
            *links.of_logs([*logs, *copies]),
        }
        if plan.continued:
            known |= set(plan.continued.entry.links)
        return Entry(
            stamp=secrets.token_hex(8),
            job_key=job.key,
            job_id=job.id,
            cluster=cluster,
            home=plan.home,
            subject=job.subject,
            choices=plan.choices,
            is_open=plan.is_open,
            first_attempt=plan.first_attempt,
            end_attempt=item.attempts[-1].attempt + 1,
            ingested_at=item.attempts[0].ingested_at,
            time=item.time or item.attempts[-1].time,
            date=item.date,
            summary=item.summary,
            calls=item.calls,
            call_rows=item.call_rows,
            lacks_calls=any(it.last_call > it.last_stored_call for it in logs if not it.is_gone)
            or any(item.scan.is_thinned and it.step_log for it in item.attempts),
            logs=logs,
            copies=copies,
            links=sorted(known),
            run_started_at=plan.run.started_at if plan.run else None,
            run_state=plan.run.state if plan.run else None,
        )

    def _with_copies(self, old: Catalog) -> list[Entry]:
        """A compaction may have moved their rows since."""
        return [
            replace(
                self._noted[stamp],
                stamp=secrets.token_hex(8),
                summary=it.summary,
                calls=it.calls,
                call_rows=it.call_rows,
                lacks_calls=it.lacks_calls,
            )
            for stamp, it in old.entries(self._noted).items()
        ]

    def _changed(self, old: Catalog, entries: list[Entry], root: Path, staging: Path) -> Catalog:
        stamp, plans = pl.col("stamp"), [it.plan for it in self._items]
        is_closed = stamp.is_in([it.stamp for plan in plans for it in plan.closed])
        is_replaced = stamp.is_in([it.entry.stamp for plan in plans for it in plan.replaced])
        replaced = old.frame.filter(is_replaced)
        others = old.frame.filter(~is_replaced, ~stamp.is_in(list(self._noted)))
        frame = pl.concat([others.with_columns(pl.col("is_open") & ~is_closed), catalog.frame_of(entries)])
        dropped = replaced.filter(
            ~pl.col("job_key").is_in([it.plan.job.key for it in self._items if it.is_reusing])
        )
        for column, gone in (("summary", replaced), ("calls", dropped)):
            for name in gone[column].drop_nulls().unique():
                frame = segments.rewrite(root, staging, frame, column, [name])
        signatures = history.choices_of(self._engine).signatures
        sites = old.signatures | ({signatures: list(self._engine.site)} if signatures else {})
        return replace(old, frame=frame, signatures=sites)


def _stage_steps(items: list[_Item], current: dict[str, Entry], root: Path, staging: Path, name: str) -> None:
    """The core writes one file for each scan, and one for each job that is continued."""
    parts, scratch = [], layout.new_segment()
    together = defaultdict(list)
    for item in items:
        together[item.scan, item.plan.continued and item.plan.job.key].append(item)
    for number, ((scan, _), own) in enumerate(together.items()):
        rows = steps.fresh(
            scan, [it for item in own for it in item.attempts], staging / f"{scratch}-{number}"
        )
        plan = own[0].plan
        if match := plan.continued:
            rows = steps.continued(
                plan, current[match.entry.stamp], root, rows, continuation.last_stored(plan, match)
            )
        parts.append(rows)
    segments.write(pl.concat(parts), staging, name, "steps")
    for path in staging.glob(f"{scratch}-*"):
        path.unlink()


def _stage_fresh_calls(items: list[_Item], staging: Path) -> None:
    counts = [sum(it.log.alignment.records for it in item.attempts) for item in items]
    for together in calls.in_segments(counts):
        attempts = [it for index in together for it in items[index].attempts]
        name = calls.write_fresh(items[together[0]].scan, attempts, staging)
        for index in together:
            items[index].calls, items[index].call_rows = name, counts[index]


def _stage_kept_calls(item: _Item, current: dict[str, Entry], root: Path, staging: Path) -> None:
    plan, end = item.plan, item.attempts[-1].attempt + 1
    kept = [(it, current[it.entry.stamp]) for it in plan.replaced]
    stored = {source: log.last_stored_call for source, log in plan.origins.items()}
    fresh = None
    if item.has_fresh_calls and any(it.last_call > stored.get(it, 0) for it in plan.job.sources):
        fresh = calls.write_fresh(item.scan, item.attempts, staging)
    with_calls = [entry for _, entry in kept if entry.calls]
    if not fresh and len(with_calls) == 1 and calls.is_reusable(plan, with_calls[0], end):
        item.calls, item.call_rows, item.is_reusing = with_calls[0].calls, with_calls[0].call_rows, True
    elif fresh or with_calls:
        item.calls, item.call_rows = calls.write_kept(plan, kept, fresh, root, staging)


def _logs(item: _Item) -> list[Log]:
    """Those of the job's sources, and the stored ones whose rows are kept without them."""
    plan = item.plan
    logs, filled = [], {}
    unaligned = {it.number for match in plan.replaced for it in match.unaligned}
    for source in (it for it in plan.job.sources if it.number not in unaligned):
        old = plan.origins.get(source)
        last = source.last_call if item.has_fresh_calls else old.last_stored_call if old else 0
        if old and old.length > source.mark[0]:
            filled[old] = max(last, old.last_stored_call)
        else:
            earlier = tuple(it for it in ((*old.earlier, old.mark) if old else ()) if it != source.mark)[
                -_MOST_EARLIER:
            ]
            logs.append(
                Log.of(source)._replace(
                    last_stored_call=last, earlier=earlier, start=next(iter(links.of_starts(source, 1)), None)
                )
            )
    for log in plan.continued.unseen if plan.continued else ():
        is_gone = log.is_gone or not (log.is_piped or matching.is_in_place(log))
        logs.append(log._replace(is_gone=is_gone, last_stored_call=filled.get(log, log.last_stored_call)))
    return logs


def _moved(entry: Entry, plan: Plan) -> Entry:
    """The entry at the job's place, if its logs have all left their own."""
    found = {log: source for it in plan.replaced if it.entry is entry for log, source in it.found.items()}
    is_moved = any(it.is_moved for it in plan.replaced) and not any(it.piped for it in found.values())
    if not is_moved or any(map(matching.is_in_place, entry.logs)):
        return entry
    logs = [it.at(found[it]) if it in found else it for it in entry.logs]
    return replace(entry, home=plan.home, logs=logs)


def _copies(logs: list[Log], copies: Iterable[Log]) -> list[Log]:
    """The latest state of each path, and only the latest paths."""
    latest = list({it.path: it for it in copies if it.size >= 0 or it.is_piped}.values())
    return latest[-_MOST_COPIES_OF_A_LOG * max(len(logs), 1) :]
