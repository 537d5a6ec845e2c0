"""The collector's state on disk, in SQLite, so that each save is whole or absent.

A file's scan is only a cache: one that another release wrote, or that is damaged, is dropped and the file is
read again. Its ledger and the counters are saved together, and keep that from counting anything twice.
SQLite does not notice changed bytes, so every row has a checksum.
"""

from __future__ import annotations

import json
import os
import sqlite3
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import msgspec

from ddptrace import _core
from ddptrace.catalogue import Catalogue
from ddptrace.collector.followed import Followed, Ledger
from ddptrace.outputs import disk
from ddptrace.outputs.audience import PRIVATE

FORMAT_VERSION = 2
# Raise it with any change to what the core saves of a scan.
_SCAN_VERSION = 4
_FILE, _LOCK = "checkpoint.sqlite", "lock"
# The fact that shows whether a row is missing.
_TOTAL = "total"
_SCANS = "create table scans (id text primary key, tag text, json text, sum integer, tail blob)"
_TABLES = f"""
    create table facts (name text primary key, json text, sum integer);
    create table ledgers (id text primary key, location blob, json text, sum integer);
    {_SCANS};
"""
_SCAN_FIELDS = (
    *("path", "named", "born_ns", "offset", "ends", "opening"),
    *("kind", "is_own_output", "is_sealed", "calls", "steps", "owner"),
)


class Checkpoint:
    def __init__(self, folder: Path, catalogue: Catalogue) -> None:
        self._path, self._catalogue, self._stack = folder / _FILE, catalogue, ExitStack()
        self._tag = f"{_SCAN_VERSION} {_core.__version__} {catalogue.digest}"
        with self._explained():
            disk.make_folder(folder, PRIVATE)
            try:
                self._stack.enter_context(disk.locked(folder / _LOCK, 0))
            except TimeoutError:
                raise _core.Error(
                    f"{folder}: another collector is using this state; give each its own --state"
                ) from None
            # It quotes logs. SQLite gives its journal the same permissions.
            os.close(os.open(self._path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600))
            self._database = sqlite3.connect(self._path)
            self._stack.callback(self._database.close)
            self._bring_up_to_date()

    def _bring_up_to_date(self) -> None:
        execute = self._database.execute
        (version,) = execute("pragma user_version").fetchone()
        tables = {name for (name,) in execute("select name from sqlite_master where type = 'table'")}
        if not tables <= {"facts", "ledgers", "scans"} and version <= FORMAT_VERSION:
            raise _core.Error(f"{self._path}: not ddptrace's; give --state another folder")
        if version > FORMAT_VERSION:
            raise _core.Error(
                f"{self._path}: has format {version} and this ddptrace knows {FORMAT_VERSION}; upgrade ddptrace"
            )
        PRIVATE.admit(self._path)
        if not tables:
            self._database.executescript(f"begin; {_TABLES} pragma user_version = {FORMAT_VERSION}; commit;")
        self._verify()
        if tables and version < FORMAT_VERSION:
            self._leave_format_1()

    def _leave_format_1(self) -> None:
        """Its scans hold unmasked text, also in free pages, and its jobs are lists. One transaction mends both."""
        database = self._database
        database.execute("vacuum")
        database.execute("pragma secure_delete = on")
        facts = self.facts()
        with database:
            database.execute("begin")
            database.execute("drop table scans")
            database.execute(_SCANS)
            if "jobs" in facts:
                self._put(
                    {
                        "jobs": [
                            dict(zip(("key", "id", "files", "memory"), it, strict=True))
                            for it in facts["jobs"]
                        ]
                    }
                )
            database.execute(f"pragma user_version = {FORMAT_VERSION}")

    def own_paths(self) -> tuple[bytes, ...]:
        folder = self._path.parent.resolve()
        return tuple(os.fsencode(f"{folder / name}/") for name in (_FILE, f"{_FILE}-journal", _LOCK))

    def close(self) -> None:
        self._stack.close()

    def facts(self) -> dict[str, Any]:
        with self._explained():
            return {
                name: json.loads(text)
                for name, text in self._database.execute("select name, json from facts")
                if name != _TOTAL
            }

    def files(self) -> Iterator[tuple[bytes, Ledger, Followed | None]]:
        query = """select location, l.json, s.sum, tail, id, tag, s.json
            from ledgers l left join scans s using (id)"""
        with self._explained():
            for location, ledger_text, checksum, saved, *row in self._database.execute(query):
                _, tag, text = row
                ledger = msgspec.json.decode(ledger_text, type=Ledger)
                is_sound = tag == self._tag and checksum == _summed(*row)[-1] and isinstance(saved, bytes)
                tail = _core.Tail.load(self._catalogue.core, saved) if is_sound else None
                if tail is None:
                    yield location, ledger, None
                    continue
                fields = json.loads(text)
                # The ledger may be ahead of the scan.
                ledger.state = tuple(fields.pop("state"))
                fields |= {
                    "location": os.fsencode(fields["location"]),
                    "former": [*map(os.fsencode, fields["former"])],
                }
                yield location, ledger, Followed(**fields, tail=tail, ledger=ledger)

    def save(
        self,
        facts: dict[str, Any],
        ledgers: Iterable[tuple[bytes, Ledger]],
        scans: Iterable[Followed],
        *,
        live: set[str],
        known: set[str],
    ) -> None:
        """Only the scans with `live` ids and the ledgers with `known` ids are kept."""
        with self._explained(), self._database as database:
            rows = (_summed(ledger.id, location, json.dumps(asdict(ledger))) for location, ledger in ledgers)
            database.executemany("replace into ledgers values (?, ?, ?, ?)", rows)
            database.executemany("replace into scans values (?, ?, ?, ?, ?)", map(self._row, scans))
            for table, kept in (("scans", live), ("ledgers", known)):
                stale = [row for row in database.execute(f"select id from {table}") if row[0] not in kept]
                database.executemany(f"delete from {table} where id = ?", stale)
            self._put(facts)

    def _put(self, facts: dict[str, Any]) -> None:
        """The last step of a transaction."""
        statement = "replace into facts values (?, ?, ?)"
        self._database.executemany(statement, [_summed(name, json.dumps(it)) for name, it in facts.items()])
        self._database.execute(statement, _summed(_TOTAL, str(self._total())))

    def _total(self) -> int:
        sums = "select sum from ledgers union all select sum from facts where name != ?"
        return int(self._database.execute(f"select total(sum) from ({sums})", [_TOTAL]).fetchone()[0])

    def _verify(self) -> None:
        execute = self._database.execute
        rows = [*execute("select * from facts"), *execute("select * from ledgers")]
        stated = next((row[1] for row in rows if row[0] == _TOTAL), "0")
        if any(_summed(*row[:-1]) != row for row in rows) or stated != str(self._total()):
            raise ValueError("a checksum does not fit")
        if execute("pragma integrity_check(1)").fetchall() != [("ok",)]:
            raise ValueError("its pages do not fit together")

    def _row(self, file: Followed) -> tuple[object, ...]:
        fields = {name: getattr(file, name) for name in _SCAN_FIELDS}
        fields |= {"location": os.fsdecode(file.location), "former": [*map(os.fsdecode, file.former)]}
        text = json.dumps(fields | {"state": file.ledger.state})
        return *_summed(file.ledger.id, self._tag, text), file.tail.save()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise _core.Error(f"{self._path.parent}: {error.strerror}") from None
        except sqlite3.OperationalError as error:
            raise _core.Error(f"{self._path}: {error}") from None
        except (sqlite3.DatabaseError, ValueError, TypeError, KeyError, msgspec.DecodeError) as error:
            raise _core.Error(
                f"{self._path}: damaged ({error}); delete it to start the counters afresh"
            ) from None


def _summed(*row: object) -> tuple[object, ...]:
    return *row, zlib.crc32(ascii(row).encode())
