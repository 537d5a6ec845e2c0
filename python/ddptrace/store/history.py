"""How a fresh reading of a job relates to what is stored.

It is the same run, grown or moved; or a new run in an old one's place; or a new job. The store forgets nothing
that a reading merely fails to show: where logs are gone, their rows are continued rather than replaced.
"""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from ddptrace.diagnosis.engine import Engine
from ddptrace.inputs import rotation
from ddptrace.inputs.files import Input
from ddptrace.inputs.scan import Source
from ddptrace.jobs.grouping import Job
from ddptrace.jobs.names import Name
from ddptrace.model import Allocation
from ddptrace.store import links, matching, reshaping
from ddptrace.store.catalog import Catalog
from ddptrace.store.entries import UNKNOWN_SIGNATURES, Choices, Entry, Log
from ddptrace.store.matching import Knowledge, Match, Texts


def choices_of(engine: Engine) -> Choices:
    options, texts = engine.options, "\0".join(text for _, text in engine.site)
    signatures = hashlib.sha256(texts.encode()).hexdigest()[:16] if engine.site else None
    return Choices(options.cluster or None, options.job, options.job_from, options.timezone, signatures)


def can_repeat(choices: Choices) -> Choices:
    """Those of them that a reading can be made with."""
    return choices._replace(signatures=None) if choices.signatures == UNKNOWN_SIGNATURES else choices


def is_of_cluster(entry: Entry, choices: Choices) -> bool:
    """Only two clusters that are both named keep jobs apart."""
    return not entry.cluster or choices.cluster in (None, entry.cluster)


@dataclass(frozen=True)
class Plan:
    job: Job
    """Under the key and the id to store it with, and without the text that earlier attempts are stored with."""
    home: str
    choices: Choices
    """The options that it must be read with."""
    first_attempt: int
    replaced: list[Match]
    continued: Match | None
    """The one of `replaced` that the job's logs no longer show all of."""
    closed: list[Entry]
    """Entries whose logs have been overwritten. Their rows stay as they are."""
    past: list[Entry]
    """The job's entries that stay."""
    copies: list[Log]
    """The job's files that are not among its sources."""
    is_split: bool
    """Whether a replaced entry's other files are now other jobs."""
    run: Allocation | None = None
    """The scheduler's, if the job came from one."""
    is_open: bool = True

    @cached_property
    def origins(self) -> dict[Source, Log]:
        """The stored log that each source is a version of. Only earlier attempts' text is cut off a source."""
        logs = {source.number: log for it in self.replaced for source, log in it.origins.items()}
        return {it: logs[it.number] for it in self.job.sources if it.number in logs}

    @cached_property
    def has_news(self) -> bool:
        """Whether any of its text has not been stored."""
        known = self.origins
        if any(
            {own.fingerprint.whole for own in it.unaligned} - {log.whole for log in it.entry.copies}
            for it in self.replaced
        ):
            return True
        return any(
            not it.fingerprint.is_blank
            and (it not in known or it.fingerprint.whole[0] > known[it].whole_length)
            for it in self.job.sources
        )

    @property
    def touched(self) -> list[Entry]:
        return [*(it.entry for it in self.replaced), *self.closed]


class History:
    """What a catalog holds about some fresh jobs."""

    def __init__(
        self, catalog: Catalog, engine: Engine, jobs: Sequence[Job], former: Sequence[Iterable[bytes]] = ()
    ) -> None:
        """`former` are the paths that each job's files have had."""
        self.catalog, self._engine, self._choices = catalog, engine, choices_of(engine)
        named = self._choices.cluster
        clusters = {"", named} if named else {"", *catalog.frame["cluster"].unique()}
        self._search = links.Search(jobs, clusters, former)
        found = self._search.run(catalog)
        self._related = {job.key: it for job, it in zip(jobs, found, strict=True)}
        entries = catalog.entries({stamp for it in found for stamp in (*it.near, *it.alike)})
        self._entries = {stamp: it for stamp, it in entries.items() if is_of_cluster(it, self._choices)}
        self._keys = set(catalog.frame["job_key"])
        self._paths = {source.input.location: job for job in jobs for source in job.sources}

    def is_outdated_by(self, catalog: Catalog) -> bool:
        """Whether another writer has since stored something that bears on these jobs."""
        stamps = catalog.stamps()
        news = stamps - self.catalog.stamps()
        found = self._search.run(catalog) if news else []
        return not stamps.issuperset(self._entries) or any(news & {*it.near, *it.alike} for it in found)

    def near(self, job: Job) -> list[Entry]:
        """The entries whose files could be grouped with the job's."""
        return self._known(self._related[job.key].near)

    def mates(self, job: Job) -> list[Input]:
        return stored_files(self.near(job), self._choices, [it.input for it in (*job.sources, *job.copies)])

    def _known(self, stamps: Iterable[str]) -> list[Entry]:
        return [self._entries[it] for it in dict.fromkeys(stamps) if it in self._entries]

    def _name_of(self, label: str) -> Name:
        return self._engine.name(Input(label, named=False))

    def plan(self, job: Job, knows: Knowledge = lambda _: ()) -> Plan:
        related, texts = self._related[job.key], Texts(job, self._name_of, knows)
        matches = [
            reshaping.widened(texts.match(it), job) for it in self._known([*related.near, *related.alike])
        ]
        replaced, closed = self._tied(job, texts, [it for it in matches if not self._is_named_apart(it)])
        choices = self._choices
        for entry in (*(it.entry for it in replaced), *closed):
            choices = choices.after(entry.choices)

        partial = [it for it in replaced if self._lacks(it, texts) or self._is_blind_to(it.entry)]
        # Only one can be continued. The others stay jobs of their own, with their text.
        apart = partial[1:]
        replaced = [it for it in replaced if it not in apart]
        key, job_id = self._name(job, replaced, closed, is_continued=bool(partial))
        stamps = {it.entry.stamp for it in replaced}
        past = [it for it in self._entries_of(key) if it.stamp not in stamps]
        earlier = [*(texts.match(it, is_own=True) for it in past), *apart]
        rest = _without_past(job, earlier, replaced, has_closed=bool(closed))
        own = (it.entry.first_attempt for it in replaced if it.entry.job_key == key)
        return Plan(
            job=replace(rest, key=key, id=job_id),
            home=job.key,
            choices=choices,
            first_attempt=max([*(it.end_attempt for it in past), *own], default=0),
            replaced=replaced,
            continued=partial[0] if partial else None,
            closed=closed,
            past=past,
            copies=[Log.of(it) for it in (*job.copies, *job.sources) if it.number not in _numbers(rest)],
            is_split=any(self._is_split_off(log, it) for it in replaced for log in it.unseen),
        )

    def _entries_of(self, key: str) -> list[Entry]:
        if key not in self._keys:
            return []
        return list(self.catalog.entries(set(self.catalog.frame.filter(job_key=key)["stamp"])).values())

    def _is_named_apart(self, match: Match) -> bool:
        """In place, another `--job` renames a job. Elsewhere it says that this is another."""
        names = (self._choices.job, match.entry.choices.job)
        return match.is_moved and all(names) and names[0] != names[1]

    def _tied(self, job: Job, texts: Texts, matches: Sequence[Match]) -> tuple[list[Match], list[Entry]]:
        """The entries that the job goes on from, and those whose place it has taken."""
        replaced, closed = [], []
        for match in (it for it in matches if it.entry.is_open):
            entry = match.entry
            overwritten = _overwritten(match, job)
            # A run that is under way has lost its first lines to rotation. A new one would begin with Init lines.
            is_under_way = _lacks_init(job, match) and not links.of_runs(job).isdisjoint(entry.links)
            if match.origins or is_under_way or any(log.path in texts.paths for log in entry.logs):
                is_over = bool(overwritten) and not is_under_way and not _goes_on(match)
            elif _has_same_home(entry, job) and not any(map(matching.is_in_place, entry.logs)):
                is_over = links.of_communicators(job, entry.cluster).isdisjoint(entry.links)
            else:
                continue
            if is_over:
                closed.append(entry)
            else:
                replaced.append(match)
        # Jobs that were stored apart stay so, although one text is like them all.
        moved = [it for it in replaced if it.is_moved]
        if len(moved) > 1 and len({source for it in moved for source in it.found.values()}) < sum(
            len(it.found) for it in moved
        ):
            best = max(moved, key=lambda it: sum(log.length for log in it.found))
            replaced = [it for it in replaced if not it.is_moved or it is best]
        if not replaced and not closed:
            # A log that was moved away before its place was taken may have gone on in the meantime.
            replaced = [it for it in matches if it.is_moved][:1]
        return replaced, closed

    def _lacks(self, match: Match, texts: Texts) -> bool:
        # A folder's settings and status files are rewritten all the time.
        rotating = {rotation.base(log.path) for log in match.origins.values()}
        return any(
            not self._is_split_off(log, match)
            and (
                log.is_telling
                or bool(match.unaligned)
                or log.path not in texts.paths
                or rotation.base(log.path) in rotating
            )
            for log in match.unseen
        )

    def _is_split_off(self, log: Log, match: Match) -> bool:
        """Whether it is now a file of another job that is stored in the same commit."""
        is_intact = not match.is_moved and not any(it.is_gone for it in match.entry.logs)
        other = self._paths.get(log.path)
        is_elsewhere = other is not None and set(other.sources).isdisjoint(match.found.values())
        return is_intact and is_elsewhere and all(map(matching.is_in_place, match.unseen))

    def _is_blind_to(self, entry: Entry) -> bool:
        """Whether it was stored with options that this reading lacks."""
        return self._choices.after(entry.choices) != self._choices

    def _name(
        self, job: Job, replaced: Sequence[Match], closed: Sequence[Entry], *, is_continued: bool
    ) -> tuple[str, str]:
        """The key and the id. They change only where the logs in place show that it is another job than it seemed."""
        is_given = self._choices.job is not None or any(it.basis == "given" for it in job.names.values())
        for match in sorted(replaced, key=lambda it: -it.entry.first_attempt):
            entry = match.entry
            is_split = any(self._is_split_off(log, match) for log in match.unseen)
            is_same = len(match.origins) == sum(bool(it.mark[0]) for it in job.sources) and not is_split
            is_guess = any(it.basis == "guessed" and it.job_id == job.id for it in job.names.values())
            is_reported = any(it.basis == "reported" for it in job.names.values())
            is_elsewhere = match.is_moved or entry.home != entry.job_key
            is_kept = not is_split and (
                entry.first_attempt > 0
                or is_continued
                or is_elsewhere
                or entry.home == job.key
                or (is_same and (job.id == entry.job_id or (is_guess and not is_given)))
            )
            if is_kept and (entry.is_open or not _has_grown(match)):
                return entry.job_key, job.id if is_given or is_reported else entry.job_id
        if heir := next((it for it in closed if it.home == job.key or it.job_id == job.id), None):
            return heir.job_key, job.id
        key, own = job.key, {it.entry.job_key for it in replaced if it.entry.is_open and not it.unseen}
        while key in self._keys and key not in own:
            key = hashlib.sha256(key.encode()).hexdigest()[: len(key)]
        return key, job.id


def stored_files(entries: Iterable[Entry], choices: Choices, beside: Iterable[Input]) -> list[Input]:
    """Their files that are still there, and their copies `beside` those files. A named job takes in no other job's."""
    own = (it for it in entries if it.is_open and choices.job in (None, "", it.job_id))
    folders = {os.fsdecode(it.location).rpartition("/")[0] for it in beside}
    return [found for entry in own for found in matching.files(entry, folders)]


def _numbers(job: Job) -> set[int]:
    return {it.number for it in job.sources}


def _has_same_home(entry: Entry, job: Job) -> bool:
    return entry.home == job.key and (entry.subject == job.subject or "" in (entry.subject, job.subject))


def _has_grown(match: Match) -> bool:
    return any(source.fingerprint.whole[0] > log.whole_length for log, source in match.found.items())


def _overwritten(match: Match, job: Job) -> list[Log]:
    """Its logs that have another text in their place."""
    written = [log for log in match.entry.logs if log.length]
    telling = [log for log in written if log.is_telling] or written
    # The oldest piece of a rotated log gives up its name to the next.
    rotating = {rotation.base(it.input.location) for it in match.origins}
    others = {
        it.input.location for it in job.sources if matching.has_place(it) and not it.fingerprint.is_blank
    }
    return [it for it in telling if it.path in others and rotation.base(it.path) not in rotating]


def _lacks_init(job: Job, match: Match) -> bool:
    new = [it for it in job.sources if it not in match.origins]
    has_calls = any(process.records for it in new for process in it.processes)
    return has_calls and not any(it.has_init for it in new) and any(it.has_init for it in match.entry.logs)


def _goes_on(match: Match) -> bool:
    """Whether a process that was stored has written more since."""
    return any(
        it.first_line <= log.lines < it.last_line - 1 and not it.phantom
        for log, source in match.found.items()
        for it in source.processes
    )


def _without_past(job: Job, earlier: Sequence[Match], replaced: Sequence[Match], *, has_closed: bool) -> Job:
    """Leaves out the text that earlier attempts are stored with."""
    left: dict[Source, Source | None] = {source: source for source in job.sources}
    current = {source for it in replaced for source in it.origins}
    for match in replaced:
        left |= {source: None for source, log in match.parts.items() if log in match.found}
    for match in earlier:
        for source, log in match.origins.items():
            if not (own := left[source]):
                continue
            if source.mark[0] > log.length:
                own.unfold()
                left[source] = replace(
                    own,
                    processes=[it for it in own.processes if it.first_line > log.lines],
                    events=[it for it in own.events if it.last_line > log.lines],
                    errors=[it for it in own.errors if it.line > log.lines],
                    series=own.series.since(log.lines),
                )
            # A requeued job can write the very same error again.
            elif source not in current and not (
                has_closed
                and source.input.location == log.path
                and Log.of(source).state not in match.entry.states
            ):
                left[source] = None
    names = {own: job.names[source] for source, own in left.items() if own}
    return replace(job, sources=list(names), names=names)
