"""An attempt's training, as a report gives it."""

from __future__ import annotations

import math
import re

from ddptrace.diagnosis.evidence import AttemptEvidence
from ddptrace.diagnosis.wording.citing import cite_lines
from ddptrace.inputs.training import Step
from ddptrace.model import Progress
from ddptrace.outputs.page_data import Curve
from ddptrace.timeline.progress import TrainingLog
from ddptrace.wording.patterns import lazy
from ddptrace.wording.terms import Cause, State

_PATH = lazy(r"(?:\w+://|[\w.~-]*/)[^\s'\",)\]]*\w|[\w.=-]+\.(?:pth?|ckpt|safetensors|bin)\b")


def name(training: TrainingLog, step: Step) -> str:
    own = training.steps
    if own is None or step.number is None:
        return "a step with no number"
    if own.has_only_epochs:
        return f"epoch {step.number:,}"
    return f"step {step.number:,}" + (
        f" of epoch {step.epoch}" if own.counts_by_epoch and step.epoch is not None else ""
    )


def progress(evidence: AttemptEvidence, state: State, cause: Cause) -> Progress | None:
    training, has_finished = evidence.training, state == "finished"
    steps, losses, reached = training.steps, training.losses, training.reached
    checkpoints = training.checkpoints(has_finished=has_finished)
    if not (steps or losses or checkpoints or training.resumed):
        return None
    good = training.last_good(has_finished=has_finished)
    # The checkpoint that it could not load is none to resume from.
    could_load = reached is not None or cause != "storage_failure"
    resume = (good.step, good.place) if good else training.resumed if could_load else None
    kept = good.position if good else training.start if resume and resume[0] else None
    numbered = [it for it in (steps.first, steps.last) if it and it.number is not None] if steps else []
    last = reached or (losses and losses.last)
    line, source = (
        cite_lines(evidence.log, [it])[0] if it else None
        for it in (last and last.place, resume and resume[1])
    )
    return Progress(
        first_step=numbered[0].number if numbered else None,
        last_step=numbered[-1].number if len(numbered) == 2 else reached and reached.number,
        total_steps=steps.total if steps and not steps.counts_by_epoch else None,
        steps=losses.steps if losses else None,
        first_loss=_finite(losses.first.loss) if losses and losses.first else None,
        last_loss=_finite(losses.last.loss) if losses and losses.last else None,
        seconds_per_step=float(f"{steps.seconds_per_step:.6g}") if steps and steps.seconds_per_step else None,
        first_nan_step=losses.first_nan.number if losses and losses.first_nan else None,
        checkpoints=tuple(it.step for it in checkpoints if it.is_finished),
        resumed_from=training.resumed[0] if training.resumed else None,
        reached_step=reached.number if reached else None,
        epoch=reached.epoch if steps and reached and steps.counts_by_epoch else None,
        unit="epoch" if steps and steps.has_only_epochs else "step",
        unfinished_checkpoint=next((it.step for it in checkpoints[-1:] if not it.is_finished), None),
        resume_step=resume[0] if resume else None,
        resume_epoch=good.epoch if good and steps and steps.counts_by_epoch else None,
        resume_path=_path(source.text) if source else None,
        steps_to_redo=max(reached.position - kept, 0)
        if reached and kept is not None and not has_finished
        else None,
        evidence=tuple(filter(None, [line, source])),
    )


def curve(training: TrainingLog) -> Curve | None:
    steps, losses = training.steps, training.losses
    if not (steps or losses):
        return None
    return Curve(
        losses=tuple((it.position, _finite(it.loss)) for it in (losses.curve if losses else ())),
        seconds=tuple(
            (it.position, float(f"{it.seconds:.4g}")) for it in (steps.curve if steps else ()) if it.seconds
        ),
        checkpoints=tuple(it.position for it in training.checkpoints()[-64:] if it.is_finished),
        start=training.start or 0,
        end=training.reached.position if training.reached else 0,
        is_numbered=losses is None or losses.reached is not None,
    )


def _finite(value: float | None) -> float | None:
    return value if value is not None and math.isfinite(value) else None


def _path(line: str) -> str | None:
    """Where a line names a file within a checkpoint, the checkpoint is the last part that has a number."""
    words = re.split(r"(?i)sav(?:ed|ing)|resum|load|restor", line, maxsplit=1)[-1]
    path = next((it for it in _PATH.findall(words) if re.search("[A-Za-z]", it)), None)
    numbered = path and re.match(r"(?i).*?/[^/]*(?:step|iter|checkpoint|ckpt)[-_=]?\d+(?=/)", path)
    return numbered[0] if numbered and path and path.count("/") - numbered[0].count("/") <= 2 else path
