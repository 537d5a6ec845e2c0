"""Sorts an attempt's events: which prove that it failed, which could be why, and which only follow."""

from __future__ import annotations

import re
from bisect import bisect_left, bisect_right
from collections import defaultdict

from ddptrace.catalogue import EXCEPTION, Signature
from ddptrace.diagnosis.case import Case
from ddptrace.jobs.claims import EXITS
from ddptrace.scan import Event

TIMEOUTS = ("watchdog-timeout", "watchdog-timeout-cut", "gloo-timeout", "desync-timeout", "unique-id-timeout")
_WAITING = (
    "barrier-absent",
    "dump-signal",
    "dump-observed",
    "desync-absent",
    "desync-never-joined",
    "watchdog-progress",
)
_FINAL = frozenset((*TIMEOUTS, *_WAITING, *EXITS, "child-failed", "watchdog-stuck"))

# What must follow an error for the job to have outlived it: if nothing says that it failed, and if something does.
_STEPS_AFTER = {False: 2, True: 20}
_LINES_AFTER = {False: 1000, True: 20_000}
# An exception that may have been caught is taken for the end only this close to the end of its file.
_LAST_LINES = 12
_TOP_LEVEL = re.compile(r" in (<module>|_run_module_as_main)$|/process\.py:\d+ in _bootstrap$")
_LAST_WORDS = re.compile(r"what\(\)|terminated with exception|async exception|NCCL WARN|traceback +:|Fatal")
_CONTROL_FLOW = re.compile(
    r"(\w+\.)*(StopIteration|Empty|KeyError|AttributeError|ImportError|TimeoutError|SystemExit)\b"
)


class Symptoms:
    def __init__(self, case: Case) -> None:
        self._case = case
        self._runs = {run.source.number: run for run in case.attempt.runs}
        self._chains: dict[tuple[int, str], list[Event]] = defaultdict(list)
        for chain in case.find(EXCEPTION.id):
            for name in set(chain.signatures):
                self._chains[chain.source, name].append(chain)
        self.successes = {
            it.source: it.last_line for it in case.find("success") if self._is_final_success(it)
        }
        """The line in each file that says that training is over."""

        events = [it for it in case.events if _is_symptom(it) and not self._is_superseded(it)]
        self._certain: dict[int, list[int]] = defaultdict(list)
        for event in filter(_proves_failure, events):
            self._certain[event.source].append(event.line)
        self.is_certain = bool(self._certain)
        events = [it for it in events if _proves_failure(it) or not self._is_outlived(it)]
        barriers = self._barriers(events)
        self.events = [it for it in events if not self._is_aftermath(it, barriers)]

        exceptions = [it for it in self.events if it.signature is EXCEPTION]
        self.unexplained = [it for it in exceptions if not self._is_explained(it)]
        """Tracebacks that no signature accounts for."""
        self.echoes = [it for it in self.events if it.signature.role == "echo"]
        self.causes = [it for it in self.events if it.signature.role == "cause" and self._is_possible(it)]
        self.has_failed = (
            self.is_certain
            or any(map(self.is_fatal, [*self.causes, *exceptions]))
            or any(map(self._ends_the_log, [*self.causes, *self.echoes, *self.find("horovod-missing")]))
        )

    def find(self, *signatures: str) -> list[Event]:
        return [event for event in self.events if event.signature.id in signatures]

    def traceback(self, event: Event) -> Event | None:
        """The traceback whose exception the event is."""
        if event.signature is EXCEPTION:
            return event
        chains = self._chains.get((event.source, event.signature.id), []) if event.context else []
        # A chain stands at its last exception, and a message goes on for a few lines after it.
        index = bisect_left(chains, event.line - _LAST_LINES, key=lambda chain: chain.line)
        return next((it for it in chains[index : index + 64] if it.origin.rank == event.origin.rank), None)

    def is_fatal(self, event: Event) -> bool:
        """Whether the event ends a process, rather than being something that a program caught and printed."""
        is_native = event.signature.fatal or (
            event.signature.role == "cause" and bool(_LAST_WORDS.search(event.text))
        )
        return is_native or self._is_uncaught(event)

    def _is_uncaught(self, event: Event) -> bool:
        chain = self.traceback(event)
        if chain is None:
            return False
        is_top_level = chain.context == "main" and bool(_TOP_LEVEL.search(chain.fields.get("entry", "")))
        return _proves_failure(chain) or (is_top_level and "type" in chain.fields)

    def _ends_the_log(self, event: Event) -> bool:
        """People paste the last lines of a traceback. But a caught error can also be the last line of stderr."""
        if event.signature.id == "horovod-missing":
            return True
        is_telling = (
            event.context in ("main", "bare", "logged") and event.signature.cause != "application_error"
        )
        trains_elsewhere = any(
            run.source.progress for number, run in self._runs.items() if number != event.source
        )
        return (
            is_telling
            and not trains_elsewhere
            and self._runs[event.source].end - event.last_line <= _LAST_LINES
        )

    def _steps(self, source: int, after: int, before: int) -> int:
        progress = self._runs[source].source.progress
        return bisect_right(progress, before) - bisect_right(progress, after)

    def _is_final_success(self, event: Event) -> bool:
        is_partial = re.search(r"(?i)(epoch|stage|phase|round|fold)\W*\d*\W*$", event.lead)
        return (
            not is_partial
            and self._steps(event.source, event.last_line, self._runs[event.source].end) < _STEPS_AFTER[True]
        )

    def _is_superseded(self, event: Event) -> bool:
        """A job that went on to finish was requeued, or Slurm only cancelled a step that ran beside it."""
        is_side_step = event.signature.id == "slurm-cancelled" and event.fields["scope"] == "STEP"
        is_side_step |= event.fields.get("signal") == "Terminated" and self._case.has("slurm-cancelled")
        is_requeue = (
            event.signature.id == "slurm-preempted"
            and self.successes.get(event.source, event.line) >= event.line
        )
        return bool(self.successes) and (is_side_step or is_requeue)

    def _is_outlived(self, event: Event) -> bool:
        if self.successes.get(event.source, 0) > event.last_line:
            return True
        certain = self._certain.get(event.source, [])
        index = bisect_right(certain, event.last_line)
        until = certain[index] if index < len(certain) else self._runs[event.source].end
        if self._is_uncaught(event):
            # Buffered stdout can follow a crash, and so can the steps of other ranks.
            return (
                self._steps(event.source, event.last_line, until) > _LINES_AFTER[False] // 4
                or until - event.last_line > _LINES_AFTER[True]
            )
        if not self.is_certain and self.successes.keys() - {event.source}:
            return True
        steps = self._steps(event.source, event.last_line, until)
        return (
            steps >= _STEPS_AFTER[self.is_certain] or until - event.last_line > _LINES_AFTER[self.is_certain]
        )

    def _barriers(self, events: list[Event]) -> dict[object, int]:
        """The first line in each file at which the scheduler stopped the job, or at which a rank timed out."""
        barriers: dict[object, int] = {}
        for event in events:
            if event.signature.strength == "outside" and event.signature.cause == "scheduler_kill":
                barriers.setdefault(event.source, event.line)
            elif event.signature.id == "watchdog-timeout" and (rank := self._case.who(event)):
                barriers.setdefault((event.source, rank), event.line)
        return barriers

    def _is_aftermath(self, event: Event, barriers: dict[object, int]) -> bool:
        """Buffers hold garbage after an abort, so what a rank raises after its own timeout says nothing."""
        signature = event.signature
        if signature.cause in ("gpu_fault", "host_oom", "scheduler_kill") and signature.strength != "weak":
            return False
        is_error = signature is EXCEPTION or (signature.role == "cause" and event.context is not None)
        own = barriers.get((event.source, self._case.who(event)), event.line) if is_error else event.line
        return event.line > min(barriers.get(event.source, event.line), own)

    def _is_possible(self, event: Event) -> bool:
        """The store's sockets complain and retry, so they are no cause once the ranks have met."""
        if event.signature.cause != "rendezvous_failure" or event.context is not None:
            return True
        has_met = self._case.alignment.members or any(map(self._case.has, TIMEOUTS))
        return not has_met and not any(run.source.progress for run in self._runs.values())

    def _is_explained(self, exception: Event) -> bool:
        catalogue = self._case.scan.catalogue
        found = [catalogue.by_id[name] for name in exception.signatures]
        if any(
            it.role in ("cause", "harmless") for it in found
        ) or "multiprocessing/spawn.py" in exception.fields.get("innermost", ""):
            return True
        # An error, and then an echo on the way out, is still an error.
        first = exception.fields.get("first")
        if first and not _CONTROL_FLOW.match(first) and "RemoteTraceback" not in first:
            found = catalogue.matching(first)
        return any(map(_is_secondary, found))


def _is_secondary(signature: Signature) -> bool:
    return signature.role == "echo" or signature.id in _FINAL


def _is_symptom(event: Event) -> bool:
    signature = event.signature
    if event.context == "ignored" or signature.role == "harmless":
        return False
    if signature.role == "fact":
        return signature is EXCEPTION or signature.id in _FINAL or signature.id == "horovod-missing"
    # NCCL prints the errors that it has chosen to ignore at this level.
    return "NCCL INFO" not in event.lead or event.origin.pid is None


def _proves_failure(event: Event) -> bool:
    if event.signature is EXCEPTION:
        # PyTorch prefixes only the tracebacks that nothing caught.
        return event.context == "reported" or (
            event.origin.rank is not None and event.context in ("main", "bare")
        )
    return event.signature.id in _FINAL or (
        event.signature.fatal and event.signature.strength in ("outside", "last")
    )
