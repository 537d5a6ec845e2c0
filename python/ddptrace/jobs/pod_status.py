"""What Kubernetes says of one run of a container. `rust/core/src/read/export/status.rs` writes the line."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime, timedelta

from ddptrace.inputs.scan import Source
from ddptrace.jobs.pod_names import Pod

_SLACK = timedelta(seconds=10)


@dataclass(frozen=True)
class PodStatus:
    source: Source
    pod: Pod
    """Its name is empty where the status is of a whole Job."""
    state: str
    """`waiting`, `running`, `ended`, `failed` if no container ended, or `restarted` for the run before."""
    stopped: str
    """Why Kubernetes stopped the pod, if it did."""
    reason: str
    """The container's own."""
    message: str
    exit_code: int | None
    gpus: int
    started_at: datetime | None
    finished_at: datetime | None
    disrupted_at: datetime | None

    @staticmethod
    def of(source: Source, pod: Pod) -> PodStatus:
        listed, _, message = source.events[0].text.partition(" - ")
        facts = dict(it.split("=", 1) for it in listed.split() if "=" in it)
        finished, disrupted = (_time(facts.get(it, "")) for it in ("finished", "disrupted"))
        # A pod that had ended is also marked when its node is drained or removed.
        is_afterwards = finished and disrupted and disrupted > finished + _SLACK
        return PodStatus(
            source,
            pod,
            facts.get("state", ""),
            "" if is_afterwards else facts.get("stopped", ""),
            facts.get("reason", ""),
            "" if is_afterwards else message,
            _number(facts.get("exit", "")),
            _number(facts.get("gpus", "")) or 0,
            _time(facts.get("started", "")),
            finished,
            None if is_afterwards else disrupted,
        )


def _number(text: str) -> int | None:
    return int(text) if text.removeprefix("-").isdecimal() else None


def _time(text: str) -> datetime | None:
    try:
        time = datetime.strptime(text, "%Y-%m-%dT%H:%M:%S%z")
    except ValueError:
        return None
    # A container that never started has the year 1970.
    return time if time.year >= 2000 else None
