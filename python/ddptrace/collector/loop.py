"""One poll: read, judge, store, count, save. A subclass knows where the jobs come from."""

from __future__ import annotations

import os
import time
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

from ddptrace.collector import counting
from ddptrace.collector.checkpoint import Checkpoint
from ddptrace.collector.files import Changes
from ddptrace.collector.followed import Followed, Ledger
from ddptrace.collector.settings import Settings
from ddptrace.collector.store_sync import Kept, StoreSync
from ddptrace.collector.watched import Watched
from ddptrace.diagnosis.engine import Engine
from ddptrace.errors import Error
from ddptrace.metrics.status import Counters, Health, JobStatus, Status
from ddptrace.store.writer import BusyError

# A storm of diagnoses may take no more than this share of the time.
_REVIEW_SHARE = 0.15
_FINISHED_SECONDS = 300


class Collector(ABC):
    def __init__(
        self, engine: Engine, settings: Settings, tell: Callable[[str, str], None], *, state: str
    ) -> None:
        """`tell` takes the kind and the text of a message for the operator. `state` is its default in the store."""
        self._engine, self._settings, self._tell = engine, settings, tell
        self._sync = StoreSync(engine, settings)
        self._state = settings.state or self._sync.root / settings.shard.folder(state)
        self._checkpoint = Checkpoint(self._state, engine.catalogue)
        self._counters, self._errors = Counters(), Counter[str]()
        self._told: set[str] = set()
        self._next_save = 0.0
        self._polled_at: float | None = None
        self._unsaved: set[Followed] = set()
        self._unlooked: set[Watched] = set()
        for note in self._sync.notes:
            tell("note", note)
        for signature in engine.catalogue.signatures:
            if "NCCL WARN" in signature.example:
                self._counters.add("nccl_warnings", signature.id, 0)

    @abstractmethod
    def _read(self, now: float) -> None:
        """Brings the jobs and their files up to date, and calls `_note_growth`."""

    @abstractmethod
    def _jobs(self) -> list[Watched]:
        """The closed ones come first."""

    @abstractmethod
    def _files(self) -> list[Followed]: ...

    @abstractmethod
    def _problems(self) -> list[str]:
        """What cannot be read at present."""

    @abstractmethod
    def _store(self, due: list[Watched]) -> Kept: ...

    @abstractmethod
    def _release(self, over: Sequence[Watched], now: float) -> None:
        """Stops watching them."""

    @abstractmethod
    def _facts(self) -> tuple[dict[str, Any], dict[bytes, Ledger], set[str]]:
        """What else to save: facts, ledgers that are emptied once saved, and the ids of other ledgers to keep."""

    def poll(self, now: float) -> Status:
        began = time.monotonic()
        self._read(now)
        self._judge(now)
        self._settle(now)
        if now >= self._next_save:
            # A wide job's scan is dear to save, and a restart can read its last few lines again.
            stored = [it for it in self._jobs() if it.is_in_aftermath and it.memory.has_afterword]
            self.save(
                list(self._unsaved - {file for it in stored for file in it.files if not file.is_sealed})
            )
            self._next_save = now + self._settings.checkpoint_every
        self._polled_at = now
        return self._status(now, time.monotonic() - began)

    @property
    def is_behind(self) -> bool:
        return any(it.is_behind for it in self._jobs())

    def close(self) -> None:
        try:
            self.save(list(self._unsaved))
        finally:
            self._checkpoint.close()
            self._sync.close()

    def _note_growth(
        self,
        changes: Changes,
        owner: Callable[[Followed], Watched | None],
        now: float,
        copies: Container[Followed] = (),
    ) -> None:
        self._counters.add("read_bytes", "", changes.bytes_read)
        self._unsaved.update(changes.grown)
        grown, moved = defaultdict[Watched, list[Followed]](list), set[Followed]()
        for file in dict.fromkeys(changes.grown):
            if file.is_own_output:
                continue
            # A copy's lines are noted in its ledger, but were counted with the original's.
            has_moved = counting.count_lines(file, Counters() if file in copies else self._counters)
            if watched := owner(file):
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
        self._unlooked |= {*news, *(it for it in self._jobs() if it.report is None)}

    def _is_first_look(self, file: Followed) -> bool:
        """Then its time of change is all that says when it was written. Otherwise the writer's clock is not needed."""
        return self._polled_at is None or file.born_ns == file.ledger.state[1]

    def _judge(self, now: float) -> None:
        self._unlooked.intersection_update(self._jobs())
        for watched in [it for it in self._unlooked if not it.is_behind]:
            self._unlooked.remove(watched)
            with self._surviving("diagnosis"):
                watched.look(self._engine)
        deadline = time.monotonic() + _REVIEW_SHARE * self._settings.poll
        urgencies = {it: it.urgency(now, self._settings) for it in self._jobs()}
        for watched in sorted(
            filter(urgencies.get, urgencies), key=lambda it: (-urgencies[it], it.reviewed_at)
        ):
            if urgencies[watched] < Watched.AT_ONCE and time.monotonic() > deadline:
                break
            with self._surviving("diagnosis"):
                watched.review(self._engine, self._settings, now)
                counting.pass_over_history(watched)
                watched.is_retracted |= counting.retract(watched)

    def _settle(self, now: float) -> None:
        settings, jobs = (
            self._settings,
            [
                it
                for it in self._jobs()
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
        firsts = {it.key: it for it in reversed([*(it for it in self._jobs() if it.memory.is_closed), *due])}
        if due := [it for it in due if firsts[it.key] is it]:
            with self._surviving("store"):
                self._keep(due)
        over = [it for it in jobs if it.memory.is_stored and self._is_over(it, now)]
        self._release(over, now)
        if news or due or over:
            # What is counted must be on disk before a scrape can see it.
            self.save([file for watched in [*news, *due] for file in watched.files if file in self._unsaved])
        # The hosts' figures are of the whole store, so only one of its collectors gives them.
        if settings.shard.number == 0:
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
        return memory.is_closed or (now - memory.changed_at > patience and not watched.is_allocated)

    def _keep(self, due: list[Watched]) -> None:
        try:
            kept = self._store(due)
        except BusyError:
            return
        for watched, lost in kept.lost_gpu_seconds.items():
            watched.memory.is_stored, watched.is_retracted = True, False
            counting.count_losses(watched, lost, self._counters)
        self._sync.publish(due, kept.keys)

    def _status(self, now: float, seconds: float) -> Status:
        files, problems = [it for it in self._files() if not it.is_sealed], self._problems()
        for message in problems:
            self._complain("read", message, is_counted=False)
        health = Health(
            last_success=now,
            poll_seconds=seconds,
            bytes_behind=sum(it.behind for it in files),
            followed_files=len(files),
            unreadable_files=len(problems),
            backfilling=self._sync.is_busy,
            errors=dict(self._errors),
        )
        jobs = [self._job_status(it, now) for it in self._jobs() if not it.memory.is_closed]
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
            is_allocated=watched.is_known_to_run,
            pause=watched.pause if state in ("running", "stalled") else None,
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

    def _saved_facts(self) -> dict[str, Any]:
        facts = self._checkpoint.facts()
        for name, own in facts.get("counters", {}).items():
            self._counters.values.setdefault(name, {}).update(own)
        return facts

    def save(self, scans: Sequence[Followed]) -> None:
        jobs, (facts, rested, dormant) = self._jobs(), self._facts()
        live = {file.ledger.id: file for file in [*self._files(), *(it for job in jobs for it in job.files)]}
        facts["counters"] = self._counters.values
        facts["jobs"] = [
            {
                "key": it.key,
                "id": it.id,
                "files": [own.ledger.id for own in it.files],
                "memory": asdict(it.memory),
            }
            for it in jobs
        ]
        ledgers = [*rested.items(), *((it.location, it.marked_ledger()) for it in live.values())]
        # The scan of a file that is still being caught up with has not been trimmed.
        scans = [it for it in scans if it.ledger.id in live and not it.behind]
        with self._surviving("checkpoint"):
            self._checkpoint.save(facts, ledgers, scans, live=set(live), known=live.keys() | dormant)
            self._unsaved = {it for it in self._unsaved.difference(scans) if it.ledger.id in live}
            rested.clear()
