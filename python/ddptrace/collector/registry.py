"""The jobs being watched, kept in step with the followed files by the batch engine's grouping."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from copy import deepcopy
from dataclasses import dataclass

from ddptrace.collector.followed import Followed
from ddptrace.collector.snapshot import Snapshot, in_order
from ddptrace.collector.watched import Memory, Watched
from ddptrace.diagnosis.engine import Engine
from ddptrace.inputs.scan import Source
from ddptrace.jobs.grouping import Job


@dataclass(frozen=True)
class _Sketch:
    """A file as grouping last saw it."""

    shape: Hashable
    source: Source
    clues: frozenset[Hashable]


class JobRegistry:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.jobs: dict[str, Watched] = {}
        self.closed: list[Watched] = []
        """Attempts whose logs are overwritten, until they are stored."""
        self.copies: set[Followed] = set()
        """Files that only repeat others of their jobs."""
        self._owners: dict[Followed, Watched] = {}
        self._sketches: dict[Followed, _Sketch] = {}

    def all(self) -> list[Watched]:
        return [*self.closed, *self.jobs.values()]

    def owner(self, file: Followed) -> Watched | None:
        return self._owners.get(file)

    def is_telling(self, file: Followed) -> bool:
        """A folder's settings and status files are rewritten all the time."""
        return self.source(file).is_telling

    def source(self, file: Followed) -> Source:
        return self._sketch(file).source

    def add(self, watched: Watched) -> None:
        if watched.memory.is_closed:
            self.closed.append(watched)
        else:
            self.jobs[watched.key] = watched
            self._owners |= dict.fromkeys(watched.files, watched)

    def remove(self, watched: Watched) -> None:
        if watched in self.closed:
            self.closed.remove(watched)
        elif self.jobs.pop(watched.key, None):
            for file in watched.files:
                del self._owners[file]

    def regroup(self, files: list[Followed], grown: Iterable[Followed]) -> list[Job]:
        """Returns the jobs whose files have changed. Grouping is done again only if what it rests on has."""
        files = [file for file in files if file.is_log and (file.offset or not file.behind)]
        is_stale = self._sketches.keys() != set(files)
        # A storm's last lines do not change which job it is.
        grown = [it for it in grown if not ((owner := self.owner(it)) and owner.is_in_aftermath)]
        for file in {*grown, *(it for it in files if it not in self._sketches or it.former)}.intersection(
            files
        ):
            before = self._sketches.get(file)
            self._sketches[file] = self._sketch(file)
            is_stale |= before is None or before.clues != self._sketches[file].clues
        if not is_stale:
            return []
        self._sketches = {file: self._sketches[file] for file in in_order(files)[0]}
        by_source = {sketch.source: file for file, sketch in self._sketches.items()}
        jobs, owners, changed = self.jobs, self._owners, []
        self.jobs, self._owners, self.copies = {}, {}, set()
        for job in self._engine.group(list(by_source), is_part=True):
            own = [by_source[source] for source in (*job.sources, *job.copies)]
            self.copies |= {by_source[source] for source in job.copies}
            watched = jobs.get(job.key)
            if watched is None or set(watched.files) != set(own):
                former = next((owners[file] for file in own if file in owners), None)
                watched = Watched(job.key, job.id, own, deepcopy(former.memory) if former else Memory())
                watched.memory.is_stored = False
                changed.append(job)
            self.add(watched)
        return changed

    def _sketch(self, file: Followed) -> _Sketch:
        shape, known = (file.location, *file.tail.shape()), self._sketches.get(file)
        if known and known.shape == shape:
            return known
        (source,) = Snapshot([file], self._engine).sources
        return _Sketch(shape, source, frozenset(self._engine.clues(source)))
