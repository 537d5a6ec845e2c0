"""Everything that the rules may know about one attempt, and how they word a verdict."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from ddptrace.catalogue.causes import CAUSES
from ddptrace.inputs.alignment import Alignment
from ddptrace.inputs.scan import Event, Scan
from ddptrace.jobs.attempts import Attempt
from ddptrace.jobs.claims import Rank
from ddptrace.jobs.roster import Roster
from ddptrace.model import Cause, Confidence, Culprit, Evidence, Verdict
from ddptrace.wording import phrases

_MOST_CITED = 3
_LONGEST_LEAD = 48
_PREFIXES = re.compile(
    r".*?NCCL (?:WARN|INFO) |.*\.(?:cpp|py):\d+\] +(?:\[(?:PG|Rank) [^\]]*\] +)*|.*?\[rank\d+\]: "
)


class Case:
    def __init__(self, scan: Scan, attempt: Attempt) -> None:
        self.scan = scan
        self.attempt = attempt
        self.events = attempt.events
        self.alignment = Alignment(scan, attempt.processes)
        sizes = {communicator.nranks for communicator in self.alignment.communicators} - {1}
        self.roster = Roster(attempt, has_subgroups=len(sizes) > 1)
        self._by_signature: dict[str, list[Event]] = defaultdict(list)
        for event in self.events:
            self._by_signature[event.signature.id].append(event)

    def find(self, *signatures: str) -> list[Event]:
        return [event for signature in signatures for event in self._by_signature.get(signature, ())]

    def has(self, signature: str) -> bool:
        return signature in self._by_signature

    def who(self, event: Event) -> Rank | None:
        """The process that the event is about, if the log names one."""
        rank = self.roster.of_event(event)
        return None if (rank.rank, rank.pid, rank.local_rank, rank.task) == (None, None, None, None) else rank

    def whereabouts(self, ranks: Sequence[Rank]) -> str:
        """The ranks in words, with their hosts."""
        hosts = sorted({rank.host for rank in ranks if rank.host})
        name = self.roster.name(ranks)
        return (
            f"{name} ({phrases.listed(hosts, 3)})" if hosts and not name.endswith(f" on {hosts[0]}") else name
        )

    def cite(self, event: Event, who: str | None = None) -> Evidence:
        rank = self.who(event)
        text = event.text
        # The gist leaves out the prefixes, which say no more than `who` does.
        prefixes = _PREFIXES.match(text)
        gist = (
            text[prefixes.end() :] if prefixes and prefixes.end() <= (event.start or len(text) - 1) else None
        )
        if (
            gist is None
            and event.context is None
            and event.start > _LONGEST_LEAD
            and text.startswith(event.lead)
        ):
            gist = text[event.start :]
        return Evidence(
            self.scan.label(event.source),
            event.line or None,
            text,
            who or (self.roster.name([rank]) if rank else None),
            gist,
        )

    def cite_some(self, events: Iterable[Event]) -> tuple[Evidence, ...]:
        """The first few, from different processes where there are such."""
        firsts: dict[object, Event] = {}
        for event in events:
            firsts.setdefault((self.who(event), event.signature), event)
            if len(firsts) == _MOST_CITED:
                break
        return tuple(map(self.cite, firsts.values()))


def verdict(
    cause: Cause,
    confidence: Confidence,
    summary: str,
    evidence: Sequence[Evidence],
    culprits: Iterable[Rank] = (),
) -> Verdict:
    """A verdict with its cause's usual owner, action and advice."""
    entry = CAUSES[cause]
    named = sorted(
        {rank.culprit() for rank in culprits} - {Culprit()},
        key=lambda it: (it.rank or 0, it.host or "", it.pid or 0, it.device or 0),
    )
    return Verdict(
        cause,
        confidence,
        summary,
        tuple(named),
        evidence=tuple(evidence),
        action=entry.action,
        owner=entry.owner,
        advice=(entry.advice,),
    )


def doubting(found: Verdict, doubt: str | None, *explanation: str) -> Verdict:
    return replace(found, doubt=doubt, explanation=(*found.explanation, *filter(None, explanation)))
