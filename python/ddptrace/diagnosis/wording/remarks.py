"""What every failure's verdict ends with: where the job stuck, the echoes, and the hosts to leave out."""

from __future__ import annotations

from dataclasses import replace

from ddptrace.diagnosis.evidence import AttemptEvidence
from ddptrace.diagnosis.wording import stacks
from ddptrace.diagnosis.wording.citing import cite
from ddptrace.jobs.identity import is_address
from ddptrace.model import Verdict
from ddptrace.wording import exclusion

_MOST_EFFECTS = 3
_HANGS = ("rank_absent", "collective_mismatch", "p2p_mismatch", "deadlock", "collective_timeout", "stall")


def add(evidence: AttemptEvidence, verdict: Verdict) -> Verdict:
    log, standing = evidence.log, evidence.standing
    cited = {(it.file, it.line) for it in verdict.evidence}
    follows = [
        *(it for it in standing.causes if it.is_a("size_mismatch")),
        *standing.echoes,
        *evidence.waits.timeouts,
    ]
    kinds = {it.signature: it for it in reversed(follows) if not it.is_a("work_status")}
    shown = {it.signature for it in follows if (log.scan.label(it.source), it.line) in cited}
    effects = sorted(
        (it for it in kinds.values() if it.signature not in shown), key=lambda it: (it.source, it.line)
    )
    if verdict.collective is None and evidence.waits.all:
        verdict = replace(
            verdict, collective=evidence.waits.collective(evidence.waits.commonest(evidence.waits.all)[0])
        )
    verdict = _with_stacks(evidence, _with_training(evidence, verdict))
    explanation = (*verdict.explanation, *_root_cause(evidence, verdict))
    return excluding(
        replace(
            verdict, effects=tuple(cite(log, it) for it in effects[:_MOST_EFFECTS]), explanation=explanation
        )
    )


def _with_training(evidence: AttemptEvidence, verdict: Verdict) -> Verdict:
    """A plain requeue is right only for a job that was well until it was stopped."""
    if verdict.action == "requeue" and evidence.training.nan and evidence.training.nan.is_open:
        return not_learning(verdict)
    if verdict.cause == "scheduler_kill" and evidence.clocks.is_in_doubt:
        doubt = "either Slurm's clock is in another zone, or the job hung for hours before this"
        return replace(verdict, confidence="medium", doubt=doubt)
    return verdict


def not_learning(verdict: Verdict) -> Verdict:
    advice = "Do not just requeue: the job had stopped learning, and its latest checkpoints may hold NaN."
    return replace(verdict, action="fix", owner="code", advice=(advice,))


def _with_stacks(evidence: AttemptEvidence, verdict: Verdict) -> Verdict:
    """Where another rule found the hang, the stacks still say where the culprit, or everyone, stood."""
    found, culprits = evidence.stacks.all, set(verdict.culprits)
    own = [it for it in found if it.rank and it.rank.culprit() in culprits]
    if not found or verdict.stack or verdict.cause not in _HANGS or (culprits and not own):
        return verdict
    groups = [own] if own else evidence.stacks.groups[-_MOST_EFFECTS:]
    places = "; ".join(f"{stacks.names(evidence.log, it)} in {stacks.place(it)}" for it in groups)
    return replace(
        verdict,
        explanation=(*verdict.explanation, f"The stacks show {places}."),
        evidence=(*stacks.cite(evidence, *groups[:2]), *verdict.evidence),
        stack=tuple(stacks.frames(groups[0][0])),
    )


def _root_cause(evidence: AttemptEvidence, verdict: Verdict) -> list[str]:
    log = evidence.log
    is_root, named = False, []
    for event in log.events:
        if event.is_a("summary_entry") and is_root and (rank := log.who(event)):
            named.append(rank)
        if event.is_a("summary_heading", "summary_entry", "group_failure"):
            is_root = event.is_a("summary_heading")
    culprits = set(verdict.culprits)
    is_victim = verdict.cause in ("collective_mismatch", "p2p_mismatch") and bool(culprits)
    wrong = [it for it in named if it.culprit() not in culprits and (is_victim or it in evidence.victims)]
    if not wrong or not (culprits or verdict.cause in ("peer_lost", "collective_timeout")):
        return []
    role = "a victim" if culprits else "only the first to give up"
    return [f'torchrun\'s "Root Cause" names {log.roster.name(wrong)}, which is {role}.']


def excluding(verdict: Verdict) -> Verdict:
    """Only a fault of the infrastructure counts against a host."""
    if verdict.action != "exclude":
        return verdict
    named = sorted({it.host for it in verdict.culprits if it.host and verdict.owner == "infrastructure"})
    # The scheduler knows nodes by name.
    hosts, addresses = (tuple(it for it in named if is_address(it) == wanted) for wanted in (False, True))
    return replace(
        verdict,
        action="exclude" if hosts else "requeue",
        exclude_hosts=hosts,
        exclude_addresses=addresses,
        advice=(exclusion.advice(hosts, addresses), *verdict.advice),
    )
