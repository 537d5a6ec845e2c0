"""One poll: find, read, group, judge, store, count, save."""

from __future__ import annotations

import os
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict

import msgspec

from ddptrace.collector import counting
from ddptrace.collector.checkpoint import Checkpoint
from ddptrace.collector.files import Changes, Files, is_archive
from ddptrace.collector.followed import Followed, Ledger
from ddptrace.collector.registry import JobRegistry
from ddptrace.collector.settings import Settings
from ddptrace.collector.store_sync import StoreSync
from ddptrace.collector.watched import Memory, Watched
from ddptrace.diagnosis.engine import Engine
from ddptrace.errors import Error
from ddptrace.inputs import search
from ddptrace.inputs.files import Input
from ddptrace.metrics.status import Counters, Health, JobStatus, Status
from ddptrace.store import layout
from ddptrace.store.writer import BusyError
from ddptrace.wording.messages import Messages

# A search of a very large folder, or a storm of diagnoses, may take no more than this share of the time.
_SEARCH_SHARE = 0.1
_REVIEW_SHARE = 0.15
_FINISHED_SECONDS = 300


class Collector:
    def __init__(self, engine: Engine, settings: Settings, tell: Callable[[str, str], None]) -> None:
        """`tell` takes the kind and the text of a message for the operator."""
        self._engine, self._settings, self._tell = engine, settings, tell
        self._sync = StoreSync(engine, settings)
        self._state = settings.state or self._sync.root / "collector"
        self._checkpoint = Checkpoint(self._state, engine.catalogue)
        self._files, self._jobs = Files(engine.catalogue), JobRegistry(engine)
        self._counters, self._errors = Counters(), Counter[str]()
        self._found: list[Input] = []
        self._search_errors: list[str] = []
        self._told: set[str] = set()
        self._found_at = self._next_search = self._next_save = 0.0
        self._polled_at: float | None = None
        self._unsaved: set[Followed] = set()
        self._unlooked: set[Watched] = set()
        self._rested: dict[bytes, Ledger] = {}
        """Ledgers that have been put to rest since the last save."""
        self._is_first_start = True
        self._resume()
        for note in self._sync.notes:
            tell("note", note)
        for signature in engine.catalogue.signatures:
            if "NCCL WARN" in signature.example:
                self._counters.add("nccl_warnings", signature.id, 0)

    def poll(self, now: float) -> Status:
        began, changes = time.monotonic(), Changes()
        self._read(now, changes)
        self._group(now, changes)
        self._judge(now)
        self._settle(now)
        if now >= self._next_save:
            self.save([it for it in self._unsaved if not self._is_afterword(it)])
            self._next_save = now + self._settings.checkpoint_every
        self._polled_at, self._is_first_start = now, False
        return self._status(now, time.monotonic() - began)

    @property
    def is_behind(self) -> bool:
        return any(it.is_behind for it in self._jobs.all())

    def close(self) -> None:
        try:
            self.save(list(self._unsaved))
        finally:
            self._checkpoint.close()
            self._sync.close()

    def _is_afterword(self, file: Followed) -> bool:
        """A wide job's scan is dear to save, and a restart can read these few lines again."""
        watched = self._jobs.owner(file)
        return bool(
            watched and watched.is_in_aftermath and watched.memory.has_afterword and not file.is_sealed
        )

    def _read(self, now: float, changes: Changes) -> None:
        files = self._files
        displaced = files.read(sorted(files.followed.values(), key=lambda it: not it.behind), changes)
        if displaced or now >= self._next_search:
            self._search(now)
        files.trace(displaced, self._found, changes)
        self._unsaved.update(displaced)
        for file in changes.overwritten:
            watched = self._jobs.owner(file)
            if watched and (
                self._jobs.is_telling(file) or not any(map(self._jobs.is_telling, watched.files))
            ):
                self._close(watched)
        for file in changes.grown:
            if file.kind != "text" and not file.tail.mark()[0] and is_archive(file.input):
                # At first sight it was too short to show that.
                file.kind = "binary"
                self._sync.backfill([file.input.refreshed()])
        if displaced or self._found_at == now:
            self._admit(list(files.newcomers(self._found, now)), now)
        files.read([it for it in files.followed.values() if it.ledger.state[0] < 0], changes)

    def _search(self, now: float) -> None:
        began, messages = time.monotonic(), Messages()
        root = self._sync.root
        own = (*layout.own_paths(root), *self._checkpoint.own_paths())
        found = search.find(
            self._settings.paths, messages, siblings=self._engine.options.siblings, may_be_empty=True
        )
        self._found = search.beside_store(found, root, own, told := Messages())
        self._found_at, self._search_errors = now, messages.errors
        for message in [*messages.warnings, *told.warnings]:
            self._tell_once("warning", message)
        self._next_search = now + (time.monotonic() - began) / _SEARCH_SHARE - self._settings.poll
        # A mount that has gone away looks like an empty folder, and its files must not count anew on return.
        if found and not messages.errors:
            self._files.forget_vanished({it.location for it in found})
        elif not found and self._polled_at is None:
            self._tell("note", f"no file is at {', '.join(self._settings.paths)} yet")

    def _admit(self, newcomers: list[Input], now: float) -> None:
        old = []
        fresh = self._files.without_renamed(newcomers)
        archived = {it.location for it in newcomers} - {it.location for it in fresh}
        self._rested |= {path: self._files.dormant[path] for path in archived}
        for found in fresh:
            is_old = found.state and now - found.state[1] / 1e9 > self._settings.forget_after
            if found.state and (is_old or is_archive(found)):
                old.append(found)
                self._files.pass_over(found, found.state)
            else:
                self._files.follow(found, is_history=self._is_first_start)
        if old:
            self._sync.backfill(old)

    def _close(self, watched: Watched) -> None:
        """A requeue has overwritten one of its logs. Those that it has not touched stay with the old attempt."""
        self._jobs.remove(watched)
        watched.memory.is_closed, watched.memory.is_stored, watched.is_reviewed = True, False, False
        for file in watched.files:
            ledger = self._files.put_to_rest(file)
            self._rested |= {file.location: ledger} if ledger else {}
            file.behind = 0
        self._jobs.add(watched)
        self._next_save = 0
        self._unsaved.update(watched.files)

    def _group(self, now: float, changes: Changes) -> None:
        changed = self._jobs.regroup(self._files.all(), changes.grown)
        with self._surviving("store"):
            backfills = list(self._sync.finished_backfills())
            for backfill in backfills:
                for message in backfill.result().errors:
                    self._complain("read", message)
            if backfills:
                changed = [it.job(self._engine)[1] for it in self._jobs.jobs.values()]
            if changed and self._wake(self._sync.mates(changed), changes):
                self._jobs.regroup(self._files.all(), changes.grown)
        self._counters.add("read_bytes", "", changes.bytes_read)
        self._unsaved.update(changes.grown)
        grown, moved = defaultdict[Watched, list[Followed]](list), set[Followed]()
        for file in dict.fromkeys(changes.grown):
            if file.is_own_output:
                continue
            # A copy's lines are noted in its ledger, but were counted with the original's.
            has_moved = counting.count_lines(
                file, Counters() if file in self._jobs.copies else self._counters
            )
            if watched := self._jobs.owner(file):
                grown[watched].append(file)
                if has_moved:
                    moved.add(file)
                changed_at = min(file.ledger.state[1] / 1e9, now) if self._is_first_look(file) else now
                watched.memory.changed_at = max(watched.memory.changed_at, changed_at)
        news = [watched for watched, files in grown.items() if watched.take_news(files)]
        for watched in news:
            if files := moved.intersection(grown[watched]):
                is_seen = not any(map(self._is_first_look, files))
                watched.memory.pace.note(watched.memory.changed_at, was_watched=is_seen)
                watched.memory.is_silent &= not is_seen
        self._unlooked |= {*news, *(it for it in self._jobs.all() if it.report is None)}

    def _is_first_look(self, file: Followed) -> bool:
        """Then its time of change is all that says when it was written. Otherwise the writer's clock is not needed."""
        return self._polled_at is None or file.born_ns == file.ledger.state[1]

    def _wake(self, mates: Sequence[Input], changes: Changes) -> bool:
        labels = {it.location: it for it in self._found} if mates else {}
        asleep = {
            it.location: labels.get(it.location, it)
            for it in mates
            if it.location not in self._files.followed
        }
        # The stored job that a closed attempt is about to complete is no mate of the next one.
        for file in (file for watched in self._jobs.closed for file in watched.files):
            asleep.pop(file.location, None)
        for found in asleep.values():
            self._files.follow(found, is_history=True)
        self._files.read([self._files.followed[path] for path in asleep], changes)
        return bool(asleep)

    def _judge(self, now: float) -> None:
        self._unlooked.intersection_update(self._jobs.all())
        for watched in [it for it in self._unlooked if not it.is_behind]:
            self._unlooked.remove(watched)
            with self._surviving("diagnosis"):
                watched.look(self._engine)
        deadline = time.monotonic() + _REVIEW_SHARE * self._settings.poll
        urgencies = {it: it.urgency(now, self._settings) for it in self._jobs.all()}
        for watched in sorted(
            filter(urgencies.get, urgencies), key=lambda it: (-urgencies[it], it.reviewed_at)
        ):
            if urgencies[watched] < Watched.AT_ONCE and time.monotonic() > deadline:
                break
            with self._surviving("diagnosis"):
                watched.review(self._engine, now)
                counting.pass_over_history(watched)
                watched.is_retracted |= counting.retract(watched)

    def _settle(self, now: float) -> None:
        settings, jobs = (
            self._settings,
            [
                it
                for it in self._jobs.all()
                if it.report and not it.is_behind and (it.is_reviewed or not it.memory.is_closed)
            ],
        )
        news = []
        for watched in jobs:
            for report in counting.count_incidents(
                watched, watched.is_settled(now, settings), self._counters
            ):
                self._tell(
                    "incident", f"job {report.job_id}: {report.verdict.cause}: {report.verdict.summary}"
                )
                news.append(watched)
                watched.memory.is_stored = False
        for watched in (it for it in jobs if it.memory.has_afterword and self._is_over(it, now)):
            watched.memory.is_stored = watched.memory.has_afterword = False
        due = [it for it in jobs if not it.memory.is_stored and (it in news or self._is_due(it, now))]
        # A job's attempts are stored in order, and one at a time.
        firsts = {it.key: it for it in reversed([*self._jobs.closed, *due])}
        if due := [it for it in due if firsts[it.key] is it]:
            with self._surviving("store"):
                self._store(due)
        over = [it for it in jobs if it.memory.is_stored and self._is_over(it, now)]
        for watched in over:
            self._jobs.remove(watched)
        strays = [it for it in self._files.all() if not self._jobs.owner(it) and self._is_idle(it, now)]
        for file in [*strays, *(file for watched in over for file in watched.files)]:
            if ledger := self._files.put_to_rest(file):
                self._rested[file.location] = ledger
        if news or due or over:
            # What is counted must be on disk before a scrape can see it.
            self.save([file for watched in [*news, *due] for file in watched.files if file in self._unsaved])
        with self._surviving("store"):
            self._sync.survey(now)

    def _is_due(self, watched: Watched, now: float) -> bool:
        settings = self._settings
        has_stopped = (
            watched.is_reviewed
            and watched.is_quiet(now, settings)
            and (watched.is_settled(now, settings) if watched.has_failed else watched.has_ended)
        )
        return has_stopped or watched.is_retracted or watched.memory.is_silent or self._is_over(watched, now)

    def _is_over(self, watched: Watched, now: float) -> bool:
        memory, longest = watched.memory, self._settings.forget_after
        is_done = watched.has_ended and not watched.has_failed
        patience = min(longest, _FINISHED_SECONDS) if is_done or memory.is_silent else longest
        return memory.is_closed or now - memory.changed_at > patience

    def _is_idle(self, file: Followed, now: float) -> bool:
        return not file.behind and now - file.ledger.state[1] / 1e9 > self._settings.forget_after

    def _store(self, due: list[Watched]) -> None:
        try:
            kept = self._sync.store(due, {file.location for file in self._files.all()})
        except BusyError:
            return
        for watched, lost in kept.lost_gpu_seconds.items():
            watched.memory.is_stored, watched.is_retracted = True, False
            counting.count_losses(watched, lost, self._counters)
        for found in kept.missing:
            if found.location not in self._files.followed:
                self._files.follow(found, is_history=True)
        self._sync.publish(due, kept.keys)

    def _status(self, now: float, seconds: float) -> Status:
        files = self._files
        for path, cause in files.unreadable.items():
            self._complain("read", f"{path}: {cause}", is_counted=False)
        for message in self._search_errors:
            self._complain("read", message, is_counted=False)
        health = Health(
            last_success=now,
            poll_seconds=seconds,
            bytes_behind=sum(it.behind for it in files.followed.values()),
            followed_files=len(files.followed),
            unreadable_files=len(files.unreadable) + len(self._search_errors),
            backfilling=self._sync.is_busy,
            errors=dict(self._errors),
        )
        jobs = [self._job_status(it, now) for it in self._jobs.jobs.values()]
        return Status(self._counters.copy(), jobs, self._sync.hosts, health)

    def _job_status(self, watched: Watched, now: float) -> JobStatus:
        memory, report, state = watched.memory, watched.report, watched.state(now, self._settings)
        return JobStatus(
            watched.id,
            watched.key,
            state,
            report.verdict if report and watched.has_failed and not memory.is_silent else None,
            failed_at=memory.failed_at,
            is_settled=counting.is_counted(watched, memory.attempt),
            gpus=report.gpus if report else None,
            report=report,
            collectives=counting.calls(watched),
            lag=watched.lag,
            last_progress=memory.pace.last_progress,
            laggards=watched.laggards if state == "stalled" else [],
        )

    @contextmanager
    def _surviving(self, stage: str) -> Iterator[None]:
        """One job, or a full disk, must not end the watch over the rest."""
        try:
            yield
        except Exception as error:
            if os.environ.get("DDPTRACE_DEBUG"):
                raise
            self._complain(stage, str(error) if isinstance(error, Error) else f"{stage}: {error!r}")

    def _complain(self, stage: str, message: str, *, is_counted: bool = True) -> None:
        self._errors[stage] += is_counted
        self._tell_once("error", message)

    def _tell_once(self, kind: str, message: str) -> None:
        if message not in self._told:
            self._told = (self._told if len(self._told) < 10_000 else set()) | {message}
            self._tell(kind, message)

    def save(self, scans: Sequence[Followed]) -> None:
        jobs = self._jobs.all()
        live = {
            file.ledger.id: file for file in [*self._files.all(), *(it for job in jobs for it in job.files)]
        }
        facts = {
            "counters": self._counters.values,
            "jobs": [
                {
                    "key": it.key,
                    "id": it.id,
                    "files": [file.ledger.id for file in it.files],
                    "memory": asdict(it.memory),
                }
                for it in jobs
            ],
            "followed": [file.ledger.id for file in self._files.followed.values()],
            "deleted": [file.ledger.id for file in self._files.deleted],
        }
        ledgers = [*self._rested.items(), *((it.location, it.marked_ledger()) for it in live.values())]
        known = live.keys() | {ledger.id for ledger in self._files.dormant.values()}
        # The scan of a file that is still being caught up with has not been trimmed.
        scans = [it for it in scans if it.ledger.id in live and not it.behind]
        with self._surviving("checkpoint"):
            self._checkpoint.save(facts, ledgers, scans, live=set(live), known=known)
            self._unsaved = {it for it in self._unsaved.difference(scans) if it.ledger.id in live}
            self._rested = {}

    def _resume(self) -> None:
        facts, files, scanned = self._checkpoint.facts(), self._files, {}
        if not facts:
            return
        self._is_first_start, self._counters = False, Counters(facts["counters"])
        followed, deleted = set(facts["followed"]), set(facts["deleted"])
        in_jobs = {name for job in facts["jobs"] for name in job["files"]}
        for location, ledger, file in self._checkpoint.files():
            if file:
                scanned[ledger.id] = file
                files.deleted += [file] * (ledger.id in deleted)
                files.followed |= {file.location: file} if ledger.id in followed else {}
            elif ledger.id in followed or ledger.id not in in_jobs | deleted:
                ledger.state = (-1, 0) if ledger.id in followed else ledger.state
                files.dormant[location] = ledger
        for job in facts["jobs"]:
            if own := [scanned[name] for name in job["files"] if name in scanned]:
                self._jobs.add(Watched(job["key"], job["id"], own, msgspec.convert(job["memory"], Memory)))
