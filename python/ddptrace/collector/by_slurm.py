"""The collector of whatever Slurm is running. Slurm says which files are a job, and how each run ended."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timezone
from typing import Any

import msgspec

from ddptrace import _core
from ddptrace.collector.files import Changes, read_all
from ddptrace.collector.followed import Followed, Ledger
from ddptrace.collector.loop import Collector
from ddptrace.collector.settings import Settings
from ddptrace.collector.store_sync import Kept
from ddptrace.collector.surveys import Survey, Surveys
from ddptrace.collector.watched import Memory, Watched
from ddptrace.diagnosis.engine import Engine
from ddptrace.inputs import rotation
from ddptrace.inputs.files import Input
from ddptrace.schedulers import logs
from ddptrace.schedulers.job import ScheduledJob
from ddptrace.timeline import allocations

# A job that has just started may have no log yet. Later it is looked for only as often as Slurm is asked.
_STARTING_SECONDS = 60
_REFUSED = "it cannot be opened, or is not a regular file that belongs to the job's owner"


@dataclass(eq=False)
class _Tracked:
    job: ScheduledJob
    watched: Watched
    after: datetime | None = None
    """The start of the last run that an earlier watch covered."""
    displaced_at: float | None = None
    """When a log of it was overwritten. Only Slurm can say whether that was a requeue."""
    next_search: float = 0
    refused: list[str] = field(default_factory=list)
    """Its logs that cannot be opened."""


class SlurmCollector(Collector):
    def __init__(self, engine: Engine, settings: Settings, tell: Callable[[str, str], None]) -> None:
        super().__init__(engine, settings, tell, state="collector/slurm")
        self._surveys = Surveys(settings.slurm_every)
        self._tracked: dict[str, _Tracked] = {}
        self._closed: list[Watched] = []
        self._done: dict[str, datetime] = {}
        """For each job that is over and that Slurm still lists, the start of its last run."""
        self._unreadable: dict[str, str] = {}
        self._is_first_survey = True
        self._resume()

    def close(self) -> None:
        self._surveys.close()
        super().close()

    def _jobs(self) -> list[Watched]:
        return [*self._closed, *(it.watched for it in self._tracked.values())]

    def _files(self) -> list[Followed]:
        return [file for it in self._jobs() for file in it.files]

    def _problems(self) -> list[str]:
        refused = {path: _REFUSED for it in self._tracked.values() for path in it.refused}
        return [f"{path}: {cause}" for path, cause in (refused | self._unreadable).items()]

    def _read(self, now: float) -> None:
        with self._surviving("slurm"):
            if survey := self._surveys.take():
                self._hear(survey, now)
        tracked, changes = list(self._tracked.values()), Changes()
        for own in tracked:
            self._after_displacement(own, now)
            self._search(own, now)
            own.watched.is_confirmed = self._surveys.is_fresh(now)
        owners = {
            file: own
            for own in tracked
            for file in own.watched.files
            if self._may_grow(own.watched, file, now)
        }
        for file in read_all(owners, self._engine.catalogue, changes, self._unreadable):
            file.is_sealed, file.behind = True, 0
            self._unsaved.add(file)
            owners[file].displaced_at = owners[file].displaced_at or now
        self._note_growth(changes, {file: own.watched for file, own in owners.items()}.get, now)
        running = [it.job.id for it in tracked if it.watched.is_allocated]
        is_urgent = any(it.displaced_at or it.job.is_ending for it in tracked)
        self._surveys.ask(now, running, is_urgent=is_urgent and self._surveys.is_fresh(now))

    def _may_grow(self, watched: Watched, file: Followed, now: float) -> bool:
        """What is added to a shared log after a job's end is the next job's."""
        end = watched.runs[-1].ended_at if watched.runs else None
        is_past = watched.shares_logs and end and now > end.timestamp() + self._settings.settle
        return not file.is_sealed and not (is_past and file.ledger.state[0] >= 0 and not file.behind)

    def _hear(self, survey: Survey, now: float) -> None:
        for warning in survey.warnings:
            self._complain("slurm", warning)
        self._done = {job_id: it for job_id, it in self._done.items() if job_id in survey.present}
        for job in (it for it in survey.changed if self._settings.shard.takes(it.id)):
            if own := self._tracked.get(job.id):
                self._update(own, job, now)
            elif job.runs and job.runs[-1].started_at != self._done.get(job.id):
                self._track(job, self._done.get(job.id), now, is_history=self._is_first_survey)
        for own in self._tracked.values():
            if own.job.id not in survey.present and own.watched.is_allocated:
                # It has ended, and there is no accounting to say how.
                lost = replace(own.job.runs[-1], state=None, deadline=None)
                self._update(own, replace(own.job, runs=(*own.job.runs[:-1], lost)), now)
        self._is_first_survey = False

    def _track(self, job: ScheduledJob, after: datetime | None, now: float, *, is_history: bool) -> None:
        memory = Memory(changed_at=now, ledger=Ledger(is_history=is_history))
        watched = Watched(job.key(self._engine.options.cluster), job.id, [], memory)
        self._tracked[job.id] = _Tracked(job, watched, after)
        self._update(self._tracked[job.id], job, now)

    def _update(self, own: _Tracked, job: ScheduledJob, now: float) -> None:
        """The controller forgets a job's paths, and without accounting its earlier runs."""
        starts = {it.started_at for it in job.runs}
        earlier = [it for it in own.job.runs if it.started_at not in starts]
        earlier = [it if it.has_ended else replace(it, state="REQUEUED", deadline=None) for it in earlier]
        is_new_run = bool(job.runs) and job.runs[-1].started_at != own.job.runs[-1].started_at
        output = job.output if job.output.patterns else own.job.output
        own.job, own.next_search = replace(job, runs=(*earlier, *job.runs), output=output), 0
        own.watched.shares_logs = not logs.has_own_name(own.job)
        runs = [it for it in own.job.runs if not (own.after and it.started_at and it.started_at <= own.after)]
        if runs != own.watched.runs:
            own.watched.take_runs(runs, now, is_new_run=is_new_run)
            self._unlooked.add(own.watched)

    def _after_displacement(self, own: _Tracked, now: float) -> None:
        answered_at, watched = self._surveys.answered_at, own.watched
        if not own.displaced_at or (self._surveys.is_fresh(now) and (answered_at or 0) < own.displaced_at):
            return
        written = max(it.ledger.state[1] for it in watched.files if it.is_sealed) / 1e9
        covered = allocations.reached(watched.runs, datetime.fromtimestamp(written, timezone.utc))
        if covered < len(watched.runs):
            watched.take_runs(watched.runs[:covered], now, is_new_run=False)
            watched.close()
            self._closed.append(watched)
            self._unsaved.update(watched.files)
            self._track(own.job, watched.runs[-1].started_at, now, is_history=False)
            self._next_save = 0
        # Otherwise the log was rotated or deleted within one run, and its next piece is searched for.
        own.displaced_at, own.next_search = None, 0

    def _search(self, own: _Tracked, now: float) -> None:
        watched, run = own.watched, own.job.runs[-1]
        if now < own.next_search or own.displaced_at or watched.memory.is_closed:
            return
        is_starting = run.started_at and now - run.started_at.timestamp() < _STARTING_SECONDS
        own.next_search = now + (0 if is_starting else self._settings.slurm_every)
        if not watched.is_allocated and watched.files:
            # What is written there now is another job's, or the next run's.
            own.next_search = float("inf")
            return
        known = {it.location for it in watched.files if not it.is_sealed}
        if watched.files and known >= {Input(it, named=True).location for it in logs.paths(own.job)}:
            return
        rotation.forget_pieces()
        own.refused.clear()
        for found in logs.find(own.job):
            # The older pieces of a log that is being followed have been read under its own name.
            is_piece = bool(watched.files) and rotation.base(found.path) != found.path
            if found.state is None:
                own.refused.append(found.label)
            elif found.location not in known and not is_piece:
                watched.files.append(Followed.new(found, Ledger(), self._engine.catalogue))

    def _store(self, due: list[Watched]) -> Kept:
        return self._sync.store_runs(due)

    def _release(self, over: Sequence[Watched], now: float) -> None:
        for watched in over:
            for file in watched.files:
                self._unreadable.pop(file.path, None)
            if watched in self._closed:
                self._closed.remove(watched)
            elif start := self._tracked.pop(watched.id).job.runs[-1].started_at:
                self._done[watched.id] = start

    def _facts(self) -> tuple[dict[str, Any], dict[bytes, Ledger], set[str]]:
        tracked = {it.watched.key: {"job": it.job, "after": it.after} for it in self._tracked.values()}
        facts = {"tracked": tracked, "done": self._done, "runs": [it.runs for it in self._jobs()]}
        return msgspec.to_builtins(facts), {}, set()

    def _resume(self) -> None:
        if not (facts := self._saved_facts()):
            return
        if "tracked" not in facts:
            raise _core.Error("that --state is of a collector that follows paths; give this one its own")
        self._is_first_survey, self._done = False, msgspec.convert(facts["done"], dict[str, datetime])
        saved = {ledger.id: (location, ledger, file) for location, ledger, file in self._checkpoint.files()}
        for job, runs in zip(facts["jobs"], facts["runs"], strict=True):
            watched = Watched(job["key"], job["id"], [], msgspec.convert(job["memory"], Memory))
            watched.runs = msgspec.convert(runs, Watched.RUNS)
            own = facts["tracked"].get(job["key"]) if not watched.memory.is_closed else None
            scheduled = own and msgspec.convert(own["job"], ScheduledJob)
            watched.files += self._resumed([saved[it] for it in job["files"] if it in saved], scheduled)
            if own and scheduled:
                watched.shares_logs = not logs.has_own_name(scheduled)
                self._tracked[watched.id] = _Tracked(
                    scheduled, watched, msgspec.convert(own["after"], datetime | None)
                )
            else:
                self._closed.append(watched)

    def _resumed(
        self, saved: list[tuple[bytes, Ledger, Followed | None]], job: ScheduledJob | None
    ) -> Iterator[Followed]:
        """A file whose scan was not saved is read again, and its ledger keeps that from counting twice."""
        found = {it.location: it for it in logs.find(job)} if job and not all(it[2] for it in saved) else {}
        for location, ledger, file in saved:
            if file:
                yield file
            elif location in found:
                yield Followed.new(found.pop(location), ledger, self._engine.catalogue)
