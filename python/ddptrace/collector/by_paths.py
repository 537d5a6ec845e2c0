"""The collector of whatever is at some paths. It works out which files are a job."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from ddptrace import _core
from ddptrace.collector import shards
from ddptrace.collector.files import Changes, Files, is_archive
from ddptrace.collector.followed import Followed, Ledger
from ddptrace.collector.loop import Collector
from ddptrace.collector.registry import JobRegistry
from ddptrace.collector.settings import Settings
from ddptrace.collector.store_sync import Kept
from ddptrace.collector.watched import Memory, Watched
from ddptrace.diagnosis.engine import Engine
from ddptrace.errors import Error
from ddptrace.inputs import search
from ddptrace.inputs.files import Input
from ddptrace.store import layout
from ddptrace.wording.messages import Messages

# A search of a very large folder may take no more than this share of the time.
_SEARCH_SHARE = 0.1


class PathCollector(Collector):
    def __init__(self, engine: Engine, settings: Settings, tell: Callable[[str, str], None]) -> None:
        super().__init__(engine, settings, tell, state="collector")
        self._paths, self._registry = Files(engine.catalogue), JobRegistry(engine)
        self._found: list[Input] = []
        self._search_errors: list[str] = []
        self._found_at = self._next_search = 0.0
        self._rested: dict[bytes, Ledger] = {}
        """Ledgers that have been put to rest since the last save."""
        self._backfilled: list[bytes] = []
        """Files whose ledgers are saved only once they are stored, so that a restart tries again."""
        self._is_first_start = True
        self._resume()

    def _jobs(self) -> list[Watched]:
        return self._registry.all()

    def _files(self) -> list[Followed]:
        return self._paths.all()

    def _problems(self) -> list[str]:
        return [*(f"{path}: {cause}" for path, cause in self._paths.unreadable.items()), *self._search_errors]

    def _read(self, now: float) -> None:
        changes = Changes()
        self._follow(now, changes)
        self._group(changes)
        self._note_growth(changes, self._registry.owner, now, self._registry.copies)
        self._is_first_start = False

    def _follow(self, now: float, changes: Changes) -> None:
        files = self._paths
        ended = {
            it: it.ledger.state
            for job in self._jobs()
            if job.has_failed and job.has_ended
            for it in job.files
        }
        displaced = self._read_followed(changes)
        rewritten = [it for it, state in ended.items() if self._is_rewritten(it, state)]
        changes.overwritten += rewritten
        if displaced or rewritten or now >= self._next_search:
            self._search(now)
        files.trace(displaced, self._found, changes)
        self._unsaved.update(displaced)
        for file in changes.overwritten:
            watched = self._registry.owner(file)
            if watched and (
                self._registry.is_telling(file) or not any(map(self._registry.is_telling, watched.files))
            ):
                self._close(watched)
                # Its next text is a new run's, even if it is the very same.
                files.dormant[file.location] = self._rested[file.location] = Ledger(
                    state=(-1, 0), is_rerun=True
                )
        for file in changes.grown:
            if (file.kind != "text" or file.problem) and not file.tail.mark()[0] and is_archive(file.input):
                # At first sight it was too short to show that.
                file.kind, file.problem, file.tail = "binary", None, _core.Tail(self._engine.catalogue.core)
                files.unreadable.pop(file.path, None)
                self._sync.backfill([file.input.refreshed()])
        if displaced or self._found_at == now:
            self._admit(list(files.newcomers(self._found, now, self._is_spooled)), now)
        files.read([it for it in files.followed.values() if it.ledger.state[0] < 0], changes)

    def _read_followed(self, changes: Changes) -> list[Followed]:
        """Returns those whose text is no longer where it was."""
        return self._paths.read(self._paths.followed.values(), changes)

    def _is_spooled(self, location: bytes) -> bool:
        """Whether the collector itself writes it."""
        return False

    def _is_rewritten(self, file: Followed, before: tuple[int, int]) -> bool:
        """A requeue between two polls may leave the same text. One with times or pids in it was only touched."""
        size, changed_ns = file.ledger.state
        if (
            size != before[0]
            or self._is_spooled(file.location)
            or changed_ns - before[1] < self._settings.settle * 1e9
        ):
            return False
        source = self._registry.source(file)
        return source.is_telling and not source.is_distinctive

    def _find(self, messages: Messages) -> list[Input]:
        root, shard = self._sync.root, self._settings.shard
        own = (*layout.own_paths(root), *self._checkpoint.own_paths())
        found = search.find(
            self._settings.paths, messages, siblings=self._engine.options.siblings, may_be_empty=True
        )
        found = search.beside_store(found, root, own, told := Messages())
        messages.warnings += told.warnings
        return [it for it in found if shard.total == 1 or shard.takes(shards.job_of(self._engine.name(it)))]

    def _search(self, now: float) -> None:
        began, messages = time.monotonic(), Messages()
        found = self._found = self._find(messages)
        self._found_at, self._search_errors = now, messages.errors
        for message in messages.warnings:
            self._tell_once("warning", message)
        self._next_search = now + (time.monotonic() - began) / _SEARCH_SHARE - self._settings.poll
        # A mount that has gone away looks like an empty folder, and its files must not count anew on return.
        if found and not messages.errors:
            self._paths.forget_vanished({it.location for it in found})
        elif not found and self._settings.paths and self._polled_at is None:
            self._tell("note", f"no file is at {', '.join(self._settings.paths)} yet")

    def _admit(self, newcomers: list[Input], now: float) -> None:
        old = []
        fresh = self._paths.without_renamed(newcomers)
        archived = {it.location for it in newcomers} - {it.location for it in fresh}
        self._rested |= {path: self._paths.dormant[path] for path in archived}
        for found in fresh:
            is_old = found.state and now - found.state[1] / 1e9 > self._settings.forget_after
            if found.state and (is_old or is_archive(found)):
                old.append(found)
                self._paths.pass_over(found, found.state)
            else:
                self._paths.follow(found, is_history=self._is_first_start)
        if old:
            self._sync.backfill(old)
            self._backfilled += [it.location for it in old]

    def _close(self, watched: Watched) -> None:
        """A requeue has overwritten one of its logs. Those that it has not touched stay with the old attempt."""
        self._registry.remove(watched)
        watched.close()
        for file in watched.files:
            ledger = self._paths.put_to_rest(file)
            self._rested |= {file.location: ledger} if ledger else {}
        self._registry.add(watched)
        self._next_save = 0
        self._unsaved.update(watched.files)

    def _group(self, changes: Changes) -> None:
        changed = self._registry.regroup(self._paths.all(), changes.grown)
        with self._surviving("store"):
            backfills = list(self._sync.finished_backfills())
            for backfill in backfills:
                for message in backfill.result().errors:
                    self._complain("read", message)
            if backfills and not self._sync.is_busy:
                dormant, self._next_save = self._paths.dormant, 0
                self._rested |= {path: dormant[path] for path in self._backfilled if path in dormant}
                self._backfilled.clear()
            if backfills:
                changed = [it.job(self._engine)[1] for it in self._registry.jobs.values()]
            if changed and self._wake(self._sync.mates(changed), changes):
                self._registry.regroup(self._paths.all(), changes.grown)

    def _wake(self, mates: Sequence[Input], changes: Changes) -> bool:
        labels = {it.location: it for it in self._found} if mates else {}
        asleep = {
            it.location: labels.get(it.location, it)
            for it in mates
            if it.location not in self._paths.followed and not is_archive(it)
        }
        # The stored job that a closed attempt is about to complete is no mate of the next one.
        for file in (file for watched in self._registry.closed for file in watched.files):
            asleep.pop(file.location, None)
        for found in asleep.values():
            self._paths.follow(found, is_history=True)
        self._paths.read([self._paths.followed[path] for path in asleep], changes)
        return bool(asleep)

    def _store(self, due: list[Watched]) -> Kept:
        kept = self._sync.store(due, {file.location for file in self._paths.all()})
        for found in kept.missing:
            if found.location not in self._paths.followed:
                self._paths.follow(found, is_history=True)
        return kept

    def _release(self, over: Sequence[Watched], now: float) -> None:
        for watched in over:
            self._registry.remove(watched)
        strays = [it for it in self._paths.all() if not self._registry.owner(it) and self._is_idle(it, now)]
        for file in [*strays, *(file for watched in over for file in watched.files)]:
            if ledger := self._paths.put_to_rest(file):
                self._rested[file.location] = ledger

    def _is_idle(self, file: Followed, now: float) -> bool:
        return not file.behind and now - file.ledger.state[1] / 1e9 > self._settings.forget_after

    def _facts(self) -> tuple[dict[str, Any], dict[bytes, Ledger], set[str]]:
        facts = {
            "followed": [file.ledger.id for file in self._paths.followed.values()],
            "deleted": [file.ledger.id for file in self._paths.deleted],
        }
        return facts, self._rested, {ledger.id for ledger in self._paths.dormant.values()}

    def _resume(self) -> None:
        facts, files, scanned = self._saved_facts(), self._paths, {}
        if not facts:
            return
        if "followed" not in facts:
            raise Error("that --state is of a collector that follows Slurm; give this one its own")
        self._is_first_start = False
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
                self._registry.add(
                    Watched(job["key"], job["id"], own, msgspec.convert(job["memory"], Memory))
                )
