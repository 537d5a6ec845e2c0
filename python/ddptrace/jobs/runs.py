"""An attempt, and the stretches of files that it wrote."""

from __future__ import annotations

from dataclasses import dataclass, field

from ddptrace.inputs.scan import Event, Process, Source
from ddptrace.jobs.names import Name
from ddptrace.jobs.pod_status import PodStatus


@dataclass(eq=False)
class Run:
    """The part of one file that one attempt wrote."""

    source: Source
    name: Name
    start: int
    end: int
    """Its first line and its last."""
    processes: list[Process] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    errors: list[Event] = field(default_factory=list)


@dataclass(eq=False)
class Attempt:
    number: int
    runs: list[Run]
    statuses: list[PodStatus] = field(default_factory=list)

    @property
    def processes(self) -> list[Process]:
        return [process for run in self.runs for process in run.processes]

    @property
    def events(self) -> list[Event]:
        return [event for run in self.runs for event in run.events]
