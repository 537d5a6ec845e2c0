"""A collective timed out, and the log does not show who or why. Says what it does show."""

from __future__ import annotations

from dataclasses import replace

from ddptrace.catalogue.causes import LOG_COLLECTIVES, LOG_WAITS
from ddptrace.diagnosis import absent_rank, deadlock
from ddptrace.diagnosis.case import doubting, verdict
from ddptrace.diagnosis.trial import Trial
from ddptrace.model import Verdict
from ddptrace.wording import phrases


def rule(trial: Trial) -> Verdict | None:
    case, waits = trial.case, trial.waits
    if not waits.all and not waits.signals:
        return None
    if waits.all:
        stuck = waits.commonest(deadlock.root(trial) or waits.all)
        same = set(stuck)
        others = sum(wait.seq is not None for wait in waits.all if wait not in same)
        more = f", and {phrases.counted(others, 'more rank')} in other collectives" if others else ""
        summary = phrases.capitalised(f"{waits.names(stuck)} timed out in {stuck[0].words()}{more}.")
        found = verdict(
            "collective_timeout", "medium", summary, [case.cite(stuck[0].event, waits.names(stuck))]
        )
        found = replace(found, collective=waits.collective(stuck[0]))
    else:
        found = verdict(
            "collective_timeout",
            "medium",
            "A collective timed out, in a group that the log does not name.",
            case.cite_some(waits.signals),
        )
    settings = () if case.alignment.records else (LOG_COLLECTIVES, LOG_WAITS)
    return doubting(
        replace(found, advice=(*found.advice, *settings)), "the log does not show who or why", *_gaps(trial)
    )


def _gaps(trial: Trial) -> list[str]:
    roster, waits = trial.case.roster, trial.waits
    if trial.case.find("ray-repeated"):
        return [
            "Ray has merged the lines of different ranks, so silence means nothing. Set RAY_DEDUP_LOGS=0."
        ]
    if not waits.all or any(wait.rank is None for wait in waits.all):
        return []
    silent, unheard = absent_rank.silent_ranks(trial)
    numbers = {rank.rank for rank in roster.ranks if rank.rank is not None}
    numbers |= {sender for it in waits.signals if (sender := it.number("sender")) is not None}
    size = min(roster.expected or max(numbers, default=0) + 1, 1 << 20)
    unseen = [*unheard, *map(roster.numbered, sorted(set(range(size)) - numbers) if numbers else ())]
    gaps = []
    if silent:
        gaps.append(
            f"No timeout comes from {roster.name(silent)}, which may have been late, or stopped before reporting one."
        )
    if unseen:
        gaps.append(
            f"Nothing in these logs comes from the stderr of {roster.name(unseen)}: "
            "it is missing or silent, so look there first."
        )
    if not gaps and roster.expected and len({(wait.group, wait.seq) for wait in waits.all}) == 1:
        gaps.append("Every rank issued this same call, so suspect the network or a GPU rather than the code.")
    return gaps
