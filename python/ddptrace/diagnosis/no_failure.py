"""No failure is visible. Says how much that is worth, and how to log more."""

from __future__ import annotations

from ddptrace.catalogue.causes import LOG_COLLECTIVES
from ddptrace.diagnosis.case import Case
from ddptrace.model import Finding, Verdict
from ddptrace.wording import phrases

_LAST_LINES = 30


def verdict(case: Case, findings: set[str]) -> Verdict:
    """`findings` are the kinds of those that go with it."""
    alignment = case.alignment
    if "unexplained_error" in findings and "possible_hang" not in findings:
        summary = "Nothing shows that the job failed, but an error is unexplained."
        return Verdict("none", "low", summary, doubt="an error is unexplained")
    if dumps := sum(bool(run.source.dump and not run.source.dump.damage) for run in case.attempt.runs):
        summary = f"No failure is visible in {phrases.counted(dumps, 'Flight Recorder dump')}."
        return Verdict("none", "medium", summary, doubt="dumps show only the latest calls")
    if not alignment.records:
        summary = "No failure is visible. The log has no per-collective lines, so no calls were compared."
        return Verdict("none", "low", summary, advice=(LOG_COLLECTIVES,), doubt="no per-collective lines")
    seen, expected = case.roster.seen, case.roster.expected
    calls = phrases.counted(alignment.records, "call")
    summary = f"No failure is visible in {calls} from {phrases.counted(seen, 'rank')}."
    if "possible_hang" in findings:
        return Verdict("none", "low", summary, doubt="the log stops with its ranks in different places")
    if expected is not None and seen < expected:
        return Verdict("none", "medium", summary, doubt=f"only {seen:,} of {expected:,} ranks are in the log")
    if any(it.identity in ("content", "pool") for it in alignment.communicators):
        doubt = "the log does not identify its communicators"
        return Verdict("none", "medium", summary, advice=(LOG_COLLECTIVES,), doubt=doubt)
    if any(run.source.torn_lines for run in case.attempt.runs):
        return Verdict("none", "medium", summary, advice=(LOG_COLLECTIVES,), doubt="some lines are torn")
    if not all(member.whole for member in alignment.members if member.collectives):
        return Verdict("none", "medium", summary, doubt="some lines are missing")
    return Verdict("none", "high", summary)


def survived(case: Case, *, finished: bool) -> list[Finding]:
    """Errors that would have been a verdict, had the job ended there."""
    events = [it for it in case.events if it.signature.role == "cause" and it.context != "ignored"]
    events = [
        it for it in events if "NCCL INFO" not in it.lead and it.signature.strength in ("strong", "weak")
    ]
    if not events:
        ends = {run.source.number: run.end for run in case.attempt.runs}
        last = [
            it
            for it in case.find("nccl-warning")
            if ends[it.source] - it.last_line <= _LAST_LINES and not finished
        ]
        summary = "The log ends with an NCCL warning that no signature knows. If the job hangs, start there."
        return [Finding("unknown_warning", summary, evidence=case.cite_some(last))] if last else []
    says = events[0].signature.says or f"the signature {events[0].signature.id} matched"
    return [
        Finding(
            "survived_error",
            f"The job seems to have outlived an error: {says}.",
            evidence=case.cite_some(events),
        )
    ]
