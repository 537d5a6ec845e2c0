"""One log that is being followed: how far it has been read, and whether it is still the same text."""

from __future__ import annotations

import errno
import hashlib
import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from ddptrace import _core
from ddptrace.catalogue import Catalogue
from ddptrace.inputs import owners
from ddptrace.inputs.files import Input

TELLING = 256
"""Fewer bytes than this may be equal in any two logs."""
_ENDS = 1024
_HEAD = 4096
_MAGIC = 8
_READ_SIZE = 4 << 20


@dataclass
class Ledger:
    """What outlasts a file's scan. With it, a file can be read again and nothing is counted twice."""

    id: str = field(default_factory=lambda: secrets.token_hex(8))
    state: tuple[int, int] = (0, 0)
    """Its size and time of change when it was last read to the end."""
    mark: tuple[int, int] = (0, 0)
    """The core's mark of the text that the counts are of."""
    counted: dict[str, int] = field(default_factory=dict)
    """The totals that the counters already hold."""
    incidents: dict[str, float] = field(default_factory=dict)
    """The attempts that have been counted, each with its lost GPU-seconds so far."""
    is_history: bool = False
    """Whether whatever had ended in it at first sight is to raise no alert."""
    is_rerun: bool = False
    """Whether it was seen to overwrite another attempt's text."""
    old: tuple[int, str] | None = None
    """Of a file that was passed over: its size then, and a hash of both its ends. Only those bytes are history."""


@dataclass(eq=False)
class Followed:
    path: str
    location: bytes
    named: bool
    tail: _core.Tail
    ledger: Ledger
    born_ns: int
    """Its time of change when this text was first seen."""
    former: list[bytes] = field(default_factory=list)
    """Where it was before it was rotated."""
    offset: int = 0
    ends: str = ""
    """A hash of its first bytes and of those just before `offset`."""
    opening: str = ""
    """A hash of its first few bytes alone."""
    kind: Literal["text", "encoded", "binary"] = "text"
    is_own_output: bool = False
    is_sealed: bool = False
    """Whether nothing more will be read: it was deleted, or overwritten."""
    behind: int = 0
    problem: str | None = None
    doubted: int | None = None
    """The offset of a NUL that the last poll stopped at."""
    calls: int = 0
    steps: int = 0
    """With `calls`, the progress that has been noted."""
    owner: int | None = None

    @staticmethod
    def new(found: Input, ledger: Ledger, catalogue: Catalogue) -> Followed:
        ledger.state, born_ns = (-1, 0), found.state[1] if found.state else 0
        tail = _core.Tail(catalogue.core)
        return Followed(found.path, found.location, found.named, tail, ledger, born_ns, owner=found.owner)

    @property
    def input(self) -> Input:
        return Input(self.path, self.named, state=self.ledger.state, is_gone=self.is_sealed, owner=self.owner)

    @property
    def is_log(self) -> bool:
        return self.kind != "binary" and not self.is_own_output

    def marked_ledger(self) -> Ledger:
        self.ledger.mark = max(self.ledger.mark, self.tail.mark())
        return self.ledger

    def start_over(self, catalogue: Catalogue) -> None:
        """The ledger keeps it from counting twice."""
        self.tail, self.offset, self.ends = _core.Tail(catalogue.core), 0, ""

    def read(self, descriptor: int, budget: int, catalogue: Catalogue) -> bool:
        """Reads up to about `budget` new bytes. False if the file no longer holds what was read before."""
        status = os.fstat(descriptor)
        state = (status.st_size, status.st_mtime_ns)
        if state == self.ledger.state and self.offset == status.st_size:
            return True
        if not self.is_held_by(descriptor):
            return False
        if self.tail.is_masked():
            # Its saved scan lacks a secret, and so cannot go on.
            self.start_over(catalogue)
        # A file that is being copied in may at first be too short to show what it is.
        if not self.offset or (self.offset < _HEAD and not self.tail.mark()[0]):
            self.kind = _core.sniff(os.pread(descriptor, _HEAD, 0))
        if self.offset < TELLING:
            self.opening = _opening(descriptor)
        before, old = self.offset, self.ledger.old if self.ledger.is_history and self.kind == "text" else None
        # What it held of old is judged on its own first.
        end = min(old[0], status.st_size) if old else status.st_size
        if self.kind == "text":
            self._read_text(descriptor, min(end, self.offset + budget))
        else:
            if self.kind == "encoded" and (problem := self.tail.feed_encoded(path_of(descriptor))):
                self.problem = problem["cause"] if problem["kind"] == "unreadable" else None
            self._skip_to(descriptor, status.st_size)
        if self.is_own_output or before < _HEAD:
            self.is_own_output = self.tail.is_own_output()
        self.problem = self.tail.refusal() or self.problem
        self.behind = max(end - self.offset, 0)
        self.ledger.state = (self.offset, status.st_mtime_ns)
        return True

    def _read_text(self, descriptor: int, end: int) -> None:
        while data := os.pread(descriptor, min(end - self.offset, _READ_SIZE), self.offset):
            # Over NFS, bytes that are still on their way read as NULs. Those that stay so are real.
            hole = data.find(0) if self.doubted is None or self.offset < self.doubted else -1
            whole = data if hole < 0 else data[:hole]
            # It may have been truncated and written again since it was checked.
            head, last = _ends(descriptor, self.offset)
            if _digest(head, last) != self.ends:
                return
            self.tail.feed(whole)
            self.offset += len(whole)
            self.ends = _digest(head + whole[: _ENDS - len(head)], (last + whole[-_ENDS:])[-_ENDS:])
            if hole >= 0:
                self.doubted = self.offset
                return
        self.doubted = None

    def _skip_to(self, descriptor: int, offset: int) -> None:
        self.offset, self.ends = offset, _digest(*_ends(descriptor, offset))

    def _continues(self, descriptor: int) -> bool:
        return _digest(*_ends(descriptor, self.offset)) == self.ends

    def is_held_by(self, descriptor: int) -> bool:
        """Whether that file begins with what has been read, as it is or compressed."""
        return self._continues(descriptor) or (
            is_encoded(descriptor) and _core.holds(path_of(descriptor), *self.tail.mark())
        )

    def opens_like(self, descriptor: int) -> bool:
        """Whether that file could be a copy of the first part of this one."""
        return _opening(descriptor) == self.opening

    def move(self, found: Input, descriptor: int) -> None:
        """Goes on in the file that this one was rotated to."""
        self.former.append(self.location)
        self.path, self.location, self.named = found.path, found.location, found.named
        if is_encoded(descriptor):
            self.kind, self.offset, self.ends = "encoded", 0, ""
        elif not self._continues(descriptor):
            # Lines were written between the copy and the truncation, and only this collector has them.
            self.is_sealed, self.ledger.state = True, found.state or (0, 0)
            return
        self.ledger.state = (-1, 0)


def ends_of(found: Input, size: int) -> str | None:
    """The hash by which its first `size` bytes are known again."""
    with suppress(OSError), opened(found) as descriptor:
        return _digest(*_ends(descriptor, size))
    return None


def _digest(head: bytes, last: bytes) -> str:
    """The bytes themselves could hold a secret."""
    return hashlib.blake2b(head + last, digest_size=16).hexdigest() if head else ""


def _opening(descriptor: int) -> str:
    return _digest(os.pread(descriptor, TELLING, 0), b"")


def _ends(descriptor: int, offset: int) -> tuple[bytes, bytes]:
    """Many logs begin with one banner, so a text is known by both its ends."""
    span = min(offset, _ENDS)
    return os.pread(descriptor, span, 0), os.pread(descriptor, span, offset - span)


def is_encoded(descriptor: int) -> bool:
    return _core.sniff(os.pread(descriptor, _MAGIC, 0)) == "encoded"


def path_of(descriptor: int) -> str:
    """A path by which the core opens the very file that was checked."""
    return f"/dev/fd/{descriptor}"


@contextmanager
def opened(file: Input | Followed) -> Iterator[int]:
    """Opens afresh, since NFS handles go stale. A log's owner can swap it for a pipe or a link at any moment."""
    descriptor = (
        _open(file.location, named=file.named)
        if file.owner is None
        else owners.open_as(file.location, file.owner)
    )
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _open(location: bytes, *, named: bool) -> int:
    folder = os.path.dirname(location)  # noqa: PTH120 (bytes)
    target = os.path.realpath(location) if os.path.islink(location) else location  # noqa: PTH114
    if not named and not target.startswith(folder.rstrip(b"/") + b"/"):
        raise OSError(errno.ELOOP, "a link that leaves its folder")
    with ExitStack() as stack:
        descriptor = os.open(target, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW | os.O_NOCTTY)
        stack.callback(os.close, descriptor)
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            raise OSError(errno.EINVAL, "not a regular file")
        if not named and _real_path(descriptor, target) != target:
            raise OSError(errno.ELOOP, "reached by a link")
        stack.pop_all()
    return descriptor


def _real_path(descriptor: int, path: bytes) -> bytes:
    try:
        return os.fsencode(Path(f"/proc/self/fd/{descriptor}").readlink()).removesuffix(b" (deleted)")
    except FileNotFoundError:
        return os.path.realpath(path)
