"""Whether an error ended its process, or was only something that the program caught and printed."""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict

from ddptrace.catalogue import EXCEPTION
from ddptrace.inputs.scan import Event
from ddptrace.jobs.runs import Run
from ddptrace.timeline.attempt_log import AttemptLog
from ddptrace.wording.patterns import lazy

FINAL = ("timeout", "timeout_signal", "work_status", "accusation", "exit", "job_failure")
"""The kinds of event that show by themselves that the attempt has failed."""

# An error that may have been caught is taken for the end only this close to the end of its file.
_LAST_LINES = 12
_VERY_LAST_LINES = 3
_FEWEST_STEPS = 3
# A death follows the error that it comes of within so many lines, and a traceback follows its notice.
_DYING_LINES = 40
_TRACEBACK_LINES = 600
_STANDARD_LIBRARY = lazy(r"/lib(?:64)?/python[\d.]+/(?!\w+-packages/)")
_LAST_WORDS = lazy(r"what\(\)|terminated with exception|async exception|NCCL WARN|traceback +:|Fatal")
_MAKES_LIGHT = lazy(
    r"(?i)\bwarn|\bINFO\b|\bW\d{3,4} |: W |retry|skip|ignor|\bif you\b|fall(?:ing)? ?back|wandb"
)


def proves_failure(event: Event) -> bool:
    if event.signature is EXCEPTION:
        # PyTorch prefixes only the tracebacks that nothing caught.
        is_prefixed = event.origin.rank is not None and event.context in ("main", "bare")
        return event.context == "reported" or is_prefixed
    return event.is_a(*FINAL) or (event.signature.fatal and event.signature.strength in ("outside", "last"))


def _has_steps(run: Run) -> bool:
    """A list of settings has lines that look like one step."""
    return run.source.series.has_work(run.start - 1, run.end, _FEWEST_STEPS)


class Fatality:
    def __init__(self, log: AttemptLog) -> None:
        self._log = log
        self._chains: dict[tuple[int, str], list[Event]] = defaultdict(list)
        for chain in log.find("exception"):
            for name in set(chain.signatures):
                self._chains[chain.source, name].append(chain)
        self._notices: dict[tuple[int, int | None], list[int]] = defaultdict(list)
        for notice in log.find("fatal_notice"):
            self._notices[notice.source, notice.origin.pid] += notice.lines
        shaped = [
            it for run in log.attempt.runs for it in run.errors if it.fields["shape"] in ("abort", "signal")
        ]
        self._deaths: dict[int, list[int]] = defaultdict(list)
        for death in sorted(
            [*log.find("exit", "bare_death", "job_failure"), *shaped], key=lambda it: it.line
        ):
            self._deaths[death.source].append(death.line)

    def traceback(self, event: Event) -> Event | None:
        """The traceback whose exception the event is."""
        if event.signature is EXCEPTION:
            return event
        chains = self._chains.get((event.source, event.signature.id), []) if event.context else []
        # A chain stands at its last exception, and a message goes on for a few lines after it.
        index = bisect_left(chains, event.line - _LAST_LINES, key=lambda chain: chain.line)
        return next((it for it in chains[index : index + 64] if it.origin.rank == event.origin.rank), None)

    def is_fatal(self, event: Event) -> bool:
        if event.signature.fatal or self.is_uncaught(event):
            return True
        return event.signature.role == "cause" and bool(
            _LAST_WORDS.search(event.text) or self._precedes_death(event)
        )

    def is_uncaught(self, event: Event) -> bool:
        chain = self.traceback(event)
        if chain is None:
            return False
        notices = self._notices.get((chain.source, chain.origin.pid), ())
        is_announced = chain.context != "ignored" and any(
            0 <= chain.line - it <= _TRACEBACK_LINES for it in notices
        )
        return proves_failure(chain) or chain.is_top_level or is_announced

    def _precedes_death(self, event: Event) -> bool:
        """A bare death takes its cause from the error just before it."""
        deaths = self._deaths.get(event.source, [])
        index = bisect_left(deaths, event.last_line)
        is_near = index < len(deaths) and deaths[index] - event.last_line <= _DYING_LINES
        return is_near and event.context in (None, "logged") and not _MAKES_LIGHT.search(event.text)

    def ends_the_log(self, event: Event) -> bool:
        """People paste the last lines of a failure. But a caught error can also be the last line of stderr."""
        run, others = (
            self._log.runs[event.source],
            [it for at, it in self._log.runs.items() if at != event.source],
        )
        if any(map(_has_steps, others)) or event.context in ("thread", "ignored"):
            return False
        is_last, has_steps = run.end - event.last_line <= _LAST_LINES, _has_steps(run)
        is_last |= "unfinished" in event.fields and run.end - event.last_line <= _DYING_LINES
        if event.context is None:
            if event.is_a("last_words", "storage"):
                return is_last and (event.is_a("bare_death") or not _MAKES_LIGHT.search(event.text))
            is_alone = all(it.end - it.start <= _DYING_LINES for it in others)
            return event.signature.role == "cause" and self.is_last_line(event) and is_alone and not has_steps
        if event.signature is EXCEPTION or event.signature.cause == "application_error":
            chain = self.traceback(event) or event
            # A training loop often catches its own errors and prints them, and so does Python's library.
            if _STANDARD_LIBRARY.search(chain.fields.get("entry", "")) and "headless" not in chain.fields:
                return False
            return is_last and not has_steps and run.source.last_call <= event.last_line
        # An exception without frames has been cut out of a log, and what follows it may not be the job's.
        return is_last or (event.context == "bare" and not has_steps and not run.source.is_distinctive)

    def is_last_line(self, event: Event) -> bool:
        is_near = self._log.runs[event.source].end - event.last_line <= _VERY_LAST_LINES
        return is_near and not _MAKES_LIGHT.search(event.text)
