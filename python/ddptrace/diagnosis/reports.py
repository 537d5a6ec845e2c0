"""From a job to its report."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timezone, tzinfo
from typing import NamedTuple

from ddptrace.diagnosis import citations, kubernetes, scheduler
from ddptrace.diagnosis.evidence import AttemptEvidence
from ddptrace.diagnosis.findings import stragglers
from ddptrace.diagnosis.findings.training import restart_loop
from ddptrace.diagnosis.verdict import conclude
from ddptrace.diagnosis.wording import steps
from ddptrace.diagnosis.wording.detail import detail
from ddptrace.inputs.scan import Scan
from ddptrace.jobs import attempts
from ddptrace.jobs.grouping import Job
from ddptrace.jobs.runs import Attempt
from ddptrace.model import Allocation, Coverage, Report
from ddptrace.outputs.page_data import Detail
from ddptrace.timeline import allocations, goodput, silence, size
from ddptrace.timeline.attempt_log import AttemptLog
from ddptrace.timeline.span import Span

_STEPS_OF_A_STAGE = 3
_DIRECT = ("proven", "stated", "witnessed", "inferred")


class Diagnosis(NamedTuple):
    """A job's report, and what each attempt's was drawn from."""

    report: Report
    attempts: list[AttemptEvidence]
    spans: list[Span]

    @property
    def reports(self) -> list[Report]:
        return [*self.report.earlier_attempts, self.report]


class _Part(NamedTuple):
    """An attempt, and its place in the scheduler's run."""

    evidence: AttemptEvidence
    run: Allocation | None = None
    is_first: bool = True
    is_last: bool = True


def diagnose(
    scan: Scan,
    job: Job,
    zone: tzinfo | None,
    first_attempt: int = 0,
    runs: Sequence[Allocation] = (),
    *,
    is_shared: bool = False,
) -> Diagnosis:
    """Each of the scheduler's `runs` is at least one attempt, even if no log shows it.

    With `is_shared`, earlier jobs may have written to its logs too.
    """
    parts, reports, spans = _parts(scan, job, zone, runs), list[Report](), list[Span]()
    for at, (evidence, run, is_first, is_last) in enumerate(parts):
        if run and is_last:
            _inform(evidence, run)
        report = _report(job, evidence, first_attempt + at)
        if is_shared and run and not _is_own(evidence, report, run, is_task="_" in job.id):
            evidence = AttemptEvidence(AttemptLog(scan, Attempt(0, [])), zone)
            parts[at], report = (
                parts[at]._replace(evidence=evidence),
                _report(job, evidence, first_attempt + at),
            )
        span = evidence.times.span(report.verdict.cause, report.state)
        attempt = evidence.log.attempt
        nodes = kubernetes.nodes(attempt)
        report = kubernetes.blaming_nodes(report, nodes)
        if run:
            span = scheduler.spanned(span, run, is_first=is_first, is_last=is_last)
            report = scheduler.settled(report, span, run, is_last=is_last, cited=kubernetes.cited(attempt))
        report = kubernetes.excluding_nodes(report, nodes)
        # A launcher that restarts its workers does not repeat its banner.
        reports.append(replace(report, gpus=reports[-1].gpus) if reports and not report.gpus else report)
        spans.append(span)
    spent = goodput.time_spent([*map(_stint, parts, reports, spans)])
    reports = [
        replace(it, time_spent=own, goodput=share)
        for it, own, share in zip(reports, spent, goodput.goodput(spent), strict=True)
    ]
    last = replace(
        reports[-1],
        findings=(*reports[-1].findings, *restart_loop(reports)),
        files=citations.files(job.sources),
        collectives=sum(report.collectives for report in reports),
        earlier_attempts=tuple(reports[:-1]),
    )
    return Diagnosis(last, [it.evidence for it in parts], spans)


def _inform(evidence: AttemptEvidence, run: Allocation) -> None:
    """What the scheduler's word changes before any rule is asked."""
    if run.state == "FAILED":
        # An error that might have been caught was not.
        evidence.standing.has_failed = True
    ends, runs = evidence.standing.successes, evidence.log.runs
    if any(
        runs[it].source.series.has_work(line, runs[it].end, _STEPS_OF_A_STAGE) for it, line in ends.items()
    ):
        # Only one stage of the script has finished.
        evidence.outcomes.has_finished = False


def _is_own(evidence: AttemptEvidence, report: Report, run: Allocation, *, is_task: bool) -> bool:
    """Whether an attempt in a log that other jobs write to is this run's. An array's tasks write at the same time."""
    time = evidence.times.last_work or min(evidence.times.closing, default=None)
    if time and not allocations.covers(run, time):
        return False
    is_borne_out = run.state not in ("RUNNING", "COMPLETED", "CANCELLED") or (
        time is not None and not is_task
    )
    return report.state != "failed" or is_borne_out


def _parts(scan: Scan, job: Job, zone: tzinfo | None, runs: Sequence[Allocation]) -> list[_Part]:
    def evidence(attempt: Attempt) -> AttemptEvidence:
        return AttemptEvidence(AttemptLog(scan, attempt), zone)

    found = [*map(evidence, attempts.split(job, runs))] if job.sources else []
    if not runs:
        return [_of_pods(it) for it in found] or [_Part(evidence(Attempt(0, [])))]
    traces = [allocations.Trace(_was_ended(it), it.times.last_work) for it in found]
    written = found[-1].clocks.written if found else datetime.now(timezone.utc)
    parts = []
    for run, numbers in zip(runs, allocations.assign(traces, runs, written), strict=True):
        own = [found[it] for it in numbers] or [evidence(Attempt(0, []))]
        parts += [_Part(it, run, it is own[0], it is own[-1]) for it in own]
    return parts


def _of_pods(evidence: AttemptEvidence) -> _Part:
    """A launcher's restarts share one run of its container, whose status goes with the last of them."""
    attempt = evidence.log.attempt
    is_first = not (attempt.statuses and any(run.start > 1 for run in attempt.runs))
    return _Part(evidence, kubernetes.allocation(attempt), is_first)


def _was_ended(evidence: AttemptEvidence) -> bool:
    return any(it.fields.get("scope") == "JOB" for it in evidence.log.events)


def _stint(part: _Part, report: Report, span: Span) -> goodput.Stint:
    evidence = part.evidence
    was_requeued = part.is_last if part.run else _was_ended(evidence)
    return goodput.Stint(evidence.training, evidence.clocks, span, report.state, was_requeued)


def _report(job: Job, evidence: AttemptEvidence, attempt: int) -> Report:
    log = evidence.log
    state, verdict, findings, hypotheses = conclude(evidence)
    sources = dict.fromkeys(run.source for run in log.attempt.runs)
    cited = citations.Citations(sources)
    placed = cited.placed
    progress, curve = steps.progress(evidence, state, verdict.cause), steps.curve(evidence.training)
    lateness = stragglers.lateness(log)
    drawn = detail(evidence, verdict) if verdict.cause != "none" else Detail() if curve or lateness else None
    is_open = state in ("unknown", "cancelled") or verdict.cause in (
        "scheduler_kill",
        "peer_lost",
        "process_killed",
    )
    patience = silence.patience(log, evidence.training) if is_open else None
    is_certain = evidence.standing.is_certain or any(it.directness in _DIRECT for it in hypotheses[:1])
    return Report(
        job_id=job.id,
        job_key=job.key,
        attempt=attempt,
        state=state,
        files=citations.files(sources),
        collectives=log.alignment.records,
        coverage=Coverage(log.roster.seen, log.roster.expected, sum(it.torn_lines for it in sources)),
        verdict=replace(verdict, evidence=placed(verdict.evidence), effects=placed(verdict.effects)),
        findings=tuple(replace(it, evidence=placed(it.evidence)) for it in findings),
        detail=drawn
        and replace(
            drawn,
            excerpts=cited.excerpts(drawn.excerpts),
            curve=curve,
            lateness=lateness,
            patience=patience,
            is_certain=is_certain,
        ),
        hypotheses=tuple(replace(it, evidence=it.evidence and placed([it.evidence])[0]) for it in hypotheses),
        gpus=size.gpus(log),
        progress=progress and replace(progress, evidence=placed(progress.evidence)),
    )
