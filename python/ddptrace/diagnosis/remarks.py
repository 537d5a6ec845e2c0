"""What every failure's verdict ends with: where the job stuck, the echoes, and the hosts to leave out."""

from __future__ import annotations

import shlex
from dataclasses import replace

from ddptrace.diagnosis.trial import Trial
from ddptrace.jobs.claims import is_address
from ddptrace.model import Verdict
from ddptrace.wording import phrases

_MOST_EFFECTS = 3


def add(trial: Trial, verdict: Verdict) -> Verdict:
    case, symptoms = trial.case, trial.symptoms
    cited = {(it.file, it.line) for it in verdict.evidence}
    follows = [
        *(it for it in symptoms.causes if it.signature.id == "message-truncated"),
        *symptoms.echoes,
        *trial.waits.timeouts,
    ]
    kinds = {it.signature: it for it in reversed(follows) if it.signature.id != "watchdog-progress"}
    shown = {it.signature for it in follows if (case.scan.label(it.source), it.line) in cited}
    effects = sorted(
        (it for it in kinds.values() if it.signature not in shown), key=lambda it: (it.source, it.line)
    )
    if verdict.collective is None and trial.waits.all:
        verdict = replace(
            verdict, collective=trial.waits.collective(trial.waits.commonest(trial.waits.all)[0])
        )
    explanation = (*verdict.explanation, *_root_cause(trial, verdict))
    return excluding(
        replace(verdict, effects=tuple(map(case.cite, effects[:_MOST_EFFECTS])), explanation=explanation)
    )


def _root_cause(trial: Trial, verdict: Verdict) -> list[str]:
    case = trial.case
    is_root, named = False, []
    for event in case.events:
        if event.signature.id == "torchrun-exit" and is_root and (rank := case.who(event)):
            named.append(rank)
        if event.signature.id.startswith("torchrun-"):
            is_root = event.signature.id == "torchrun-root-cause"
    culprits = set(verdict.culprits)
    is_victim = verdict.cause in ("collective_mismatch", "p2p_mismatch") and bool(culprits)
    wrong = [it for it in named if it.culprit() not in culprits and (is_victim or it in trial.victims)]
    if not wrong or not (culprits or verdict.cause in ("peer_lost", "collective_timeout")):
        return []
    role = "a victim" if culprits else "only the first to give up"
    return [f'torchrun\'s "Root Cause" names {case.roster.name(wrong)}, which is {role}.']


def excluding(verdict: Verdict) -> Verdict:
    """Only a fault of the infrastructure counts against a host."""
    if verdict.action != "exclude":
        return verdict
    named = sorted({it.host for it in verdict.culprits if it.host and verdict.owner == "infrastructure"})
    # The scheduler knows nodes by name.
    hosts = [host for host in named if not is_address(host)]
    if not hosts:
        advice = (
            f"Requeue without the node at {phrases.listed(named)}; the log does not give its name."
            if named
            else "Requeue; the log does not name a host to leave out."
        )
        return replace(verdict, action="requeue", advice=(advice, *verdict.advice))
    option = f"--exclude={shlex.quote(phrases.host_list(hosts))}"
    return replace(verdict, exclude_hosts=tuple(hosts), advice=(f"Requeue with {option}", *verdict.advice))
