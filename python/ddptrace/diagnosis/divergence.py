"""Ranks disagree on a collective, or a Send on its Recv, as NCCL's per-collective lines show."""

from __future__ import annotations

from ddptrace.catalogue.causes import CAUSES
from ddptrace.diagnosis import calls
from ddptrace.diagnosis.case import Case
from ddptrace.diagnosis.trial import Trial
from ddptrace.inputs.alignment import Difference, Divergence, Group
from ddptrace.jobs.claims import Rank
from ddptrace.model import Collective, Confidence, Finding, Verdict
from ddptrace.wording import phrases

_EQUAL_STEPS = "Give every rank the same number of steps, or wrap the loop in DDP's join()."
_SAME_BRANCH = (
    "Look for a branch or a caught exception around the call that depends on the rank or on its data."
)
_MEANINGS: dict[Difference, tuple[str, str]] = {
    "operation": ("{odd} took another path through the code than {usual}.", _SAME_BRANCH),
    "count": (
        "The call is the same, but the tensor has another size on {odd}.",
        "Give the tensor one shape on every rank: pad it or exchange sizes first, and check that all ranks "
        "build the same model and drop a short last batch.",
    ),
    "datatype": (
        "The call is the same, but the tensor has another type on {odd}. That can corrupt data without a hang.",
        "Cast the tensor to one type on every rank, and compare the ranks' mixed-precision settings.",
    ),
    "reduction": (
        "{odd} asked for another reduction. That corrupts the result, often without a hang.",
        "Pass the same ReduceOp on every rank.",
    ),
    "root": (
        "{odd} named another root.",
        "Pass the same source or destination on every rank. PyTorch's src and dst are job-wide ranks.",
    ),
    "skipped": ("{odd} skipped {shift}, so every later call meets the wrong partner.", _SAME_BRANCH),
    "extra": (
        "{odd} made {shift} that the others did not, so every later call meets the wrong partner.",
        "Look for a collective in code that only some ranks run, such as logging, evaluation or saving.",
    ),
    "left_loop": (
        "{odd} left the loop where {usual} began another step: the ranks probably have unequal numbers of batches.",
        _EQUAL_STEPS,
    ),
    "stayed_in_loop": (
        "{odd} began another step where {usual} left the loop: the ranks probably have unequal numbers of batches.",
        _EQUAL_STEPS,
    ),
}
_BARRIER = ("AllReduce", 1)
_BARRIER_MEANING = (
    "{odd} entered what looks like a barrier where {usual} began another step.",
    "Look for a barrier in code that only some ranks run, such as saving or evaluation. "
    "If it is the one after the loop, give every rank the same number of steps.",
)
_P2P_MEANING = ("A Send must have the size of the Recv that it meets.", CAUSES["p2p_mismatch"].advice)


def verdict(case: Case, divergence: Divergence) -> Verdict:
    groups = sorted(divergence.groups, key=lambda group: not group.suspect)
    if divergence.p2p:
        groups.sort(key=lambda group: group.calls[0].op != "Send")
    usual = next(group for group in reversed(groups) if not group.suspect)
    others = [group for group in groups if group is not usual]
    shown = groups if divergence.p2p else [*others[: calls.MOST_GROUPS - 1], usual]
    names = [case.roster.name(_ranks(case, group)) for group in shown]
    culprits = suspects(case, divergence)
    odd = next((group for group in groups if group.suspect), shown[0])

    meaning, fix = _P2P_MEANING if divergence.p2p else _MEANINGS[divergence.difference]
    if divergence.difference == "left_loop" and (odd.calls[0].op, odd.calls[0].count) == _BARRIER:
        meaning, fix = _BARRIER_MEANING
    shift = "a call" if divergence.shift == 1 else f"{divergence.shift} calls"
    explanation = [phrases.capitalised(meaning.format(odd=names[0], usual=names[-1], shift=shift))]
    if not culprits:
        explanation = ["No side is a majority and their earlier steps do not decide, so no rank is named."]
        explanation[:0] = [meaning] if divergence.p2p else []
    elif divergence.by_pattern:
        explanation.append(
            f"No side is a majority, but {case.roster.name(culprits)} broke the pattern of the earlier steps."
        )
    if len(groups) > len(shown):
        explanation.append(f"In all, the ranks made {len(groups):,} different calls here.")
    if later := sum(other.proven for other in case.alignment.divergences if other is not divergence):
        explanation.append(
            f"This is the first of {later + 1:,} divergences; the others are on other communicators."
        )

    confidence, doubt = _confidence(case, divergence, bool(culprits))
    return Verdict(
        cause="p2p_mismatch" if divergence.p2p else "collective_mismatch",
        confidence=confidence,
        doubt=doubt,
        summary=_summary(case, divergence, shown, names),
        culprits=tuple(
            rank.culprit() for rank in sorted(culprits, key=lambda it: (it.rank or 0, it.host, it.pid))
        ),
        collective=Collective(
            communicator=case.alignment.communicators[divergence.communicator].name,
            op=usual.calls[0].op,
            position=divergence.position,
            op_count=odd.calls[0].op_count,
        ),
        evidence=calls.quote(case, [group.calls[0] for group in shown], names),
        action="fix",
        owner="code",
        advice=(fix, "A longer timeout will not help."),
        explanation=tuple(explanation),
        comparison=calls.side_by_side(divergence, shown, [_title(case, group) for group in shown]),
    )


def suspects(case: Case, divergence: Divergence) -> list[Rank]:
    return [rank for group in divergence.groups if group.suspect for rank in _ranks(case, group)]


def confirmed_by_timeout(trial: Trial) -> Verdict | None:
    """Lost lines would explain a difference at the end of the log, but not a timeout at that very call."""
    positions = {wait.seq - 1 for wait in trial.waits.all if wait.seq is not None and wait.is_collective}
    for found in trial.case.alignment.divergences:
        if not found.p2p and (
            found.position in positions or found.groups[0].calls[0].op_count in positions - {0}
        ):
            return verdict(trial.case, found)
    return None


def unproven(case: Case, divergence: Divergence) -> Finding:
    """A difference at the end of the log that a lost line would explain as well as a fault."""
    groups = divergence.groups[: calls.MOST_GROUPS][::-1]
    names = [case.roster.name(_ranks(case, group)) for group in groups]
    summary = f"{_summary(case, divergence, groups, names)} Missing lines could look the same, so this is no verdict."
    return Finding(
        "unproven_difference", summary, evidence=calls.quote(case, [it.calls[0] for it in groups], names)
    )


def _ranks(case: Case, group: Group) -> list[Rank]:
    found = (case.roster.of_member(case.alignment.members[member]) for member, _ in group.members)
    return list(dict.fromkeys(rank for rank in found if rank))


def _title(case: Case, group: Group) -> str:
    ranks = _ranks(case, group)
    name = case.roster.name(ranks)
    return (
        f"{name} ({ranks[0].host}, pid {ranks[0].pid})"
        if len(ranks) == 1 and ranks[0].rank is not None
        else name
    )


def _summary(case: Case, divergence: Divergence, groups: list[Group], names: list[str]) -> str:
    first, last = groups[0].calls[0], groups[-1].calls[0]
    if divergence.p2p:
        (sent, sender), (received, receiver) = sorted(
            [(first, names[0]), (last, names[-1])], key=lambda it: it[0].op != "Send"
        )
        clause = f"{sender} sent {calls.size(sent)} where {receiver} expected {calls.size(received)}"
        where = "" if divergence.position is None else f", in transfer {divergence.position:,} between them"
        return phrases.capitalised(f"{clause}{where}.")
    made = (
        [first.op, last.op]
        if first.op != last.op
        else [calls.describe(it, [first, last]) for it in (first, last)]
    )
    clause = f"{names[0]} called {made[0]} where {names[-1]} called {made[1]}"
    communicator = case.alignment.communicators[divergence.communicator]
    where = ""
    if divergence.position is not None:
        where = f", at position {divergence.position:,}"
    elif first.op_count:
        where = f", at opCount {first.op_count:#x}"
    if communicator.identity == "pool":
        where += f" on communicators of {communicator.nranks:,} ranks that otherwise agree"
    elif communicator.nranks != case.roster.expected:
        where += f" on a communicator of {communicator.nranks:,} ranks"
    return phrases.capitalised(f"{clause}{where}.")


def _confidence(case: Case, divergence: Divergence, has_suspect: bool) -> tuple[Confidence, str | None]:
    communicator = case.alignment.communicators[divergence.communicator]
    present = sum(len(group.members) for group in divergence.groups)
    doubts = [
        (not divergence.from_init, "the log has no Init lines"),
        (divergence.from_init and divergence.guessed, "the communicator's members are inferred"),
        (divergence.by_pattern or not has_suspect, "no side is a majority"),
        (
            not divergence.p2p and 2 * present <= communicator.nranks,
            f"only {present:,} of {communicator.nranks:,} ranks show this call",
        ),
        (not divergence.proven, "lost lines could look the same"),
    ]
    reasons = [reason for applies, reason in doubts if applies]
    levels: list[Confidence] = ["high", "medium", "low"]
    return levels[min(len(reasons), 2)], "; ".join(reasons) or None
