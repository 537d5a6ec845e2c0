"""Followed files as a scan, which the batch engine then takes for one of its own."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack, suppress

from ddptrace import _core
from ddptrace.collector.followed import Followed, opened, path_of
from ddptrace.diagnosis.engine import Engine
from ddptrace.inputs import rotation
from ddptrace.inputs.files import Input, ordered
from ddptrace.inputs.scan import Place, Scan
from ddptrace.wording.messages import Messages


def in_order(files: Sequence[Followed]) -> tuple[list[Followed], list[Input]]:
    """A deleted piece of a rotated log comes before the one that took its name."""
    own = sorted(files, key=lambda it: (rotation.order(it.path), it.born_ns))
    return own, ordered(it.input for it in own)


class Snapshot(Scan):
    is_thinned = True

    def __init__(self, files: Sequence[Followed], engine: Engine) -> None:
        self.files, found = in_order(files)
        core = _core.Tail.scan([it.tail for it in self.files], engine.catalogue.core)
        super().__init__(core, found, engine.runner, engine.catalogue, Messages())

    def excerpts(self, places: Sequence[Place], *, at_hand: bool = False) -> list[str | None]:
        wanted = defaultdict(set)
        for source, line in places:
            wanted[source].add(line)
        texts = {
            (source, line): text
            for source, lines in wanted.items()
            for line, text in _excerpt(self.files[source], sorted(lines))
        }
        return [texts.get(place) for place in places]


def _excerpt(file: Followed, lines: list[int]) -> list[tuple[int, str]]:
    with ExitStack() as stack:
        path = None
        with suppress(OSError):
            descriptor = stack.enter_context(opened(file))
            path = path_of(descriptor) if file.is_held_by(descriptor) else None
        return file.tail.excerpt(path, lines)
