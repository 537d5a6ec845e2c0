"""The rules know a member by its whole path and its own lines, but a user needs a file that can be opened."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from ddptrace.inputs.scan import Source
from ddptrace.model import Evidence
from ddptrace.outputs.page_data import Excerpt


def files(sources: Iterable[Source]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(it.cited_as for it in sources))


class Citations:
    def __init__(self, sources: Iterable[Source]) -> None:
        self._sources = {it.input.label: it for it in sources if it.input.archive or it.is_exported}

    def placed(self, cited: Sequence[Evidence]) -> tuple[Evidence, ...]:
        return tuple(map(self._placed, cited))

    def _placed(self, cited: Evidence) -> Evidence:
        if not (source := self._sources.get(cited.file)):
            return cited
        file = source.input.file.label
        line = cited.line and source.cited_line(cited.line)
        return replace(cited, file=file, member=source.cited_as[len(file) + 1 :] or None, line=line)

    def excerpts(self, excerpts: Sequence[Excerpt]) -> tuple[Excerpt, ...]:
        """An export that is all on one line has no lines to show around a record."""
        placed = map(self._excerpt, excerpts)
        return tuple(it for it in placed if len(dict(it.lines)) == len(it.lines))

    def _excerpt(self, own: Excerpt) -> Excerpt:
        if not (source := self._sources.get(own.file)):
            return own
        lines = tuple((source.cited_line(number), text) for number, text in own.lines)
        return Excerpt(source.cited_as, source.cited_line(own.line), lines)
