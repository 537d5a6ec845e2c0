"""The ranks' stacks show most of them waiting, and one somewhere else.

A running job looks so at many a moment. It counts beside a timeout or a stall, or if two dumps are alike.
"""

from __future__ import annotations

from collections.abc import Iterator

from ddptrace.diagnosis import stack_waits
from ddptrace.diagnosis.evidence import AttemptEvidence
from ddptrace.diagnosis.hypothesis import Directness, Hypothesis, Words
from ddptrace.diagnosis.wording import stacks, steps
from ddptrace.jobs import attachments
from ddptrace.wording import phrases
from ddptrace.wording.terms import Confidence


def hypotheses(evidence: AttemptEvidence) -> Iterator[Hypothesis]:
    if not (found := stack_waits.split(evidence)):
        return
    activities = {it.thread.activity for it in found.odd}
    is_still, has_hung = stack_waits.are_still(evidence.stacks.all), stack_waits.has_hung(evidence)
    confidence: Confidence
    if "unclear" in activities or ("idle" in activities and len({it.thread.place for it in found.odd}) > 1):
        # It may be a victim that asks its GPU for a number, or waits for a handle.
        return
    if has_hung:
        is_sure = is_still or bool(evidence.waits.timeouts) or all(it.event.time for it in found.odd)
        confidence, doubt = (
            ("high", None) if is_sure else ("medium", "the stacks do not say when they were taken")
        )
    elif "chore" in activities or any(it.was_running for it in found.odd) or not evidence.stacks.end_the_logs:
        return
    elif is_still:
        confidence, doubt = "medium", "the job has not timed out, and may yet go on"
    elif activities == {"data"} and _are_all_asked(evidence):
        confidence, doubt = "low", "one dump of each rank cannot show that it stays there"
    else:
        return
    waits = evidence.waits
    yield Hypothesis(
        "rank_absent",
        Directness.INFERRED,
        confidence,
        lambda: _words(evidence, found, doubt),
        [it.rank for it in found.odd if it.rank],
        collective=waits.collective(waits.commonest(waits.all)[0]) if waits.all else None,
        detail=1,
        shows_failure=True,
    )


def _are_all_asked(evidence: AttemptEvidence) -> bool:
    """Whether every rank was made to dump its stacks into the job's own log."""
    found, runs = evidence.stacks.all, evidence.log.runs
    is_own = not any(attachments.is_attachment(runs[it.event.source].source) for it in found)
    has_moved = any(it.has_moved for it in found)
    return is_own and not has_moved and not evidence.stacks.missing and not evidence.standing.has_failed


def _words(evidence: AttemptEvidence, found: stack_waits.Split, doubt: str | None) -> Words:
    log, last = evidence.log, evidence.training.reached
    when = f" after {steps.name(evidence.training, last)}" if last else ""
    summary = f"{stacks.whereabouts(log, found.odd)} stopped in {stacks.place(found.odd)}{when}."
    if found.waiting:
        others = f"{stacks.names(log, found.waiting)} waited for it in {stacks.place(found.waiting)}."
        summary += (
            f" {phrases.capitalised(others if len(found.odd) == 1 else others.replace(' it ', ' them ', 1))}"
        )
    explanation = [
        f"{phrases.counted(evidence.stacks.missing, 'rank')} left no stack." * bool(evidence.stacks.missing),
        "The dumps do not say which ranks they are of. `ddptrace snapshot` does."
        * (found.odd[0].rank is None),
    ]
    return Words(
        phrases.capitalised(summary),
        stacks.cite(evidence, found.odd, found.waiting),
        doubt,
        explanation,
        stacks.remedy(found.odd[0]),
        stack=stacks.frames(found.odd[0]),
    )
