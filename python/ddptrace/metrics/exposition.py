"""A status in Prometheus's text format, with a bounded number of series."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from statistics import median
from typing import get_args

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from ddptrace.catalogue.causes import CAUSES
from ddptrace.errors import Error
from ddptrace.metrics.series import HOST, METRICS, PREFIX
from ddptrace.metrics.status import Host, JobStatus, Status
from ddptrace.model import Culprit, Progress, Report
from ddptrace.wording.terms import State

Sample = tuple[str, tuple[object, ...], float | None]

_MOST_HOSTS = 200
_MOST_LAGGARDS = 4
_LONGEST_LABEL = 80
_LATEST_PACES = 5
_ALERTING = ("nan_loss", "slowdown", "straggler", "slow_link", "restart_loop")
_FAILURES = [cause for cause in CAUSES if cause != "none"]
_OPS = ["AllReduce", "AllGather", "ReduceScatter", "Broadcast", "Reduce", "AlltoAll", "Send", "Recv"]
# A counter that appears at 1 has no increase, so those that are known begin at 0.
_PRESET: dict[str, Sequence[str]] = {
    "incidents": _FAILURES,
    "lost_gpu_seconds": _FAILURES,
    "collectives": _OPS,
    "collective_bytes": _OPS,
    "nccl_warnings": [],
    "errors": ["read", "diagnosis", "store", "checkpoint", "slurm", "spool"],
    "otlp_requests": ["200", "400", "401", "413", "415", "429", "503"],
}
_RESERVED = {"job", "instance", "cluster"} | {it for metric in METRICS.values() for it in metric.labels} - {
    HOST
}


@dataclass(frozen=True)
class Exposition:
    host_label: str = HOST
    most_jobs: int = 500
    report_url: str | None = None
    is_live: bool = True

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[A-Za-z]\w*", self.host_label, re.ASCII) or self.host_label in _RESERVED:
            raise Error(f"{self.host_label!r} cannot be the host label: it is taken, or not a label's name")
        if self.report_url and not re.fullmatch(r"https?://[\w.:/@~%+-]+", self.report_url, re.ASCII):
            raise Error(
                f"{self.report_url!r} is not the address of a folder; write it as in https://host/reports"
            )
        if self.most_jobs < 0:
            raise Error("the most jobs to show must not be negative")

    def render(self, status: Status) -> bytes:
        # The jobs that somebody must look at are the last to be dropped.
        jobs = sorted(
            status.jobs, key=lambda it: (it.verdict is None, it.state != "stalled", -(it.gpus or 0))
        )
        samples = [it for job in jobs[: self.most_jobs] for it in _of_job(job)]
        samples += [it for host in status.hosts[:_MOST_HOSTS] for it in _of_host(host)]
        dropped = [it for job in jobs[self.most_jobs :] for it in _of_job(job)]
        dropped += [it for host in status.hosts[_MOST_HOSTS:] for it in _of_host(host)]
        samples += [*_of_fleet(status), ("dropped_series", (), sum(it[2] is not None for it in dropped))]
        by_name: dict[str, dict[tuple[str, ...], float]] = defaultdict(dict)
        for name, labels, value in samples:
            if value is not None:
                by_name[name][tuple(map(_label, labels))] = value
        if self.report_url:
            by_name["reports_info"][self.report_url.rstrip("/"),] = 1
        return generate_latest(_Families([self._family(name, by_name[name]) for name in self._names()]))

    def _names(self) -> list[str]:
        return [name for name, metric in METRICS.items() if self.is_live or not metric.needs_collector]

    def _family(self, name: str, values: dict[tuple[str, ...], float]) -> Metric:
        metric = METRICS[name]
        labels = [self.host_label if it == HOST else it for it in metric.labels]
        kind = CounterMetricFamily if metric.kind == "counter" else GaugeMetricFamily
        family = kind(PREFIX + name, metric.meaning, labels=labels)
        for own, value in values.items():
            family.add_metric(own, value)
        return family


class _Families(Collector):
    def __init__(self, families: list[Metric]) -> None:
        self._families = families

    def collect(self) -> list[Metric]:
        return self._families


def _label(value: object) -> str:
    """Ids and host names come from paths and logs, and go on into queries, links and messages."""
    return "" if value is None else re.sub(r"[^\w.:/@+-]", "_", str(value))[:_LONGEST_LABEL]


def _of_fleet(status: Status) -> Iterator[Sample]:
    health, counters = status.health, status.counters.values | {"errors": status.health.errors}
    for name, metric in METRICS.items():
        if metric.kind == "counter":
            values = dict.fromkeys(_PRESET.get(name, [""]), 0.0) | dict(counters.get(name, {}))
            yield from ((name, (label,) * len(metric.labels), value) for label, value in values.items())
    states = Counter(job.state for job in status.jobs)
    yield from (("jobs", (state,), states[state]) for state in get_args(State))
    yield "last_success_timestamp_seconds", (), health.last_success
    yield "poll_duration_seconds", (), health.poll_seconds
    yield "unreadable_files", (), health.unreadable_files
    yield "followed_files", (), health.followed_files
    yield "behind_bytes", (), health.bytes_behind
    yield "spool_bytes", (), health.spool_bytes
    yield "otlp_streams", (), health.streams
    yield "backfilling", (), health.backfilling


def _of_job(job: JobStatus) -> Iterator[Sample]:
    own = (job.job_id, job.job_key)
    yield "job_state", (*own, job.state), 1
    yield "job_gpus", own, job.gpus or None
    yield "job_allocated", own, job.is_allocated or None
    yield "job_pause", (*own, job.pause), 1 if job.pause else None
    yield from (("job_lead", (*own, *it), 1) for it in islice(_leads(job), job.state == "stalled"))
    yield "job_collectives", own, job.collectives
    yield "job_rank_lag", own, job.lag
    yield "job_last_progress_timestamp_seconds", own, job.last_progress
    yield from (
        ("job_rank_behind", (*own, it.host, it.rank), it.calls) for it in job.laggards[:_MOST_LAGGARDS]
    )
    yield from _of_training(own, job.report) if job.report else ()
    if verdict := job.verdict:
        # The alert on a host's fault must name that host.
        culprits = [it for it in verdict.culprits if it.host in verdict.exclude_hosts] or verdict.culprits
        culprit = next(iter(culprits), Culprit())
        yield (
            "job_verdict",
            (*own, verdict.cause, verdict.confidence, verdict.action, culprit.host, culprit.rank),
            1,
        )
        yield "job_verdict_timestamp_seconds", own, job.failed_at
        yield "job_verdict_settled", own, job.is_settled


def _leads(job: JobStatus) -> Iterator[tuple[str, str | None, int | None]]:
    """The best first. None quotes the log, since anyone may read the metrics."""
    yield from (("behind", it.host, it.rank) for it in job.laggards)
    findings = [it for it in (job.report.findings if job.report else ()) if not it.is_over]
    named = [it for it in findings if it.kind == "possible_hang" and (it.ranks or it.hosts)]
    for it in [*named, *(it for it in findings if it.kind == "unexplained_error")]:
        yield (
            (it.kind, next(iter(it.hosts), None), next(iter(it.ranks), None))
            if it in named
            else (it.kind, None, None)
        )
    if job.pause:
        yield job.pause, None, None


def _of_training(own: tuple[str, str], report: Report) -> Iterator[Sample]:
    progress, curve = report.progress or Progress(), report.detail and report.detail.curve
    latest = [seconds for _, seconds in curve.seconds[-_LATEST_PACES:]] if curve else []
    yield "job_step", own, progress.reached_step
    yield "job_step_seconds", own, median(latest) if latest else progress.seconds_per_step
    yield "job_checkpoint_step", own, progress.resume_step
    yield "job_goodput_ratio", own, report.goodput
    lasting = {it.kind for it in report.findings if not it.is_over}
    yield from (("job_finding", (*own, kind), 1) for kind in _ALERTING if kind in lasting)
    slow = [it for it in report.findings if it.kind == "straggler" and not it.is_over]
    named = [(next(iter(it.hosts), None), rank) for it in slow for rank in it.ranks or [None]]
    yield from (("job_straggler", (*own, *it), 1) for it in named[:_MOST_LAGGARDS])


def _of_host(host: Host) -> Iterator[Sample]:
    yield "host_faults", (host.name,), host.blamed
    yield "host_expected_faults", (host.name,), host.expected
    yield "host_suspect", (host.name,), host.is_suspect
