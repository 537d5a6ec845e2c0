"""Who may read what ddptrace writes. Whatever quotes a log is its writer's alone until `ddptrace share` is run."""

from __future__ import annotations

import json
import os
import stat
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

FILE = ".ddptrace-audience"


@dataclass(frozen=True)
class Audience:
    """Nobody but the owner can ever write."""

    group: int | None = None
    is_everyone: bool = False
    owner: int | None = None
    """Whose the files are to be, where root writes into another account's store."""

    @staticmethod
    def of(folder: Path) -> Audience:
        """As `ddptrace share` left it. In a folder that others can write, their word does not count."""
        with suppress(OSError, ValueError, KeyError, TypeError):
            if (folder / FILE).lstat().st_uid in (os.geteuid(), folder.stat().st_uid):
                stated = json.loads((folder / FILE).read_bytes())
                return Audience(stated["group"], stated["everyone"] is True)
        return PRIVATE

    def to_bytes(self) -> bytes:
        return f"{json.dumps({'group': self.group, 'everyone': self.is_everyone})}\n".encode()

    def can_enter(self, folder: Path) -> bool:
        status = folder.stat()
        return bool(
            status.st_mode & stat.S_IXOTH or (status.st_gid == self.group and status.st_mode & stat.S_IXGRP)
        )

    def admit(self, path: Path) -> None:
        """Gives the file or folder to this audience, and takes it from any other."""
        mode = path.lstat().st_mode
        if stat.S_ISLNK(mode):
            return
        if (self.owner, self.group) != (None, None):
            os.chown(path, -1 if self.owner is None else self.owner, -1 if self.group is None else self.group)
        allowed = 0o755 if self.is_everyone else 0o700 if self.group is None else 0o750
        path.chmod(allowed if stat.S_ISDIR(mode) else allowed & 0o666)


PRIVATE = Audience()
