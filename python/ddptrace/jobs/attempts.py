"""Cuts a job's files into runs, and matches the runs of different files into attempts."""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby, pairwise

from ddptrace.inputs import rotation
from ddptrace.inputs.scan import Event, Source
from ddptrace.jobs import pod_runs, restarts, streams
from ddptrace.jobs.grouping import Job
from ddptrace.jobs.names import Name
from ddptrace.jobs.recounts import is_end_of_run
from ddptrace.jobs.runs import Attempt, Run
from ddptrace.model import Allocation

STORM = 2048
"""Up to so many ranks that printed the same, each has its own events and may be cited."""


def split(job: Job, scheduled: Sequence[Allocation] = ()) -> list[Attempt]:
    """`scheduled` are the runs that a scheduler knows of."""
    sources = [it for it in job.sources if not it.is_status]
    return pod_runs.with_statuses(_of_logs(sources, job, scheduled) if sources else [], job)


def _of_logs(sources: Sequence[Source], job: Job, scheduled: Sequence[Allocation]) -> list[Attempt]:
    pieces, is_storm = defaultdict(list), sum(it.crowded for it in sources) > STORM
    for source in sources:
        if not is_storm:
            source.unfold()
        pieces[pod_runs.log_key(source, job) or rotation.base(source.input.label)].append(source)
    for own in (it for it in pieces.values() if it[0].is_exported):
        own.sort(key=lambda it: pod_runs.time_at(it, 1) or 0)
    recounts = streams.restarts(sources)
    logs = pod_runs.chained([_parts_of_log(own, job, recounts, scheduled) for own in pieces.values()])
    folders = sorted({name.attempt for name in job.names.values() if name.attempt is not None})
    count = max(len(folders), *map(len, logs))
    attempts = [Attempt(number, []) for number in range(count)]
    known: dict[Hashable, set[int]] = defaultdict(set)
    # Logs that saw every attempt come first, so that the others can be placed by what they share with them.
    for parts in sorted(logs, key=lambda parts: (parts[0].runs[0].name.attempt is None, -len(parts))):
        for index, part in enumerate(parts):
            links = {it for run in part.runs for it in _links(run)} if count > 1 else set()
            linked = {number for link in links if len(known[link]) == 1 for number in known[link]}
            if (folder := part.runs[0].name.attempt) is not None:
                number = count - len(folders) + folders.index(folder)
            elif len(parts) == count:
                number = index
            elif (nearest := pod_runs.nearest(part, attempts)) is not None:
                number = nearest
            elif linked:
                number = max(linked)
            else:
                # An attempt ends with a failure, so the last one is the likeliest to have printed none. But a
                # host that joined late saw only the last attempts.
                is_early = any(_is_final(it, has_recounts=any(recounts.values())) for it in part.events)
                number = index if is_early and not part.processes else count - len(parts) + index
            attempts[number].runs += part.runs
            for link in links:
                known[link].add(number)
    for attempt in attempts:
        attempt.runs.sort(key=lambda run: run.source.number)
    return pod_runs.without_false_start(attempts)


def _parts_of_log(
    pieces: list[Source], job: Job, recounts: dict[Source, list[int]], scheduled: Sequence[Allocation]
) -> list[Attempt]:
    """One log's attempts. The last run of one piece of a rotated log goes on in the next, unless it has ended."""
    parts: list[Attempt] = []
    for source in pieces:
        for index, run in enumerate(_runs(source, job.names[source], recounts.get(source, []), scheduled)):
            if parts and not index and not _starts_again(parts[-1], run):
                parts[-1].runs.append(run)
            elif parts and not index:
                last_words, run = _divided(run)
                parts[-1].runs += [last_words] if last_words.events else []
                parts.append(Attempt(len(parts), [run]))
            else:
                parts.append(Attempt(len(parts), [run]))
    return parts


def _starts_again(before: Attempt, run: Run) -> bool:
    """Whether a death, and then a lower step, lie on the two sides of a rotation."""
    last = [
        it
        for own in before.runs
        for it in own.source.series.some_steps(1, own.start - 1, own.end, from_end=True)
    ]
    first = run.source.series.some_steps(1, run.start - 1, run.end)
    if not (last and first) or first[0].form != last[-1].form or None in (first[0].number, last[-1].number):
        return False
    is_lower = (first[0].epoch or 0, first[0].number or 0) < (last[-1].epoch or 0, last[-1].number or 0)
    ends = [
        *(it for it in before.runs[-1].events if it.last_line > last[-1].line),
        *(it for it in run.events if it.line < first[0].line),
    ]
    return is_lower and any(map(is_end_of_run, ends))


def _divided(run: Run) -> tuple[Run, Run]:
    """The errors before a run's first step are the last words of the attempt before."""
    run.source.unfold()
    step = run.source.series.some_steps(1, run.start - 1, run.end)[0].line
    ends = [it.line for it in run.events if it.line < step and (is_end_of_run(it) or it.context)]
    first, second, _ = _cut(run.source, run.name, [max(ends, default=0) + 1, run.end + 1])
    return first, second


def _is_final(event: Event, *, has_recounts: bool) -> bool:
    return event.is_a("requeue", "node_failure") or (has_recounts and event.is_a("group_failure"))


def _links(run: Run) -> Iterator[Hashable]:
    for process in run.processes:
        yield "pid", process.pid
        yield from (("comm", comm_id) for comm_id in process.comm_ids)
    yield from (("pid", event.number("pid")) for event in run.events if "pid" in event.fields)


def _runs(source: Source, name: Name, recounts: list[int], scheduled: Sequence[Allocation]) -> list[Run]:
    cuts = (restarts.cuts(source, scheduled) or recounts) if name.attempt is None else []
    if cuts and source.crowded:
        # A crowd may reach across the start of an attempt, or hide where that is.
        source.unfold()
        return _runs(source, name, recounts, scheduled)
    return _cut(source, name, cuts)


def _cut(source: Source, name: Name, cuts: list[int]) -> list[Run]:
    runs = [Run(source, name, start, end - 1) for start, end in pairwise([1, *cuts, source.lines + 2])]
    for process in source.processes:
        runs[bisect_right(cuts, process.first_line)].processes.append(process)
    for event in source.events:
        for index, part in _parts(source, event, cuts):
            runs[index].events.append(part)
    for event in source.errors:
        for index, part in _parts(source, event, cuts):
            runs[index].errors.append(part)
    for run in runs[1:]:
        run.events.sort(key=lambda event: event.line)
        run.errors.sort(key=lambda event: event.line)
    return runs


def _parts(source: Source, event: Event, cuts: list[int]) -> Iterator[tuple[int, Event]]:
    """Gives each run its own repeats. Those whose lines were not kept count with the last one that was."""
    if (index := bisect_right(cuts, event.line)) == bisect_right(cuts, event.last_line):
        yield index, event
        return
    lines = [event.line, *event.repeats]
    unplaced = event.count - len(lines)
    holder = bisect_right(cuts, lines[-1])
    lines += [event.last_line] * bool(unplaced)
    for index, group in groupby(lines, key=lambda line: bisect_right(cuts, line)):
        own = list(group)
        count = len(own) + max(unplaced - 1, 0) * (index == holder)
        time = event.time if own[0] == event.line else source.series.time_at(own[0])
        yield index, replace(event, line=own[0], last_line=own[-1], count=count, repeats=own[1:], time=time)
