"""Where things are in a store, and which format it has. docs/maintainers/store-format.md gives the reasons.

format.json                         the format's version, and the sign that the folder is a store
catalog                             what is stored, as Parquet; replacing it is the commit
segments/<segment>.<table>          rows of some jobs, never changed
<table>/<date>-<id>.parquet         a second name for each current segment, for readers that know no catalog
replaced/<table>/                   a table's folder as it was before the last write
staging/                            files being written; a stray file inside a table would break readers
lock, pending                       the writers' lock; a sign that the tables may lag behind the catalog
dropping                            on a full disk, which segments are dropped; see retention.py
collector/                          the state of `serve`, unless it is told to keep that elsewhere
"""

from __future__ import annotations

import json
import os
import re
import secrets
from pathlib import Path

from ddptrace.errors import Error
from ddptrace.outputs import audience
from ddptrace.store.schemas import TABLES

FORMAT_VERSION = 2
FORMAT_FILE = "format.json"
FORMAT = f"{json.dumps({'format_version': FORMAT_VERSION})}\n".encode()
VERSION_KEY = "ddptrace.format_version"
METADATA = {VERSION_KEY: str(FORMAT_VERSION)}

READ_NAMES = (FORMAT_FILE, audience.FILE, "catalog", "segments", *TABLES)
"""What a reader needs, at the top of a store."""
WORK_NAMES = ("replaced", "staging", "lock", "pending", "dropping", "collector")

_SEGMENT = re.compile(r"[0-9a-f]{16}(-[0-9a-f]{8})?\.[a-z_]+")


def given(store: str | os.PathLike[str] | None) -> str:
    return os.fspath(store) if store is not None else os.environ.get("DDPTRACE_STORE") or "ddptrace-store"


def is_remote(store: str) -> bool:
    return "://" in store


def locate(store: str | os.PathLike[str] | None) -> Path:
    """A store that can be written."""
    if is_remote(given(store)):
        raise Error(
            f"{given(store)}: writing to object storage is not supported; write to a folder, and copy that there"
        )
    for_polars(Path(given(store)).absolute())
    return Path(given(store))


def own_paths(root: Path) -> tuple[bytes, ...]:
    """Those of the store's own files begin so, with a slash at their end."""
    return tuple(os.fsencode(f"{root.resolve() / name}/") for name in (*READ_NAMES, *WORK_NAMES))


def for_polars(path: str | Path) -> str:
    """polars writes a path as UTF-8, whatever the locale."""
    try:
        return os.fsencode(path).decode()
    except UnicodeError:
        raise Error(f"{path}: a store's path must be valid UTF-8") from None


def new_segment() -> str:
    return secrets.token_hex(8)


def is_segment(path: Path) -> bool:
    return bool(_SEGMENT.fullmatch(path.name))


def segment_path(root: Path, segment: str, table: str) -> Path:
    return root / "segments" / f"{segment}.{table}"


def check_format(root: Path) -> None:
    path = root / FORMAT_FILE
    try:
        version = int(json.loads(path.read_bytes())["format_version"])
    except (FileNotFoundError, NotADirectoryError):
        raise Error(f"{root}: not a ddptrace store (it has no {FORMAT_FILE})") from None
    except PermissionError:
        raise Error(f"{root}: the store is private; its owner can open it up with `ddptrace share`") from None
    except OSError as error:
        raise Error(f"{path}: {error.strerror}") from None
    except (ValueError, KeyError, TypeError):
        raise Error(f"{path}: does not give a format version") from None
    check_version(root, version)


def check_version(root: object, version: int) -> None:
    if version > FORMAT_VERSION:
        raise Error(
            f"{root}: the store has format {version} and this ddptrace knows {FORMAT_VERSION}; upgrade ddptrace"
        )


def is_unborn(root: Path) -> bool:
    """Whether its creation has yet to write the first catalog."""
    has_rows = any((root / "segments").glob("*"))
    return not has_rows and not (root / "catalog").exists() and (root / FORMAT_FILE).read_bytes() == FORMAT
