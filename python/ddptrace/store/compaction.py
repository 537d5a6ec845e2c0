"""Merges a store's small files, and drops old calls."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime, timedelta, timezone

import polars as pl

from ddptrace.store import layout, segments
from ddptrace.store.catalog import Catalog
from ddptrace.store.schemas import TABLES
from ddptrace.store.writer import GRACE_SECONDS, Writer

# Replacing one job rewrites its segment.
_MOST_JOBS = 5000


@dataclass(frozen=True)
class Compaction:
    files_before: int
    files_after: int
    collectives_dropped: int


def compact(store: str | os.PathLike[str] | None, older_than: timedelta | None, *, purge: bool) -> Compaction:
    layout.check_format(layout.locate(store))
    writer = Writer(store)
    with writer.locked(), writer.staging() as staging:
        old = writer.catalog()
        frame, thinned = old.frame, set[str]()
        if older_than is not None:
            is_old = pl.col("time") < datetime.now(timezone.utc) - older_than
            thinned = set(frame.filter(is_old)["calls"].drop_nulls())
            frame = frame.with_columns(
                calls=pl.when(~is_old).then("calls"),
                call_rows=pl.when(is_old).then(0).otherwise("call_rows"),
                lacks_calls=pl.col("lacks_calls") & ~is_old,
            )
        for column in ("summary", "calls"):
            for names in list(_merges(frame, column)):
                if len(names) > 1 or names[0] in thinned:
                    frame = segments.rewrite(writer.root, staging, frame, column, names)
        writer.commit(old, replace(old, frame=frame), staging, 0 if purge else GRACE_SECONDS)
    before, after = (sum(len(it.segments(table)) for table in TABLES) for it in (old, Catalog(frame)))
    return Compaction(before, after, sum(old.frame["call_rows"]) - sum(frame["call_rows"]))


def _merges(frame: pl.DataFrame, column: str) -> Iterator[list[str]]:
    """The segments of each date, in groups that make one of a good size."""
    size, most = (
        (pl.len(), _MOST_JOBS) if column == "summary" else (pl.sum("call_rows"), segments.MOST_SHARED_CALLS)
    )
    is_alone = pl.lit(column == "calls") & (pl.max("call_rows") > segments.OWN_SEGMENT_CALLS)
    found = frame.drop_nulls(column).group_by("date", column).agg(size=size, is_alone=is_alone)
    for own in found.filter(~pl.col("is_alone")).sort("size", column).partition_by("date"):
        names, total = list[str](), 0
        for name, rows in own.select(column, "size").iter_rows():
            if names and total + rows > most:
                yield names
                names, total = [], 0
            names.append(name)
            total += rows
        yield names
