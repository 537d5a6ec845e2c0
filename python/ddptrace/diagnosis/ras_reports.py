"""NCCL's RAS reports show a process dead, silent or behind.

A running job shows passing differences. They count only beside a timeout, or if two reports show the same.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from ddptrace.diagnosis.case import Case, doubting, verdict
from ddptrace.diagnosis.trial import Trial
from ddptrace.inputs import ras
from ddptrace.jobs.claims import Rank
from ddptrace.model import Cause, Finding, Verdict


def rule(trial: Trial) -> Verdict | None:
    if not trial.ras or trial.symptoms.successes:
        return None
    case, (*earlier, report) = trial.case, trial.ras
    is_hung, before = bool(trial.waits.timeouts), earlier[-1] if earlier else None
    if dead := _not_victims(trial, report, report.dead):
        return _verdict(case, report, dead, "RAS has declared {} dead.")
    silent = [
        it for it in _not_victims(trial, report, report.silent) if is_hung or (before and it in before.silent)
    ]
    if silent:
        return _verdict(case, report, silent, "RAS gets no answer from {}: frozen, cut off or dead.")
    is_still = is_hung or (before is not None and before.tallies == report.tallies)
    if not is_still or report.silent or report.dead or not _differs(report):
        return None
    behind = _behind(report)
    if behind and _is_few(report, behind) and _not_victims(trial, report, behind) == behind:
        return _verdict(case, report, behind, "RAS shows {} behind the other ranks, and not catching up.")
    if is_hung:
        return None
    summary = "Two RAS reports show the same differences between the ranks' calls, so the job hangs."
    found = verdict("collective_timeout", "low", summary, [case.cite(report.event)])
    return doubting(found, "the reports do not show who went wrong first")


def findings(trial: Trial, cause: Cause) -> list[Finding]:
    """What the last report shows that did not make the verdict."""
    if not trial.ras or cause == "rank_absent":
        return []
    case, report = trial.case, trial.ras[-1]
    is_only = len(trial.ras) == 1 and cause == "none"
    how, odd = next(
        (it for it in (("dead", [*report.dead]), ("silent", [*report.silent])) if it[1]),
        ("behind", _behind(report) if is_only else []),
    )
    if not odd:
        return []
    again = " Run ncclras again: if nothing has moved, the job hangs." * is_only
    summary = f"A RAS report shows {case.whereabouts(_ranks(case, report, odd))} {how}.{again}"
    return [Finding("ras_difference", summary, evidence=(case.cite(report.event),))]


def _differs(report: ras.Report) -> bool:
    return any(
        len({*it.counts.values(), it.most, it.most if it.usual is None else it.usual}) > 1
        for it in report.tallies.values()
    )


def _is_few(report: ras.Report, behind: list[ras.Process]) -> bool:
    """Where most are behind, the rest may have made one call too many. Text names only the few."""
    tallies, own = report.tallies.values(), set(behind)
    return any(it.usual is not None for it in tallies) or 2 * len(own) <= len(
        {it for tally in tallies for it in tally.counts}
    )


def _behind(report: ras.Report) -> list[ras.Process]:
    """Those that are behind somewhere and ahead nowhere, since one that is ahead is itself waiting."""
    behind, ahead = defaultdict[str, set[ras.Process]](set), set[ras.Process]()
    is_partial = False
    for (communicator, _), tally in report.tallies.items():
        least = min([*tally.counts.values(), *([] if tally.usual is None else [tally.usual])], default=0)
        behind[communicator] |= {it for it, count in tally.counts.items() if count < tally.most}
        ahead |= {it for it, count in tally.counts.items() if count > least}
        is_partial |= tally.usual is not None
    # Text does not name those that are ahead, so only a process that is behind everywhere is sure to be first.
    found = set.intersection(*behind.values()) if is_partial else set().union(*behind.values())
    return sorted(found - ahead, key=lambda it: (it.host, it.pid))


def _ranks(case: Case, report: ras.Report, processes: list[ras.Process]) -> list[Rank]:
    by_pid, hosts = defaultdict(list), {it.host for it in case.roster.ranks}
    for known in case.roster.ranks:
        by_pid[known.pid].append(known)

    def rank(process: ras.Process) -> Rank:
        host = case.roster.host(process.host)
        # RAS gives addresses, and the log may not say whose they are.
        fits = [
            it
            for it in by_pid[process.pid]
            if it.device in (None, process.device) and (it.host == host or host not in hosts)
        ]
        return (
            fits[0] if len(fits) == 1 else Rank(report.ranks.get(process), host, process.pid, process.device)
        )

    return [*map(rank, processes)]


def _not_victims(trial: Trial, report: ras.Report, processes: Iterable[ras.Process]) -> list[ras.Process]:
    """A rank that timed out has aborted, and a launcher stops the rest."""
    found, numbers = list(processes), {it.rank for it in trial.victims} - {None}
    # With victims that the report's processes cannot be matched to, any of those may be one.
    return [
        process
        for process, rank in zip(found, _ranks(trial.case, report, found), strict=True)
        if rank not in trial.victims and rank.rank not in numbers and not (numbers and rank.rank is None)
    ]


def _verdict(case: Case, report: ras.Report, processes: list[ras.Process], summary: str) -> Verdict:
    ranks, first = _ranks(case, report, processes), processes[0]
    line = (report.dead | report.silent).get(first, report.event.line)
    text = f"RAS report: process {first.pid} on {first.host}, GPU {first.device}"
    evidence = replace(case.cite(report.event), line=line, text=text, gist=None)
    found = verdict("rank_absent", "medium", summary.format(case.whereabouts(ranks)), [evidence], ranks)
    if report.dead:
        found = replace(
            found, owner=None, advice=("Look at that host's `dmesg -T`, and at the end of its stderr.",)
        )
    return doubting(found, "RAS does not say why")
