"""The Rust core. `ddptrace.scan` and `ddptrace.alignment` give types to the plain values that it returns."""

from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from typing import Any, Literal, final

__version__: str

class Error(Exception): ...

@final
class Runner:
    """A thread pool. `progress` gets the stage, the work done and the work expected, 20 times a second."""

    def __new__(
        cls, *, threads: int | None = None, progress: Callable[[str, int, int], None] | None = None
    ) -> Runner: ...

@final
class Catalogue:
    """Takes the name and the text of each file."""

    def __new__(cls, files: Sequence[tuple[str, str]]) -> Catalogue: ...
    def matching(self, line: str) -> list[int]: ...
    def signatures(self) -> list[dict[str, Any]]: ...

@final
class Alignment:
    def summary(self) -> dict[str, Any]: ...
    def counts_after(self, seen: Mapping[int, int]) -> list[tuple[int, int]]: ...
    def call(self, member: int, index: int) -> dict[str, Any] | None: ...

@final
class Scan:
    """The result of reading `files`: each a path, or None for standard input, and whether the user named it.

    `arrange` gets each text that they held, as its file's number and its path within that. It returns the numbers
    of the texts to keep, in order. `known` are the marks of texts that a pipe may begin with.
    """

    def __new__(
        cls,
        runner: Runner,
        files: Sequence[tuple[str | None, bool]],
        catalogue: Catalogue,
        *,
        arrange: Callable[[list[tuple[int, str]]], Sequence[int]],
        known: set[tuple[int, int]],
        chunk_size: int | None = None,
    ) -> Scan: ...
    def sources(self) -> list[dict[str, Any]]: ...
    def excerpts(
        self, runner: Runner, places: Sequence[tuple[int, int]], *, at_hand: bool
    ) -> list[str | None]: ...
    def align(
        self, runner: Runner, processes: Sequence[tuple[int, int]], continued: Sequence[int]
    ) -> Alignment: ...
    def write_collectives(
        self,
        runner: Runner,
        path: PathLike[str],
        attempts: Sequence[tuple[Alignment, Mapping[str, object]]],
        *,
        files: Sequence[tuple[int, str]],
        metadata: Sequence[tuple[str, str]],
    ) -> None: ...

@final
class Tail:
    """The scan of a file that is still growing. `rust/core/src/scan/tail.rs` documents the methods."""

    def __new__(cls, catalogue: Catalogue) -> Tail: ...
    @staticmethod
    def load(catalogue: Catalogue, saved: bytes) -> Tail | None: ...
    def save(self) -> bytes: ...
    def feed(self, data: bytes) -> None: ...
    def feed_encoded(self, path: str) -> dict[str, str] | None: ...
    def refusal(self) -> str | None: ...
    def mark(self) -> tuple[int, int]: ...
    def is_own_output(self) -> bool: ...
    def is_masked(self) -> bool: ...
    def totals(self) -> dict[str, Any]: ...
    def steps(self) -> int: ...
    def shape(self) -> list[int]: ...
    def last_line(self) -> str: ...
    def excerpt(self, path: str | None, lines: Sequence[int]) -> list[tuple[int, str]]: ...
    @staticmethod
    def scan(tails: Sequence[Tail], catalogue: Catalogue) -> Scan: ...
    @staticmethod
    def look(
        runner: Runner,
        tails: Sequence[Tail],
        catalogue: Catalogue,
        *,
        starts: Sequence[int],
        continued: Sequence[int],
    ) -> dict[str, Any]:
        """Aligns one attempt's calls, and drops those that are no longer needed."""

def sniff(head: bytes) -> Literal["text", "encoded", "binary"]: ...
def is_archive(path: str) -> bool: ...
def exchange(one: PathLike[str], other: PathLike[str]) -> bool:
    """Swaps two paths in one step, if their file system can."""

def masked(text: str) -> str: ...
def holds(path: str, length: int, digest: int) -> bool:
    """Whether the file still begins with the text that a scan marked so."""

def simulate(runner: Runner, folder: PathLike[str], options: Mapping[str, object]) -> dict[str, Any]: ...
