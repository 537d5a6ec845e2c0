"""One attempt as rows of the tables that Python writes."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import fields, replace
from datetime import datetime
from functools import cached_property

from ddptrace import _core
from ddptrace.diagnosis import citations, kubernetes
from ddptrace.diagnosis.evidence import AttemptEvidence
from ddptrace.inputs import series
from ddptrace.jobs.identity import Rank, is_address
from ddptrace.model import Allocation, Finding, Report, TimeSpent
from ddptrace.report import json
from ddptrace.store.segments import Row
from ddptrace.timeline import size
from ddptrace.timeline.span import Span
from ddptrace.wording import phrases

Tables = dict[str, list[Row]]


def lost_gpu_hours(
    state: str, gpus: int | None, last_progress_at: datetime | None, ended_at: datetime | None
) -> float | None:
    if state == "failed" and gpus and ended_at and last_progress_at:
        return gpus * (ended_at - last_progress_at).total_seconds() / 3600
    return None


def spent_columns(spent: TimeSpent | None) -> Row:
    return {f"{it.name}_seconds": spent and getattr(spent, it.name) for it in fields(TimeSpent)}


def verdict_columns(report: Report) -> Row:
    """Those of `jobs` that follow from its verdict."""
    verdict = report.verdict
    named = {it.host for it in verdict.culprits if it.host}
    addresses = {it for it in named if is_address(it) and verdict.owner == "infrastructure"}
    addresses |= set(verdict.exclude_addresses)
    return {
        "state": report.state,
        **{name: getattr(verdict, name) for name in ("cause", "confidence", "summary", "owner", "action")},
        "culprit_ranks": [it.rank for it in verdict.culprits if it.rank is not None],
        "culprit_hosts": sorted(named),
        "exclude_hosts": list(verdict.exclude_hosts),
        "blamed_hosts": sorted({*addresses, *verdict.exclude_hosts}),
        "report": json.compact(report),
    }


class Rows:
    def __init__(
        self,
        evidence: AttemptEvidence,
        report: Report,
        span: Span,
        cluster: str | None,
        ingested_at: datetime,
    ) -> None:
        log, self._outcomes, self._standing = evidence.log, evidence.outcomes, evidence.standing
        self.log, self.attempt, self._cluster, self.ingested_at = log, report.attempt, cluster, ingested_at
        self._utc = evidence.clocks.utc
        self._times = times = span
        self.time = times.ended_at or times.last_progress_at or times.started_at or evidence.clocks.written
        self.lost_gpu_hours = lost_gpu_hours(
            report.state, report.gpus, times.last_progress_at, times.ended_at
        )
        self.step_log = evidence.training.losses or evidence.training.steps
        """The log that `steps` is written from."""
        files = citations.files(run.source for run in log.attempt.runs)
        self._report = replace(report, files=files, collectives=log.alignment.records, earlier_attempts=())
        self.key: Row = {"job_id": report.job_id, "job_key": report.job_key, "attempt": report.attempt}
        self.members = [log.roster.of_member(member) for member in log.alignment.members]
        """The rank that each member of the alignment is."""
        self._names = [
            None if it.identity == "pool" else it.name or f"inferred-{number}"
            for number, it in enumerate(log.alignment.communicators)
        ]

    @cached_property
    def tables(self) -> Tables:
        rows = {
            "jobs": self._jobs(),
            "ranks": self._rank_rows(),
            "communicators": self._communicators(),
            "durations": self._durations(),
            "events": self._events(),
            "findings": self._findings(),
        }
        return {table: [self.key | row for row in own] for table, own in rows.items()}

    @cached_property
    def labels(self) -> Row:
        """What the core needs to write `collectives`."""
        members = self.log.alignment.members
        names = [None if it.communicator is None else self._names[it.communicator] for it in members]
        return self.key | {
            "ranks": [rank and rank.rank for rank in self.members],
            "communicators": names,
            "time_offset": self._call_offset(),
        }

    def _call_offset(self) -> int | None:
        """What turns the times that its calls' lines show into UTC, in microseconds."""
        found = self.log.alignment.core.timed_call()
        text = found and self.log.scan.excerpts([found])[0]
        stamp = series.stamp(_core.time_of(text.rpartition("\r")[2])) if text else None
        time = stamp and self._utc(stamp)
        return round(time.timestamp() * 10**6) - stamp.micros if stamp and time else None

    def step_offset(self) -> int | None:
        """What turns the times that the core gives its steps into UTC, in microseconds."""
        stamp = self.step_log and self.step_log.last and self.step_log.last.time
        if not stamp or not (time := self._utc(stamp)):
            return None
        return round(time.timestamp() * 10**6) - stamp.micros + (stamp.zone or 0) * 60 * 10**6

    def _jobs(self) -> Iterator[Row]:
        report = self._report
        times, progress = self._times, report.progress
        run, columns = report.allocation or Allocation(None), verdict_columns(report)
        nodes = kubernetes.nodes(self.log.attempt)
        hosts = phrases.hosts(run.nodes) or [nodes.get(it) or it for it in size.hosts(self.log)]
        titles = filter(None, (it.name.title for it in self.log.attempt.runs))
        yield {
            **columns,
            "hosts": sorted({*hosts, *columns["blamed_hosts"]}),
            "user": run.user,
            **vars(report.coverage),
            "collectives": report.collectives,
            "files": list(report.files),
            "ingested_at": self.ingested_at,
            "detail": report.detail and json.compact(report.detail),
            "cluster": self._cluster,
            "name": run.name or min(titles, default=None),
            "gpus": report.gpus,
            **vars(times),
            "time": self.time,
            "lost_gpu_hours": self.lost_gpu_hours,
            "unexplained": self._unexplained(),
            "last_step": progress and progress.reached_step,
            "last_checkpoint": progress and progress.resume_step,
            "seconds_per_step": progress and progress.seconds_per_step,
            **spent_columns(report.time_spent),
        }

    def _unexplained(self) -> str | None:
        """The error that the verdict or a note rests on, if no signature knows it."""
        report, standing = self._report, self._standing
        notes = (cited for it in report.findings if it.kind == "unexplained_error" for cited in it.evidence)
        places = {(it.path, it.line) for it in (*report.verdict.evidence[:1], *notes)}
        sources = {number: run.source for number, run in self.log.runs.items()}
        own = (
            it
            for it in (*standing.unexplained, *standing.unknown)
            if (sources[it.source].cited_as, sources[it.source].cited_line(it.line)) in places
        )
        return next((it.fields.get("message") for it in own), None)

    def _rank_rows(self) -> Iterator[Row]:
        records: Counter[object] = Counter()
        for owner, member in zip(self.members, self.log.alignment.members, strict=True):
            records[owner] += member.records
        culprits = set(self._report.verdict.culprits)
        roster = self.log.roster
        versions = {roster.of_event(it): it.fields["version"] for it in roster.each(self.log.find("version"))}
        networks = {roster.of_event(it): it.fields["network"] for it in roster.each(self.log.find("network"))}
        for rank in roster.ranks:
            yield {
                **vars(rank.culprit()),
                "local_rank": rank.local_rank,
                "bus_id": None if rank.bus_id is None else _pci_address(rank.bus_id),
                "exit_code": rank.exit_code,
                "nccl_version": versions.get(rank),
                "network": networks.get(rank),
                "collectives": records[rank],
                "culprit": rank.culprit() in culprits,
                "outcome": self._outcomes.of(rank).kind,
            }

    def _communicators(self) -> Iterator[Row]:
        alignment = self.log.alignment
        seated = defaultdict(list)
        for rank, member in zip(self.members, alignment.members, strict=True):
            seated[member.communicator].append((rank, member))
        diverged = {it.communicator for it in alignment.divergences if it.proven}
        for number, (name, communicator) in enumerate(zip(self._names, alignment.communicators, strict=True)):
            if name is not None:
                calls = [member.collectives for _, member in seated[number]]
                yield {
                    "communicator": name,
                    "identity": communicator.identity,
                    "nranks": communicator.nranks,
                    "ranks_seen": len(calls),
                    "ranks": sorted(
                        rank.rank for rank, _ in seated[number] if rank and rank.rank is not None
                    ),
                    "collectives": sum(member.records for _, member in seated[number]),
                    "fewest_calls": min(calls),
                    "most_calls": max(calls),
                    "diverged": number in diverged,
                }

    def _durations(self) -> Iterator[Row]:
        for duration in self.log.timing.durations:
            who = self.log.timed(duration.who) or Rank()
            measured = {name: value for name, value in duration._asdict().items() if name != "who"}
            yield {"rank": who.rank, "host": who.host, "pid": who.pid, **measured}

    def _events(self) -> Iterator[Row]:
        for event in self.log.roster.each(self.log.events):
            who = self.log.roster.of_event(event)
            yield {
                "rank": who.rank,
                "host": who.host,
                "pid": who.pid,
                "signature": event.signature.id,
                "role": event.signature.role,
                "cause": event.signature.cause,
                "count": event.count,
                "time": event.time and self._utc(event.time),
                "text": event.text,
                "file": self.log.scan.label(event.source),
                "line": event.line or None,
                "last_line": event.last_line or None,
            }

    def _findings(self) -> Iterator[Row]:
        verdict = self._report.verdict
        hosts = tuple(sorted({it.host for it in verdict.culprits if it.host}))
        own = (
            [Finding(verdict.cause, verdict.summary, hosts, verdict.evidence)]
            if verdict.cause != "none"
            else []
        )
        for finding in [*own, *self._report.findings]:
            is_verdict = bool(own) and finding is own[0]
            yield {
                "kind": finding.kind,
                "is_verdict": is_verdict,
                "summary": finding.summary,
                "ranks": [it.rank for it in verdict.culprits if it.rank is not None]
                if is_verdict
                else list(finding.ranks),
                "hosts": list(finding.hosts),
                "file": next((it.path for it in finding.evidence), None),
                "line": next((it.line for it in finding.evidence), None),
            }


def _pci_address(bus_id: int) -> str:
    return f"{bus_id >> 20:04x}:{bus_id >> 12 & 0xFF:02x}:{bus_id >> 4 & 0xFF:02x}.{bus_id & 0xF:x}"
