"""What a store holds: a table of entries, and a header that says how to read the rest."""

from __future__ import annotations

import io
import json
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import polars as pl

from ddptrace.catalogue import SiteFile
from ddptrace.errors import Error
from ddptrace.store import layout, retention
from ddptrace.store.entries import Choices, Entry, Log
from ddptrace.store.schemas import SUMMARY_TABLES, TABLES

FILE = "catalog"
_RETIRED, _COLUMNS, _SIGNATURES = "ddptrace.retired", "ddptrace.columns", "ddptrace.signatures"
_FORMAT_1_TABLES = ("collectives", "ranks", "communicators", "events", "findings", "jobs")

_LOG_TYPES: dict[str, Any] = {
    "path": pl.Binary,
    "label": pl.String,
    **dict.fromkeys(["digest", "whole_digest", "opening", "closing", "pipe_digest"], pl.UInt64),
    **dict.fromkeys(["is_telling", "is_distinctive", "has_init", "is_gone"], pl.Boolean),
    "earlier": pl.List(pl.Struct({"length": pl.Int64, "digest": pl.UInt64})),
}
_LOG = pl.Struct({name: _LOG_TYPES.get(name, pl.Int64) for name in Log._fields})
_SCHEMA: dict[str, Any] = {
    **dict.fromkeys(["stamp", "job_key", "job_id", "cluster", "home", "subject"], pl.String),
    **dict.fromkeys(["date", "summary", "calls", "run_state"], pl.String),
    **dict.fromkeys(["is_open", "lacks_calls"], pl.Boolean),
    **dict.fromkeys(["first_attempt", "end_attempt", "call_rows"], pl.Int64),
    **dict.fromkeys(["ingested_at", "time", "run_started_at"], pl.Datetime("us", "UTC")),
    "choices": pl.Struct(dict.fromkeys(Choices._fields, pl.String)),
    **dict.fromkeys(["logs", "copies"], pl.List(_LOG)),
    "links": pl.List(pl.Int64),
}


def _row_of(log: Log) -> dict[str, Any]:
    return log._asdict() | {
        "earlier": [{"length": length, "digest": digest} for length, digest in log.earlier]
    }


def _log_of(row: dict[str, Any]) -> Log:
    row["earlier"] = tuple((it["length"], it["digest"]) for it in row["earlier"])
    return Log(**row)


def frame_of(entries: Iterable[Entry]) -> pl.DataFrame:
    rows = [
        {name: getattr(entry, name) for name in _SCHEMA}
        | {name: [_row_of(log) for log in getattr(entry, name)] for name in ("logs", "copies")}
        | {"choices": entry.choices._asdict()}
        for entry in entries
    ]
    return pl.DataFrame(rows, schema=_SCHEMA)


def entries_of(frame: pl.DataFrame) -> list[Entry]:
    rows = frame.to_dicts()
    for row in rows:
        row |= {name: [_log_of(log) for log in row[name]] for name in ("logs", "copies")}
        row["choices"] = Choices(**row["choices"])
    return [Entry(**row) for row in rows]


def _columns() -> dict[str, list[str]]:
    own = [*_SCHEMA, *(f"logs.{it}" for it in Log._fields), *(f"choices.{it}" for it in Choices._fields)]
    return {name: list(table.columns) for name, table in TABLES.items()} | {FILE: own}


@dataclass(frozen=True)
class Header:
    version: int = layout.FORMAT_VERSION
    columns: dict[str, list[str]] = field(default_factory=_columns)
    """Those of each table, and of the catalog, as they were written."""

    @staticmethod
    def of(metadata: Mapping[str, str], store: object) -> Header:
        version = int(metadata[layout.VERSION_KEY])
        layout.check_version(store, version)
        columns = json.loads(metadata[_COLUMNS]) if version > 1 else {it: [] for it in _FORMAT_1_TABLES}
        known = _columns()
        for table, names in columns.items():
            if unknown := [it for it in names if it not in known.get(table, ())]:
                raise Error(
                    f"{store}: a newer ddptrace has added {table}.{unknown[0]} to the store; upgrade ddptrace"
                )
        return Header(version, columns)

    @property
    def is_current(self) -> bool:
        return self == Header()


def read_header(root: Path) -> Header:
    with _explained(root):
        return Header.of(pl.read_parquet_metadata(io.BytesIO((root / FILE).read_bytes())), root)


@dataclass(frozen=True)
class Catalog:
    frame: pl.DataFrame = field(default_factory=lambda: frame_of([]))
    retired: dict[str, float] = field(default_factory=dict)
    """Segments that a reader may still be using, and when they were replaced."""
    signatures: dict[str, list[SiteFile]] = field(default_factory=dict)
    """The sites' own, by the name that entries know them by."""
    header: Header = field(default_factory=Header)

    @staticmethod
    def read(root: Path) -> Catalog:
        layout.check_format(root)
        with _explained(root):
            if not (root / FILE).exists() and layout.is_unborn(root):
                return Catalog()
            # In one read, since a writer may replace it at any moment.
            data = (root / FILE).read_bytes()
            metadata = pl.read_parquet_metadata(io.BytesIO(data))
            header, sites = Header.of(metadata, root), json.loads(metadata.get(_SIGNATURES, "{}"))
            signatures = {name: [(it["name"], it["text"]) for it in site] for name, site in sites.items()}
            frame, ages = pl.read_parquet(data), retention.noted(root, data)
            frame = ages.applied_to_whole_segments(frame) if ages else frame
            return Catalog(frame, json.loads(metadata[_RETIRED]), signatures, header)

    def to_bytes(self) -> bytes:
        used = set(self.frame["choices"].struct.field("signatures").unique())
        sites = {
            digest: [{"name": name, "text": text} for name, text in site]
            for digest, site in self.signatures.items()
            if digest in used
        }
        metadata = {_RETIRED: self.retired, _COLUMNS: self.header.columns, _SIGNATURES: sites}
        data = io.BytesIO()
        self.frame.write_parquet(
            data, metadata=layout.METADATA | {name: json.dumps(it) for name, it in metadata.items()}
        )
        return data.getvalue()

    def holders(self, links: Collection[int]) -> dict[int, list[str]]:
        """The stamps of the entries that have each of these links."""
        wanted = pl.Series(list(links), dtype=pl.Int64).implode()
        pairs = self.frame.select("stamp", "links").explode("links").filter(pl.col("links").is_in(wanted))
        return dict(pairs.group_by("links").agg("stamp").iter_rows())

    def entries(self, stamps: Collection[str]) -> dict[str, Entry]:
        return {it.stamp: it for it in entries_of(self.frame.filter(pl.col("stamp").is_in(list(stamps))))}

    def stamps(self) -> set[str]:
        return set(self.frame["stamp"])

    def pipe_marks(self) -> set[tuple[int, int]]:
        """Those of every stored text, for a pipe to be compared with as it is read."""
        rows = self.frame["logs"].explode().drop_nulls().to_list()
        return {_log_of(row).pipe_mark for row in rows if row["length"]}

    def segments(self, table: str, job_keys: Collection[str] | None = None) -> dict[str, str]:
        """The segments that hold a table's rows, each with its date."""
        if table not in self.header.columns:
            return {}
        column = "summary" if table in SUMMARY_TABLES else "calls"
        frame = self.frame if job_keys is None else self.frame.filter(pl.col("job_key").is_in(list(job_keys)))
        found = frame.drop_nulls(column).group_by(column).agg(pl.min("date"))
        return dict(found.sort("date", column).iter_rows())


@contextmanager
def _explained(root: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Error(f"{root / FILE}: {error.strerror or error}") from None
    except (pl.exceptions.PolarsError, KeyError, ValueError):
        raise Error(f"{root / FILE}: damaged; restore the store from a copy") from None
