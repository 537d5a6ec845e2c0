"""Progress stopped long before a time limit or a person ended the job."""

from __future__ import annotations

from collections.abc import Iterator

from ddptrace.diagnosis.evidence import AttemptEvidence
from ddptrace.diagnosis.hypothesis import Directness, Hypothesis, Words
from ddptrace.diagnosis.wording import steps
from ddptrace.diagnosis.wording.citing import cite, cite_lines
from ddptrace.timeline.silence import SURE_SECONDS
from ddptrace.wording import phrases


def hypotheses(evidence: AttemptEvidence) -> Iterator[Hypothesis]:
    if not evidence.stall:
        return
    (silence, stop), log = evidence.stall, evidence.log
    is_sure = silence.seconds >= SURE_SECONDS

    def words() -> Words:
        return Words(
            f"Progress stopped after {steps.name(evidence.training, silence.last)}, "
            f"{phrases.duration(silence.seconds)} before the job was ended.",
            (*cite_lines(log, [silence.last.place]), cite(log, stop)),
            None if is_sure else "an evaluation that logs nothing would look the same",
            (f"Until then it had logged a step every {phrases.duration(silence.usual_gap)}.",),
        )

    yield Hypothesis("stall", Directness.SYMPTOM, "high" if is_sure else "medium", words)
