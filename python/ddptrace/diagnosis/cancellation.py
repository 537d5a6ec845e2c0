"""A person stopped the job, and nothing had gone wrong before."""

from __future__ import annotations

import re
from dataclasses import replace

from ddptrace.diagnosis.trial import Trial
from ddptrace.inputs.scan import Event, first_lines
from ddptrace.model import Verdict

# Newer releases of Slurm name scancel's signal, and give other reasons in the same way.
_OTHER_REASON = re.compile(r"DUE TO (?!SIGNAL)", re.IGNORECASE)
_SIGINT = ("2", "SIGINT", "Signals.SIGINT")


def of(trial: Trial, found: Verdict) -> Verdict | None:
    """`found` as a cancellation, if it is one."""
    case, causes = trial.case, trial.symptoms.causes
    cited = {(it.file, it.line) for it in found.evidence}
    kinds = {it.signature for it in causes if (case.scan.label(it.source), it.line) in cited}
    is_by_hand = any(_is_by_hand(it) and it.signature in kinds for it in causes)
    stops = first_lines(filter(_is_by_hand, causes))
    has_lost_a_peer = any(it.line < stops.get(it.source, 0) for it in trial.symptoms.echoes)
    is_stopped = is_by_hand and found.cause in ("scheduler_kill", "process_killed")
    # A person often stops a job because it hangs, and then it has failed.
    if not is_stopped or trial.waits.timeouts or has_lost_a_peer:
        return None
    return replace(found, action="none", owner=None)


def _is_by_hand(event: Event) -> bool:
    """srun also cancels a step when one of its tasks fails, so only the whole job's end counts."""
    name, fields = event.signature.id, event.fields
    return (
        name == "interrupted"
        or (name == "slurm-cancelled" and fields["scope"] == "JOB" and not _OTHER_REASON.search(event.text))
        or (name == "launcher-signalled" and fields.get("signal") in _SIGINT)
    )
