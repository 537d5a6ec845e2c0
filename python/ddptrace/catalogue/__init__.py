"""The signatures: lines worth noticing, as data. docs/signatures.md describes the fields."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cache
from pathlib import Path
from typing import Any, Literal, get_args

from ddptrace import _core
from ddptrace.wording.terms import Action, Cause, Owner

Role = Literal["cause", "echo", "harmless", "fact"]
Strength = Literal["strong", "outside", "weak", "caught", "vague", "last"]
Blames = Literal["writer", "peer", "nobody"]
_OF_ITS_WRITER = {"nccl_warning", "needs_traceback", "blocking_call", "storage"}
_OF_SET_UP = {
    "address",
    "network",
    "no_rdma",
    "setting",
    "version",
    "rank_start",
    "banner",
    "size",
    "package",
}
_NAMES_ANOTHER = re.compile(r"<(?:host|pid|rank|local_rank|tasks|code|worker)\d*>")
SiteFile = tuple[str, str]
"""The name and the text of a file of signatures."""


@dataclass(frozen=True, eq=False)
class Signature:
    id: str
    role: Role
    anchor: str = ""
    pattern: str = ""
    example: str = ""
    fold: bool = True
    cause: Cause | None = None
    says: str | None = None
    advice: str | None = None
    fatal: bool = False
    strength: Strength = "strong"
    blames: Blames = "writer"
    owner: Owner | None = None
    action: Action | None = None
    kinds: frozenset[str] = frozenset()
    """What the rules know it as. docs/maintainers/rules.md lists them."""

    @property
    def part(self) -> Literal["folds", "folds_if_raised", "aside", "divides"]:
        """Its part in a storm. `rust/core/src/scan/crowds.rs` documents them."""
        is_plain = self.kinds <= _OF_ITS_WRITER and self.strength not in ("outside", "last")
        if self.role == "harmless" or (self.role == "fact" and self.kinds and self.kinds <= _OF_SET_UP):
            return "aside"
        if not is_plain or not self.fold or _NAMES_ANOTHER.search(self.pattern):
            return "divides"
        return "folds" if self.fatal or self.role != "cause" else "folds_if_raised"


EXCEPTION = Signature("python-exception", "fact", kinds=frozenset(["exception"]))
"""Stands for a traceback, which the core assembles without a pattern."""

STACK = Signature("stack-dump", "fact", kinds=frozenset(["stack"]))
"""Stands for a dump of one process's threads."""

UNKNOWN_ERROR = Signature("unknown-error", "fact")
"""Stands for a line that is an error by its form alone."""

DUMP = Signature("flight-recorder-dump", "fact")
"""Stands for a whole dump, and so has no line."""

_CHOICES: dict[str, tuple[str, ...]] = {
    "role": get_args(Role),
    "cause": tuple(cause for cause in get_args(Cause) if cause != "none"),
    "strength": get_args(Strength),
    "blames": get_args(Blames),
    "owner": get_args(Owner),
    "action": get_args(Action),
}
_TYPES: dict[str, tuple[type, str]] = {
    "says": (str, "text"),
    "advice": (str, "text"),
    "fatal": (bool, "true or false"),
    "kinds": (list, "a list of words"),
}
_FIELDS = {field.name for field in fields(Signature)}


class Catalogue:
    def __init__(self, site: Sequence[SiteFile] = ()) -> None:
        """A site's signatures come first, so that they win over the built-in ones."""
        own = {name for name, _ in site}
        texts = [*site, *read_site_files(sorted(Path(__file__).parent.glob("*.toml")))]
        self.core = _core.Catalogue(texts)
        self.digest = hashlib.sha256("".join(text for _, text in texts).encode()).hexdigest()[:16]
        self.signatures: list[Signature] = []
        self.by_id: dict[str, Signature] = {}
        files: dict[str, str] = {}
        for number, entry in enumerate(self.core.signatures()):
            file = entry.pop("file")
            fault = _fault(entry) or (self._untested(number, entry) if file in own else None)
            if entry["id"] in files:
                file, fault = files[entry["id"]], "another signature has this id"
            if fault:
                raise _core.Error(f'{file}: signature "{entry["id"]}": {fault}')
            files[entry["id"]] = file
            # A site adds a cause because it has seen it end a job.
            entry["kinds"] = frozenset(entry.get("kinds", ()))
            self.signatures.append(Signature(**{"fatal": file in own, **entry}))
            self.by_id[entry["id"]] = self.signatures[-1]
        self.site_signatures = [it for it in self.signatures if files[it.id] in own]
        self.order = {signature: number for number, signature in enumerate(self.signatures)}
        self.parts = [it.part for it in self.signatures]
        self._kinds = {kind for it in (EXCEPTION, STACK, *self.signatures) for kind in it.kinds}

    def check_kinds(self, kinds: Sequence[str]) -> None:
        """A rule that misspelt a kind would otherwise just never fire."""
        assert self._kinds.issuperset(kinds), f"no signature has one of the kinds {kinds}"

    def _untested(self, number: int, entry: dict[str, Any]) -> str | None:
        if entry["anchor"] not in entry["example"]:
            return "the example does not hold the anchor"
        found = self.core.matching(entry["example"])
        if earlier := [self.signatures[it].id for it in found if it < number and number not in found]:
            return f'the pattern does not match the example, or "{earlier[0]}" matches it first'
        return None if number in found else "the pattern does not match the example"

    def matching(self, line: str) -> list[Signature]:
        return [self.signatures[number] for number in self.core.matching(line)]


@cache
def built_in() -> Catalogue:
    return Catalogue()


def read_site_files(paths: Sequence[str | os.PathLike[str]]) -> list[SiteFile]:
    return [(str(path), _read(Path(path))) for path in paths]


def _read(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise _core.Error(
            f"{path}: {error.strerror if isinstance(error, OSError) else 'not UTF-8 text'}"
        ) from None


def _fault(entry: dict[str, Any]) -> str | None:
    for name, value in entry.items():
        if name not in _FIELDS:
            return f"unknown field `{name}`"
        if name in _CHOICES and value not in _CHOICES[name]:
            return f"`{name}` must be one of {', '.join(_CHOICES[name])}"
        if name in _TYPES and not isinstance(value, _TYPES[name][0]):
            return f"`{name}` must be {_TYPES[name][1]}"
    if not all(isinstance(it, str) for it in entry.get("kinds", ())):
        return "`kinds` must be a list of words"
    needed = ["role", "cause"] if entry.get("role") == "cause" else ["role"]
    return next((f"missing field `{name}`" for name in needed if name not in entry), None)
