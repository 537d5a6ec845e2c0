"""Raises the counters, each time by what the files' ledgers show has not been counted yet.

An attempt is noted in the ledger of every file of its job, so it stays counted however the files are later
grouped, forgotten or read again.
"""

from __future__ import annotations

from ddptrace.collector.followed import Followed
from ddptrace.collector.watched import Watched
from ddptrace.metrics.status import Counters
from ddptrace.model import Report

_FAMILIES = {"calls": "collectives", "bytes": "collective_bytes", "warnings": "nccl_warnings"}
_PASSED_OVER = -1.0


def count_lines(file: Followed, counters: Counters) -> bool:
    """Returns whether the file shows new progress."""
    totals, counted, steps = file.tail.totals(), file.ledger.counted, file.tail.steps()
    found = {
        (name, label): total for part, name in _FAMILIES.items() for label, total in totals[part].items()
    }
    has_moved, file.steps = steps > file.steps, steps
    for (name, label), total in (found | {("torn_lines", ""): totals["torn_lines"]}).items():
        if (more := total - counted.get(key := f"{name} {label}", 0)) > 0:
            counted[key] = total
            counters.add(name, label, more)
    calls = sum(totals["calls"].values())
    has_moved, file.calls = has_moved or calls > file.calls, calls
    return has_moved


def calls(watched: Watched) -> int:
    return sum(file.calls for file in watched.files)


def is_counted(watched: Watched, attempt: int) -> bool:
    return any(str(attempt) in ledger.incidents for ledger in watched.ledgers)


def _note(watched: Watched, attempt: int, lost: float) -> None:
    for ledger in watched.ledgers:
        ledger.incidents[str(attempt)] = lost


def _failures(watched: Watched) -> list[Report]:
    attempts = [*watched.report.earlier_attempts, watched.report] if watched.report else []
    return [it for it in attempts if it.state == "failed"]


def pass_over_history(watched: Watched) -> None:
    """What was over before the collector first saw it is no incident. A job that hangs is not over."""
    if all(ledger.is_history for ledger in watched.ledgers):
        watched.memory.is_silent = watched.has_ended
        for report in _failures(watched):
            if (report is not watched.report or watched.has_ended) and not is_counted(
                watched, report.attempt
            ):
                _note(watched, report.attempt, _PASSED_OVER)
    for ledger in watched.ledgers:
        ledger.is_history = False
    attempt = str(watched.memory.attempt)
    if watched.has_failed:
        watched.memory.is_silent = any(it.incidents.get(attempt) == _PASSED_OVER for it in watched.ledgers)


def retract(watched: Watched) -> bool:
    """A job that has outlived its verdict can fail anew. Returns whether that verdict had been counted."""
    noted = (
        []
        if watched.has_failed
        else [it.incidents.pop(str(watched.memory.attempt), None) for it in watched.ledgers]
    )
    return any(it is not None for it in noted)


def count_incidents(watched: Watched, is_settled: bool, counters: Counters) -> list[Report]:
    """Returns the attempts that are newly counted. An earlier attempt has settled by definition."""
    settled = [it for it in _failures(watched) if is_settled or it is not watched.report]
    news = [it for it in settled if not is_counted(watched, it.attempt)]
    for report in news:
        counters.add("incidents", report.verdict.cause, 1)
        _note(watched, report.attempt, 0)
    return news


def count_losses(watched: Watched, lost: list[float], counters: Counters) -> None:
    """A hang is counted long before the timeout that shows what it cost."""
    for report in _failures(watched):
        noted = [
            it for ledger in watched.ledgers if (it := ledger.incidents.get(str(report.attempt))) is not None
        ]
        if (
            noted
            and _PASSED_OVER not in noted
            and report.attempt < len(lost)
            and lost[report.attempt] > max(noted)
        ):
            counters.add("lost_gpu_seconds", report.verdict.cause, lost[report.attempt] - max(noted))
            _note(watched, report.attempt, lost[report.attempt])
