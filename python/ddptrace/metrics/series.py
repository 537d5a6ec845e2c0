"""Every metric, with its labels and its meaning. docs/reference/metrics.md is generated from this file."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

PREFIX = "ddptrace_"
HOST = "host"
"""Stands for the host label, whose name is an option."""
_JOB = ("job_id", "job_key")


@dataclass(frozen=True)
class Metric:
    kind: Literal["counter", "gauge"]
    labels: tuple[str, ...]
    meaning: str
    needs_collector: bool = False


def _counter(labels: tuple[str, ...], meaning: str, *, live: bool = False) -> Metric:
    return Metric("counter", labels, meaning, live)


def _gauge(labels: tuple[str, ...], meaning: str, *, live: bool = False) -> Metric:
    return Metric("gauge", labels, meaning, live)


METRICS = {
    "incidents": _counter(("cause",), "Failed attempts, each counted once its verdict has settled."),
    "lost_gpu_seconds": _counter(
        ("cause",), "GPUs times the time from last progress to end, where logs give both."
    ),
    "collectives": _counter(("op",), "NCCL calls logged, by all ranks.", live=True),
    "collective_bytes": _counter(
        ("op",), "The count of those calls times the size of their type.", live=True
    ),
    "nccl_warnings": _counter(("kind",), "NCCL WARN lines, by the signature that knows them.", live=True),
    "jobs": _gauge(("state",), "Recent jobs."),
    "job_state": _gauge((*_JOB, "state"), "1 for the state of a recent job."),
    "job_gpus": _gauge(_JOB, "Its size, if its logs or its scheduler state it."),
    "job_allocated": _gauge(_JOB, "1 while Slurm says that it is running, with `--slurm`.", live=True),
    "job_pause": _gauge(
        (*_JOB, "kind"),
        "1 for a `checkpoint`, an `evaluation` or a `compile` that its log has announced.",
        live=True,
    ),
    "job_step": _gauge(_JOB, "The furthest training step that it has logged."),
    "job_step_seconds": _gauge(_JOB, "The median time of its latest steps."),
    "job_checkpoint_step": _gauge(_JOB, "The step of the checkpoint to resume from."),
    "job_goodput_ratio": _gauge(_JOB, "The share of its time that went into steps whose work is kept."),
    "job_finding": _gauge(
        (*_JOB, "kind"),
        "1 for `nan_loss`, `slowdown`, `straggler`, `slow_link` or `restart_loop`, while it lasts.",
    ),
    "job_straggler": _gauge(
        (*_JOB, HOST, "rank"), "1 for a rank that the others keep waiting for. Four at most."
    ),
    "job_collectives": _gauge(_JOB, "The calls that its ranks have logged."),
    "job_rank_lag": _gauge(
        _JOB, "The most collectives by which one rank's log is behind another's.", live=True
    ),
    "job_last_progress_timestamp_seconds": _gauge(_JOB, "When it last logged a call or a step."),
    "job_verdict": _gauge(
        (*_JOB, "cause", "confidence", "action", HOST, "rank"),
        "1 as soon as a failure shows. With several culprits, the host and rank are the first one's.",
    ),
    "job_verdict_timestamp_seconds": _gauge(_JOB, "When the failure was first seen."),
    "job_verdict_settled": _gauge(_JOB, "1 once the failure is counted."),
    "job_rank_behind": _gauge(
        (*_JOB, HOST, "rank"),
        "In a stalled job, by how many collectives a rank is behind. Four at most.",
        live=True,
    ),
    "job_lead": _gauge(
        (*_JOB, "kind", HOST, "rank"),
        "In a stalled job, 1 for where to look first: `behind`, `possible_hang`, `unexplained_error`, or its pause.",
        live=True,
    ),
    "host_faults": _gauge((HOST,), "Faults of the infrastructure blamed on a host in the last 30 days."),
    "host_expected_faults": _gauge((HOST,), "The faults that its share of the GPU-hours would explain."),
    "host_suspect": _gauge((HOST,), "1 if chance does not explain its faults."),
    "reports_info": _gauge(("url",), "1, with `--report-url`. A job's page is at `url/<job_key>.html`."),
    "dropped_series": _gauge((), "Series that the caps leave out."),
    "last_success_timestamp_seconds": _gauge((), "When the last poll or ingest ended."),
    "poll_duration_seconds": _gauge((), "How long it took."),
    "unreadable_files": _gauge((), "Files and folders that it could not read."),
    "followed_files": _gauge((), "Files being followed.", live=True),
    "behind_bytes": _gauge((), "Bytes that they hold and that have not been read.", live=True),
    "backfilling": _gauge((), "1 while logs that were long over at first sight are being stored.", live=True),
    "read_bytes": _counter((), "Bytes read from followed files.", live=True),
    "torn_lines": _counter((), "NCCL lines that were cut or run together.", live=True),
    "otlp_requests": _counter(
        ("status",), "Requests to `--otlp`, by the HTTP status of the answer.", live=True
    ),
    "otlp_records": _counter((), "Records that it acknowledged, repeats included.", live=True),
    "otlp_repeated_lines": _counter((), "Lines that had come before, and were left out.", live=True),
    "otlp_late_lines": _counter((), "Lines for which a file had to be written and read anew.", live=True),
    "otlp_streams": _gauge((), "Streams that were heard from in the last hour.", live=True),
    "spool_bytes": _gauge((), "The size of the spool.", live=True),
    "errors": _counter(("stage",), "The collector's own errors. Its stderr has the text.", live=True),
}


def full_name(name: str) -> str:
    return f"{PREFIX}{name}{'_total' * (METRICS[name].kind == 'counter')}"
