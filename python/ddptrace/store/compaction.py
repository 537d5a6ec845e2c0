"""Merges a store's small files, and drops what is old."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import polars as pl

from ddptrace.errors import Error
from ddptrace.outputs import disk
from ddptrace.store import catalog, layout, retention, segments, tables
from ddptrace.store.catalog import Catalog
from ddptrace.store.retention import Ages
from ddptrace.store.schemas import TABLES
from ddptrace.store.writer import GRACE_SECONDS, FullError, Writer

# Replacing one job rewrites its segment.
_MOST_JOBS = 5000


@dataclass(frozen=True)
class Compaction:
    files_before: int
    files_after: int
    jobs_dropped: int
    collectives_dropped: int
    was_full: bool


def compact(store: str | os.PathLike[str] | None, ages: Ages, *, purge: bool) -> Compaction:
    root = layout.locate(store)
    before, was_full = Catalog.read(root), False
    try:
        before, after = _compact(Writer(root), ages, 0 if purge else GRACE_SECONDS)
    except FullError:
        _make_room(root, ages)
        after, was_full = _compact_by_steps(root, ages), True
    files = [sum(len(it.segments(table)) for table in TABLES) for it in (before, after)]
    jobs = set(before.frame["job_key"]) - set(after.frame["job_key"])
    calls = max(sum(before.frame["call_rows"]) - sum(after.frame["call_rows"]), 0)
    return Compaction(files[0], files[1], len(jobs), calls, was_full)


def _compact(writer: Writer, ages: Ages, grace: float) -> tuple[Catalog, Catalog]:
    with writer.locked(), writer.staging() as staging:
        old = writer.catalog()
        frame = ages.applied(old.frame)
        for column in ("summary", "calls"):
            thinned = _thinned(old.frame, frame, column)
            for names in list(_merges(frame, column)):
                if len(names) > 1 or names[0] in thinned:
                    frame = segments.rewrite(writer.root, staging, frame, column, names)
                    thinned -= set(names)
            for name in thinned:
                frame = segments.rewrite(writer.root, staging, frame, column, [name])
        writer.commit(old, replace(old, frame=frame), staging, grace)
    return old, Catalog(frame)


def _thinned(old: pl.DataFrame, new: pl.DataFrame, column: str) -> set[str]:
    """The segments that have lost some of their entries."""
    return set(old.join(new, ["stamp", column], "anti")[column].drop_nulls())


def _make_room(root: Path, ages: Ages) -> None:
    """Deletes what needs no write first: replaced files, and segments in which everything is old."""
    try:
        with disk.locked(root / "lock"):
            # This frees inodes too, which the two notes need.
            _delete_unlisted(root)
            # The next writer brings the tables' folders up to date.
            (root / "pending").touch(0o600)
            if any(ages):
                retention.note(root, (root / catalog.FILE).read_bytes(), ages)
                disk.sync(root)
                _delete_unlisted(root)
    except OSError as error:
        raise Error(f"{root}: cannot make room: {error.strerror}") from None


def _delete_unlisted(root: Path) -> None:
    stored = Catalog.read(root)
    kept = {name for table in TABLES for name in stored.segments(table)}
    for table in TABLES:
        tables.clear_replaced(root, table)
        tables.remove_others(root, table, kept)
    for path in (root / "segments").iterdir():
        if path.stem not in kept and layout.is_segment(path):
            path.unlink()


def _compact_by_steps(root: Path, ages: Ages) -> Catalog:
    """Rewrites one segment at a time, those that keep least first, and frees its room before the next."""
    try:
        writer = Writer(root)
        for column in ("calls", "summary"):
            while _thin_one(writer, ages, column):
                pass
        return _compact(writer, ages, 0)[1]
    except FullError as error:
        if (
            ages.applied((left := Catalog.read(root)).frame).equals(left.frame)
            and not (root / "pending").exists()
        ):
            # Only the merging has no room.
            return left
        raise Error(
            f"{error}; files that hold only old jobs are deleted, but the rest must be rewritten. "
            "Give a shorter age, or free a little room"
        ) from None


def _thin_one(writer: Writer, ages: Ages, column: str) -> bool:
    with writer.locked(), writer.staging() as staging:
        old = writer.catalog()
        wanted = ages.applied(old.frame)
        thinned = _thinned(old.frame, wanted, column)
        sizes = dict(wanted.group_by(column).agg(pl.len() + pl.sum("call_rows")).iter_rows())
        frame = old.frame
        if thinned:
            name = min(sorted(thinned), key=lambda it: sizes.get(it, 0))
            is_lost = (pl.col(column) == name) & ~pl.col("stamp").is_in(
                wanted.filter(pl.col(column) == name)["stamp"].implode()
            )
            lost = is_lost.fill_null(False)
            frame = retention.without(frame, lost & (column == "summary"), lost)
            frame = segments.rewrite(writer.root, staging, frame, column, [name])
        writer.commit(old, replace(old, frame=frame), staging, 0)
    return bool(thinned)


def _merges(frame: pl.DataFrame, column: str) -> Iterator[list[str]]:
    """The segments of each date, in groups of a good size. Months stay apart, so that old jobs can be deleted whole."""
    size, most = (
        (pl.len(), _MOST_JOBS) if column == "summary" else (pl.sum("call_rows"), segments.MOST_SHARED_CALLS)
    )
    is_alone = pl.lit(column == "calls") & (pl.max("call_rows") > segments.OWN_SEGMENT_CALLS)
    found = (
        frame.drop_nulls(column)
        .group_by("date", column)
        .agg(size=size, is_alone=is_alone, month=pl.max("time").dt.truncate("1mo"))
    )
    for own in found.filter(~pl.col("is_alone")).sort("size", column).partition_by("date", "month"):
        names, total = list[str](), 0
        for name, rows in own.select(column, "size").iter_rows():
            if names and total + rows > most:
                yield names
                names, total = [], 0
            names.append(name)
            total += rows
        yield names
