"""Writes segments: the files that hold a table's rows for some jobs."""

from __future__ import annotations

import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import polars as pl

from ddptrace.store import layout
from ddptrace.store.entries import Entry
from ddptrace.store.schemas import SUMMARY_TABLES, TABLES

Row = dict[str, Any]

OWN_SEGMENT_CALLS = 200_000
"""A job with more calls has a segment to itself, which never has to be rewritten."""
MOST_SHARED_CALLS = 4_000_000


def encode(table: str, rows: Sequence[Row]) -> bytes:
    schema, data = TABLES[table].schema, io.BytesIO()
    # A number that a mangled line made too large for its column becomes null.
    frame = pl.DataFrame(
        {name: [row.get(name) for row in rows] for name in schema}, schema=schema, strict=False
    )
    frame.write_parquet(data, metadata=layout.METADATA)
    return data.getvalue()


def scan(
    root: Path | str, table: str, names: Sequence[str], cloud: dict[str, str] | None = None
) -> pl.LazyFrame:
    """A column that an older release did not write reads as null."""
    schema = TABLES[table].schema
    paths = [layout.for_polars(f"{root}/{layout.segment_path(Path(), name, table)}") for name in names]
    if not paths:
        return pl.LazyFrame(schema=schema)
    return pl.scan_parquet(
        paths,
        schema=schema,
        glob=False,
        hive_partitioning=False,
        storage_options=cloud,
        missing_columns="insert",
    )


def write(rows: pl.LazyFrame, staging: Path, segment: str, table: str) -> None:
    rows.sink_parquet(
        layout.for_polars(layout.segment_path(staging, segment, table)), metadata=layout.METADATA
    )


def of_entry(root: Path, entry: Entry, table: str) -> pl.LazyFrame:
    name = entry.summary if table in SUMMARY_TABLES else entry.calls
    is_own = pl.col("attempt").is_between(entry.first_attempt, entry.end_attempt, closed="left")
    return scan(root, table, [name] if name else []).filter(is_own, job_key=entry.job_key)


def rewrite(
    root: Path, staging: Path, frame: pl.DataFrame, column: str, names: Sequence[str]
) -> pl.DataFrame:
    """Merges segments, keeping the rows of the entries in `frame`. Returns `frame` with those entries moved."""
    is_moved = pl.col(column).is_in(list(names))
    attempt = pl.int_ranges("first_attempt", "end_attempt", dtype=pl.Int32).alias("attempt")
    kept = frame.filter(is_moved).select("job_key", attempt).explode("attempt")
    if kept.is_empty():
        return frame
    successor = layout.new_segment()
    for table in SUMMARY_TABLES if column == "summary" else ["collectives"]:
        rows = scan(root, table, names).join(
            kept.lazy(), ["job_key", "attempt"], "semi", maintain_order="left"
        )
        write(rows, staging, successor, table)
    return frame.with_columns(pl.when(is_moved).then(pl.lit(successor)).otherwise(column).alias(column))
