"""From one attempt's evidence to its verdict, its findings, and the account of how the verdict was reached."""

from __future__ import annotations

from typing import NamedTuple

from ddptrace.diagnosis import rules
from ddptrace.diagnosis.evidence import AttemptEvidence
from ddptrace.diagnosis.findings import errors, hosts, possible_hang, reports, stacks, stragglers, training
from ddptrace.diagnosis.resolver import resolve, without_victims
from ddptrace.diagnosis.wording import no_failure, resolution
from ddptrace.model import Finding, Verdict, WeighedHypothesis
from ddptrace.wording.terms import State


class Conclusion(NamedTuple):
    state: State
    verdict: Verdict
    findings: tuple[Finding, ...]
    hypotheses: tuple[WeighedHypothesis, ...]


def conclude(evidence: AttemptEvidence) -> Conclusion:
    proposed = {without_victims(evidence, it): rule for it, rule in rules.propose(evidence).items()}
    resolved = resolve(evidence, list(proposed))
    verdict, weighed = resolution.worded(evidence, resolved, proposed)
    findings = [*hosts.findings(evidence.log), *reports.missing_dumps(evidence.recorder)]
    findings += [
        *training.nan_loss(evidence),
        *training.slowdown(evidence),
        *stragglers.findings(evidence.log),
    ]
    if resolved.winner and verdict:
        findings += reports.ras_differences(evidence, verdict.cause)
        is_cancelled = resolved.winner.is_cancellation
        findings += _leads(evidence) if is_cancelled else []
        others = tuple(it for it in findings if it.summary != verdict.summary)
        return Conclusion("cancelled" if is_cancelled else "failed", verdict, others, weighed)
    has_finished = evidence.outcomes.has_finished or evidence.training.has_reached_total
    if not has_finished:
        findings += reports.ras_differences(evidence, "none")
        findings += [*possible_hang.unproven_difference(evidence.log), *_leads(evidence)]
        findings += (
            [] if any(it.kind == "possible_hang" for it in findings) else training.stopped_moving(evidence)
        )
    kinds = {it.kind for it in findings}
    if "unexplained_error" not in kinds:
        findings += errors.survived(evidence)
    state: State = "finished" if has_finished else "unknown"
    return Conclusion(
        state, no_failure.verdict(evidence.log, findings, has_finished=has_finished), tuple(findings), weighed
    )


def _leads(evidence: AttemptEvidence) -> list[Finding]:
    return [*possible_hang.findings(evidence.log), *stacks.findings(evidence), *errors.unexplained(evidence)]
