"""The logs hold only echoes of a death that they do not show."""

from __future__ import annotations

from dataclasses import replace

from ddptrace.catalogue.causes import LOG_CRASHES
from ddptrace.diagnosis import blame
from ddptrace.diagnosis.case import doubting, verdict
from ddptrace.diagnosis.trial import Trial
from ddptrace.jobs.claims import Rank
from ddptrace.model import Verdict
from ddptrace.wording import phrases


def rule(trial: Trial) -> Verdict | None:
    case, echoes = trial.case, trial.symptoms.echoes
    if not echoes:
        return None
    who = case.roster.name(trial.victims)
    writers = {case.roster.of_event(event).host for event in echoes}
    # A peer that has echoes of its own is one more victim.
    accused = {
        peer: own
        for peer, own in blame.accusations(case, [*echoes, *case.find("ras-dead")]).items()
        if peer not in writers
    }
    culprits = [Rank(host=peer) for peer, own in accused.items() if len(accused) == 1 and len(own) > 1]
    peer = f" on {phrases.listed(sorted(accused))}" if accused else ""
    found = verdict(
        "peer_lost",
        "medium",
        phrases.capitalised(f"{who} lost a peer{peer}, whose own end is not in these logs."),
        case.cite_some(echoes),
        culprits,
    )
    return doubting(found, "the logs hold only echoes")


def last_resort(trial: Trial) -> Verdict | None:
    """A launcher says that something failed, and nothing says what."""
    events = [it for it in trial.symptoms.events if it.signature.role == "fact"]
    found = verdict(
        "application_error",
        "low",
        "The job failed, and the log does not show why.",
        trial.case.cite_some(events),
    )
    return (
        doubting(
            replace(found, action="investigate", owner=None, advice=(LOG_CRASHES,)),
            "only the launcher reports it",
        )
        if events
        else None
    )
