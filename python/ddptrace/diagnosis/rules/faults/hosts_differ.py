"""Hosts differ in NCCL's version, settings or transport, and the job hung or failed to connect."""

from __future__ import annotations

from collections.abc import Iterator

from ddptrace.diagnosis.evidence import AttemptEvidence
from ddptrace.diagnosis.findings import hosts
from ddptrace.diagnosis.hypothesis import Directness, Hypothesis, Words
from ddptrace.diagnosis.wording.citing import cite_some
from ddptrace.jobs.identity import Rank
from ddptrace.wording.patterns import lazy
from ddptrace.wording.terms import Cause

# Ranks that differ in one of these cannot talk to each other.
_MUST_AGREE = lazy(
    r"version|network|ALGO|PROTO|BUFFSIZE|CHANNELS|NRINGS|CTAS|NTHREADS|CHUNKSIZE|QPS|SOCK|NVLS|COLLNET|_NET$|IB_DISABLE"
)
_EFFECTS: tuple[Cause, ...] = (
    "config_mismatch",
    "collective_timeout",
    "init_failure",
    "network_fault",
    "peer_lost",
    "collective_mismatch",
)


def hypotheses(evidence: AttemptEvidence) -> Iterator[Hypothesis]:
    standing = evidence.standing
    if not (
        evidence.waits.all
        or evidence.waits.signals
        or standing.echoes
        or standing.causes
        or standing.unexplained
    ):
        return
    if dropped := evidence.log.find("mixed_transports"):
        summary, doubt = "The ranks chose different network transports.", "NCCL only dropped the connection"
        cited = cite_some(evidence.log, dropped)
        yield Hypothesis(
            "config_mismatch",
            Directness.CIRCUMSTANTIAL,
            "medium",
            lambda: Words(summary, cited, doubt),
            explains=_EFFECTS,
        )
    found = next((it for topic, it in hosts.differences(evidence.log) if _MUST_AGREE.search(topic)), None)
    if found:
        words = Words(found.summary, found.evidence, "the log does not tie the failure to this difference")
        culprits = [Rank(host=host) for host in found.hosts]
        yield Hypothesis(
            "config_mismatch", Directness.CIRCUMSTANTIAL, "medium", lambda: words, culprits, explains=_EFFECTS
        )
