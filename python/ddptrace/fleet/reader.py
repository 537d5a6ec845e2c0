"""A store's tables and named queries, as polars LazyFrames. docs/python.md describes them."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from datetime import date
from itertools import groupby
from pathlib import Path

import polars as pl

from ddptrace.catalogue.causes import CAUSES
from ddptrace.errors import Error
from ddptrace.fleet import accounting, calls, costs, slow_hosts, suspects, unexplained
from ddptrace.fleet import host_map as nodes
from ddptrace.fleet.sacct import read as read_sacct
from ddptrace.inputs import rotation, timestamps
from ddptrace.inputs.files import PathLike
from ddptrace.jobs.identity import short_host
from ddptrace.model import Report
from ddptrace.report import json
from ddptrace.store import format_1, layout, remote, segments
from ddptrace.store.catalog import Catalog
from ddptrace.timeline.goodput import goodput
from ddptrace.wording import phrases

Time = str | date | None


class Store:
    """What `ddptrace.open` returns. Each LazyFrame shows the store as it was when it was asked for."""

    def __init__(
        self,
        store: PathLike | None = None,
        *,
        sacct: PathLike | None = None,
        host_map: PathLike | None = None,
        timezone: str | None = None,
    ) -> None:
        where = layout.given(store)
        self._path = where.rstrip("/") if layout.is_remote(where) else Path(where).absolute()
        # A copy changes seldom, and each request for it is slow.
        self._copy = remote.read_catalog(self.path) if isinstance(self.path, str) else None
        if isinstance(self.path, Path):
            layout.check_format(self.path)
        self._zone = timestamps.zone(timezone)
        self._accounting = None if sacct is None else read_sacct(sacct, self._zone)
        self._join: tuple[list[str], accounting.Joined] | None = None
        self._nodes = {} if host_map is None else nodes.read(host_map)

    @property
    def path(self) -> Path | str:
        """A str where the store is on object storage."""
        return self._path

    def __repr__(self) -> str:
        return f"Store({str(self.path)!r})"

    def _catalog(self) -> Catalog:
        return self._copy or Catalog.read(Path(self.path))

    def _table(self, name: str, job_keys: Collection[str] | None = None) -> pl.LazyFrame:
        catalog = self._catalog()
        joined = self._joined(catalog)
        table = joined.jobs if joined and name == "jobs" else self._stored(catalog, name, job_keys)
        table = joined.renumbered(table) if joined and name != "jobs" else table
        return table if job_keys is None else table.filter(pl.col("job_key").is_in(list(job_keys)))

    def _stored(self, catalog: Catalog, name: str, job_keys: Collection[str] | None = None) -> pl.LazyFrame:
        table = segments.scan(
            self.path, name, list(catalog.segments(name, job_keys)), remote.options(str(self.path))
        )
        return nodes.apply(table, self._nodes) if self._nodes else table

    def _joined(self, catalog: Catalog) -> accounting.Joined | None:
        """It is worked out once for each state of the store."""
        if self._accounting is None:
            return None
        state = list(catalog.segments("jobs"))
        if self._join is None or self._join[0] != state:
            self._join = state, accounting.join(self._stored(catalog, "jobs"), self._accounting)
        return self._join[1]

    def _listing(self) -> pl.DataFrame:
        """Every job's key, id, cluster and time."""
        catalog, names = self._catalog(), ["job_key", "job_id", "cluster", "time"]
        joined = self._joined(catalog)
        return joined.jobs.select(names).collect() if joined else catalog.frame.select(names)

    @property
    def jobs(self) -> pl.LazyFrame:
        return self._table("jobs")

    @property
    def ranks(self) -> pl.LazyFrame:
        return self._table("ranks")

    @property
    def communicators(self) -> pl.LazyFrame:
        return self._table("communicators")

    @property
    def collectives(self) -> pl.LazyFrame:
        return self._table("collectives")

    @property
    def steps(self) -> pl.LazyFrame:
        return self._table("steps")

    @property
    def events(self) -> pl.LazyFrame:
        return self._table("events")

    @property
    def durations(self) -> pl.LazyFrame:
        return self._table("durations")

    @property
    def findings(self) -> pl.LazyFrame:
        return self._table("findings")

    def find_jobs(
        self,
        *,
        since: Time = None,
        until: Time = None,
        cluster: str | None = None,
        cause: str | Sequence[str] = (),
        host: str | Sequence[str] = (),
    ) -> pl.LazyFrame:
        """The attempts whose `time` is from `since` to before `until`, and that ran on any `host` or host list."""
        causes, hosts = ([it] if isinstance(it, str) else list(it) for it in (cause, host))
        if unknown := set(causes) - CAUSES.keys():
            raise Error(f"{min(unknown)!r} is not a cause; `ddptrace explain` lists them")
        conditions = [pl.lit(True)]
        if since is not None:
            conditions.append(pl.col("time") >= timestamps.moment(since, self._zone))
        if until is not None:
            conditions.append(pl.col("time") < timestamps.moment(until, self._zone))
        if cluster is not None:
            conditions.append(pl.col("cluster") == cluster)
        if causes:
            conditions.append(pl.col("cause").is_in(causes))
        if hosts:
            conditions.append(
                pl.col("hosts")
                .list.eval(
                    pl.element().is_in([short_host(it) for listed in hosts for it in phrases.hosts(listed)])
                )
                .list.any()
            )
        return self.jobs.filter(conditions)

    def job_key(self, job: str, *, cluster: str | None = None) -> str:
        """The key of the one job that has this id or key."""
        job = str(job)
        entries = self._listing().filter((pl.col("job_id") == job) | (pl.col("job_key") == job))
        entries = entries if cluster is None else entries.filter(cluster=cluster)
        found = entries.sort("time", descending=True).unique("job_key", keep="first", maintain_order=True)
        if found.is_empty():
            raise Error(f"{self.path}: no job has the id or key {job!r}; `ddptrace jobs` lists them")
        if found.height > 1:
            rows = found.select("job_key", "cluster", "time").iter_rows()
            choices = [f"{key} ({f'{name}, ' * bool(name)}{time:%Y-%m-%d})" for key, name, time in rows]
            raise Error(
                f"{found.height:,} jobs have the id {job!r}; give a key: {phrases.listed(choices, 6)}"
            )
        return str(found["job_key"][0])

    def attempts(self, job: str) -> pl.LazyFrame:
        """The job's rows of `jobs`."""
        return self._table("jobs", [self.job_key(job)]).sort("attempt")

    def report(self, job: str, *, attempt: int | None = None) -> Report:
        """What `diagnose` said of the job, with the attempts whose logs have since been overwritten."""
        (report,) = self.reports([job])
        for it in (report, *report.earlier_attempts):
            if attempt in (None, it.attempt):
                return it
        raise Error(f"job {report.job_id} has no attempt {attempt}")

    def reports(self, jobs: Iterable[str]) -> list[Report]:
        """Those of many jobs in one query."""
        known = set(self._listing()["job_key"])
        job_keys = [
            it if it in known else self.job_key(it) for it in ([jobs] if isinstance(jobs, str) else jobs)
        ]
        rows = self._table("jobs", job_keys).sort("job_key", "attempt")
        parsed = (
            replace(json.parse(report, detail and format_1.named_detail(detail)), attempt=attempt)
            for attempt, report, detail in rows.select("attempt", "report", "detail").collect().iter_rows()
        )
        found = {}
        for key, group in groupby(parsed, key=lambda it: it.job_key):
            attempts = tuple(nodes.apply_to_report(it, self._nodes) if self._nodes else it for it in group)
            found[key] = replace(
                attempts[-1],
                files=tuple(sorted({file for it in attempts for file in it.files}, key=rotation.order)),
                collectives=sum(it.collectives for it in attempts),
                earlier_attempts=attempts[:-1],
                goodput=[*goodput([it.time_spent for it in attempts])][-1],
            )
        return [found[key] for key in job_keys if key in found]

    def _calls(self, job: str, attempt: int | None) -> tuple[Report, pl.LazyFrame]:
        report = self.report(job, attempt=attempt)
        return report, self._table("collectives", [report.job_key]).filter(attempt=report.attempt)

    def side_by_side(
        self,
        job: str,
        position: int | None = None,
        *,
        communicator: str | None = None,
        around: int = 3,
        attempt: int | None = None,
    ) -> pl.LazyFrame:
        """A row per position and a column per rank. By default, around the verdict's collective."""
        report, rows = self._calls(job, attempt)
        where = report.verdict.collective
        position = where.position if position is None and where else position
        if position is None:
            raise Error(f"the verdict on job {report.job_id} has no position; give one")
        if communicator is None:
            own = self._table("communicators", [report.job_key]).filter(attempt=report.attempt)
            likeliest = own.sort("diverged", "nranks", "collectives", descending=True).collect()[
                "communicator"
            ]
            communicator = (where and where.communicator) or next(iter(likeliest), "")
        return calls.side_by_side(rows.filter(communicator=communicator), position, around)

    def progress(self, job: str, *, attempt: int | None = None) -> pl.LazyFrame:
        """How far each rank came on each communicator, furthest behind first."""
        return calls.progress(self._calls(job, attempt)[1])

    def traffic(self, job: str | None = None) -> pl.LazyFrame:
        """Calls and bytes by operation and size, for one job or all."""
        return calls.traffic(self._table("collectives", None if job is None else [self.job_key(job)]))

    def incidents(
        self, every: str = "1w", *, since: Time = None, until: Time = None, cluster: str | None = None
    ) -> pl.LazyFrame:
        """Failed attempts by period and cause. `every` is a polars duration."""
        return costs.incidents(self.find_jobs(since=since, until=until, cluster=cluster), _period(every))

    def goodput(
        self, every: str = "1w", *, since: Time = None, until: Time = None, cluster: str | None = None
    ) -> pl.LazyFrame:
        """Goodput and cost by period, with how many attempts each figure rests on."""
        return costs.goodput(self.find_jobs(since=since, until=until, cluster=cluster), _period(every))

    def lost_gpu_hours(
        self, by: str = "cause", *, since: Time = None, until: Time = None, cluster: str | None = None
    ) -> pl.LazyFrame:
        """By a column of `jobs`, or by `host`, where null stands for what no host is blamed for."""
        jobs = self.find_jobs(since=since, until=until, cluster=cluster)
        if by not in ("host", *jobs.collect_schema()):
            raise Error(f"{by!r} is neither 'host' nor a column of jobs")
        return costs.lost_gpu_hours(jobs, by)

    def suspect_hosts(
        self, *, since: Time = None, until: Time = None, cluster: str | None = None
    ) -> pl.LazyFrame:
        """Every blamed host, worst first. `suspect` is true where chance does not explain its faults."""
        return suspects.suspect_hosts(self.find_jobs(since=since, until=until, cluster=cluster))

    def slow_hosts(
        self, *, since: Time = None, until: Time = None, cluster: str | None = None
    ) -> pl.LazyFrame:
        """Hosts that had a straggler, those with one in most jobs first."""
        return slow_hosts.slow_hosts(self.find_jobs(since=since, until=until, cluster=cluster), self.findings)

    def unexplained_errors(
        self, *, since: Time = None, until: Time = None, cluster: str | None = None
    ) -> pl.LazyFrame:
        """The errors that no signature knows, by their shape, the commonest first."""
        return unexplained.unexplained_errors(self.find_jobs(since=since, until=until, cluster=cluster))

    def repeat_failures(
        self, least: int = 3, *, since: Time = None, until: Time = None, cluster: str | None = None
    ) -> pl.LazyFrame:
        """Jobs that died the same way at least so often."""
        return costs.repeat_failures(self.find_jobs(since=since, until=until, cluster=cluster), least)


def _period(every: str) -> str:
    if not re.fullmatch(r"([1-9]\d*(s|m|h|d|w|mo|q|y))+", every):
        raise Error(f"{every!r} is not a period, such as 1d, 1w, 1mo or 1q")
    return every
