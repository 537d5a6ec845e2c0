"""How far a job came and where its time went, in words and as sparklines."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from statistics import median

from ddptrace.model import Allocation, Progress, Report
from ddptrace.wording import phrases

PARTS = {
    "kept": "kept steps",
    "redone": "redone steps",
    "start_up": "start-up",
    "checkpoints": "checkpoints",
    "hanging": "hanging",
    "unknown": "unknown",
}
_BLOCKS = "▁▂▃▄▅▆▇█"
_FEWEST_POINTS, _WIDEST = 8, 48
_SMALLEST_SHARE, _FEWEST_HOURS = 0.005, 0.1


def facts(report: Report) -> Iterator[tuple[str, str]]:
    """Each with its label."""
    if report.allocation:
        yield "slurm" if report.allocation.scheduler == "Slurm" else "pods", _allocated(report.allocation)
    if report.progress:
        yield "progress", _came(report.progress)
        if report.state in ("failed", "cancelled") or any(it.kind == "nan_loss" for it in report.findings):
            yield "resume", _resume(report.progress)
    parts = time_spent(report)
    if parts and (report.progress or report.earlier_attempts):
        whole = sum(parts.values())
        shown = (
            f"{PARTS[name]} {phrases.duration(it)}"
            for name, it in parts.items()
            if it >= _SMALLEST_SHARE * whole
        )
        share = "" if report.goodput is None else f"goodput {report.goodput:.0%} of "
        yield "time", f"{share}{phrases.duration(whole)}: {', '.join(shown)}"
    hours = {name: (report.gpus or 0) * parts.get(name, 0) / 3600 for name in ("hanging", "redone")}
    if report.gpus and sum(hours.values()) >= _FEWEST_HOURS:
        costs = [
            f"{it:,.1f} GPU-hours in {PARTS[name]}" for name, it in hours.items() if it >= _FEWEST_HOURS / 2
        ]
        yield "cost", f"{phrases.listed(costs)}, on {phrases.counted(report.gpus, 'GPU')}"


def time_spent(report: Report) -> dict[str, float]:
    """The seconds of all its attempts, by what they went into."""
    known = [it.time_spent for it in (*report.earlier_attempts, report) if it.time_spent]
    parts = {name: sum(getattr(it, name) or 0 for it in known) for name in PARTS}
    return {name: seconds for name, seconds in parts.items() if seconds > 0}


def _allocated(run: Allocation) -> str:
    seconds = run.started_at and run.ended_at and (run.ended_at - run.started_at).total_seconds()
    parts = [
        run.state and f"{run.state}{f' after {phrases.duration(seconds)}' if seconds else ''}",
        run.exit_code and f"exit code {run.exit_code}",
        run.nodes and f"{phrases.counted(run.gpus, 'GPU') if run.gpus else ''} on {run.nodes}".strip(),
        run.user and f"user {run.user}",
        run.restarts and f"after {phrases.counted(run.restarts, 'restart')}",
    ]
    return ", ".join(it for it in parts if it and isinstance(it, str))


def _came(own: Progress) -> str:
    total = (
        f" of {own.total_steps:,}" if own.total_steps else f" of epoch {own.epoch}" * (own.epoch is not None)
    )
    parts = [
        own.reached_step is not None and f"{own.unit} {own.reached_step:,}{total}",
        own.steps and ("loss not finite" if own.last_loss is None else f"loss {own.last_loss:.4g}"),
        own.seconds_per_step and f"{phrases.duration(own.seconds_per_step)} for one {own.unit}",
        own.resumed_from and f"resumed from step {own.resumed_from:,}",
        own.checkpoints and f"last checkpoint at {own.unit} {own.checkpoints[-1]:,}",
    ]
    return ", ".join(it for it in parts if isinstance(it, str)) or "no step is logged"


def _resume(own: Progress) -> str:
    begun = own.unfinished_checkpoint
    warning = (
        "" if begun is None else f" The checkpoint at {own.unit} {begun:,} was begun and never finished."
    )
    if own.resume_step is None:
        return (
            f"From {own.resume_path}." if own.resume_path else "The log shows no checkpoint to resume from."
        ) + warning
    epoch = "" if own.resume_epoch is None else f" of epoch {own.resume_epoch}"
    path = f" ({own.resume_path})" if own.resume_path else ""
    redo = f", with {phrases.counted(own.steps_to_redo, own.unit)} to redo" if own.steps_to_redo else ""
    return f"From {own.unit} {own.resume_step:,}{epoch}{path}{redo}.{warning}"


def sparklines(report: Report, width: int) -> Iterator[tuple[str, str]]:
    curve = report.detail and report.detail.curve
    if not curve:
        return
    losses, paces, room = (
        [it for _, it in curve.losses],
        [it for _, it in curve.seconds],
        min(width - 24, _WIDEST),
    )
    finite = [it for it in losses if it is not None]
    if len(losses) >= _FEWEST_POINTS and finite:
        last = "NaN" if losses[-1] is None else f"{losses[-1]:.4g}"
        yield "loss", f"{_sparkline(losses, min(finite), room)}  {finite[0]:.4g} to {last}"
    if len(paces) >= _FEWEST_POINTS and any(it.kind == "slowdown" for it in report.findings):
        first, last = (phrases.duration(median(it)) for it in (paces[:5], paces[-5:]))
        yield "step time", f"{_sparkline(paces, 0, room)}  {first} to {last}"


def _sparkline(values: Sequence[float | None], low: float, width: int) -> str:
    """A cross stands for a value that is not finite."""
    count = max(min(width, len(values)), 1)
    parts = [values[len(values) * at // count : len(values) * (at + 1) // count] for at in range(count)]
    cells = [None if None in part else median(it or 0 for it in part) for part in parts]
    height = max((it - low for it in cells if it is not None), default=0) or 1
    return "".join(
        "x" if it is None else _BLOCKS[round((it - low) / height * (len(_BLOCKS) - 1))] for it in cells
    )
