"""All that one attempt logged, with its writers told apart and its calls aligned."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property

from ddptrace.inputs import dumps, timing
from ddptrace.inputs.alignment import Alignment
from ddptrace.inputs.scan import Event, Scan
from ddptrace.inputs.timing import Timing, Who
from ddptrace.jobs.identity import Rank
from ddptrace.jobs.roster import Roster
from ddptrace.jobs.runs import Attempt


class AttemptLog:
    def __init__(self, scan: Scan, attempt: Attempt) -> None:
        self.scan = scan
        self.attempt = attempt
        self.runs = {run.source.number: run for run in attempt.runs}
        self.events = attempt.events
        self.alignment = Alignment(scan, attempt.processes)
        sizes = {communicator.nranks for communicator in self.alignment.communicators} - {1}
        self.roster = Roster(attempt, has_subgroups=len(sizes) > 1)
        self._by_kind: dict[str, list[Event]] = defaultdict(list)
        for event in self.events:
            for kind in event.signature.kinds:
                self._by_kind[kind].append(event)

    def find(self, *kinds: str) -> list[Event]:
        """The events of these kinds, whether or not the job survived them."""
        self.scan.catalogue.check_kinds(kinds)
        return [event for kind in kinds for event in self._by_kind.get(kind, ())]

    def who(self, event: Event) -> Rank | None:
        """The process that the event is about, if the log names one."""
        rank = self.roster.of_event(event)
        is_named = rank.rank is not None or {rank.pid, rank.local_rank, rank.task, rank.worker} != {None}
        return rank if is_named else None

    def everyone(self, events: Iterable[Event]) -> list[Rank]:
        """The processes that the events are about, each once, with the ranks of their crowds."""
        return list(dict.fromkeys(rank for it in events if self.who(it) for rank in self.roster.all_of(it)))

    def without(self, ranks: set[Rank], events: Iterable[Event]) -> list[Event]:
        """Those that are about none of the ranks."""
        found = []
        for event in events:
            own = self.everyone([event])
            if ranks.isdisjoint(own):
                found.append(event)
            elif not ranks.issuperset(own):
                found += [it for it in self.roster.each([event]) if self.who(it) not in ranks]
        return found

    @cached_property
    def timing(self) -> Timing:
        sources = [number for number, run in self.runs.items() if run.source.dump or run.source.has_durations]
        return (
            timing.read(self.scan, self.alignment, sources) if sources or self.alignment.records else Timing()
        )

    def timed(self, who: Who) -> Rank | None:
        """The rank that a time or a duration is of."""
        if who.member is not None:
            return self.roster.of_member(self.alignment.members[who.member])
        if who.source is not None:
            name = dumps.parse_name(self.scan.label(who.source))
            return name and self.roster.numbered(name[1])
        known = self._by_process.get((who.host, who.pid))
        return known if known and known.rank is not None else Rank(who.rank, who.host, who.pid)

    @cached_property
    def _by_process(self) -> dict[tuple[str | None, int | None], Rank]:
        return {(it.host, it.pid): it for it in self.roster.ranks}

    @property
    def has_steps(self) -> bool:
        return any(run.source.series.steps for run in self.attempt.runs)
