"""From a job to its report."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from datetime import tzinfo
from typing import NamedTuple

from ddptrace.diagnosis.evidence import AttemptEvidence
from ddptrace.diagnosis.findings import stragglers
from ddptrace.diagnosis.findings.training import restart_loop
from ddptrace.diagnosis.verdict import conclude
from ddptrace.diagnosis.wording import steps
from ddptrace.diagnosis.wording.detail import detail
from ddptrace.inputs.scan import Scan
from ddptrace.jobs import attempts
from ddptrace.jobs.grouping import Job
from ddptrace.model import Coverage, Evidence, Report
from ddptrace.outputs.page_data import Detail
from ddptrace.timeline import goodput, size
from ddptrace.timeline.attempt_log import AttemptLog


class Diagnosis(NamedTuple):
    """A job's report, and what it was drawn from."""

    report: Report
    attempts: list[AttemptEvidence]


def diagnose(scan: Scan, job: Job, zone: tzinfo | None, first_attempt: int = 0) -> Diagnosis:
    found = [AttemptEvidence(AttemptLog(scan, attempt), zone) for attempt in attempts.split(job)]
    reports = [_report(job, it, number) for number, it in enumerate(found, first_attempt)]
    for at in range(1, len(reports)):
        # A launcher that restarts its workers does not repeat its banner.
        reports[at] = replace(reports[at], gpus=reports[at].gpus or reports[at - 1].gpus)
    spent = goodput.time_spent([*map(_stint, found, reports)])
    reports = [
        replace(it, time_spent=own, goodput=share)
        for it, own, share in zip(reports, spent, goodput.goodput(spent), strict=True)
    ]
    last = replace(
        reports[-1],
        findings=(*reports[-1].findings, *restart_loop(reports)),
        files=tuple(source.input.label for source in job.sources),
        collectives=sum(report.collectives for report in reports),
        earlier_attempts=tuple(reports[:-1]),
    )
    return Diagnosis(last, found)


def _stint(evidence: AttemptEvidence, report: Report) -> goodput.Stint:
    span = evidence.times.span(report.verdict.cause, report.state)
    was_requeued = any(it.fields.get("scope") == "JOB" for it in evidence.log.events)
    return goodput.Stint(evidence.training, evidence.clocks, span, report.state, was_requeued)


def _report(job: Job, evidence: AttemptEvidence, attempt: int) -> Report:
    log = evidence.log
    state, verdict, findings, hypotheses = conclude(evidence)
    sources = dict.fromkeys(run.source for run in log.attempt.runs)
    archives = {it.input.label: it.input.archive.label for it in sources if it.input.archive}

    def placed(cited: Sequence[Evidence]) -> tuple[Evidence, ...]:
        """The rules know a member by its whole path, but a user needs a file that can be opened."""
        return tuple(
            replace(it, file=file, member=it.file[len(file) + 1 :]) if (file := archives.get(it.file)) else it
            for it in cited
        )

    progress, curve = steps.progress(evidence, state, verdict.cause), steps.curve(evidence.training)
    lateness = stragglers.lateness(log)
    drawn = detail(evidence, verdict) if verdict.cause != "none" else Detail() if curve or lateness else None
    return Report(
        job_id=job.id,
        job_key=job.key,
        attempt=attempt,
        state=state,
        files=tuple(source.input.label for source in sources),
        collectives=log.alignment.records,
        coverage=Coverage(log.roster.seen, log.roster.expected, sum(it.torn_lines for it in sources)),
        verdict=replace(verdict, evidence=placed(verdict.evidence), effects=placed(verdict.effects)),
        findings=tuple(replace(it, evidence=placed(it.evidence)) for it in findings),
        detail=drawn and replace(drawn, curve=curve, lateness=lateness),
        hypotheses=tuple(replace(it, evidence=it.evidence and placed([it.evidence])[0]) for it in hypotheses),
        gpus=size.gpus(log),
        progress=progress and replace(progress, evidence=placed(progress.evidence)),
    )
