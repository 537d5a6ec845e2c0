"""Changes a store in steps, each of which a kill or a full disk can follow."""

from __future__ import annotations

import os
import re
import secrets
import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import polars as pl

from ddptrace.errors import Error
from ddptrace.outputs import audience, disk
from ddptrace.outputs.audience import PRIVATE, Audience
from ddptrace.store import catalog, layout, retention, tables, upgrade
from ddptrace.store.catalog import Catalog
from ddptrace.store.schemas import TABLES
from ddptrace.wording import phrases

GRACE_SECONDS = 3600
"""How long a replaced segment is kept for the LazyFrames that name it."""

_STAGING = re.compile(r"[0-9a-f]{16}")
# A new volume has the first, and a desktop leaves the second.
_HARMLESS = ("lost+found", ".DS_Store", disk.STAGED_PREFIX)


class BusyError(Error):
    """It is worth trying again later."""


class FullError(Error):
    """The disk, or the quota, has no room."""


class Writer:
    """One thread's access to a store."""

    def __init__(self, store: str | os.PathLike[str] | None) -> None:
        """Checks the store at once, so that a wrong path fails before any log is read."""
        self.root = layout.locate(store)
        self.patience: float | None = None
        """How long to wait for the lock, in seconds, if not for ever."""
        self.notes: list[str] = []
        """What its user should hear about the store."""
        self._is_locked = False
        with self._explained():
            self._claim()
            if not layout.is_unborn(self.root):
                # Nothing is touched in a folder that only looks like a store.
                catalog.read_header(self.root)
        with self.locked(), self.staging() as staging:
            for name in ("segments", "replaced"):
                disk.make_folder(self.root / name, self._audience(name))
            if layout.is_unborn(self.root):
                self.commit(Catalog(), Catalog(), staging)
            self._clear_staging(staging)
            if not catalog.read_header(self.root).is_current:
                self._upgrade(staging)
            self._recover(staging)

    def catalog(self) -> Catalog:
        return Catalog.read(self.root)

    @contextmanager
    def locked(self) -> Iterator[None]:
        if self._is_locked:
            yield
            return
        with self._explained(), disk.locked(self.root / "lock", self.patience):
            self._is_locked = True
            try:
                yield
            finally:
                self._is_locked = False

    @contextmanager
    def staging(self) -> Iterator[Path]:
        """A folder for segments being written. Its own lock tells a living writer's from a dead one's."""
        folder = self.root / "staging" / secrets.token_hex(8)
        with self._explained(), ExitStack() as stack:
            with self.locked():
                disk.make_folder(folder.parent, self._audience("staging"))
                folder.mkdir(0o700)
                stack.callback(shutil.rmtree, folder, ignore_errors=True)
                stack.enter_context(disk.locked(folder / "lock"))
            (folder / "segments").mkdir()
            yield folder

    def commit(self, old: Catalog, new: Catalog, staging: Path, grace: float = GRACE_SECONDS) -> None:
        """The lock must have been held since `old` was read."""
        now, readers = time.time(), self._audience("segments")
        before, after = ({name for table in TABLES for name in it.segments(table)} for it in (old, new))
        retired = old.retired | dict.fromkeys(before - after, now)
        new = replace(new, retired={name: since for name, since in retired.items() if now < since + grace})

        # Cut off from here on, the next writer finds this file and recovers.
        disk.replace(self.root / "pending", b"", self._audience("pending"), staging=staging)
        # Cut off here, it deletes the segments that the catalog does not name.
        for staged in (staging / "segments").iterdir():
            readers.admit(staged)
            disk.sync(staged)
            staged.replace(self.root / "segments" / staged.name)
        disk.sync(self.root / "segments")
        disk.replace(self.root / catalog.FILE, new.to_bytes(), readers, staging=staging)
        # Cut off here, the change stands, and it brings the tables' folders up to date.
        self._finish(new, staging, is_purge=not grace)

    def share(self, readers: Audience) -> None:
        with self.locked(), self.staging() as staging:
            readers = replace(readers, owner=self._audience("").owner)
            disk.replace(self.root / audience.FILE, readers.to_bytes(), readers, staging=staging)
            self._admit(readers)

    def _claim(self) -> None:
        """Makes a store of a folder that is new or empty, and of no other."""
        self.root.mkdir(0o700, parents=True, exist_ok=True)
        path = self.root / layout.FORMAT_FILE
        with suppress(PermissionError):
            others = sorted(it.name for it in self.root.iterdir() if not it.name.startswith(_HARMLESS))
            # Another writer may have begun since, and this is the first file that it makes.
            if others and not path.exists():
                raise Error(
                    f"{self.root}: not a ddptrace store, and it holds other things ({phrases.listed(others, 3)}); "
                    "give --store a new or empty folder"
                )
        if os.access(self.root, os.X_OK) and not path.exists():
            disk.replace(path, layout.FORMAT, PRIVATE)
            with suppress(PermissionError):
                PRIVATE.admit(self.root.resolve())
        layout.check_format(self.root)

    def _audience(self, name: str) -> Audience:
        """Who may read what is under this name. What root writes stays the owner's, who would be locked out."""
        readers = PRIVATE if name in layout.WORK_NAMES else Audience.of(self.root)
        owner = (self.root / layout.FORMAT_FILE).stat().st_uid
        return replace(readers, owner=owner) if os.geteuid() == 0 and owner else readers

    def _admit(self, readers: Audience) -> None:
        """A store's folder that holds other things too keeps its own permissions."""
        for name in (*layout.READ_NAMES, *layout.WORK_NAMES):
            if (top := self.root / name).exists():
                is_read = name in layout.READ_NAMES
                for path in [top, *top.rglob("*")] if is_read else [top]:
                    # An older release let other users write here. Their files are still behind its folders.
                    if os.geteuid() in (0, path.lstat().st_uid):
                        (readers if is_read else self._audience(name)).admit(path)
        names = {it.name for it in self.root.iterdir() if not it.name.startswith(_HARMLESS)}
        if names <= {*layout.READ_NAMES, *layout.WORK_NAMES}:
            with suppress(PermissionError):
                readers.admit(self.root.resolve())

    def _upgrade(self, staging: Path) -> None:
        old = self.catalog()
        # From here on an older release refuses the store. Cut off before the commit, the next writer starts again.
        disk.replace(self.root / layout.FORMAT_FILE, layout.FORMAT, self._audience(""), staging=staging)
        if old.header.version < layout.FORMAT_VERSION:
            self._admit(self._audience(""))
            self.notes.append(
                f"{self.root}: brought up to format {layout.FORMAT_VERSION}; it is now private, "
                "and `ddptrace share` lets others read it"
            )
        # Format 1's segments may hold secrets, which must not wait for a later write to go.
        grace = 0 if old.header.version == 1 else GRACE_SECONDS
        self.commit(old, upgrade.upgraded(self.root, old, staging), staging, grace)

    def _clear_staging(self, own: Path) -> None:
        for folder in (it for it in own.parent.iterdir() if it != own and _STAGING.fullmatch(it.name)):
            with suppress(OSError):
                if (folder / "lock").exists():
                    with disk.locked(folder / "lock", 0):
                        shutil.rmtree(folder)
                else:
                    folder.rmdir()

    def _recover(self, staging: Path) -> None:
        if (self.root / "pending").exists():
            self._finish(self.catalog(), staging, is_purge=False)

    def _finish(self, stored: Catalog, staging: Path, *, is_purge: bool) -> None:
        kept, readers = set(stored.retired), self._audience("segments")
        for table in TABLES:
            dates = stored.segments(table)
            kept |= dates.keys()
            tables.show(self.root, table, dates, staging, readers)
            if is_purge:
                tables.clear_replaced(self.root, table)
        for path in (self.root / "segments").iterdir():
            if path.stem not in kept and layout.is_segment(path):
                path.unlink()
        if not retention.noted(self.root, (self.root / catalog.FILE).read_bytes()):
            (self.root / retention.LINK).unlink(missing_ok=True)
        (self.root / "pending").unlink()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except TimeoutError:
            raise BusyError(f"{self.root}: timed out waiting for the store") from None
        except (OSError, pl.exceptions.PolarsError) as error:
            cause = (
                "it is not a folder"
                if isinstance(error, FileExistsError)
                else getattr(error, "strerror", None)
            )
            # polars gives only a text.
            is_full = re.search("No space left|quota exceeded", str(error))
            raise (FullError if is_full else Error)(
                f"{self.root}: cannot write the store: {cause or error}"
            ) from None
