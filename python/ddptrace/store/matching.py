"""Finds a stored entry's logs among a job's sources, by their content: in place, grown, rotated, moved or copied."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from ddptrace import _core
from ddptrace.inputs import owners, rotation
from ddptrace.inputs.files import Input, examine, holder
from ddptrace.inputs.scan import Mark, Source
from ddptrace.jobs.grouping import Job
from ddptrace.jobs.names import Name, are_rival_ids
from ddptrace.store.entries import Entry, Log

# A log is compared with no more sources than this for want of a better clue.
_FEW = 8
# torchrun's logs all have one name, and differ in the two folders above it.
_DEEPEST = 3

Knowledge = Callable[[Log], Sequence[Source]]
"""Gives the sources that have been at a stored log's path, likeliest first. The disk may no longer show them."""


@dataclass(frozen=True)
class Match:
    entry: Entry
    found: dict[Log, Source] = field(default_factory=dict)
    """Its logs whose whole text the job has."""
    parts: dict[Source, Log] = field(default_factory=dict)
    """The job's sources that are only the first part of one of its logs."""
    is_moved: bool = False
    """Whether they are all somewhere else than they were."""

    unaligned: frozenset[Source] = frozenset()
    """Sources that repeat some of its text at other lines. They can add to a verdict, but no call."""

    @cached_property
    def origins(self) -> dict[Source, Log]:
        """The stored log that each source is a version of."""
        origins = self.parts | {
            it: log for log, it in sorted(self.found.items(), key=lambda it: it[0].length)
        }
        return origins | {it: Log.of(it)._replace(last_stored_call=it.last_call) for it in self.unaligned}

    @cached_property
    def unseen(self) -> list[Log]:
        """Its logs that held something that the job's do not."""
        return [it for it in self.entry.logs if it.length and it not in self.found]


def is_in_place(log: Log) -> bool:
    """Whether the file that it was read from still holds its text."""
    return _holds(log, log.mark)


def _holds(log: Log, mark: Mark, path: str | None = None) -> bool:
    path = path or os.fsdecode(log.path)
    return (
        not log.is_piped
        and holder(path) is not None
        and _core.holds(path, *mark, owners.credentials(log.owner))
    )


def has_place(source: Source) -> bool:
    """A pipe has none, but the files of an archive that comes through one have their names."""
    return not source.piped or source.input.archive is not None


def files(entry: Entry, folders: Collection[str]) -> list[Input]:
    """Its files that are still there, in place or rotated, and its copies in these folders."""
    copies = (it for it in entry.copies if os.fsdecode(it.path).rpartition("/")[0] in folders)
    return [found for log in (*entry.logs, *copies) if not log.is_gone for found in _files(log)]


def _files(log: Log) -> list[Input]:
    path = os.fsdecode(log.path)
    if log.is_piped:
        return []
    if (file := holder(path)) not in (path, None):
        label = log.label.removesuffix(log.path[len(os.fsencode(file)) :].decode(errors="backslashreplace"))
        return [replace(examine(file, named=True, owner=log.owner), given=label)]
    here = [replace(examine(path, named=False, owner=log.owner), given=log.label)] if file else []
    if not log.length or any(it.state == (log.size, log.modified_ns) or is_in_place(log) for it in here):
        return here
    pieces = (it for it in rotation.pieces(path) if it != path and _holds(log, log.mark, it))
    return here + [examine(it, named=False, owner=log.owner) for it in pieces][:1]


def _endings(path: bytes) -> Iterator[str]:
    """The ends of a log's path, longest first, which a move leaves as they are."""
    parts = rotation.base(path).split("/")
    return ("/".join(parts[-depth:]) for depth in range(_DEEPEST, 0, -1))


def _has(source: Source, log: Log) -> bool:
    if source.piped:
        return log.pipe_mark in source.piped.begins_with
    return source.begins_with(log.mark)


class Texts:
    """One job's sources, to be compared with stored logs."""

    def __init__(self, job: Job, name_of: Callable[[str], Name], knows: Knowledge) -> None:
        """`name_of` says what a path holds."""
        self._name_of, self._knows = name_of, knows
        self._sources = [it for it in job.sources if it.mark[0]]
        self._own = set(self._sources)
        self.paths = {it.input.location for it in job.sources if has_place(it)}
        self._by_base = defaultdict(list)
        for source in filter(has_place, self._sources):
            self._by_base[rotation.base(source.input.location)].append(source)

    @cached_property
    def _by_clue(self) -> dict[Hashable, list[Source]]:
        found: dict[Hashable, list[Source]] = defaultdict(list)
        for source in self._sources:
            for clue in (source.mark, *_endings(source.input.location)):
                found[clue].append(source)
        return dict(found)

    def match(self, entry: Entry, *, is_own: bool = False) -> Match:
        """With `is_own`, the entry is already known to be of this job."""
        written = [log for log in entry.logs if log.length]
        found = {log: source for log in written if (source := self._in_place(log))}
        is_here, taken = bool(found), set(found.values())
        for log in (it for it in written if it not in found):
            known = [it for it in self._knows(log) if it in self._own]
            # Ranks that fail alike print the same text, and each has a log of its own.
            free = [
                it
                for it in dict.fromkeys([*known, *self._candidates(log)])
                if it not in taken or it.processes
            ]
            source = next((it for it in free if _is_same(it, log)), None)
            if source := source or next((it for it in known if it not in taken), None):
                found[log] = source
                taken.add(source)
                is_own |= source in known
                is_here |= rotation.base(source.input.location) == rotation.base(log.path)
        parts = {}
        for log in written if len(taken) < len(self._sources) else ():
            for source in [*self._by_base.get(rotation.base(log.path), ()), *self._candidates(log)]:
                if source not in taken and self._is_part(source, log):
                    parts[source] = log
                    is_here |= rotation.base(source.input.location) == rotation.base(log.path)
        pairs = [*found.items(), *((log, source) for source, log in parts.items())]
        if is_here or is_own or self._is_borne_out(written, pairs):
            return Match(entry, found, parts, is_moved=bool(pairs) and not is_here)
        return Match(entry)

    def _in_place(self, log: Log) -> Source | None:
        pieces = self._by_base.get(rotation.base(log.path), ())
        # Pieces that repeat the same steps can be alike, and then the time of change tells them apart.
        pieces = sorted(pieces, key=lambda it: (it.mark != log.mark, _modified(it) != log.modified_ns))
        return next((it for it in pieces if _has(it, log)), None)

    def _candidates(self, log: Log) -> Iterator[Source]:
        for clue in (*_endings(log.path), log.mark):
            if len(found := self._by_clue.get(clue, ())) <= _FEW:
                yield from found
        if len(self._sources) <= _FEW:
            yield from self._sources

    def _is_part(self, source: Source, log: Log) -> bool:
        """A backup, or the piece that logrotate copied just before the last lines were written."""
        if source.mark[0] >= log.length or not _has_same_name(source, log):
            return False
        if source.mark in log.earlier:
            return True
        is_near = (
            rotation.base(source.input.location) == rotation.base(log.path)
            or self._name_of(log.label).firm_id
        )
        opens_alike = log.opening is not None and source.fingerprint.opening == log.opening
        is_older = source.input.state is not None and source.input.state[1] <= log.modified_ns
        return bool(is_near and opens_alike and is_older) or (is_in_place(log) and _holds(log, source.mark))

    def _is_borne_out(self, written: Sequence[Log], pairs: Sequence[tuple[Log, Source]]) -> bool:
        """Two runs can print the same text, so it takes more to show that another file is the same log."""
        others = {rotation.base_name(it.path) for it in written if not it.is_gone} - {
            rotation.base_name(log.path) for log, _ in pairs
        }
        # A file of the same name with another text is another run's, unless the same processes wrote the rest.
        has_processes = any(source.processes and log.is_telling for log, source in pairs)
        if not pairs or not (has_processes or others.isdisjoint(self._by_clue)):
            return False
        names = [(log, self._name_of(log.label), self._name_of(source.input.label)) for log, source in pairs]
        # A file may be renamed from one guess to another, but no copy of it is.
        if any(are_rival_ids(old, new) and (old.firm_id or is_in_place(log)) for log, old, new in names):
            return False
        return any(old.firm_id and new.firm_id for _, old, new in names) or any(map(_is_same_run, pairs))


def _is_same(source: Source, log: Log) -> bool:
    if source.fingerprint.whole[0] == log.whole_length and not source.piped:
        return source.fingerprint.whole == log.whole
    return _has(source, log)


def _is_same_run(pair: tuple[Log, Source]) -> bool:
    log, source = pair
    is_unique = log.is_distinctive and source.is_distinctive
    if source.piped or log.is_piped:
        return is_unique or (
            bool(source.piped) and log.is_piped and (log.is_telling or _is_equal(source, log))
        )
    if is_unique and (source.has_comm_id or _has_same_name(source, log)):
        return True
    if not _is_equal(source, log):
        return is_unique and not is_in_place(log)
    was_packed = holder(path := os.fsdecode(log.path)) not in (path, None)
    if _has_same_name(source, log) and (was_packed or source.input.archive):
        return True
    is_kin = is_unique or _has_same_name(source, log) or _modified(source) == log.modified_ns
    return is_kin and not is_in_place(log)


def _modified(source: Source) -> int | None:
    return source.input.state and source.input.state[1]


def _is_equal(source: Source, log: Log) -> bool:
    return source.mark == log.mark


def _has_same_name(source: Source, log: Log) -> bool:
    return rotation.base_name(source.input.location) == rotation.base_name(log.path)
