"""What every rule is given."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property

from ddptrace.diagnosis.case import Case
from ddptrace.diagnosis.recorder import Recorder
from ddptrace.diagnosis.symptoms import Symptoms
from ddptrace.diagnosis.waits import Waits
from ddptrace.inputs import ras
from ddptrace.inputs.scan import Event
from ddptrace.jobs.claims import Rank
from ddptrace.model import Verdict


class Trial:
    def __init__(self, case: Case) -> None:
        self.case = case
        self.symptoms = Symptoms(case)
        self.waits = Waits(case, self.symptoms)
        self.recorder = Recorder(case)

    @cached_property
    def ras(self) -> list[ras.Report]:
        """The last two RAS reports."""
        found: list[tuple[Event, int]] = []
        for run in self.case.attempt.runs:
            starts = [it for it in run.events if it.signature.id == "ras-report"]
            found += zip(starts, [*(it.line - 1 for it in starts[1:]), run.end], strict=False)
        return [ras.read(self.case.scan, event, end) for event, end in found[-2:]]

    @cached_property
    def victims(self) -> set[Rank]:
        """The ranks that timed out or lost a peer."""
        own = [it for it in self.waits.signals if "own" in it.fields]
        found = {self.case.who(it) for it in [*self.symptoms.echoes, *own]} | {
            wait.rank for wait in self.waits.all
        }
        queues = filter(self.recorder.is_shown_waiting, self.recorder.queues)
        found |= {self.case.roster.numbered(rank) for queue in queues for rank in queue.ranks}
        return {rank for rank in found if rank}


Rule = Callable[[Trial], Verdict | None]
