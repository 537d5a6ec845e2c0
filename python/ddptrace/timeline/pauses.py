"""A long task that the log has announced since its last step, and has not said to be over."""

from __future__ import annotations

import re

from ddptrace.jobs.runs import Run
from ddptrace.timeline.attempt_log import AttemptLog
from ddptrace.timeline.progress import TrainingLog
from ddptrace.wording.patterns import lazy

_LINES, _FILES = 40, 4
_TASKS = {
    "checkpoint": lazy(
        r"\b(saving|writing|uploading)\b.{0,60}(checkpoint|ckpt|model|state)|checkpointing", re.I
    ),
    "evaluation": lazy(
        r"\b(evaluating|validating)\b|\b(running|start\w*|begin\w*)\b.{0,20}\b(eval|evaluation|validation)\b"
        r"|\b(eval|evaluation|validation)\b.{0,20}\b(start\w*|begin\w*)\b",
        re.I,
    ),
    "compile": lazy(
        r"\b(re)?compiling\b|torch\.compile\b|\bautotun|\bcapturing\b.{0,20}graph|start\w* compil", re.I
    ),
}
_IS_OVER = lazy(
    r"(?<![\d%] )\b(saved|done|finished|completed?|took|compiled|disabled|skipping)\b"
    r"|\b(step|iter\w*)\W*\d+ (saved|done)|(eval|val)\w*[ _/](loss|acc)\w*\W{1,4}\d",
    re.I,
)


def announced(log: AttemptLog, training: TrainingLog) -> str | None:
    """`checkpoint`, `evaluation` or `compile`."""
    if any(not it.is_finished for it in training.checkpoints()[-1:]):
        return "checkpoint"
    runs, step = log.attempt.runs, training.reached
    if not runs:
        return None
    main = log.runs[step.place[0]] if step else max(runs, key=lambda it: it.source.last_call)
    # Only its time of change shows that another file's lines came after the last step.
    later = [it for it in runs if it is not main and _changed(it) >= _changed(main) > 0]
    for run in [main, *later[:_FILES]]:
        worked = step.place[1] if step and run is main else run.source.last_call
        end = min(run.end, run.source.lines + 1)
        lines = range(end, max(worked, run.start - 1, end - _LINES), -1)
        for text in filter(None, log.scan.excerpts([(run.source.number, it) for it in lines], at_hand=True)):
            if _IS_OVER.search(text):
                break
            if task := next((name for name, words in _TASKS.items() if words.search(text)), None):
                return task
    return None


def _changed(run: Run) -> int:
    return run.source.input.state[1] if run.source.input.state else 0
