"""How far one attempt came: its steps, its checkpoints, and whether it reached its end."""

from __future__ import annotations

from collections import defaultdict
from functools import cached_property
from typing import NamedTuple

from ddptrace.inputs import rotation, training
from ddptrace.inputs.scan import Place
from ddptrace.inputs.training import Checkpoint, Step, Streak, Stretch, Training
from ddptrace.jobs.runs import Run
from ddptrace.timeline.attempt_log import AttemptLog
from ddptrace.wording.patterns import lazy

_LOGS, _MANY_STEPS = 4, 100_000
_RESUMING = lazy("(?i)resum|continuing|restoring states|setting global")
# A log that stops this share of its steps from its total is not known to have got there.
_LEFT_OVER = 0.02
# A bar with no name and no loss beside it is taken for training once it has run so many seconds.
_LONG_BAR = 120
# A loss scaler skips a step now and then, and many as it starts.
_LASTING_LOSSES, _LASTING_GRADIENTS, _GRADIENTS_WITH_NO_LOSS = 3, 20, 3


class Resume(NamedTuple):
    step: int | None
    place: Place


class TrainingLog:
    def __init__(self, log: AttemptLog) -> None:
        self._runs, self._scan = log.runs, log.scan
        found = [it for own in _fullest(log) if (it := training.read(log.scan.core, own))]
        self.losses = max((it for it in found if it.steps), key=_merit, default=None)
        """The log that has the losses."""
        has_loose_losses = self.losses is not None and self.losses.reached is None
        numbered = [it for it in found if it.reached and (has_loose_losses or _is_training(it))]
        self.steps = max(numbered, key=_merit, default=None)
        """The log that numbers the steps. Hugging Face prints its bar to stderr and its losses to stdout."""
        self._saves = max(found, key=lambda it: (len(it.saved), it is self.steps), default=None)
        self._resumes = [it.resumed for it in found if it.resumed]

    @property
    def reached(self) -> Step | None:
        return self.steps and self.steps.reached

    @property
    def saving_seconds(self) -> float:
        return self._saves.saving_seconds if self._saves else 0

    def checkpoints(self, *, has_finished: bool = False) -> list[Checkpoint]:
        """With those that were only begun. A clean end, or a step in another file, shows that one was finished."""
        own, is_apart = self._saves.saved if self._saves else [], self._saves is not self.steps
        passed = self.reached.position if self.reached and is_apart else -1
        return [it._replace(is_finished=it.is_finished or has_finished or it.position < passed) for it in own]

    def last_good(self, *, has_finished: bool = False) -> Checkpoint | None:
        """The checkpoint to resume from."""
        spoilt = self.nan and self.nan.is_open and self.nan.first
        good = [it for it in self.checkpoints(has_finished=has_finished) if it.is_finished]
        if spoilt and spoilt.number is None:
            return None
        return next((it for it in reversed(good) if not spoilt or it.position < spoilt.position), None)

    @cached_property
    def resumed(self) -> Resume | None:
        """Fine-tuning loads a checkpoint too. So the count must go on from it, or its line must speak of resuming."""
        own = self.steps
        first = own.opening if own and not own.counts_by_epoch and not own.has_only_epochs else None
        for line, step in self._resumes:
            if step and first:
                return Resume(step, training.place(line)) if step <= first.position + 1 else None
            if _RESUMING.search(self._scan.excerpts([training.place(line)], at_hand=True)[0] or ""):
                return Resume(step or None, training.place(line))
        return None

    @property
    def start(self) -> int | None:
        """The position that its first step went on from."""
        if not (self.steps and self.steps.opening):
            return self.resumed.step if self.resumed else None
        first = self.steps.opening.position
        if self.resumed and self.resumed.step and not self.steps.counts_by_epoch:
            return min(self.resumed.step, first)
        return max(first - self.steps.stride, 0)

    @cached_property
    def nan(self) -> Streak | None:
        """The steps for which it has lastingly not been learning."""
        if self.losses is None or self.losses.last is None:
            return None
        losses, gradients = self.losses.nan_losses, self.losses.nan_gradients
        is_first = losses and losses.first.place == (self.losses.first_nan and self.losses.first_nan.place)
        if losses and ((losses.is_open and is_first) or losses.steps >= _LASTING_LOSSES):
            return losses
        # Hugging Face prints a loss of 0.0 in place of NaN.
        fewest = _GRADIENTS_WITH_NO_LOSS if self.losses.last.loss == 0 else _LASTING_GRADIENTS
        return gradients if gradients and gradients.is_open and gradients.steps >= fewest else None

    @cached_property
    def has_reached_total(self) -> bool:
        own = self.steps
        if not (own and own.total and own.opening and own.reached and own.reached.number is not None):
            return False
        source, line = own.reached.place
        run = self._runs[source]
        if own.has_epochs_left or (
            own.is_bare_bar and (not self.losses or run.source.series.has_work(line, run.end, 1))
        ):
            return False
        is_from_zero = own.opening.number == 0
        # The last line is the last that the interval allows.
        left = own.total - is_from_zero - own.reached.number
        is_through = left < min(own.stride, max(_LEFT_OVER * own.total, 1))
        if not own.counts_by_epoch:
            return is_through or any(
                own.total - is_from_zero <= it.step <= own.total for it in own.saved[-1:]
            )
        last_epoch = own.epochs and own.epochs - (own.opening.epoch == 0)
        return is_through and last_epoch is not None and (own.reached.epoch or 0) >= last_epoch


def _fullest(log: AttemptLog) -> list[list[Stretch]]:
    """The logs with the most steps, and the most lines about checkpoints. The pieces of a rotated log are one."""
    pieces = defaultdict(list)
    for run in log.attempt.runs:
        if run.source.series.steps or run.source.series.marks:
            pieces[rotation.base(run.source.input.label)].append(run)

    def steps(runs: list[Run]) -> int:
        return sum(it.source.series.steps for it in runs)

    logs = sorted(pieces.values(), key=steps, reverse=True)
    # Ranks with files of their own print the same steps, and long logs take time to read.
    most = _LOGS if logs and steps(logs[0]) < _MANY_STEPS else 1
    with_losses = [own for own in logs if any(it.source.series.has_losses for it in own)]
    by_marks = sorted(logs, key=lambda own: -sum(it.source.series.marks for it in own))
    chosen = [*logs[:most], *with_losses[:1], *by_marks[:1]]
    return [
        [(it.source.number, max(it.start - 1, it.source.series.floor), it.end) for it in own]
        for own in logs
        if any(own is it for it in chosen)
    ]


def _merit(found: Training) -> tuple[bool, bool, bool, int, int]:
    reached = found.reached.position if found.reached else -1
    return found.steps > 1, not found.has_only_epochs, not found.is_bare_bar, reached, found.steps


def _is_training(found: Training) -> bool:
    return not found.is_bare_bar or bool(found.reached and (found.reached.at or 0) >= _LONG_BAR)
