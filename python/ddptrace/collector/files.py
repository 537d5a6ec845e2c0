"""Which file is which, as logs appear, grow, are rotated, overwritten and deleted."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field, replace

from ddptrace import _core
from ddptrace.catalogue import Catalogue
from ddptrace.collector.followed import TELLING, Followed, Ledger, ends_of, is_encoded, opened, path_of
from ddptrace.inputs import rotation
from ddptrace.inputs.files import Input, examine

_MOST_PER_POLL = 1 << 30
_LEAST_PER_FILE = 1 << 20
# logrotate copies or compresses first, and truncates or deletes after.
_COPY_SECONDS = 60


@dataclass
class Changes:
    grown: list[Followed] = field(default_factory=list)
    overwritten: list[Followed] = field(default_factory=list)
    """Their text is gone, and another is in its place."""
    bytes_read: int = 0


class Files:
    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue = catalogue
        self.followed: dict[bytes, Followed] = {}
        self.deleted: list[Followed] = []
        """What was read of them still belongs to their jobs."""
        self.dormant: dict[bytes, Ledger] = {}
        """Files that are read again only if they change."""
        self.unreadable: dict[str, str] = {}
        self._vanished: dict[bytes, Ledger] = {}
        self._copies: dict[bytes, float] = {}

    def all(self) -> list[Followed]:
        return [*self.deleted, *self.followed.values()]

    def follow(self, found: Input, *, is_history: bool) -> None:
        for file in (
            it for it in self.deleted if it.location == found.location and _holds(found, it.tail.mark())
        ):
            # Its mount is back.
            self.deleted.remove(file)
            file.is_sealed, self.followed[found.location] = False, file
            return
        ledger = self.dormant.pop(found.location, None)
        if ledger is None or not _holds(found, ledger.mark):
            old = (
                ledger.old
                if ledger and ledger.old and ledger.old[0] and _still_holds(found, ledger)
                else None
            )
            # An earlier release kept only the size of a file that it passed over.
            is_unknown = ledger and ledger.is_history and not ledger.old and _is_no_shorter(found, ledger)
            ledger = Ledger(
                is_history=is_history or bool(old or is_unknown),
                old=None if is_history else old,
                is_rerun=bool(ledger and ledger.is_rerun and not ledger.mark[0]),
            )
        self.followed[found.location] = Followed.new(found, ledger, self._catalogue)

    def pass_over(self, found: Input, state: tuple[int, int]) -> None:
        """Leaves it unread until it changes. What has been counted of it stays counted."""
        ledger = self.dormant.get(found.location)
        if ledger is None or not _holds(found, ledger.mark):
            ledger = Ledger(is_history=True, old=(state[0], ends_of(found, state[0]) or ""))
        self.dormant[found.location] = replace(ledger, state=state)

    def put_to_rest(self, file: Followed) -> Ledger | None:
        """Returns the ledger that is kept in its place."""
        if self.followed.get(file.location) is file:
            del self.followed[file.location]
            self.unreadable.pop(file.path, None)
            self.dormant[file.location] = replace(deepcopy(file.marked_ledger()), id=Ledger().id)
            return self.dormant[file.location]
        if file in self.deleted:
            self.deleted.remove(file)
        return None

    def forget_vanished(self, there: set[bytes]) -> None:
        gone = [path for path in self.dormant if path not in there and not os.path.lexists(path)]
        self._vanished = {path: self.dormant.pop(path) for path in gone}

    def without_renamed(self, newcomers: list[Input]) -> list[Input]:
        """Puts to rest those that are only a resting file under another name. Archiving is no incident."""
        resting = defaultdict(list)
        for path, ledger in (self.dormant | self._vanished).items() if newcomers else ():
            resting[_family(path)].append((path, ledger))
        fresh = []
        for found in newcomers:
            base = rotation.base(found.location)
            kin = [
                ledger
                for path, ledger in resting[_family(found.location)]
                if path != found.location
                and (path in self._vanished or os.fsdecode(found.location) != base == rotation.base(path))
            ]
            known = next(
                (it for it in kin if _holds(found, it.mark) or (it.is_history and _is_archived(found, it))),
                None,
            )
            if known and found.state:
                self.dormant[found.location] = replace(deepcopy(known), id=Ledger().id, state=found.state)
            else:
                fresh.append(found)
        return fresh

    def newcomers(
        self, found: Iterable[Input], now: float, is_whole: Callable[[bytes], bool]
    ) -> Iterator[Input]:
        """Those that are neither followed nor at rest, nor a followed file's copy in the making."""
        bases = {rotation.base(it) for it in self.followed}
        for it in found:
            ledger = self.dormant.get(it.location)
            if (
                it.location in self.followed
                or it.state is None
                or (ledger and tuple(ledger.state) == it.state)
            ):
                continue
            base = rotation.base(path := os.fsdecode(it.location))
            if (
                base == path
                or is_whole(it.location)
                or base not in bases
                or now - self._copies.setdefault(it.location, now) > _COPY_SECONDS
            ):
                self._copies.pop(it.location, None)
                yield it

    def read(self, files: Iterable[Followed], changes: Changes) -> list[Followed]:
        """Returns those whose text is no longer where it was."""
        return read_all(files, self._catalogue, changes, self.unreadable)

    def trace(self, displaced: list[Followed], found: Iterable[Input], changes: Changes) -> None:
        """Finds where each has gone: to a rotated piece, to another name, or nowhere."""
        for file in displaced:
            del self.followed[file.location]
            self.unreadable.pop(file.path, None)
        rotation.forget_pieces()
        fresh = [it for it in found if it.state and it.location not in self.dormant] if displaced else []
        for file in sorted(displaced, key=lambda it: -it.offset):
            # The user's pattern need not match them.
            pieces = rotation.pieces(file.path)
            rotated = [examine(path, named=False) for path in pieces]
            renamed = [] if os.path.lexists(file.location) or file.offset < TELLING else fresh
            if any(self._move(file, it, is_rotated=it in rotated) for it in [*rotated, *renamed]):
                self.followed[file.location] = file
                self.dormant.pop(file.location, None)
            else:
                file.is_sealed, file.behind = True, 0
                (changes.overwritten if os.path.lexists(file.location) else self.deleted).append(file)

    def _move(self, file: Followed, found: Input, *, is_rotated: bool) -> bool:
        if found.location in self.followed or found.location == file.location or not file.offset:
            return False
        with suppress(OSError), opened(replace(found, named=False, owner=file.owner)) as descriptor:
            is_short_copy = (
                is_rotated
                and found.state is not None
                and found.state[1] >= file.born_ns
                and found.state[0] >= TELLING
                and not is_encoded(descriptor)
                and file.opens_like(descriptor)
                and found.state[0] < file.offset
            )
            if is_short_copy or file.is_held_by(descriptor):
                file.move(found, descriptor)
                return True
        return False


def read_all(
    files: Iterable[Followed], catalogue: Catalogue, changes: Changes, unreadable: dict[str, str]
) -> list[Followed]:
    """Returns those whose text is no longer where it was, and keeps `unreadable` up to date."""
    files, displaced = sorted(files, key=lambda it: not it.behind), []
    budget = max(_MOST_PER_POLL // (1 + sum(bool(it.behind) for it in files)), _LEAST_PER_FILE)
    for file in files:
        if changes.bytes_read >= _MOST_PER_POLL:
            # The next poll starts with it.
            file.behind = max(file.behind, 1)
            continue
        before = file.offset
        try:
            with opened(file) as descriptor:
                is_there = (
                    _is_unchanged(file, descriptor)
                    if file.is_sealed
                    else file.read(descriptor, budget, catalogue)
                )
        except FileNotFoundError:
            is_there = False
        except OSError as error:
            unreadable[file.path], file.behind = error.strerror or str(error), 0
            continue
        unreadable.pop(file.path, None)
        unreadable.update({file.path: file.problem} if file.problem else {})
        if file.offset != before:
            changes.grown.append(file)
            changes.bytes_read += max(file.offset - before, 0)
        if not is_there:
            displaced.append(file)
    return displaced


def is_archive(found: Input, *, or_growing: bool = False) -> bool:
    """A tar, a zip or an export, which holds logs that are over. `or_growing` takes in a shipper's file too."""
    with suppress(OSError), opened(found) as descriptor:
        return _core.is_archive(path_of(descriptor), or_growing)
    return False


def _is_no_shorter(found: Input, ledger: Ledger) -> bool:
    return found.state is not None and found.state[0] >= ledger.state[0]


def _still_holds(found: Input, ledger: Ledger) -> bool:
    """Whether it begins with the bytes that were passed over."""
    return (
        ledger.old is not None
        and _is_no_shorter(found, ledger)
        and ends_of(found, ledger.old[0]) == ledger.old[1]
    )


def _is_archived(found: Input, ledger: Ledger) -> bool:
    """Whether it is a file that was passed over, under another name. A compressed one cannot be compared."""
    is_same = _still_holds(found, ledger) and found.state is not None and found.state[0] == ledger.state[0]
    return not ledger.mark[0] and (
        is_same or not ledger.old or rotation.uncompressed(found.path) != found.path
    )


def _is_unchanged(file: Followed, descriptor: int) -> bool:
    status = os.fstat(descriptor)
    return (status.st_size, status.st_mtime_ns) == tuple(file.ledger.state)


def _holds(found: Input, mark: tuple[int, int]) -> bool:
    with suppress(OSError), opened(found) as descriptor:
        return mark[0] > 0 and _core.holds(path_of(descriptor), *mark)
    return False


def _family(location: bytes) -> str:
    """What stays of a log's name when it is rotated, compressed or moved."""
    return rotation.base(location).rpartition("/")[2]
