"""One job that is being watched: its latest verdict, and whether that has settled."""

from __future__ import annotations

import re
import time
from dataclasses import dataclass, field, replace
from datetime import datetime, timezone

from ddptrace import _core
from ddptrace.collector.aftermath import Aftermath
from ddptrace.collector.followed import Followed, Ledger
from ddptrace.collector.pace import Pace
from ddptrace.collector.settings import Settings
from ddptrace.collector.snapshot import Snapshot, in_order
from ddptrace.diagnosis import lags, scheduler
from ddptrace.diagnosis.engine import Engine
from ddptrace.diagnosis.reports import diagnose
from ddptrace.diagnosis.scheduled import Reading
from ddptrace.jobs.grouping import Job
from ddptrace.metrics.status import Laggard
from ddptrace.model import Allocation, Report
from ddptrace.timeline import pauses
from ddptrace.timeline.attempt_log import AttemptLog
from ddptrace.wording.terms import State

# Some signs, such as a repeat of a known line, change nothing that a quick look sees.
_REVIEW_SECONDS = 120
# An error that the program may have caught must stand this many times as long.
_CAUGHT_FACTOR = 6
# A job with more ranks takes long to diagnose, and so waits this many times as long before the next.
_WIDE, _REST = 1024, 4
_NAN = re.compile(r"(?i)(loss|norm)\W{0,4}(nan|inf)\b")
_FULL_BAR = re.compile(r"100%\|[^|]*\| *(\d+)/\1\b")


@dataclass
class Memory:
    """What a restart cannot learn again from the logs."""

    pace: Pace = field(default_factory=Pace)
    changed_at: float = 0
    failed_at: float | None = None
    """When the current attempt's failure was first seen."""
    attempt: int = 0
    is_stored: bool = False
    is_closed: bool = False
    """Whether a new attempt has overwritten its logs."""
    is_silent: bool = False
    """Whether it was over before the collector first saw it."""
    has_afterword: bool = False
    """Whether lines have followed its stored verdict and left it as it was. They are stored once it is over."""
    ledger: Ledger | None = None
    """Where a scheduler gave the job, its incidents are noted here, since it may have no file."""


class Watched:
    AT_ONCE = 3
    """The urgency of a diagnosis that waits for no other."""
    RUNS = list[Allocation]

    def __init__(self, key: str, job_id: str, files: list[Followed], memory: Memory) -> None:
        self.key, self.id, self.files, self.memory = key, job_id, files, memory
        self.report: Report | None = None
        self.runs: list[Allocation] = []
        """Those of the scheduler's that it covers."""
        self.shares_logs = False
        """Whether other jobs may write to the same paths."""
        self.is_confirmed = False
        """Whether the scheduler has answered lately."""
        self.pause: str | None = None
        """The long task that its log has announced since its last step."""
        self.lag = 0
        self.laggards: list[Laggard] = []
        self.has_ended = False
        """Whether its logs show that its processes are going or gone."""
        self.is_retracted = False
        """Whether the store holds a failure that the job has since outlived."""
        self._may_be_caught = False
        self.reviewed_at = 0.0
        self.is_reviewed = False
        """Whether `report` covers every byte that has been read."""
        self._starts: dict[Followed, int] = {}
        self._signs: object = None
        self._reviewed_signs: tuple[object, object] = (None, None)
        self._divergence: object = None
        self._calls: object = None
        self._rests_until = 0.0
        self._aftermath: Aftermath | None = None

    @property
    def is_behind(self) -> bool:
        return any(file.behind and file.doubted is None for file in self.files)

    @property
    def has_failed(self) -> bool:
        return self.report is not None and self.report.state == "failed"

    @property
    def is_in_aftermath(self) -> bool:
        """Whether it is wide, has surely failed, and is stored so."""
        return self._aftermath is not None and self.memory.is_stored

    @property
    def ledgers(self) -> list[Ledger]:
        """Those that note its incidents."""
        return [self.memory.ledger] if self.memory.ledger else [it.ledger for it in self.files]

    @property
    def is_allocated(self) -> bool:
        """Whether it held its nodes when the scheduler last spoke of it."""
        return any(it.state and not it.has_ended for it in self.runs[-1:])

    @property
    def is_known_to_run(self) -> bool:
        return self.is_confirmed and any(it.state == "RUNNING" for it in self.runs[-1:])

    def take_runs(self, runs: list[Allocation], now: float, *, is_new_run: bool) -> None:
        memory, was_suspended = self.memory, any(it.state == "SUSPENDED" for it in self.runs[-1:])
        self.runs, self.is_reviewed, self._aftermath, self._reviewed_signs = runs, False, None, (None, None)
        memory.is_stored, memory.changed_at = False, now
        if is_new_run:
            memory.pace = Pace()
        elif was_suspended and memory.pace.last_progress:
            memory.pace.note(now, was_watched=False)

    def close(self) -> None:
        """A new attempt has overwritten its logs."""
        self.memory.is_closed, self.memory.is_stored, self.is_reviewed = True, False, False
        for file in self.files:
            file.behind = 0

    def diagnosed(self, engine: Engine, settings: Settings) -> Reading:
        scan, job = self.job(engine)
        diagnosis, pace = (
            diagnose(scan, job, engine.zone, runs=self.runs, is_shared=self.shares_logs),
            self.memory.pace,
        )
        report, span = diagnosis.report, diagnosis.spans[-1]
        end = report.allocation and report.allocation.ended_at
        is_stopped = report.verdict.cause == "scheduler_kill" and not report.verdict.culprits
        is_stopped &= any(it.state != "NODE_FAIL" for it in self.runs[-1:])
        if end and is_stopped and pace.last_progress and not span.last_progress_at:
            # Its lines have no times, but the collector saw when they came.
            span = replace(
                span, last_progress_at=min(datetime.fromtimestamp(pace.last_progress, timezone.utc), end)
            )
            pause = pauses.announced(diagnosis.attempts[-1].log, diagnosis.attempts[-1].training)
            if pace.usual_gap and pace.is_stalled(end.timestamp(), _least_stall(pause, settings)):
                verdict = scheduler.stall(report, end.timestamp() - pace.last_progress)
                report = replace(report, state="failed", verdict=verdict)
            diagnosis = diagnosis._replace(report=report, spans=[*diagnosis.spans[:-1], span])
        return Reading(scan, job, diagnosis)

    def job(self, engine: Engine) -> tuple[Snapshot, Job]:
        scan = Snapshot(self.files, engine)
        return scan, engine.job(scan.sources, self.id, self.key)

    def look(self, engine: Engine) -> None:
        """The cheap part of a poll, all of it in the core."""
        files, found = in_order(self.files)
        self._signs = shapes = [file.tail.shape() for file in files]
        self.is_reviewed = False
        calls = [
            (it, it.calls, shape[:2], self._starts.get(it)) for it, shape in zip(files, shapes, strict=True)
        ]
        if calls == self._calls and not any(file.tail.wants_trim() for file in files):
            return
        seen = _core.Tail.look(
            engine.runner,
            [file.tail for file in files],
            engine.catalogue.core,
            starts=[self._starts.get(file, 0) for file in files],
            continued=[number for number, it in enumerate(found) if it.continues],
        )
        self.lag, self._divergence = seen["lag"], seen["divergence"]
        self._calls = calls

    def take_news(self, grown: list[Followed]) -> bool:
        """Notes that these files have grown, and returns whether that could change its verdict."""
        if self._aftermath is None:
            self.memory.is_stored = False
            return True
        self.memory.has_afterword = True
        return not self.is_reviewed or self._aftermath.is_upset_by(grown)

    def urgency(self, now: float, settings: Settings) -> int:
        """How soon it needs a full diagnosis: 0 for not yet."""
        if self.is_reviewed or self.is_behind:
            return 0
        signs, divergence = self._reviewed_signs
        if self.report is None or self._divergence != divergence or self.memory.is_closed:
            return self.AT_ONCE
        if now < self._rests_until:
            return 0
        if self._signs != signs or self.has_failed:
            return 2
        patience = settings.settle if self._shows_new_nan() else _REVIEW_SECONDS
        return int(self.is_quiet(now, settings) or now - self.reviewed_at >= patience)

    def _shows_new_nan(self) -> bool:
        is_known = self.report and any(
            it.kind == "nan_loss" and not it.is_over for it in self.report.findings
        )
        return not is_known and any(_NAN.search(it.tail.last_line()) for it in self.files if it.steps)

    def review(self, engine: Engine, settings: Settings, now: float) -> None:
        began, memory = time.monotonic(), self.memory
        scan, _, diagnosis = self.diagnosed(engine, settings)
        before = self.report and _gist(self.report)
        evidence, self.report = diagnosis.attempts[-1], diagnosis.report
        log = evidence.log
        runs = {run.source.number: run.start for run in reversed(log.attempt.runs)}
        self._starts = {
            file: runs.get(number, scan.sources[number].lines + 1)
            for number, file in enumerate(in_order(self.files)[0])
        }
        self.laggards = _laggards(log)
        standing, latest = evidence.standing, sorted(self.files, key=lambda it: it.ledger.state[1])[-1:]
        # Without a scheduler's word, a full bar is the only sign of many a job's end.
        is_full = not (self.laggards or self.is_allocated) and any(
            _FULL_BAR.search(it.tail.last_line()) for it in latest
        )
        self.pause = pauses.announced(log, evidence.training)
        self._may_be_caught = (
            standing.has_failed and not standing.is_certain and self.report.verdict.confidence != "high"
        ) and not any(it.has_ended for it in self.runs[-1:])
        self.has_ended = (
            self.report.state in ("finished", "cancelled")
            or (self.has_failed and standing.has_failed)
            or bool(log.find("exit_notice"))
            or is_full
            or (bool(self.runs) and not self.is_allocated)
        )
        if self.report.attempt != memory.attempt:
            memory.attempt, memory.failed_at, memory.is_silent = self.report.attempt, None, False
        memory.failed_at = (memory.failed_at or now) if self.has_failed else None
        self.reviewed_at, self.is_reviewed = now, True
        self._reviewed_signs = self._signs, self._divergence
        is_wide = log.roster.seen > _WIDE
        is_final = is_wide and self.has_failed and standing.is_certain
        self._aftermath = Aftermath(self.files, self.report) if is_final else None
        if memory.has_afterword and (not is_final or _gist(self.report) != before):
            memory.is_stored = False
        self._rests_until = now + is_wide * min(_REST * (time.monotonic() - began), _REVIEW_SECONDS)

    def is_quiet(self, now: float, settings: Settings) -> bool:
        """A caught error looks like the end until the next step, so a slow job gets longer."""
        patience = max(settings.settle / 2, min(2 * self.memory.pace.usual_gap, settings.stall_after))
        return now - self.memory.changed_at >= patience

    def is_settled(self, now: float, settings: Settings) -> bool:
        """Ranks write their last lines late, so an early verdict is provisional."""
        memory = self.memory
        if memory.failed_at is None or memory.is_closed or memory.is_silent:
            return self.has_failed
        waited = (now - memory.failed_at) / (_CAUGHT_FACTOR if self._may_be_caught else 1)
        longest = 4 * max(settings.settle, min(memory.pace.usual_gap, settings.stall_after))
        return waited >= longest or (waited >= settings.settle and self.is_quiet(now, settings))

    def state(self, now: float, settings: Settings) -> State:
        if self.report and self.report.state in ("failed", "cancelled", "finished"):
            return self.report.state
        if self.has_ended and self.is_quiet(now, settings) and not self.is_known_to_run:
            return "unknown"
        pace = self.memory.pace
        # A few bars at start-up do not show that the job's later steps are in a form that is recognised.
        is_talking = now - self.memory.changed_at <= settings.stall_after
        is_blind = self.is_behind or all(file.is_sealed for file in self.files)
        is_blind |= is_talking and not pace.usual_gap and not any(file.calls for file in self.files)
        # A job that is suspended or being ended is not expected to move.
        is_blind |= any(it.state not in ("RUNNING", None) for it in self.runs[-1:])
        return (
            "stalled"
            if not is_blind and pace.is_stalled(now, _least_stall(self.pause, settings))
            else "running"
        )


def _least_stall(pause: str | None, settings: Settings) -> float:
    return max(settings.stall_after, settings.pause_up_to if pause else 0)


def _gist(report: Report) -> object:
    return report.attempt, report.state, report.verdict.cause, report.verdict.culprits, report.verdict.summary


def _laggards(log: AttemptLog) -> list[Laggard]:
    """The ranks that are behind and wait for nobody, or else all that are behind."""
    graph = lags.graph(log)
    calls = {rank: lag.calls for lag in sorted(graph.needs, key=lambda it: it.calls) for rank in lag.behind}
    chosen = [Laggard(it.rank, it.host, calls[it]) for it in graph.awaited or calls]
    return sorted(chosen, key=lambda it: (-it.calls, it.rank or 0))
