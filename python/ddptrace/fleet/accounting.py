"""Joins what Slurm's accounting knows, from the output of `sacct -P`, to the `jobs` table."""

from __future__ import annotations

import hashlib
import warnings
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Any, NamedTuple

import polars as pl

from ddptrace.diagnosis import scheduler
from ddptrace.errors import InputWarning
from ddptrace.fleet.sacct import Accounting, Run
from ddptrace.model import Coverage, Report, Verdict
from ddptrace.report import json
from ddptrace.store import format_1
from ddptrace.store.rows import verdict_columns
from ddptrace.store.schemas import TABLES
from ddptrace.timeline.span import Span
from ddptrace.wording import phrases

# Ids wrap, so a run this far from the log's own times is another job's. It also allows for a wrong zone.
_FURTHEST = timedelta(days=1)
_FEWEST_COMPARED, _WIDEST_GAP_HOURS = 3, 0.45
_FIELDS = ("user", "name", "gpus", "started_at", "ended_at", "hosts")
_KEY = ("job_key", "attempt")
_SCHEMA = TABLES["jobs"].schema
_AGREEING = {("finished", "COMPLETED"), ("failed", "FAILED"), ("cancelled", "CANCELLED")}


class _Match(NamedTuple):
    """A launcher's restarts share one run, which gives only the first one's start and the last one's end."""

    run: Run
    is_first: bool
    is_last: bool


class Joined(NamedTuple):
    jobs: pl.LazyFrame
    numbers: pl.DataFrame
    """The `number` of each stored attempt that runs with no log have moved."""

    def renumbered(self, table: pl.LazyFrame) -> pl.LazyFrame:
        if self.numbers.is_empty():
            return table
        moved = table.join(self.numbers.lazy(), _KEY, "left", maintain_order="left")
        return moved.with_columns(attempt=pl.coalesce("number", "attempt")).drop("number")


def join(jobs: pl.LazyFrame, accounting: Accounting) -> Joined:
    runs = accounting.runs
    time = pl.coalesce("last_progress_at", "started_at", "ended_at")
    known = jobs.filter(pl.col("job_id").is_in(pl.Series(list(runs), dtype=pl.String).implode())).sort(
        "attempt"
    )
    attempts = known.group_by("job_key", "job_id", "cluster").agg("attempt", time, "time").collect()
    matches = {
        (key, number): match
        for key, job_id, cluster, numbers, times, changes in attempts.iter_rows()
        for number, match in _match(numbers, times, changes, _on_cluster(runs[job_id], cluster))
    }
    facts = [dict(zip(_KEY, key, strict=True)) | _facts(it) for key, it in matches.items()]
    joined = jobs.join(_frame(facts, *_KEY, *_FIELDS).lazy(), _KEY, "left", maintain_order="left")
    example = [] if matches else jobs.select("job_id").head(1).collect()["job_id"].to_list()
    if example:
        cause = _why_unmatched(runs, attempts, example[0])
        warnings.warn(
            f"{accounting.path}: matches none of these jobs, since {cause}", InputWarning, stacklevel=2
        )
    elif matches:
        _check_zone(joined)
    joined = joined.with_columns(pl.coalesce(f"{name}_right", name).alias(name) for name in _FIELDS)
    joined = _with_verdicts(joined.select(_SCHEMA.names()), matches)
    clusters = set(jobs.select("cluster").unique().collect()["cluster"])
    added, numbers = _without_logs({} if example else runs, matches, attempts, clusters)
    renumbered = Joined(joined, numbers).renumbered(joined)
    hours = (pl.col("ended_at") - pl.col("last_progress_at")).dt.total_microseconds() / 3.6e9
    whole = pl.concat([renumbered, _frame(added, *_SCHEMA).lazy()]).with_columns(
        hosts=pl.col("hosts").list.set_union("blamed_hosts").list.sort(),
        time=pl.coalesce("ended_at", "time"),
        lost_gpu_hours=pl.when((pl.col("state") == "failed") & (hours > -1 / 60)).then(
            pl.col("gpus") * hours.clip(0)
        ),
    )
    return Joined(whole, numbers)


def _frame(rows: list[dict[str, Any]], *names: str) -> pl.DataFrame:
    return pl.DataFrame(
        {it: [row.get(it) for row in rows] for it in names}, schema={it: _SCHEMA[it] for it in names}
    )


def _facts(match: _Match) -> dict[str, Any]:
    run = match.run.allocation
    return {
        **{name: getattr(run, name) for name in ("user", "name", "gpus")},
        "started_at": run.started_at if match.is_first else None,
        "ended_at": run.ended_at if match.is_last else None,
        "hosts": phrases.hosts(run.nodes) or None,
    }


def _with_verdicts(jobs: pl.LazyFrame, matches: dict[tuple[str, int], _Match]) -> pl.LazyFrame:
    """Weighs how each run ended. A report is parsed only where the two could disagree."""
    ended = {key: it for key, it in matches.items() if it.is_last and it.run.allocation.has_ended}
    states = jobs.select(*_KEY, "state").collect().iter_rows() if ended else ()
    keys = [
        {"job_key": key, "attempt": number}
        for key, number, state in states
        if (match := ended.get((key, number))) and (state, match.run.allocation.state) not in _AGREEING
    ]
    if not keys:
        return jobs
    wanted = jobs.join(_frame(keys, *_KEY).lazy(), _KEY, "semi")
    rows = []
    for row in wanted.select(*_KEY, "report", "detail", "last_progress_at").collect().iter_rows(named=True):
        run = ended[row["job_key"], row["attempt"]].run.allocation
        report = json.parse(row["report"], row["detail"] and format_1.named_detail(row["detail"]))
        # A job that was stored with Slurm's word has had it weighed.
        if not (report.allocation and report.allocation.has_ended):
            span = scheduler.spanned(
                Span(None, row["last_progress_at"], None), run, is_first=True, is_last=True
            )
            report = scheduler.settled(report, span, run, is_last=True)
        rows.append({name: row[name] for name in _KEY} | verdict_columns(report))
    return jobs.update(_frame(rows, *rows[0]).lazy(), _KEY, include_nulls=True)


def _without_logs(
    runs: dict[str, list[Run]],
    matches: dict[tuple[str, int], _Match],
    attempts: pl.DataFrame,
    clusters: set[str | None],
) -> tuple[list[dict[str, Any]], pl.DataFrame]:
    """Rows for the runs that ended and that no stored attempt is, and the new numbers of the attempts after them."""
    stored: dict[Run, list[tuple[str, int]]] = defaultdict(list)
    for attempt_key, match in matches.items():
        stored[match.run].append(attempt_key)
    names = {
        key: (job_id, cluster)
        for key, job_id, cluster in attempts.select("job_key", "job_id", "cluster").rows()
    }
    rows, numbers = [], []
    for own in _jobs(runs):
        key = next((stored[it][0][0] for it in own if it in stored), None)
        job_id, cluster = names[key] if key else (own[0].job_id, own[0].cluster)
        if key is None and len(clusters) == 1 and cluster in (None, *clusters):
            (cluster,) = clusters
        elif key is None and None in clusters:
            cluster = None
        elif key is None and clusters and cluster not in (None, *clusters):
            continue
        key = key or hashlib.sha256(f"sacct\0{own[0]}".encode(errors="replace")).hexdigest()[:16]
        number, added = 0, 0
        for run in own:
            if found := [attempt for known, attempt in stored.get(run, ()) if known == key]:
                number = max(found) + added + 1
                numbers += [(key, it, it + added) for it in found if added]
            elif (
                run not in stored
                and run.allocation.has_ended
                and (run.allocation.ended_at or run.allocation.started_at)
            ):
                rows.append(_row_of(run, job_id, key, number) | {"cluster": cluster})
                number, added = number + 1, added + 1
    schema = {"job_key": pl.String(), "attempt": _SCHEMA["attempt"], "number": _SCHEMA["attempt"]}
    return rows, pl.DataFrame(numbers, schema, orient="row")


def _jobs(runs: dict[str, list[Run]]) -> Iterator[list[Run]]:
    """Each job's runs. One that was cancelled while it waited has none."""
    found = defaultdict(list)
    for run in dict.fromkeys(it for own in runs.values() for it in own):
        if run.allocation.nodes or run.allocation.started_at != run.allocation.ended_at:
            found[run.job_id, run.cluster, run.allocation.user].append(run)
    yield from found.values()


def _row_of(run: Run, job_id: str, key: str, attempt: int) -> dict[str, Any]:
    own, nothing = run.allocation, Verdict("none", "low", "No log of the job was found.")
    report = Report(job_id, key, attempt, "unknown", (), 0, Coverage(0, None, 0), nothing)
    report = scheduler.settled(report, Span(own.started_at, None, own.ended_at), own, is_last=True)
    return {
        "job_id": job_id,
        "job_key": key,
        "attempt": attempt,
        "files": [],
        "collectives": 0,
        **_facts(_Match(run, is_first=True, is_last=True)),
        **verdict_columns(report),
        **vars(report.coverage),
        "hosts": phrases.hosts(own.nodes),
        "time": own.ended_at or own.started_at,
    }


def _why_unmatched(runs: dict[str, list[Run]], attempts: pl.DataFrame, example: str) -> str:
    if not runs:
        return "it lists no job that has started"
    if attempts.is_empty():
        return f"it has ids such as {min(runs)}, and they have ids such as {example}"
    if not any(
        _on_cluster(runs[job_id], it) for job_id, it in attempts.select("job_id", "cluster").iter_rows()
    ):
        return "its Cluster is not the --cluster that they were ingested with"
    return "its runs with their ids are more than a day from their logs' times"


def _check_zone(joined: pl.LazyFrame) -> None:
    gaps = (pl.col("ended_at_right") - pl.col("ended_at")).dt.total_seconds().drop_nulls() / 3600
    usual, count = joined.select(usual=gaps.median(), count=gaps.len()).collect().row(0)
    if count >= _FEWEST_COMPARED and abs(usual) > _WIDEST_GAP_HOURS:
        message = f"sacct's ends are mostly {usual:+.1f} hours from the logs', so the costs may be wrong"
        warnings.warn(f"{message}: check --timezone, here and in ingest", InputWarning, stacklevel=2)


def _on_cluster(runs: list[Run], cluster: str | None) -> list[Run]:
    return [it for it in runs if None in (cluster, it.cluster) or it.cluster == cluster]


def _match(
    numbers: list[int], times: list[datetime | None], changes: list[datetime], runs: list[Run]
) -> Iterator[tuple[int, _Match]]:
    """An attempt takes the run nearest to its time. Failing that, the last attempt takes the last run."""
    chosen: list[Run | None] = []
    for back, time, changed in zip(range(len(times), 0, -1), times, changes, strict=True):
        near = [it for it in runs if it.distance(time or changed) <= _FURTHEST]
        if time and all(it.allocation.started_at for it in runs):
            chosen.append(min(reversed(near), key=lambda it: it.distance(time), default=None))
        else:
            # A file's time of change tells wrapped ids apart, unless the file is a copy.
            chosen.append((near or runs)[-back:][0] if runs else None)
    for index, (number, run) in enumerate(zip(numbers, chosen, strict=True)):
        if run:
            yield number, _Match(run, run not in chosen[:index], run not in chosen[index + 1 :])
