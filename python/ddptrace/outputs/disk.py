"""File operations that are safe among processes, and that last through a power cut."""

from __future__ import annotations

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ddptrace.outputs.audience import Audience

STAGED_PREFIX = ".ddptrace-staged-"


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def staged_name() -> str:
    return STAGED_PREFIX + os.urandom(8).hex()


def replace(
    path: Path,
    data: bytes,
    audience: Audience | None,
    *,
    staging: Path | None = None,
    is_durable: bool = True,
) -> None:
    """No reader meets half of it. With no `audience` it holds no log text, and the umask decides."""
    staged = (staging or path.parent) / staged_name()
    try:
        staged.touch(0o600 if audience else 0o666, exist_ok=False)
        staged.write_bytes(data)
        if audience:
            audience.admit(staged)
        if is_durable:
            sync(staged)
        staged.replace(path)
    finally:
        staged.unlink(missing_ok=True)
    if is_durable:
        sync(path.parent)


def make_folder(path: Path, audience: Audience) -> None:
    """One that exists is left as it is."""
    if not path.is_dir():
        path.mkdir(0o700, parents=True, exist_ok=True)
        audience.admit(path)


@contextmanager
def locked(path: Path, patience: float | None = None) -> Iterator[None]:
    """The system drops the lock when its holder dies. Raises TimeoutError after `patience` seconds."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    try:
        deadline = time.monotonic() + (patience or 0)
        while True:
            with suppress(BlockingIOError):
                fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if patience is None else fcntl.LOCK_NB))
                break
            if time.monotonic() >= deadline:
                raise TimeoutError
            time.sleep(0.02)
        yield
    finally:
        os.close(descriptor)
