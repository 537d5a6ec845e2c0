"""What Kubernetes adds to a verdict: how the pods ended, and the nodes that they ran on."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime, timedelta

from ddptrace.diagnosis.citations import Citations
from ddptrace.diagnosis.scheduler import CANNOT_START
from ddptrace.jobs import pods
from ddptrace.jobs.pod_status import PodStatus
from ddptrace.jobs.runs import Attempt
from ddptrace.model import Allocation, Evidence, Report
from ddptrace.wording import exclusion, phrases

_STOPS = {
    "DeletionByTaintManager": "NODE_FAIL",
    "DeletionByPodGC": "NODE_FAIL",
    "NodeLost": "NODE_FAIL",
    "WorkloadEvictedDueToNodeFailures": "NODE_FAIL",
    "PreemptionByScheduler": "PREEMPTED",
    "Preempting": "PREEMPTED",
    "WorkloadEvictedDueToPreempted": "PREEMPTED",
    "DeadlineExceeded": "DEADLINE",
}
# One pod's end explains those that stand after it here.
_PRECEDENCE = (
    "NODE_FAIL",
    "PREEMPTED",
    "OUT_OF_MEMORY",
    "EVICTED",
    "DEADLINE",
    "FAILED",
    "RUNNING",
    "PENDING",
)
_MOST_CITED = 2
# How long after its peers have failed Kubernetes may tell of the cause. It is slow to give up on a node.
_DELAY, _DELAY_FOR_NODES = timedelta(seconds=30), timedelta(minutes=10)
_SIGNALLED = range(129, 160)


def _decisive(attempt: Attempt) -> list[PodStatus]:
    """Those whose end is the attempt's, the first to end first."""
    firsts = dict[str, datetime]()
    for status in (it for it in attempt.statuses if it.finished_at):
        firsts[_state(status)] = min(filter(None, (status.finished_at, firsts.get(_state(status)))))
    own = [it for it in attempt.statuses if not _is_late(it, firsts)]
    states = {_state(it) for it in own}
    state = next((it for it in _PRECEDENCE if it in states), "COMPLETED")
    return sorted(
        (it for it in own if _state(it) == state),
        key=lambda it: it.finished_at.timestamp() if it.finished_at else float("inf"),
    )


def allocation(attempt: Attempt) -> Allocation | None:
    if not attempt.statuses:
        return None
    own, (first, *others) = attempt.statuses, _decisive(attempt)
    state, code = _state(first), first.exit_code
    logged = {run.name.pod.name for run in attempt.runs if run.name.pod}
    is_whole = logged <= {it.pod.name for it in own} and not any(it.state == "restarted" for it in own)
    # A pod that merely exits may be a victim.
    failed = {it.pod.node for it in (first, *others)} if state in ("NODE_FAIL", "OUT_OF_MEMORY") else set()
    ends = [it.finished_at for it in own if it.finished_at]
    return Allocation(
        "RUNNING" if state == "COMPLETED" and not is_whole else state,
        gpus=(is_whole and sum({(it.pod.name, it.pod.container): it.gpus for it in own}.values())) or None,
        nodes=",".join(sorted({it.pod.node for it in own} - {""})) if is_whole else "",
        started_at=min((it.started_at for it in own if it.started_at), default=None),
        ended_at=max(ends) if ends and state not in ("RUNNING", "PENDING") else None,
        exit_code=code,
        signal=code - 128 if code is not None and code in _SIGNALLED else None,
        failed_nodes=",".join(sorted(failed - {""})),
        scheduler="Kubernetes",
        reason=(first.stopped and (first.message or first.stopped))
        or (first.reason if first.reason != "Error" else "")
        or None,
    )


def cited(attempt: Attempt) -> tuple[Evidence, ...]:
    own = _decisive(attempt)[:_MOST_CITED]
    found = [
        Evidence(it.source.input.label, 1, it.source.events[0].text, it.pod.name or None, _gist(it))
        for it in own
    ]
    return Citations(it.source for it in own).placed(found)


def _gist(status: PodStatus) -> str:
    code = f"exit code {status.exit_code}" if status.exit_code else ""
    words = ", ".join(filter(None, (status.stopped or status.reason, code))) or status.state
    return f"{words}, on the node {status.pod.node}" if status.pod.node else words


def _is_late(status: PodStatus, firsts: dict[str, datetime]) -> bool:
    """Whether another pod had failed well before. `firsts` has the first end in each state."""
    state, time = _state(status), status.disrupted_at or status.finished_at
    return time is not None and any(
        time - first > (_DELAY_FOR_NODES if (state, other) == ("NODE_FAIL", "FAILED") else _DELAY)
        for other, first in firsts.items()
        if other not in (state, "COMPLETED")
    )


def _state(status: PodStatus) -> str:
    if status.stopped == "Evicted" and "resource: memory" in status.message:
        return "OUT_OF_MEMORY"
    if status.stopped:
        return _STOPS.get(status.stopped, "EVICTED")
    if status.reason == "OOMKilled":
        return "OUT_OF_MEMORY"
    if status.exit_code or status.state == "failed" or status.reason in CANNOT_START:
        return "FAILED"
    return {"running": "RUNNING", "waiting": "PENDING"}.get(status.state, "COMPLETED")


def nodes(attempt: Attempt) -> dict[str, str]:
    """Each name of its pods, with the pod's node, which is empty where it is not known."""
    found = defaultdict(set)
    for name, node in _placements(attempt):
        found[name].add(node)
    known = {name: own - {""} for name, own in found.items()}
    return {name: min(own) if len(own) == 1 else "" for name, own in known.items()}


def _placements(attempt: Attempt) -> Iterator[tuple[str, str]]:
    for pod in (*(run.name.pod for run in attempt.runs), *(it.pod for it in attempt.statuses)):
        if pod and pod.name:
            yield from ((name, pod.node) for name in (pod.name, pod.slot))
    yield from ((name, "") for run in attempt.runs for name in pods.prefixed(run.source))


def blaming_nodes(report: Report, placed: dict[str, str]) -> Report:
    """Only what is acted on changes. The words and the evidence keep the log's own names."""
    known, verdict = {name: node for name, node in placed.items() if node}, report.verdict
    if not known:
        return report
    moved = sorted(known.keys() & {it.host for it in verdict.culprits if it.host})
    verdict = replace(
        verdict,
        culprits=tuple(replace(it, host=known.get(it.host or "", it.host)) for it in verdict.culprits),
        explanation=(
            *verdict.explanation,
            *(f"The pod {it} ran on the node {known[it]}." for it in moved[:3]),
        ),
    )
    findings = [
        replace(it, hosts=tuple(dict.fromkeys(known.get(host, host) for host in it.hosts)))
        for it in report.findings
    ]
    return replace(report, verdict=verdict, findings=tuple(findings))


def excluding_nodes(report: Report, known: dict[str, str]) -> Report:
    verdict = report.verdict
    if not (verdict.exclude_hosts and known):
        return report
    unplaced = [it for it in verdict.exclude_hosts if known.get(it) == ""]
    hosts = sorted({known.get(it, it) for it in verdict.exclude_hosts} - {""})
    advice = (
        exclusion.for_manifest(hosts)
        if hosts
        else f"Run it again without the node of the pod {phrases.listed(unplaced)}. "
        "To have that named, give the output of `kubectl get pods -o json` too."
    )
    verdict = replace(
        verdict,
        action="exclude" if hosts else "requeue",
        exclude_hosts=tuple(hosts),
        exclude_addresses=(*verdict.exclude_addresses, *unplaced),
        advice=(advice, *verdict.advice[1:]),
    )
    return replace(report, verdict=verdict)
