"""Weighs the scheduler's word on how a run ended against the verdict of its logs.

The scheduler knows why a job was stopped, and the logs know what went wrong before that. So its word explains a log
that just stops, or that shows only what being stopped looks like, and any other failure stands. It needs only a
report, and so works alike on a job that was stored without it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from signal import Signals

from ddptrace.catalogue.causes import CAUSES, LOG_CRASHES
from ddptrace.diagnosis.wording import remarks
from ddptrace.model import Allocation, Culprit, Evidence, Finding, Report, Verdict, WeighedHypothesis
from ddptrace.timeline import silence
from ddptrace.timeline.span import Span
from ddptrace.wording import phrases
from ddptrace.wording.terms import Cause, State

# A job writes for a while after it is told to end, and clocks differ.
_SLACK = timedelta(minutes=3)
_STOPS: tuple[Cause, ...] = ("none", "scheduler_kill")
_DEATHS: tuple[Cause, ...] = ("peer_lost", "process_killed")
_WAITS: tuple[Cause, ...] = ("rank_absent", "collective_timeout", "stall")
_EFFECTS: dict[str, tuple[Cause, ...]] = {
    # Slurm notices a dead node minutes after the other ranks have.
    "NODE_FAIL": (*_STOPS, *_DEATHS, *_WAITS, "network_fault"),
    "OUT_OF_MEMORY": (*_STOPS, *_DEATHS, *_WAITS, "dataloader_failure"),
}
_STOPPED = {
    "CANCELLED": "The job was cancelled",
    "TIMEOUT": "Slurm ended the job at its time limit",
    "DEADLINE": "{scheduler} ended the job at its deadline",
    "PREEMPTED": "{scheduler} preempted the job",
    "EVICTED": "{scheduler} evicted a pod",
    "REQUEUED": "The job was requeued",
}
_COULD_NOT_START = 53
CANNOT_START = (
    "ErrImagePull",
    "ImagePullBackOff",
    "InvalidImageName",
    "CreateContainerError",
    "CreateContainerConfigError",
)


def spanned(span: Span, run: Allocation, *, is_first: bool, is_last: bool) -> Span:
    """A launcher's restarts share one run, which gives only the first one's start and the last one's end."""
    progress = span.last_progress_at
    is_early = progress and run.started_at and progress < run.started_at - _SLACK
    if is_early or (progress and run.ended_at and progress > run.ended_at + _SLACK):
        # The log's clock is in another zone.
        span = Span(None, None, None)
    start = (is_first and run.started_at) or span.started_at
    end = (is_last and run.ended_at) or span.ended_at
    if progress := span.last_progress_at:
        progress = min(max(progress, start or progress), end or progress)
    return Span(start, progress, end)


def settled(
    report: Report, span: Span, run: Allocation, *, is_last: bool, cited: Sequence[Evidence] = ()
) -> Report:
    """`span` is that of `spanned`. `cited` is where the scheduler says so, if that is in a file."""
    report = replace(report, allocation=run, gpus=run.gpus or report.gpus)
    if not (is_last and run.has_ended):
        return report
    if run.state == "COMPLETED":
        return _completed(report, run)
    verdict = _verdict(report, span, run) if _is_explained(report, run) else None
    if verdict is None:
        return report
    state: State = "cancelled" if verdict.action == "none" else "failed"
    if verdict.action == "requeue" and any(
        it.kind == "nan_loss" and not it.is_over for it in report.findings
    ):
        verdict = remarks.not_learning(verdict)
    verdict = replace(verdict, evidence=(*(cited or [_cited(report, run)]), *verdict.evidence))
    chosen = WeighedHypothesis(
        "scheduler", verdict.cause, "stated", verdict.summary, None, verdict.evidence[0]
    )
    others = [replace(it, lost=it.lost or "The scheduler's word explains it.") for it in report.hypotheses]
    return replace(report, state=state, verdict=verdict, hypotheses=(chosen, *others))


def running(report: Report, span: Span, now: datetime) -> Report:
    """For a job that the scheduler says is running."""
    if report.state != "unknown":
        return report
    if not (seconds := _stalled_for(report, span.last_progress_at, now)):
        return replace(report, state="running")
    summary = f"The job is running, but has made no progress for {phrases.duration(seconds)}."
    advice = f"`ddptrace snapshot --slurm {report.job_id}` shows where each rank is."
    finding = Finding(
        "possible_hang", summary, evidence=report.progress.evidence[:1] if report.progress else ()
    )
    verdict = Verdict(
        "none", "medium", summary, advice=(advice,), doubt="a task that logs nothing looks the same"
    )
    return replace(report, state="stalled", verdict=verdict, findings=(*report.findings, finding))


def _completed(report: Report, run: Allocation) -> Report:
    """A script that goes on after `srun` has failed ends with 0 too, so a failure that the logs prove stands."""
    verdict = report.verdict
    if verdict.cause != "none" and (report.detail is None or report.detail.is_certain):
        remark = f"{run.scheduler} recorded the job as COMPLETED, so its script did not pass the failure on."
        return replace(report, verdict=replace(verdict, explanation=(*verdict.explanation, remark)))
    findings = [it for it in report.findings if it.kind != "possible_hang"]
    if verdict.cause != "none":
        findings.append(Finding("unexplained_error", verdict.summary, evidence=verdict.evidence))
    has_trouble = any(it.kind in ("nan_loss", "slowdown", "straggler", "slow_link") for it in findings)
    if verdict.cause != "none" or (report.state != "finished" and not has_trouble):
        seen = "no failure is visible" if report.files else "no log of it was found"
        verdict = Verdict("none", "medium", f"{run.scheduler} says that the job completed, and {seen}.")
    hypotheses = tuple(
        replace(it, lost=it.lost or f"{run.scheduler} says that the job completed.")
        for it in report.hypotheses
    )
    return replace(report, state="finished", verdict=verdict, findings=tuple(findings), hypotheses=hypotheses)


def _is_explained(report: Report, run: Allocation) -> bool:
    """Whether the run's end accounts for all that its logs show."""
    cause = report.verdict.cause
    # A pod that is taken away leaves the others as a lost node does.
    if effects := _EFFECTS.get("NODE_FAIL" if _took_pods(run) else run.state or ""):
        return cause in effects or report.verdict.confidence == "low"
    if run.state not in _STOPPED:
        return cause == "none"
    if cause == "scheduler_kill":
        # The log may know more: which node was lost, or that the time limit came before a requeue.
        is_timed_out = report.verdict.owner == "set-up"
        is_cancelled = (run.state == "CANCELLED") != (report.state == "cancelled")
        is_vague = report.verdict.confidence != "high"
        return not report.verdict.culprits and not is_timed_out and (is_cancelled or is_vague)
    is_signal = cause == "process_killed" and any(
        word in it.text
        for it in report.verdict.evidence
        for word in ("SIGTERM", "Terminated", "signal 15", "-15")
    )
    return cause == "none" or is_signal or (cause == "peer_lost" and run.state != "CANCELLED")


def _took_pods(run: Allocation) -> bool:
    return run.scheduler == "Kubernetes" and run.state in ("PREEMPTED", "EVICTED")


def _verdict(report: Report, span: Span, run: Allocation) -> Verdict:
    old = report.verdict
    effects = (*old.evidence, *old.effects)[:3]
    if run.state in ("NODE_FAIL", "BOOT_FAIL"):
        return replace(_node_failure(report, run), effects=effects)
    if run.state == "OUT_OF_MEMORY":
        culprits = (
            old.culprits if old.cause in ("process_killed", "rank_absent", "dataloader_failure") else ()
        )
        # Only the node whose pod was killed is at fault, however its peers' logs read.
        if nodes := phrases.hosts(run.failed_nodes) if run.scheduler == "Kubernetes" else []:
            culprits = tuple(it for node in nodes for it in _culprits_on(node, culprits))
        summary = (
            "The job went over its memory limit."
            if run.reason in (None, "OOMKilled")
            else _said("Kubernetes evicted a pod", run)
        )
        return _usual("host_oom", summary, culprits=culprits, effects=effects)
    if run.state not in _STOPPED:
        return _failure(report, run)
    if not _took_pods(run) and (seconds := _stalled_for(report, span.last_progress_at, run.ended_at)):
        return stall(report, seconds)
    summary = _said(_STOPPED[run.state].format(scheduler=run.scheduler), run)
    if run.state == "EVICTED" and "exceed" in (run.reason or ""):
        advice = "Raise the limit on the pod's storage, or write to a volume."
        verdict = _usual("storage_failure", summary, effects=effects)
        return replace(verdict, action="fix", owner="set-up", advice=(advice,))
    verdict = _usual("scheduler_kill", summary, effects=effects)
    if run.state == "CANCELLED":
        return replace(verdict, action="none", owner=None, advice=())
    if run.state in ("TIMEOUT", "DEADLINE"):
        advice = "Ask for more time, or have the job resume where it stopped."
        return replace(verdict, owner="set-up", advice=(advice,))
    return verdict


def _said(words: str, run: Allocation) -> str:
    return f"{words} ({run.reason.rstrip('. ')})." if run.reason else f"{words}."


def _culprits_on(host: str, culprits: Sequence[Culprit]) -> list[Culprit]:
    return [it for it in culprits if it.host == host] or [Culprit(host=host)]


def stall(report: Report, seconds: float) -> Verdict:
    own, is_sure = report.progress, seconds >= silence.SURE_SECONDS
    last = f" after {own.unit} {own.reached_step:,}" if own and own.reached_step is not None else ""
    verdict = _usual(
        "stall", f"Progress stopped{last}, {phrases.duration(seconds)} before the job was ended."
    )
    doubt = None if is_sure else "an evaluation that logs nothing would look the same"
    evidence = own.evidence[:1] if own else ()
    return replace(verdict, confidence="high" if is_sure else "medium", doubt=doubt, evidence=evidence)


def _stalled_for(report: Report, progress: datetime | None, end: datetime | None) -> float | None:
    patience = report.detail and report.detail.patience
    seconds = (end - progress).total_seconds() if progress and end else 0
    return seconds if patience and seconds > patience else None


def _node_failure(report: Report, run: Allocation) -> Verdict:
    """The node that wrote Slurm's line is not the one that failed, and nor is one whose ranks only waited."""
    old, nodes = report.verdict, phrases.hosts(run.nodes)
    lost = [it.host for it in old.culprits if it.host and old.cause == "scheduler_kill"]
    hosts = phrases.hosts(run.failed_nodes) or lost or nodes[: len(nodes) == 1]
    culprits = [it for host in hosts for it in _culprits_on(host, old.culprits)]
    which = (
        f"the node {phrases.host_list(hosts)}" if len(hosts) == 1 else phrases.host_list(hosts) or "a node"
    )
    verdict = _usual(
        "scheduler_kill", f"{run.scheduler} ended the job because {which} failed.", culprits=tuple(culprits)
    )
    advice = "`scontrol show node` gives the reason." if hosts else "slurmctld's log names the node."
    advice = advice if run.scheduler == "Slurm" else "`kubectl describe node` gives the reason."
    return remarks.excluding(replace(verdict, action="exclude", advice=(advice,)))


def _failure(report: Report, run: Allocation) -> Verdict:
    silent = "the log does not show why" if report.files else "no log of it was found"
    if run.signal == _COULD_NOT_START and not report.files:
        advice = "Check that the folder of the job's --output exists, and that its owner can write there."
        verdict = _usual(
            "application_error", "Slurm could not start the batch script, or could not open its log."
        )
        return replace(verdict, owner="set-up", advice=(advice,))
    if run.reason in CANNOT_START:
        verdict = _usual("application_error", _said("A container could not be started", run))
        return replace(verdict, owner="set-up", advice=("`kubectl describe pod` gives the reason.",))
    if name := next((it.name for it in Signals if it == run.signal), None):
        what = "the batch script" if run.scheduler == "Slurm" else "a container"
        verdict = _usual("process_killed", f"{name} ended {what}, and {silent}.")
    else:
        how = f" with exit code {run.exit_code}" if run.exit_code else ""
        verdict = _usual("application_error", f"The job failed{how}, and {silent}.")
        verdict = replace(verdict, action="investigate", owner=None, advice=(LOG_CRASHES,))
    leads = [cited for it in report.findings if it.kind == "unexplained_error" for cited in it.evidence]
    return replace(
        verdict, confidence="low", doubt=f"only {run.scheduler} reports it", evidence=tuple(leads[:2])
    )


def _usual(
    cause: Cause, summary: str, culprits: tuple[Culprit, ...] = (), effects: tuple[Evidence, ...] = ()
) -> Verdict:
    own = CAUSES[cause]
    return Verdict(
        cause,
        "high",
        summary,
        culprits,
        action=own.action,
        owner=own.owner,
        advice=(own.advice,),
        effects=effects,
    )


def _cited(report: Report, run: Allocation) -> Evidence:
    end = f" at {run.ended_at:%Y-%m-%d %H:%M:%S} UTC" if run.ended_at else ""
    return Evidence("Slurm", None, f"job {report.job_id}: {run.state}{end}")
