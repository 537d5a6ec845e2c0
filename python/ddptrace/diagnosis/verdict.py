"""Runs the rules, from those that find causes to those that find only echoes. The first verdict stands."""

from __future__ import annotations

from ddptrace.diagnosis import (
    absent_rank,
    cancellation,
    configuration,
    deadlock,
    divergence,
    dump_mismatch,
    dump_waits,
    exceptions,
    exits,
    left_behind,
    lost_peer,
    no_failure,
    possible_hang,
    ras_reports,
    remarks,
    signature_causes,
    timeout,
    timeout_mismatch,
    unknown_errors,
)
from ddptrace.diagnosis.trial import Rule, Trial
from ddptrace.inputs.scan import first_lines
from ddptrace.model import Finding, State, Verdict


def _unless_preceded(rule: Rule) -> Rule:
    """The scheduler's message is the cause only if nothing went wrong before it in its file."""

    def apply(trial: Trial) -> Verdict | None:
        symptoms = trial.symptoms
        kills = first_lines(it for it in symptoms.causes if it.signature.cause == "scheduler_kill")
        weak = [it for it in symptoms.causes if it.signature.strength == "weak"]
        earlier = [*weak, *trial.waits.timeouts, *exits.unprovoked(trial)]
        return None if any(it.line < kills.get(it.source, 0) for it in earlier) else rule(trial)

    return apply


def _with_lead(rule: Rule) -> Rule:
    return lambda trial: (found := rule(trial)) and unknown_errors.with_lead(trial, found)


def _cancelled_by_slurm(trial: Trial) -> Verdict | None:
    """The signal that a launcher reports is then only how Slurm did it."""
    is_whole_job = any(it.fields["scope"] == "JOB" for it in trial.symptoms.find("slurm-cancelled"))
    is_signalled = is_whole_job and trial.symptoms.find("launcher-signalled")
    return signature_causes.rule("last", "scheduler_kill")(trial) if is_signalled else None


def _by_dumped_calls(trial: Trial) -> Verdict | None:
    return dump_mismatch.rule(trial.case, trial.recorder)


# These need no other sign of failure.
_SELF_EVIDENT: list[Rule] = [_by_dumped_calls, dump_waits.rule, ras_reports.rule, left_behind.rule]
_OWN_FAULTS: list[Rule] = [signature_causes.rule("strong", *signature_causes.LOCAL), exceptions.uncaught]
_RULES: list[Rule] = [
    *_OWN_FAULTS,
    _by_dumped_calls,
    timeout_mismatch.by_watchdog,
    signature_causes.rule("strong"),
    _unless_preceded(signature_causes.rule("outside", "scheduler_kill")),
    exits.by_signal,
    signature_causes.rule("weak"),
    signature_causes.rule("caught"),
    unknown_errors.aborted,
    divergence.confirmed_by_timeout,
    dump_waits.rule,
    absent_rank.rule,
    deadlock.rule,
    timeout_mismatch.by_frames,
    ras_reports.rule,
    timeout.rule,
    exceptions.possible,
    signature_causes.rule("vague"),
    _with_lead(exits.by_code),
    unknown_errors.signalled,
    _cancelled_by_slurm,
    signature_causes.rule("outside"),
    left_behind.rule,
    lost_peer.rule,
    signature_causes.rule("last"),
    unknown_errors.last_resort,
    lost_peer.last_resort,
]
# Verdicts that say how the job failed but not why, so that a difference between hosts says more.
_EXPLAINED_BY_CONFIGURATION = (
    "config_mismatch",
    "collective_timeout",
    "init_failure",
    "network_fault",
    "peer_lost",
    "collective_mismatch",
)


def judge(trial: Trial) -> tuple[State, Verdict, tuple[Finding, ...]]:
    case = trial.case
    findings = [*configuration.findings(case), *trial.recorder.findings()]
    if found := _by_calls(trial) or _by_events(trial):
        findings += ras_reports.findings(trial, found.cause)
        if cancelled := cancellation.of(trial, found):
            findings += _leads(trial)
        return (
            "cancelled" if cancelled else "failed",
            remarks.add(trial, cancelled or found),
            tuple(it for it in findings if it.summary != found.summary),
        )
    seats = [seat for process in case.attempt.processes for seat in process.seats]
    finished = bool(trial.symptoms.successes) or (bool(seats) and all(seat.destroyed for seat in seats))
    if not finished:
        findings += ras_reports.findings(trial, "none")
        findings += [divergence.unproven(case, it) for it in case.alignment.divergences if it.stops][:1]
        findings += _leads(trial)
    kinds = {it.kind for it in findings}
    if "unexplained_error" not in kinds:
        findings += no_failure.survived(case, finished=finished)
    return "finished" if finished else "unknown", no_failure.verdict(case, kinds), tuple(findings)


def _leads(trial: Trial) -> list[Finding]:
    return [*filter(None, [possible_hang.finding(trial.case)]), *unknown_errors.findings(trial)]


def _by_calls(trial: Trial) -> Verdict | None:
    found = trial.case.alignment.divergences
    if not found or not found[0].proven:
        return None
    mismatch = divergence.verdict(trial.case, found[0])
    # A rank that fails can make other calls on its way out. But wrong data can also make a rank fail.
    own = _first(trial, _OWN_FAULTS) if trial.symptoms.has_failed else None
    is_earlier = own and own.culprits and set(own.culprits) <= set(mismatch.culprits)
    return (
        own
        if is_earlier and found[0].difference in ("operation", "left_loop", "skipped", "extra")
        else mismatch
    )


def _by_events(trial: Trial) -> Verdict | None:
    found = _first(trial, _RULES if trial.symptoms.has_failed else _SELF_EVIDENT)
    if (
        found
        and found.cause in _EXPLAINED_BY_CONFIGURATION
        and not (found.culprits and found.confidence == "high")
        and not (found.cause == "collective_mismatch" and found.collective)
    ):
        return configuration.as_verdict(trial.case) or found
    return found


def _first(trial: Trial, rules: list[Rule]) -> Verdict | None:
    return next(filter(None, (rule(trial) for rule in rules)), None)
