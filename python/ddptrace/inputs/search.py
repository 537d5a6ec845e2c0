"""Turns the paths that a user gave into the files to read."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path

from ddptrace.inputs import rotation
from ddptrace.inputs.files import STDIN, Input, as_text, examine, ordered, resolved
from ddptrace.wording import phrases
from ddptrace.wording.messages import Messages
from ddptrace.wording.patterns import lazy

_STREAM = lazy(r"(?:\.|(?<![A-Za-z])std)(err|out)(?:\.log|\.txt)?$|\.([eo])\d{3,}$")
_OTHER_STREAM = {"err": "out", "out": "err", "e": "o", "o": "e"}
_SLURM_DEFAULT = lazy(r"slurm-[\d_]+\.out")
# They stand for the latest run's files, and a copied folder has them as files of their own.
_WANDB_LINKS = lazy(r"latest-run|debug(-internal|-cli\..*)?\.log")
# The kubelet is still compressing it, and the piece itself is there too.
_UNFINISHED = lazy(r"\d+\.log\.\d{8}-\d{6}\.tmp")
_FEW = 100
_ANY_DEPTH = lazy(r"(?:^|(?<=/))\*\*(?:/+|$)")


def find(
    paths: Iterable[str | os.PathLike[str]],
    messages: Messages,
    *,
    siblings: bool = True,
    may_be_empty: bool = False,
) -> list[Input]:
    """Each file once, in an order that does not depend on the order of `paths`."""
    resolved.cache_clear()
    outside: set[str] = set()
    given = [os.fspath(it) for it in paths]
    inputs = [it for path in given for it in _expand(path, messages, outside, may_be_empty)]
    _warn_of_left_out(given, inputs, messages)
    unique: dict[object, Input] = {}
    for found in sorted(inputs, key=lambda it: (not it.named, len(it.path), it.path)):
        unique.setdefault(found.identity, found)
    if siblings:
        known = {found.path for found in inputs}
        # One listing of a folder costs less than asking it for thousands of names.
        listing = cache(_names_in) if len(unique) > _FEW else None
        others = (path for found in unique.values() for path in _other_stream(found.path, known, listing))
        beside = {
            it.identity: it
            for it in _plain_files(((path, os.path.dirname(path)) for path in others), outside)
        }
        if added := sorted(it.path for identity, it in beside.items() if identity not in unique):
            messages.notes.append(
                f"also read {phrases.first_of(added)}, since a job writes to both stdout and stderr "
                "(--no-siblings stops this)"
            )
        unique = beside | unique
    _warn_of_links(outside - {it.path for it in inputs}, messages)
    return ordered(unique.values())


def beside_store(found: list[Input], store: Path, own: tuple[bytes, ...], messages: Messages) -> list[Input]:
    """Leaves out the store's `own` files. Any other that lies in its folder is read."""
    kept = [it for it in found if not (it.location + b"/").startswith(own)]
    inside = os.fsencode(f"{store.resolve()}/")
    if found and not kept:
        messages.errors.append(f"{phrases.first_of([it.label for it in found])}: the store's own, not a log")
    if guests := [
        it.label for it in kept if it.location.startswith(inside) and not it.name.endswith(".html")
    ]:
        messages.warnings.append(
            f"{phrases.first_of(guests)}: lies in the store's folder, {store}; read, but keep logs elsewhere"
        )
    return kept


def _names_in(folder: str) -> set[str]:
    try:
        return set(os.listdir(folder or os.curdir))
    except OSError:
        return set()


def _other_stream(path: str, known: set[str], listing: Callable[[str], set[str]] | None) -> Iterator[str]:
    path = rotation.uncompressed(path)
    if match := _STREAM.search(path):
        start, end = match.span(match.lastindex or 0)
        stem = path[:start] + _OTHER_STREAM[path[start:end]] + path[end:]
        if stem not in known:
            folder, name = os.path.split(stem)
            suffixes = [
                it for it in ("", *rotation.COMPRESSIONS) if not listing or name + it in listing(folder)
            ]
            yield from (stem + it for it in suffixes if stem + it not in known)


def _expand(path: str, messages: Messages, outside: set[str], may_be_empty: bool) -> Iterator[Input]:
    if path != STDIN and os.path.isdir(path):
        found = list(_walk(path, messages, outside))
        if not found and not may_be_empty:
            messages.errors.append(f"{path}: the folder holds no files")
        yield from found
    elif re.match(r"[a-z0-9]+://", path) and not os.path.lexists(path):
        messages.errors.append(f"{path}: logs must be on a file system; copy them, or pipe them to -")
    elif path == STDIN or os.path.lexists(path) or not glob.has_magic(path):
        yield examine(path, named=True)
    elif matches := _matches(path):
        root = os.path.dirname(re.split(r"[*?[]", path)[0]) or os.curdir
        walked: set[str] = set()
        for match in sorted(matches):
            is_hidden = os.path.basename(match).startswith(".")
            if os.path.dirname(match) in walked and not is_hidden and not os.path.islink(match):
                walked.add(match)
            elif os.path.isdir(match) and _stays_within(match, root):
                walked.add(match)
                yield from _walk(match, messages, outside)
            else:
                yield from _plain_files([(match, root)], outside)
    elif not may_be_empty:
        messages.errors.append(f"{path}: no file matches this pattern")


def _warn_of_left_out(paths: Sequence[str], inputs: list[Input], messages: Messages) -> None:
    """A job that was given no file for its stderr writes all to Slurm's default, and `*.err` misses it."""
    if not any(os.path.basename(it) == "*.err" for it in paths):
        return
    known = {it.path for it in inputs}
    alone = [
        path
        for folder in {os.path.dirname(it) for it in known if it.endswith(".err")}
        for name in filter(_SLURM_DEFAULT.fullmatch, _names_in(folder))
        if known.isdisjoint([path := os.path.join(folder, name), f"{path.removesuffix('.out')}.err"])
    ]
    if alone:
        logs = phrases.first_of(sorted(map(as_text, alone)))
        messages.warnings.append(
            f"{logs}: not read, since the job has no .err file; give the folder to read it too"
        )


def _matches(pattern: str) -> list[str]:
    """glob's own `**` follows links, and with two loops among them it never ends."""
    if not (match := _ANY_DEPTH.search(pattern)):
        return glob.glob(pattern)
    top, rest = pattern[: match.start()], pattern[match.end() :] or "*"
    tops = glob.glob(top) if top else [""]
    folders = (folder for it in tops for folder, _ in _folders(it, Messages()))
    return list(
        dict.fromkeys(it for folder in folders for it in _matches(os.path.join(glob.escape(folder), rest)))
    )


def _walk(top: str, messages: Messages, outside: set[str]) -> Iterator[Input]:
    return _plain_files(((path, top) for _, paths in _folders(top, messages) for path in paths), outside)


def _warn_of_links(outside: set[str], messages: Messages) -> None:
    """A rank whose log is left out unsaid would look absent."""
    if outside:
        links = phrases.first_of(sorted(map(as_text, outside)))
        messages.warnings.append(
            f"{links}: not read, since a link leads out of the folder; name it to have it read"
        )


def _folders(top: str, messages: Messages) -> Iterator[tuple[str, list[str]]]:
    """Each folder that is neither hidden nor a link, with its other entries. os.walk is limited in depth."""
    waiting = [top]
    while waiting:
        folder = waiting.pop()
        try:
            with os.scandir(folder or os.curdir) as listing:
                entries = [(it.name, it.is_dir(follow_symlinks=False)) for it in listing]
        except OSError as error:
            messages.errors.append(f"{folder}: {error.strerror}")
            continue
        if os.path.basename(folder.rstrip("/")) == "wandb":
            entries = [it for it in entries if not _WANDB_LINKS.fullmatch(it[0])]
        entries = [it for it in entries if not (it[0].endswith(".tmp") and _UNFINISHED.fullmatch(it[0]))]
        waiting += [os.path.join(folder, name) for name, is_dir in entries if is_dir and name[0] != "."]
        yield folder, [os.path.join(folder, name) for name, is_dir in entries if not is_dir]


def _plain_files(paths: Iterable[tuple[str, str]], outside: set[str]) -> Iterator[Input]:
    """Log folders are written by other users, whose pipes would block and whose links could lead anywhere."""
    for path, root in paths:
        found = examine(path, named=False)
        if found.state and _stays_within(path, root or os.curdir):
            yield found
        elif found.state or (os.path.isdir(path) and _is_elsewhere(path, root or os.curdir)):
            outside.add(path)


def _is_elsewhere(folder: str, root: str) -> bool:
    """Neither within the root, nor a loop back to it or above it."""
    return not _stays_within(folder, root) and not resolved(root).is_relative_to(os.path.realpath(folder))


def _stays_within(path: str, root: str) -> bool:
    parent, name = os.path.split(path)
    is_link = os.path.islink(path) or name == os.pardir
    real = os.path.realpath(path) if is_link else f"{resolved(parent or os.curdir)}/{name}"
    return real.startswith(f"{str(resolved(root)).rstrip('/')}/")
