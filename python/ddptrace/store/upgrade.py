"""Brings an older store's catalog and segments up to this release's, for one commit.

A new table or column needs nothing here, nor a new format: the catalog's header shows that it is missing.
"""

from __future__ import annotations

from pathlib import Path

import polars as pl

from ddptrace.store import catalog, format_1, layout, segments
from ddptrace.store.catalog import Catalog
from ddptrace.store.schemas import SUMMARY_TABLES, TABLES


def upgraded(root: Path, old: Catalog, staging: Path) -> Catalog:
    """Plain readers want the same columns in every file of a table, so a segment that lacks one is rewritten."""
    is_format_1 = old.header.version == 1
    entries = format_1.entries(old.frame) if is_format_1 else catalog.entries_of(old.frame)
    frame = catalog.frame_of(entries)
    for column, tables in (("summary", SUMMARY_TABLES), ("calls", ("collectives",))):
        successors = {}
        for name in frame[column].drop_nulls().unique():
            if (is_format_1 and column == "summary") or not all(_is_current(root, name, it) for it in tables):
                successors[name] = layout.new_segment()
                for table in tables:
                    rows = segments.scan(root, table, [name] if table in old.header.columns else [])
                    rows = format_1.mended(table, rows) if is_format_1 else rows
                    segments.write(rows, staging, successors[name], table)
        frame = frame.with_columns(pl.col(column).replace(successors))
    return Catalog(frame, signatures=old.signatures)


def _is_current(root: Path, segment: str, table: str) -> bool:
    path = layout.segment_path(root, segment, table)
    return path.exists() and list(pl.read_parquet_schema(layout.for_polars(path))) == list(
        TABLES[table].columns
    )
