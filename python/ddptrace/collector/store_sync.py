"""The collector's use of the store. Nothing here holds up a poll for long."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from weakref import WeakKeyDictionary

from ddptrace.collector.files import is_archive
from ddptrace.collector.settings import Settings
from ddptrace.collector.snapshot import Snapshot
from ddptrace.collector.watched import Watched
from ddptrace.diagnosis.engine import Engine
from ddptrace.fleet import pages
from ddptrace.fleet.reader import Store
from ddptrace.inputs.files import Input
from ddptrace.inputs.scan import Source
from ddptrace.jobs.grouping import Job
from ddptrace.metrics import stored
from ddptrace.metrics.status import Host
from ddptrace.store import history
from ddptrace.store.batch import Batch
from ddptrace.store.entries import Entry, Log
from ddptrace.store.history import History, Plan
from ddptrace.store.ingest import Ingest
from ddptrace.store.matching import Knowledge
from ddptrace.store.rows import lost_gpu_hours
from ddptrace.store.runs import Runs
from ddptrace.store.writer import Writer
from ddptrace.wording.messages import Messages

_LOCK_SECONDS = 0.5
_SURVEY_SECONDS = 300


@dataclass
class Kept:
    """What became of the jobs that were to be stored."""

    lost_gpu_seconds: dict[Watched, list[float]] = field(default_factory=dict)
    """For each that is now stored, by attempt."""
    missing: list[Input] = field(default_factory=list)
    """Stored files of the others, which must be read first."""
    keys: set[str] = field(default_factory=set)
    """Of those whose rows were written."""


class StoreSync:
    def __init__(self, engine: Engine, settings: Settings) -> None:
        self._engine, self._settings = engine, settings
        if settings.report_dir:
            pages.check(settings.report_dir)
        self._writer = Writer(settings.store)
        self.root, self.notes = self._writer.root, self._writer.notes
        self._writer.patience = _LOCK_SECONDS
        self._report_dir = settings.report_dir
        if self._report_dir:
            pages.publish(self._report_dir, Store(self.root), ())
        self._worker = ThreadPoolExecutor(1)
        self._backlog: list[Future[Messages]] = []
        self._handed = WeakKeyDictionary[Watched, tuple[Future[Messages], object]]()
        """Jobs that the batch engine was asked to store, with the state of their files then."""
        self._survey: Future[list[Host]] | None = None
        self._surveyed_at: float | None = None
        self.hosts: list[Host] = []

    @property
    def is_busy(self) -> bool:
        return bool(self._backlog)

    def backfill(self, found: Sequence[Input]) -> Future[Messages]:
        """Stores logs that are long over, with the batch engine and beside the polls."""

        def work() -> Messages:
            messages, engine = Messages(), Engine(replace(self._engine.options, threads=1))
            outcome = Ingest(engine, Writer(self.root), messages, force=False, collectives=False).run(found)
            if self._report_dir:
                pages.publish(self._report_dir, Store(self.root), outcome.stored, outcome.job_keys)
            return messages

        self._backlog.append(self._worker.submit(work))
        return self._backlog[-1]

    def finished_backfills(self) -> Iterator[Future[Messages]]:
        while self._backlog and self._backlog[0].done():
            self._surveyed_at = None
            yield self._backlog.pop(0)

    def survey(self, now: float) -> None:
        """Keeps `hosts` fresh. Other writers change the store too."""
        if self._survey and self._survey.done():
            done, self._survey = self._survey, None
            self.hosts = done.result()
        if not self._survey and (self._surveyed_at is None or now - self._surveyed_at >= _SURVEY_SECONDS):
            self._surveyed_at = now
            self._survey = self._worker.submit(stored.hosts, Store(self.root), self._engine.options.cluster)

    def mates(self, jobs: Sequence[Job]) -> list[Input]:
        """The files of the stored jobs that could be one with any of these."""
        stored = History(self._writer.catalog(), self._engine, jobs)
        return [found for job in jobs for found in stored.mates(job)]

    def store(self, jobs: Sequence[Watched], read: set[bytes]) -> Kept:
        """`read` are the files that the collector has scans of."""
        scans = [watched.job(self._engine) for watched in jobs]
        former = [[path for file in it.files for path in file.former] for it in jobs]
        stored = History(self._writer.catalog(), self._engine, [job for _, job in scans], former)
        kept, batch, others = Kept(), Batch(self._engine, stored), list[Watched]()
        for watched, (scan, job) in zip(jobs, scans, strict=True):
            mates = [it for it in stored.mates(job) if it.location not in read]
            unread = [it for it in mates if not is_archive(it)]
            if unread and not watched.memory.is_closed:
                kept.missing += unread
                continue
            plan = _as_rerun(stored.plan(job, _knowledge(scan)), job, watched)
            if not batch.can_take(plan):
                continue
            rows = batch.rows(scan, plan if plan.job.sources else replace(plan, job=job, continued=None))
            kept.lost_gpu_seconds[watched] = [(it.lost_gpu_hours or 0) * 3600 for it in rows]
            if _is_overtaken(plan, stored.near(job)):
                continue
            if not plan.has_news:
                # Only a move is noted. Whatever else has changed is for the next ingest to see.
                if any(it.is_moved for it in plan.replaced):
                    batch.note(plan)
                continue
            is_on_disk = not watched.memory.is_closed and not any(it.is_sealed for it in watched.files)
            # Only the batch engine reads a pod's status, parts an export into jobs, and takes up a job's own options.
            if is_on_disk and (
                unread != mates
                or any(is_archive(it.input, or_growing=True) for it in watched.files)
                or history.can_repeat(plan.choices) != history.choices_of(self._engine)
            ):
                others.append(watched)
            else:
                batch.add(scan, plan, rows, collectives=False)
        if batch.commit(self._writer) is None:
            return Kept()
        for watched in self._hand_over(others):
            del kept.lost_gpu_seconds[watched]
        self._surveyed_at = None
        kept.keys = batch.keys
        return kept

    def _hand_over(self, jobs: Sequence[Watched]) -> list[Watched]:
        """Returns those that the batch engine has yet to store, so that a kill meanwhile loses none."""
        waiting, fresh = [], {}
        for watched in jobs:
            future, before = self._handed.get(watched, (None, None))
            state = [it.ledger.state for it in watched.files]
            if future and not future.done():
                waiting.append(watched)
            elif not future or future.exception() or before != state:
                fresh[watched] = state
        if fresh:
            future = self.backfill([file.input.refreshed() for it in fresh for file in it.files])
            self._handed.update({it: (future, state) for it, state in fresh.items()})
        return [*waiting, *fresh]

    def store_runs(self, jobs: Sequence[Watched]) -> Kept:
        """For jobs that a scheduler gave."""
        readings = [it.diagnosed(self._engine, self._settings) for it in jobs]
        kept = Kept(keys=Runs(self._engine, self._writer, collectives=False, is_live=True).store(readings))
        for watched, (_, _, diagnosis) in zip(jobs, readings, strict=True):
            kept.lost_gpu_seconds[watched] = [
                (lost_gpu_hours(it.state, it.gpus, span.last_progress_at, span.ended_at) or 0) * 3600
                for it, span in zip(diagnosis.reports, diagnosis.spans, strict=True)
            ]
        self._surveyed_at = None
        return kept

    def publish(self, jobs: Sequence[Watched], stored: set[str]) -> None:
        if self._report_dir and any(
            it.report and (it.has_failed or it.report.earlier_attempts) for it in jobs
        ):
            pages.publish(self._report_dir, Store(self.root), stored, [it.key for it in jobs])

    def close(self) -> None:
        self._worker.shutdown(wait=False, cancel_futures=True)


def _knowledge(scan: Snapshot) -> Knowledge:
    """A stored reading is of a followed file's text if it was made while the file had that text."""
    holders = defaultdict(list)
    for file, source in zip(scan.files, scan.sources, strict=True):
        for path in (*file.former, file.location):
            holders[path].append((file.born_ns, source))

    def sources_of(log: Log) -> list[Source]:
        born = sorted(
            (it for it in holders.get(log.path, ()) if it[0] <= log.modified_ns), key=lambda it: -it[0]
        )
        return [it for _, it in born if log.opening in (None, it.fingerprint.opening) and not log.is_gone]

    return sources_of


def _as_rerun(plan: Plan, job: Job, watched: Watched) -> Plan:
    """The store takes the same text for the same run. The collector saw it written again."""
    born = {it.location: it.born_ns for it in watched.files if it.ledger.is_rerun}
    logs = [log for it in plan.replaced for log in it.entry.logs if log.length]
    if not logs or not all(log.modified_ns < born.get(log.path, 0) for log in logs):
        return plan
    closed = [it.entry for it in plan.replaced]
    return replace(
        plan,
        job=replace(job, key=plan.job.key, id=plan.job.id),
        first_attempt=max(it.end_attempt for it in closed),
        replaced=[],
        continued=None,
        closed=[*plan.closed, *closed],
    )


def _is_overtaken(plan: Plan, entries: Sequence[Entry]) -> bool:
    """Whether an ingest has already stored later bytes."""
    modified = {it.input.location: it.input.state[1] for it in plan.job.sources if it.input.state}
    logs = (log for entry in entries if entry.is_open for log in entry.logs)
    return any(log.modified_ns > modified.get(log.path, log.modified_ns) for log in logs)
