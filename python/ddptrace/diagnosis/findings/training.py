"""A job that runs, but does not learn, has become slow, or has stopped moving."""

from __future__ import annotations

from collections.abc import Sequence

from ddptrace.diagnosis.evidence import AttemptEvidence
from ddptrace.diagnosis.wording import steps
from ddptrace.diagnosis.wording.citing import cite_lines
from ddptrace.inputs.training import Point, place
from ddptrace.model import Finding, Report
from ddptrace.timeline import silence
from ddptrace.wording import phrases

_SLOWER = 1.5
# In points of the curve. The first are warm-up and compilation, and a pause for evaluation is a single one.
_WARM_UP, _FEWEST, _BASELINE = 2, 6, 30
_LEAST_SHARE, _MOSTLY = 0.1, 0.9
_LEAST_LOST_SECONDS = 30
_LOOPING_ATTEMPTS = 3


def nan_loss(evidence: AttemptEvidence) -> list[Finding]:
    training, streak = evidence.training, evidence.training.nan
    if streak is None or training.losses is None:
        return []
    what = "loss" if streak is training.losses.nan_losses else "gradient norm"
    since = f"{steps.name(training, streak.first)}" if streak.first.number is not None else "the line cited"
    lasting = phrases.counted(streak.steps, "logged step")
    if not streak.is_open:
        summary = f"The {what} was not finite for {lasting} from {since}, and then recovered."
    else:
        good = training.last_good()
        last = good.step if good else training.resumed and training.resumed.step
        before = (
            f"The last checkpoint before that is at step {last:,}."
            if last
            else "The log shows no checkpoint before that."
        )
        summary = f"The {what} has not been finite since {since}, for {lasting}, so the job is not learning. {before}"
    return [
        Finding(
            "nan_loss",
            summary,
            evidence=cite_lines(evidence.log, [streak.first.place]),
            step=streak.first.number,
            is_over=not streak.is_open,
        )
    ]


def slowdown(evidence: AttemptEvidence) -> list[Finding]:
    own = evidence.training.steps
    points = [it for it in own.curve if it.seconds][_WARM_UP:] if own else []
    if not (own and own.opening and (found := _slow_stretch(points))):
        return []
    start, end, before, after = found
    offset, is_over = own.opening.position - (own.opening.number or 0), end < len(points)
    first, last = (points[it].position - offset for it in (start, end - 1))
    unit = "epoch" if own.has_only_epochs else "step"
    when = f"From {unit} {first:,} to {last:,}" if is_over else f"Since {unit} {first:,}"
    summary = (
        f"{when}, one {unit} {'took' if is_over else 'takes'} {phrases.duration(after)} "
        f"in place of {phrases.duration(before)}, which is {after / before:.1f} times as long."
    )
    cited = cite_lines(evidence.log, [place(points[start].place)])
    return [Finding("slowdown", summary, evidence=cited, step=first, is_over=is_over)]


def _slow_stretch(points: Sequence[Point]) -> tuple[int, int, float, float] | None:
    """Where the first begins and ends, and the pace before it and in it."""
    # A log with no steps should not wait for it to load.
    from statistics import median

    paces = [it.seconds or 0 for it in points]
    for start in range(_FEWEST, len(paces) - _FEWEST + 1):
        if paces[start] < _SLOWER * min(paces[start - 3 : start]):
            continue
        earlier = slice(max(start - _BASELINE, 0), start)
        end = _slow_until(paces, start, _SLOWER * (before := median(paces[earlier])))
        if end - start < max(_FEWEST, 0 if end == len(paces) else _LEAST_SHARE * len(paces)):
            continue
        after, count = median(paces[start:end]), points[end - 1].position - points[start - 1].position
        # A larger batch makes a longer step at the same throughput.
        old, new = (median(it.throughput or 0 for it in own) for own in (points[earlier], points[start:end]))
        if (after - before) * count >= _LEAST_LOST_SECONDS and not new > _MOSTLY * old:
            return start, end, before, after
    return None


def _slow_until(paces: Sequence[float], start: int, limit: float) -> int:
    """The end of the longest stretch from `start` in which nearly every pace is above the limit."""
    end, slow = start, 0
    for count, pace in enumerate(paces[start:] if paces[start] >= limit else (), 1):
        slow += pace >= limit
        if slow >= _MOSTLY * count and (pace >= limit or start + count == len(paces)):
            end = start + count
    return end


def stopped_moving(evidence: AttemptEvidence) -> list[Finding]:
    """Nothing has ended the job, but its other lines go on long after its last step."""
    times = evidence.times
    found = evidence.training.reached and silence.before(
        max(times.closing, default=None), evidence.log, evidence.training, times
    )
    if not found:
        return []
    silent, last = phrases.duration(found.seconds), steps.name(evidence.training, found.last)
    summary = f"The log goes on for {silent} after {last}, with no further step."
    return [Finding("possible_hang", summary, evidence=cite_lines(evidence.log, [found.last.place]))]


def restart_loop(attempts: Sequence[Report]) -> list[Finding]:
    """The last attempts each began at the same place, and saved nothing."""
    stuck: list[Report] = []
    for it in reversed(attempts):
        own, last = it.progress, attempts[-1].progress
        if not own or not last or own.checkpoints or it.state == "finished":
            break
        if (own.resumed_from or own.first_step) != (last.resumed_from or last.first_step):
            break
        stuck.append(it)
    furthest = [it.progress.reached_step or 0 for it in stuck if it.progress]
    is_past = stuck and stuck[0].state != "failed" and furthest[0] > max(furthest[1:], default=0)
    if len(stuck) < _LOOPING_ATTEMPTS or is_past or not (progress := stuck[0].progress):
        return []
    origin = f"the checkpoint at step {progress.resumed_from:,}" if progress.resumed_from else "the same step"
    summary = (
        f"The last {len(stuck):,} attempts each began from {origin}, and none saved a checkpoint or came past "
        f"step {max(furthest):,}. Another restart will not help."
    )
    return [Finding("restart_loop", summary, evidence=progress.evidence[::-1], step=progress.resumed_from)]
