"""Keeps the tables' folders, which any Parquet reader opens, in step with the catalog.

Such a reader lists a folder, passes over the names that it then cannot find, and opens the rest. It gets the rows
before a write, those after it, or an error. For a folder is flat, and either gains one file or is swapped for one
in which every name is new, so that nothing of an earlier listing can be opened.
"""

from __future__ import annotations

import hashlib
import os
import re
import secrets
import shutil
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from ddptrace import _core
from ddptrace.outputs import disk
from ddptrace.outputs.audience import Audience
from ddptrace.store import layout, segments
from ddptrace.store.schemas import TABLES

# Format 1 had a folder for each date, and one called `empty`.
_OWN_NAME = re.compile(r"(\d{4}-\d\d-\d\d|empty)(-[0-9a-f-]+\.parquet)?")
_SEGMENT = re.compile(r"\d{4}-\d\d-\d\d-([0-9a-f]{16})-[0-9a-f]{8}\.parquet$")
_OWN_FILE = re.compile(r"([0-9a-f-]{16,}|empty[0-9a-f-]*)\.parquet")


def show(root: Path, table: str, dates: dict[str, str], staging: Path, audience: Audience) -> None:
    """Makes the table's folder hold these segments."""
    clear_replaced(root, table)
    folder = root / table
    there = {it.name for it in _entries(folder) if _OWN_NAME.fullmatch(it.name)}
    generation = max(there, default="").removesuffix(".parquet").rpartition("-")[2]
    empty, wanted = _names(root, table, dates, generation)
    missing = wanted.keys() - there
    if there - wanted.keys() == {empty} and len(missing) <= 1:
        for name in missing:
            _link(wanted[name], staging / name, audience)
            (staging / name).replace(folder / name)
            disk.sync(folder)
        return
    empty, wanted = _names(root, table, dates, secrets.token_hex(4))
    (fresh := staging / table).mkdir()
    # So that a table opens before it has any rows.
    disk.replace(fresh / empty, segments.encode(table, []), audience)
    for name, segment in wanted.items():
        _link(segment, fresh / name, audience)
    audience.admit(fresh)
    disk.sync(fresh)
    # A reader may be listing the old folder, so that is emptied only by the next write.
    old = root / "replaced" / table
    if not folder.exists():
        fresh.rename(folder)
    elif not _core.exchange(fresh.rename(old), folder):
        # NFS takes two steps. Cut off between them, the table is missing until the next writer comes.
        old.rename(fresh)
        folder.rename(old)
        fresh.rename(folder)
    for foreign in (it for it in _entries(old) if not _OWN_NAME.fullmatch(it.name)):
        foreign.rename(folder / foreign.name)
    disk.sync(root)


def clear_replaced(root: Path, table: str) -> None:
    """Whatever else someone has put there goes back to the table's folder."""
    old = root / "replaced" / table
    for path in sorted(old.rglob("*"), reverse=True):
        if path.is_dir() and not path.is_symlink():
            path.rmdir()
        elif _OWN_FILE.fullmatch(path.name):
            path.unlink()
        else:
            (back := root / table / path.relative_to(old)).parent.mkdir(0o700, parents=True, exist_ok=True)
            path.rename(back)
    with suppress(FileNotFoundError):
        old.rmdir()


def remove_others(root: Path, table: str, kept: Collection[str]) -> None:
    """Removes the second names of all but these segments, without which their room is not freed."""
    for path in _entries(root / table):
        if (
            _OWN_NAME.fullmatch(path.name)
            and (segment := _SEGMENT.match(path.name))
            and segment[1] not in kept
        ):
            path.unlink()


def _entries(folder: Path) -> list[Path]:
    return list(folder.iterdir()) if folder.exists() else []


def _names(root: Path, table: str, dates: dict[str, str], generation: str) -> tuple[str, dict[str, Path]]:
    """That of the file with no rows, and that of each segment."""
    columns = hashlib.sha256(" ".join(TABLES[table].columns).encode()).hexdigest()[:8]
    names = {
        f"{date}-{it}-{generation}.parquet": layout.segment_path(root, it, table)
        for it, date in dates.items()
    }
    return f"empty-{columns}-{generation}.parquet", names


def _link(target: Path, path: Path, audience: Audience) -> None:
    """Or a copy, where the file system has no hard links."""
    try:
        os.link(target, path)
    except OSError:
        shutil.copyfile(target, path)
        audience.admit(path)
        disk.sync(path)
