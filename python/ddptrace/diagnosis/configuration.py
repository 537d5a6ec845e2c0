"""Hosts that differ from the rest in NCCL's version, settings or transport, and a silent fall back to sockets."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator

from ddptrace.diagnosis.case import Case, doubting, verdict
from ddptrace.inputs.scan import Event
from ddptrace.jobs.claims import Rank
from ddptrace.model import Finding, Verdict
from ddptrace.wording import phrases

# These name something of the host's own, or change only what is logged.
MAY_DIFFER = re.compile(r"DEBUG|HOSTID|IFNAME|_HCA|GID_INDEX|_FILE|COMM_ID|_PATH|_DIR|RAS_ADDR|ADDR_RANGE")
# Ranks that differ in one of these cannot talk to each other.
_MUST_AGREE = re.compile(
    r"version|network|ALGO|PROTO|BUFFSIZE|CHANNELS|NRINGS|CTAS|NTHREADS|CHUNKSIZE|QPS|SOCK|NVLS|COLLNET|_NET$|IB_DISABLE"
)
# A setting is printed when it is first read, so its absence shows that it is unset only if every rank reads it.
_ALWAYS_READ = re.compile(r"NCCL_(ALGO|PROTO|BUFFSIZE|(MIN|MAX)_NCHANNELS)")
_MOST_FINDINGS = 5


def findings(case: Case) -> list[Finding]:
    differences = [finding for _, finding in _differences(case)]
    return [*differences[:_MOST_FINDINGS], *_fallback(case, {finding.kind for finding in differences})]


def as_verdict(case: Case) -> Verdict | None:
    """For a job that hung or failed to connect, with nothing better to explain it."""
    found = next((finding for topic, finding in _differences(case) if _MUST_AGREE.search(topic)), None)
    if found is None:
        return None
    result = verdict(
        "config_mismatch", "medium", found.summary, found.evidence, [Rank(host=host) for host in found.hosts]
    )
    return doubting(result, "the log does not tie the failure to this difference")


def _differences(case: Case) -> Iterator[tuple[str, Finding]]:
    topics: dict[tuple[str, str], dict[str, dict[str, Event]]] = defaultdict(lambda: defaultdict(dict))
    for event in case.find("nccl-version", "nccl-network", "nccl-setting"):
        (kind, name), *_ = event.fields.items()
        topic, value = (name, event.fields["value"]) if kind == "name" else (kind, name)
        if event.origin.host and not MAY_DIFFER.search(topic):
            topics["setting" if kind == "name" else kind, topic][event.origin.host].setdefault(value, event)
    connected = (
        {it.origin.host for it in case.find("nccl-network") if it.origin.host}
        if case.alignment.members
        else set()
    )
    for (kind, topic), hosts in topics.items():
        # A host may print several values, as when two libraries each load an NCCL.
        camps = defaultdict(list)
        for host, values in hosts.items():
            camps[" and ".join(sorted(values))].append(host)
        if _ALWAYS_READ.fullmatch(topic) and (unset := sorted(connected - hosts.keys())):
            camps["unset"] = unset
        (usual, most), *others = sorted(
            camps.items(), key=lambda camp: (-len(camp[1]), camp[0] == "Socket", camp[0])
        )
        if others and not set(usual.split(" and ")) & set(others[0][0].split(" and ")):
            (value, odd), label = (
                others[0],
                {"version": "NCCL version", "network": "the network"}.get(topic, topic),
            )
            sides = [phrases.listed(sorted(camp), 3) for camp in (odd, most)]
            summary = phrases.capitalised(f"{label} is {value} on {sides[0]}, but {usual} on {sides[1]}.")
            evidence = tuple(
                case.cite(next(iter(hosts[camp[0]].values()))) for camp in (odd, most) if camp[0] in hosts
            )
            is_odd = len(most) > len(hosts) - len(most) or value == "Socket"
            named = tuple(sorted(host for _, camp in others for host in camp)) if is_odd else ()
            yield (
                topic,
                Finding(f"{'transport' if kind == 'network' else kind}_differs", summary, named, evidence),
            )


def _fallback(case: Case, kinds: set[str]) -> Iterator[Finding]:
    sockets = [it for it in case.find("nccl-network") if it.fields["network"] == "Socket"]
    hosts = sorted({it.origin.host for it in sockets if it.origin.host})
    chosen = {("NCCL_IB_DISABLE", "1"), ("NCCL_NET", "socket")}
    is_chosen = any(
        (it.fields["name"], it.fields["value"].lower()) in chosen for it in case.find("nccl-setting")
    )
    tried = case.find("nccl-no-rdma")
    if len(hosts) > 1 and tried and not is_chosen and "transport_differs" not in kinds:
        summary = (
            "NCCL found no InfiniBand or RoCE device and fell back to sockets between hosts, "
            "which is several times slower."
        )
        yield Finding("socket_fallback", summary, tuple(hosts), (case.cite(tried[0]), case.cite(sockets[0])))
