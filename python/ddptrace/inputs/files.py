"""A file to read, and what was known of it before it was read."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import pairwise
from operator import itemgetter
from pathlib import Path

from ddptrace.inputs import owners, rotation

STDIN = "-"
PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Input:
    path: str
    """As given or found."""
    named: bool
    """Whether the user named this very file, rather than a folder or a pattern."""
    continues: bool = False
    """Whether it goes on where the input before it ended, as a rotated log's next piece does."""
    state: tuple[int, int] | None = None
    """The size and the time of change, in nanoseconds, that a regular file had before it was read."""
    identity: object = None
    given: str | None = None
    """The path as the user knows it, where `path` was made absolute for another process."""
    archive: Input | None = None
    """What it is a member of. Its path then goes on from the archive's, as if that were a folder."""
    is_gone: bool = False
    """Whether only the collector still has its text. The path may hold another."""
    owner: int | None = None
    """The user who chose its path, if that is another. It is then read only if it is that user's own."""

    @property
    def file(self) -> Input:
        """The one that can be opened."""
        return self.archive or self

    def member(self, name: str) -> Input:
        given = self.given and f"{self.given}/{name}"
        return Input(
            f"{self.path}/{name}", named=False, state=self.state, given=given, archive=self, owner=self.owner
        )

    def absolute(self) -> Input:
        return replace(self, path=os.fsdecode(self.location), given=self.path)

    def refreshed(self) -> Input:
        return replace(examine(self.path, named=self.named, owner=self.owner), given=self.given)

    @cached_property
    def location(self) -> bytes:
        """The path that is the same from any working folder."""
        if self.archive:
            return self.archive.location + os.fsencode(self.path.removeprefix(self.archive.path))
        parent, name = os.path.split(self.path)
        return os.fsencode(os.path.join(resolved(os.path.abspath(parent)), name))

    @property
    def name(self) -> str:
        return os.path.basename(self.path)

    @cached_property
    def label(self) -> str:
        return as_text(self.given or self.path)

    @property
    def export_label(self) -> str:
        """Of an export's stream. Its labels follow the path of the export, which may itself be in an archive."""
        file = self.file.label
        return file + self.label.removeprefix(file).partition("/@")[0]


def as_text(name: str) -> str:
    """A path or an argument as valid Unicode, read as UTF-8 whatever the locale."""
    return os.fsencode(name).decode(errors="backslashreplace")


def examine(path: str, *, named: bool, owner: int | None = None) -> Input:
    try:
        status = None if path == STDIN else owners.status(path, owner)
    except (OSError, ValueError):
        status = None
    if status is None:
        return Input(path, named, identity=path, owner=owner)
    state = (status.st_size, status.st_mtime_ns) if stat.S_ISREG(status.st_mode) else None
    return Input(path, named, state=state, identity=(status.st_dev, status.st_ino), owner=owner)


def ordered(inputs: Iterable[Input]) -> list[Input]:
    pieces = sorted(((rotation.order(it.given or it.path), it) for it in inputs), key=itemgetter(0))
    follows = [False, *(a[0] == b[0] and a[1] != b[1] for (a, _), (b, _) in pairwise(pieces))]
    return [
        found if found.continues == continues else replace(found, continues=continues)
        for (_, found), continues in zip(pieces, follows, strict=False)
    ]


@lru_cache(maxsize=1024)
def resolved(folder: str) -> Path:
    return Path(os.path.realpath(folder))


def holder(location: str) -> str | None:
    """The regular file, reached by no link, that is at this path or is an archive on the way to it."""
    while not os.path.lexists(location) and location != os.path.dirname(location):
        location = os.path.dirname(location)
    return location if os.path.isfile(location) and os.path.realpath(location) == location else None
