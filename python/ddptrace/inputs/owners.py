"""Files whose paths another user chose. `rust/core/src/read/owner.rs` says how they are opened."""

from __future__ import annotations

import os
import pwd
import time
from functools import lru_cache

from ddptrace import _core

_NOBODY = 65534
_FRESH_SECONDS = 600


def unless_own(user: int) -> int | None:
    """Users need no guard against their own paths. Root's may lie where others can change them."""
    return None if user == os.geteuid() != 0 else user


def credentials(user: int | None) -> tuple[int, list[int]] | None:
    return None if user is None else _credentials(user, time.monotonic() // _FRESH_SECONDS)


@lru_cache(maxsize=4096)
def _credentials(user: int, _period: float) -> tuple[int, list[int]]:
    try:
        entry = pwd.getpwuid(user)
    except KeyError:
        return user, [_NOBODY]
    return user, [entry.pw_gid, *os.getgrouplist(entry.pw_name, entry.pw_gid)]


def open_as(path: str | bytes, user: int) -> int:
    """Returns a descriptor."""
    return _core.open_as(os.fsdecode(path), _credentials(user, time.monotonic() // _FRESH_SECONDS))


def status(path: str, user: int | None) -> os.stat_result:
    if user is None:
        return os.stat(path)  # noqa: PTH116 (a Path would change it)
    descriptor = open_as(path, user)
    try:
        return os.fstat(descriptor)
    finally:
        os.close(descriptor)


def exists(path: str, user: int | None) -> bool:
    """Whether anything is there, even if it cannot be read."""
    try:
        status(path, user)
    except (FileNotFoundError, NotADirectoryError):
        return False
    except OSError:
        pass
    return True
