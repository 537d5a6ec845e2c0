"""Brings a store up to date with some logs, reading only the jobs that have changed.

A job's files may arrive one ingest at a time. So a changed file is read together with the stored jobs that it
belongs to or could be tied to, and is then grouped as if they had all been given.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace

from ddptrace.diagnosis.engine import Engine
from ddptrace.inputs import rotation
from ddptrace.inputs.files import Input, ordered
from ddptrace.inputs.scan import Scan
from ddptrace.jobs.grouping import Job
from ddptrace.store import history, links, matching
from ddptrace.store.batch import Batch
from ddptrace.store.catalog import Catalog
from ddptrace.store.entries import Choices, Entry
from ddptrace.store.history import History, Plan
from ddptrace.store.writer import Writer
from ddptrace.wording import phrases
from ddptrace.wording.messages import Messages

_BATCH = 500
# After so many rounds in which other writers got in first, the lock is held throughout.
_OPEN_ROUNDS = 3

_Handover = tuple[Choices, str | None]
"""The options that some files were stored with, and their job's key if that was named."""


@dataclass(frozen=True)
class Outcome:
    job_keys: list[str]
    """The jobs of the files that were given, in the order of those files."""
    stored: set[str]
    """The jobs that were written."""


@dataclass
class _Leftovers:
    """What a batch could not store."""

    jobs: list[Job] = field(default_factory=list)
    """These must wait for its commit."""
    again: list[Input] = field(default_factory=list)
    mates: list[Input] = field(default_factory=list)
    """Files to read again, and the stored ones to read with them."""


class Ingest:
    def __init__(
        self, engine: Engine, writer: Writer, messages: Messages, *, force: bool, collectives: bool
    ) -> None:
        self._writer, self._messages = writer, messages
        self._engine, self._choices = engine, history.choices_of(engine)
        self._force, self._collectives = force, collectives
        self._keys: dict[bytes, dict[bytes, str]] = defaultdict(dict)
        """The job of each file that was read, or of each of its members."""
        self._skipped: dict[bytes, list[str]] = {}
        """The jobs of each unchanged file."""
        self._is_part = False
        self._stored: set[str] = set()
        self._read: set[bytes] = set()
        self._known: set[str] = set()
        """The stamps of the entries that are no newer than the current scan."""
        self._handovers: dict[_Handover, dict[bytes, Input]] = defaultdict(dict)

    def changed(self, given: Sequence[Input]) -> list[Input]:
        owners = self._owners(given, self._writer.catalog())
        return [it for it, entries in owners if not any(self._is_current(it, own) for own in entries)]

    def keys_of(self, given: Sequence[Input]) -> list[str]:
        """The jobs that the store holds these files under."""
        owners = self._owners(given, self._writer.catalog())
        return list(dict.fromkeys(key for it, entries in owners for key in _keys(it, entries)))

    def _owners(self, given: Sequence[Input], catalog: Catalog) -> list[tuple[Input, list[Entry]]]:
        return [
            (found, [it for it in entries if found.state and history.is_of_cluster(it, self._choices)])
            for found, entries in zip(given, links.owners(catalog, given), strict=True)
        ]

    def run(self, given: Sequence[Input], *, is_part: bool = False) -> Outcome:
        """With `is_part`, other files are being ingested elsewhere."""
        self._is_part = is_part
        waiting, mates, rounds = given, list[Input](), 0
        while waiting:
            with self._writer.locked() if rounds >= _OPEN_ROUNDS else nullcontext():
                waiting, mates = self._round(waiting, mates, is_first=not rounds)
            rounds += 1
        for (choices, _), files in self._handovers.items():
            self._hand_over(choices, list(files.values()))
        keys = (
            key
            for it in given
            for key in [*self._keys[it.location].values()] or self._skipped.get(it.location, [])
        )
        return Outcome(list(dict.fromkeys(keys)), self._stored)

    def _put_aside(self, files: Iterable[Input], choices: Choices, key: str) -> None:
        self._handovers[choices, choices.job and key] |= {it.file.location: it.file for it in files}

    def _hand_over(self, choices: Choices, files: Sequence[Input]) -> None:
        """Ingests them with the options that their jobs were stored with."""
        kept = {name: value for name, value in choices._asdict().items() if name != "signatures"}
        is_own = choices.signatures == self._choices.signatures
        site = self._engine.site if is_own else self._writer.catalog().signatures[choices.signatures or ""]
        engine = Engine(replace(self._engine.options, **kept), site)
        other = Ingest(engine, self._writer, self._messages, force=self._force, collectives=self._collectives)
        self._stored |= other.run([it.refreshed() for it in files], is_part=True).stored
        self._keys |= other._keys
        self._skipped |= other._skipped

    def _round(
        self, given: Sequence[Input], mates: list[Input], *, is_first: bool
    ) -> tuple[list[Input], list[Input]]:
        """Returns the files that must be read again, and the stored ones to read with them."""
        catalog = self._writer.catalog()
        rotation.forget_pieces()
        self._known = catalog.stamps()
        given = given if is_first else [it.refreshed() for it in given]
        changed, owners = self._changes(given, catalog, is_first=is_first)
        if not changed:
            return [], []
        if self._choices.job:
            changed = list(given)
        labelled = {it.location: it for it in given}
        stored = history.stored_files(owners, self._choices, changed)
        everything = [*changed, *(labelled.get(it.location, it) for it in [*mates, *stored])]
        chosen = ordered({it.location: it for it in reversed(everything)}.values())
        has_pipe = any(it.state is None for it in chosen)
        scan = self._engine.scan(chosen, self._messages, catalog.pipe_marks() if has_pipe else ())
        self._read |= {it.location for it in [*chosen, *scan.inputs]}
        # Beside logs that are already stored, a script is no more a job than beside those being read.
        is_part = self._is_part or bool(self._keys or self._skipped or self._handovers)
        again, missing = list[Input](), list[Input]()
        for jobs in _batches(self._engine.jobs(scan.sources, self._messages, is_part=is_part)):
            while jobs:
                if (left := self._store(scan, jobs)) is None:
                    with self._writer.locked():
                        left = self._store(scan, jobs) or _Leftovers()
                jobs, again, missing = left.jobs, again + left.again, missing + left.mates
        return list(dict.fromkeys(again)), missing

    def _changes(
        self, given: Sequence[Input], catalog: Catalog, *, is_first: bool
    ) -> tuple[list[Input], list[Entry]]:
        """The files to read with this ingest's options, and the entries that they were stored with."""
        changed, owners = [], {}
        for found, entries in self._owners(given, catalog):
            current = [it for it in entries if self._is_current(found, it)]
            # An archive that is read again has stored some of its jobs, but not all.
            if current and (is_first or _is_unchanged(found, current[0])):
                self._skipped[found.location] = _keys(found, current)
            elif entry := next((it for it in entries if self._has_other_choices(found, it)), None):
                self._put_aside([found], self._inherited(entry.choices), entry.job_key)
            else:
                changed.append(found)
                owners.update({it.stamp: it for it in entries})
        return changed, list(owners.values())

    def _inherited(self, stored: Choices) -> Choices:
        return history.can_repeat(self._choices.after(stored))

    def _has_other_choices(self, found: Input, entry: Entry) -> bool:
        is_own = entry.is_open and any(log.path == found.location for log in entry.logs)
        return is_own and self._inherited(entry.choices) != self._choices

    def _is_current(self, found: Input, entry: Entry) -> bool:
        is_unchanged = _is_unchanged(found, entry) or _is_unchanged_archive(found, entry)
        if not is_unchanged or self._choices.job not in (None, "", entry.job_id):
            return False
        return not entry.is_open or self._is_complete(entry)

    def _is_complete(self, entry: Entry) -> bool:
        """Whether the same text would give it nothing more."""
        if entry.job_key in self._stored:
            return True
        has_choices = self._choices.after(entry.choices) == entry.choices
        return has_choices and not self._force and not (self._collectives and entry.lacks_calls)

    def _store(self, scan: Scan, jobs: Sequence[Job]) -> _Leftovers | None:
        """None if another writer got in first."""
        stored = History(self._writer.catalog(), self._engine, jobs)
        batch, left, keys = Batch(self._engine, stored), _Leftovers(), dict[Input, str]()
        unreadable = {it.location for it in scan.inputs if it.state} - {
            it.input.location for it in scan.sources
        }
        plans = []
        for job in jobs:
            files = [source.input for source in (*job.sources, *job.copies)]
            unread = [it for it in stored.mates(job) if it.location not in self._read]
            is_outdated = any(it.stamp not in self._known for it in stored.near(job))
            can_read_again = all(it.state for it in files)
            if (unread or is_outdated) and can_read_again:
                left.again += [it.file for it in files]
                left.mates += [it.file for it in [*files, *unread]]
                continue
            plan = stored.plan(job)
            if can_read_again and self._inherited(plan.choices) != self._choices and not self._is_stale(plan):
                self._put_aside(files, self._inherited(plan.choices), plan.job.key)
            else:
                plans.append((job, plan, files))
        # A job that has moved comes before the one that has taken its place.
        for job, plan, files in sorted(plans, key=lambda it: bool(it[1].closed)):
            if not batch.can_take(plan):
                left.jobs.append(job)
                continue
            keys |= dict.fromkeys(files, plan.job.key)
            if not any(log.path in unreadable for it in plan.replaced for log in it.entry.logs):
                self._add(batch, scan, plan)
        if (entries := batch.commit(self._writer)) is None:
            return None
        self._known |= {entry.stamp for entry in entries}
        self._stored |= batch.keys
        for found, key in keys.items():
            self._keys[found.file.location][found.location] = key
        return left

    def _is_stale(self, plan: Plan) -> bool:
        """Whether to store it could change no row."""
        if plan.has_news or plan.is_split or len(plan.replaced) > 1:
            return False
        if not plan.replaced:
            return True
        (match,) = plan.replaced
        if match.entry.run_state:
            # The logs alone know less than the scheduler did.
            return True
        is_mere_copy = match.is_moved and any(map(matching.is_in_place, match.unseen))
        is_elsewhere_or_less = match.is_moved or plan.continued is not None
        return is_mere_copy or (is_elsewhere_or_less and self._is_complete(match.entry))

    def _add(self, batch: Batch, scan: Scan, plan: Plan) -> None:
        match = plan.continued
        gone = (
            [it for it in match.unseen if not it.is_gone and not matching.is_in_place(it)]
            if match and not match.is_moved
            else []
        )
        if gone:
            names = phrases.first_of([it.label for it in gone])
            self._messages.warnings.append(
                f"job {plan.job.id}: {names}: gone; what it showed is kept as stored"
            )
        if self._is_stale(plan):
            if moved := [it.input.label for own in plan.replaced if own.is_moved for it in own.origins]:
                self._messages.notes.append(
                    f"{phrases.first_of(moved)}: already stored, as job {plan.job.id}"
                )
            batch.note(plan)
        else:
            batch.add(scan, plan, batch.rows(scan, plan), collectives=self._collectives)


def _is_unchanged(found: Input, entry: Entry) -> bool:
    return found.state is not None and (found.location, *found.state) in entry.states


def _is_unchanged_archive(found: Input, entry: Entry) -> bool:
    inside = found.location + b"/"
    return any(path.startswith(inside) and tuple(state) == found.state for path, *state in entry.states)


def _keys(found: Input, entries: Sequence[Entry]) -> list[str]:
    """The job that a file was last stored under, or the jobs of an archive."""
    inside = [] if any(_is_unchanged(found, it) for it in entries) else entries
    inside = [it for it in inside if _is_unchanged_archive(found, it)]
    latest = sorted(entries, key=lambda it: (_is_unchanged(found, it), it.is_open, it.time))[-1:]
    return [it.job_key for it in sorted(inside, key=lambda it: rotation.order(it.logs[0].label)) or latest]


def _batches(jobs: Sequence[Job]) -> Iterator[Sequence[Job]]:
    """An archive's jobs are committed together, since any one of them shows the whole file as stored."""
    packed, loose = list[Job](), list[Job]()
    for job in jobs:
        (packed if any(it.input.archive for it in (*job.sources, *job.copies)) else loose).append(job)
    yield from filter(None, [packed])
    yield from (loose[start : start + _BATCH] for start in range(0, len(loose), _BATCH))
