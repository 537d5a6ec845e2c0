"""What dumps and RAS reports show that did not make the verdict."""

from __future__ import annotations

from ddptrace.diagnosis import ras_waits
from ddptrace.diagnosis.evidence import AttemptEvidence
from ddptrace.diagnosis.wording.citing import cite
from ddptrace.model import Evidence, Finding
from ddptrace.timeline.recorder import Recorder
from ddptrace.wording import phrases
from ddptrace.wording.terms import Cause


def missing_dumps(recorder: Recorder) -> list[Finding]:
    cited, parts = tuple(Evidence(file, None, cause) for file, cause in recorder.unusable.items()), []
    if recorder.missing:
        parts.append(f"There is no usable Flight Recorder dump from {phrases.ranks(recorder.missing)}.")
    if cited:
        parts.append(f"{phrases.counted(len(cited), 'dump')} could not be used.")
    return [Finding("dumps_missing", " ".join(parts), evidence=cited[:3])] if parts else []


def ras_differences(evidence: AttemptEvidence, cause: Cause) -> list[Finding]:
    if not evidence.ras or cause == "rank_absent":
        return []
    roster, report = evidence.roster, evidence.ras[-1]
    is_only = len(evidence.ras) == 1 and cause == "none"
    how, odd = next(
        (it for it in (("dead", [*report.dead]), ("silent", [*report.silent])) if it[1]),
        ("behind", ras_waits.behind(report) if is_only else []),
    )
    if not odd:
        return []
    again = " Run ncclras again: if nothing has moved, the job hangs." if is_only else ""
    summary = f"A RAS report shows {roster.whereabouts(ras_waits.ranks(roster, report, odd))} {how}.{again}"
    return [Finding("ras_difference", summary, evidence=(cite(evidence.log, report.event),))]
