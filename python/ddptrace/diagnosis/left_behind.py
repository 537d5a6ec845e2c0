"""A rank lost its connection to a peer that had made fewer calls than it, and no launcher or watchdog spoke."""

from __future__ import annotations

from dataclasses import replace

from ddptrace.diagnosis import blame
from ddptrace.diagnosis.case import doubting, verdict
from ddptrace.diagnosis.lags import Lag, awaited, describe, lags
from ddptrace.diagnosis.trial import Trial
from ddptrace.inputs.scan import Event
from ddptrace.model import Collective, Verdict
from ddptrace.wording import phrases


def rule(trial: Trial) -> Verdict | None:
    """Connections also close at a clean end, but then every rank has made the same calls."""
    case = trial.case
    echoes = [it for it in trial.symptoms.echoes if it.origin.pid is not None]
    for lag in lags(case) if echoes else ():
        if own := [it for it in echoes if _is_waiting(trial, it, lag)]:
            return _verdict(trial, lag, own)
    return None


def _is_waiting(trial: Trial, echo: Event, lag: Lag) -> bool:
    rank = trial.case.who(echo)
    if rank is None or rank not in lag.ahead:
        return False
    # A rank that went on calling long after the message has outlived it.
    call = awaited(trial.case, lag, rank)
    return call is not None and call.place < (echo.source, echo.last_line)


def _verdict(trial: Trial, lag: Lag, echoes: list[Event]) -> Verdict | None:
    case = trial.case
    accused = blame.accusations(case, echoes)
    behind = [it for it in lag.behind if not accused or it.host in accused]
    if not behind:
        return None
    have_left = [it for it in behind if case.alignment.members[lag.behind[it]].destroyed]
    waiters = case.roster.name(lag.ahead)
    op, where, quoted = describe(case, lag)
    evidence = (*case.cite_some(echoes), *quoted)
    if have_left:
        summary = (
            f"{case.whereabouts(have_left)} shut down cleanly before {where}, in which {waiters} waited."
        )
        found = verdict("rank_absent", "high", phrases.capitalised(summary), evidence, have_left)
        advice = "Give every rank the same number of steps, or wrap the loop in DDP's join()."
        found = replace(found, action="fix", owner="code", advice=(advice,))
    else:
        summary = f"{case.whereabouts(behind)} went away before {where}, in which {waiters} waited."
        # Several ranks of a host may only seem behind, for what was still in their buffers.
        found = verdict(
            "peer_lost", "medium", phrases.capitalised(summary), evidence, behind if len(behind) == 1 else ()
        )
        found = doubting(found, "its own end is not in these logs")
    return replace(found, collective=Collective(lag.communicator, op, lag.position))
