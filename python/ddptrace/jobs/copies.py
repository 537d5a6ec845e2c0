"""Finds files that only repeat others: a backup, an archive beside its logs, a log and its compressed form."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Hashable, Sequence
from typing import NamedTuple

from ddptrace.inputs import rotation
from ddptrace.inputs.scan import Source
from ddptrace.jobs.names import Name, are_rival_ids

# A file is compared with no more than so many others.
_MOST_COMPARED = 4


class Copies(NamedTuple):
    originals: dict[Source, Source]
    """Each copy, with a file of the job that it is a copy of."""
    merged: list[list[Source]]
    """What is left of each job that was found in several places."""


def find(names: dict[Source, Name]) -> Copies:
    copies, merged = _pieces(names), []
    for alike in (it for by_id in (True, False) for it in _buckets(names, copies, by_id=by_id)):
        kept: list[list[Source]] = []
        for unit in sorted(alike, key=_preference):
            for other in kept[:_MOST_COMPARED]:
                if repeats := _repeats(unit, other, names):
                    other[:] = [it for it in (*other, *unit) if it not in repeats]
                    copies |= dict.fromkeys(repeats, other[0])
                    merged.append(other)
                    break
            else:
                kept.append(list(unit))
    for copy in copies:
        while copies[copy] in copies:
            copies[copy] = copies[copies[copy]]
    return Copies(copies, merged)


def _preference(unit: Sequence[Source]) -> tuple[int, ...]:
    """The fuller first, and then the one that can be opened as it is."""
    length, first = sum(it.fingerprint.whole[0] for it in unit), unit[0].input
    return -length, bool(first.archive), -len(unit), len(first.path)


def _pieces(names: dict[Source, Name]) -> dict[Source, Source]:
    """Rotation and compression copy a log before they empty or delete it."""
    logs = defaultdict(list)
    for source, name in names.items():
        if source.mark[0]:
            logs[name.folder, name.attempt, name.local_rank, name.stem, name.file, name.host].append(source)
    copies = {}
    for pieces in (it for it in logs.values() if len(it) > 1):
        # A dump's name is without its rank.
        pieces = sorted((it for it in pieces if not it.dump), key=lambda it: _preference([it]))
        for index, piece in enumerate(pieces):
            alike = (it for it in pieces[:index] if it not in copies and _may_repeat(piece, it))
            if original := next((it for it in alike if it.begins_with(piece.mark)), None):
                copies[piece] = original
    return copies


def _may_repeat(piece: Source, other: Source) -> bool:
    """The steps of a job can print the same lines into one piece after another."""
    if rotation.uncompressed(piece.input.path) == rotation.uncompressed(other.input.path):
        return True
    opens_alike = piece.fingerprint.opening in (None, other.fingerprint.opening)
    return opens_alike and (piece.has_comm_id or piece.fingerprint.is_timed)


def _buckets(
    names: dict[Source, Name], copies: Container[Source], *, by_id: bool
) -> list[list[list[Source]]]:
    """Files of one folder and id are a unit. Units may be copies if they have one id, or else one start or text."""
    units = defaultdict(list)
    for source, name in names.items():
        if source not in copies and not source.is_status:
            units[name.folder, name.job_id or name.stem].append(source)
    found: dict[Hashable, list[list[Source]]] = defaultdict(list)
    for unit in units.values():
        job_id = names[unit[0]].job_id
        starts = (
            (it.comm_ids[0], it.host, it.pid) for own in unit for it in own.processes[:1] if it.comm_ids
        )
        text = None if job_id else max(it.fingerprint.whole for it in unit)
        found[job_id if by_id else min(starts, default=None) or text].append(unit)
    return [it for key, it in found.items() if key and len(it) > 1]


def _repeats(unit: Sequence[Source], other: Sequence[Source], names: dict[Source, Name]) -> set[Source]:
    """The files of either that the other makes needless, if the two are of one job."""
    name, other_name = names[unit[0]], names[other[0]]
    if name.pod and other_name.pod and not name.pod.may_be(other_name.pod):
        return set()
    if name.job_id != other_name.job_id and are_rival_ids(name, other_name):
        return set()
    is_unique = any(it.has_comm_id for it in unit)
    if name.pod and other_name.pod and name.pod.run != other_name.pod.run and not is_unique:
        return set()
    texts = {it.fingerprint.whole for it in other}
    if is_unique and all(it.fingerprint.whole in texts for it in unit):
        return set(unit)
    # Two runs can fail with the very same words, so equal text needs an id, a time or a pid beside it.
    is_packed = bool(unit[0].input.archive) != bool(other[0].input.archive)
    if not (names[unit[0]].firm_id or is_packed or any(it.is_distinctive for it in unit)):
        return set()
    ours, theirs = _logs(unit, names), _logs(other, names)
    repeats, shared, is_doubted = set[Source](), list[Source](), False
    for own, others in ((ours[it], theirs[it]) for it in ours.keys() & theirs.keys()):
        if behind := next((a for a, b in ((own, others), (others, own)) if _ends_within(a, b)), None):
            shared += [it for it in behind if it.mark[0]]
        elif _are_stretches(own, others):
            behind, is_doubted = min(own, others, key=lambda it: max(map(_modified, it))), True
        else:
            return set()
        repeats.update(behind)
    is_shown = any(it.processes for it in shared) if is_doubted else bool(shared)
    return repeats if is_shown else set()


def _logs(unit: Sequence[Source], names: dict[Source, Name]) -> dict[Hashable, list[Source]]:
    """The pieces of each log, oldest first."""
    found: dict[Hashable, list[Source]] = defaultdict(list)
    for source in sorted(unit, key=lambda it: it.number):
        found[rotation.base(source.input.name), names[source].attempt, names[source].local_rank].append(
            source
        )
    return found


def _ends_within(log: Sequence[Source], other: Sequence[Source]) -> bool:
    last = next((it for it in reversed(log) if it.mark[0]), None)
    return last is None or any(it.begins_with(last.fingerprint.whole) for it in other)


def _are_stretches(log: Sequence[Source], other: Sequence[Source]) -> bool:
    """Whether they could be an early and a late part of one rotated log, rather than two that begin alike."""
    one, two = (next((it for it in pieces if it.has_comm_id), None) for pieces in (log, other))
    return not (one and two) or one.begins_with(two.mark) or two.begins_with(one.mark)


def _modified(source: Source) -> int:
    return source.input.state[1] if source.input.state else 0
