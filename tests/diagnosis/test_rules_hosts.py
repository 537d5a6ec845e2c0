"""The host that its peers accuse, and the host that is set up differently."""

import pytest

from logs import diagnose, init, outcome
from torch_logs import (
    DONE,
    PEER_CLOSED,
    cpp,
    info,
    timeout,
    timeouts,
    traceback,
    tracebacks,
    verdict,
    warn,
    words,
)

HOSTS = ["node-a", "node-b", "node-c", "node-d"]
ADDRESS = {host: f"192.0.2.{11 + rank}" for rank, host in enumerate(HOSTS)}
STARTS = [
    line
    for rank, host in enumerate(HOSTS)
    for line in (info(host, f"Bootstrap: Using eth0:{ADDRESS[host]}<0>", rank), init(rank, host=host))
]
NO_ANSWER = "NET/IB : Got completion from peer {}<40112> with error 12, opcode 0, len 0, vendor err 129"
CLOSED = "socketProgress: Connection closed by remote peer {}<40112>"


def accuse(text, writers, peer):
    return [warn(host, text.format(peer), HOSTS.index(host)) for host in writers]


def each(usual, odd=None):
    """Every host prints `usual`, except that node-c prints `odd`."""
    texts = [odd if host == "node-c" and odd is not None else usual for host in HOSTS]
    return [info(host, texts[rank], rank) for rank, host in enumerate(HOSTS) if texts[rank]]


@pytest.mark.parametrize("peer", [ADDRESS["node-c"], "node-c", "node-c.cluster.example", "node-c-ib0"])
@pytest.mark.parametrize(
    "text", [NO_ANSWER, "socketStartConnect: Connect to {}<45763> failed : No route to host"]
)
def test_the_peer_that_many_accuse_is_excluded(text, peer):
    found = verdict(STARTS, accuse(text, ["node-a", "node-b", "node-d"], peer))
    assert (found.cause, found.owner, found.action) == ("network_fault", "infrastructure", "exclude")
    assert ([it.host for it in found.culprits], found.exclude_hosts) == (["node-c"], ("node-c",))
    assert "--exclude=node-c" in found.advice[0]


def test_the_host_that_reaches_nobody_is_at_fault():
    lines = [accuse(NO_ANSWER, ["node-c"], ADDRESS[peer]) for peer in ("node-a", "node-b", "node-d")]
    assert verdict(STARTS, *lines).exclude_hosts == ("node-c",)


def test_one_broken_link_blames_neither_end():
    found = verdict(STARTS, accuse(NO_ANSWER, ["node-a"], ADDRESS["node-c"]))
    assert (found.cause, found.culprits, found.action) == ("network_fault", (), "requeue")
    assert "between node-a and node-c" in found.summary.lower()


def test_an_address_is_no_name_for_the_scheduler():
    found = verdict(STARTS, accuse(NO_ANSWER, ["node-a", "node-b"], "192.0.2.200"))
    assert (found.cause, found.exclude_hosts) == ("network_fault", ())
    assert "192.0.2.200" in words(found)


def test_a_port_that_goes_down_is_its_own_hosts_fault():
    down = warn("node-b", "NET/IB : mlx5_0:1 Got async error event: port error", 1)
    assert verdict(STARTS, accuse(NO_ANSWER, ["node-b"], ADDRESS["node-c"]), down).exclude_hosts == (
        "node-b",
    )


@pytest.mark.parametrize(
    ("end", "cause"), [(traceback(2), "application_error"), (timeout(2), "collective_timeout")]
)
def test_a_peer_that_died_first_has_no_network_fault(end, cause):
    found = verdict(STARTS, end, accuse(NO_ANSWER, ["node-a", "node-b", "node-d"], ADDRESS["node-c"]))
    assert (found.cause, found.exclude_hosts) == (cause, ())


@pytest.mark.parametrize(
    "lines",
    [
        tracebacks([0, 1], PEER_CLOSED),
        traceback(0, "torch.distributed.DistNetworkError: Connection reset by peer"),
        traceback(0, "RuntimeError: NCCL communicator was aborted on rank 0."),
    ],
)
def test_echoes_alone_are_a_lost_peer(lines):
    found = verdict(lines)
    assert (found.cause, found.culprits, found.action) == ("peer_lost", (), "investigate")


def test_the_peer_that_all_lost_is_named_and_not_excluded():
    lost = accuse(CLOSED, ["node-a", "node-b"], ADDRESS["node-c"])
    found = verdict(STARTS, lost, tracebacks([0, 1], "RuntimeError: NCCL communicator was aborted"))
    assert (found.cause, [it.host for it in found.culprits], found.exclude_hosts) == (
        "peer_lost",
        ["node-c"],
        (),
    )


def test_a_peer_with_echoes_of_its_own_is_a_victim():
    lost = [*accuse(CLOSED, ["node-a", "node-b"], "node-c"), *accuse(CLOSED, ["node-c"], "node-d")]
    found = verdict(STARTS, lost, tracebacks([0, 1, 2], "RuntimeError: NCCL communicator was aborted"))
    assert found.cause == "peer_lost"
    assert "node-c" not in [it.host for it in found.culprits]


def test_the_store_goes_away_after_a_normal_end_too():
    echo = cpp(1, "[c10d] recvValue failed on SocketImpl(fd=9): Connection reset by peer", "W")
    assert outcome(DONE, echo) == ("none", [])


DIFFERENCES = [
    (each("NCCL version 2.27.5+cuda12.9", "NCCL version 2.21.5+cuda12.4"), "version_differs"),
    (each("Using network IB", "Using network Socket"), "transport_differs"),
    (
        each("NCCL_PROTO set by environment to Simple", "NCCL_PROTO set by environment to LL"),
        "setting_differs",
    ),
    (each("Using network IB") + each("", "NCCL_ALGO set by environment to Tree"), "setting_differs"),
]


@pytest.mark.parametrize(("lines", "kind"), DIFFERENCES)
def test_a_host_that_differs_is_a_finding_in_a_finished_job(lines, kind):
    report = diagnose(STARTS, lines, DONE)
    assert (report.state, report.verdict.cause) == ("finished", "none")
    assert [(it.kind, it.hosts) for it in report.findings] == [(kind, ("node-c",))]
    assert "node-c" in report.findings[0].evidence[0].text


@pytest.mark.parametrize("lines", [lines for lines, _ in DIFFERENCES])
def test_a_host_that_differs_explains_a_hang_but_no_exception(lines):
    found = verdict(STARTS, lines, timeouts(range(4)))
    assert (found.cause, [it.host for it in found.culprits]) == ("config_mismatch", ["node-c"])
    assert (found.action, found.exclude_hosts) == ("fix", ())
    assert outcome(STARTS, lines, traceback(1)) == ("application_error", [1])


def test_a_setting_that_need_not_agree_explains_no_hang():
    lines = each("NCCL_IB_TIMEOUT set by environment to 22.", "NCCL_IB_TIMEOUT set by environment to 18.")
    report = diagnose(STARTS, lines, timeouts(range(4)))
    assert (report.verdict.cause, [it.kind for it in report.findings]) == (
        "collective_timeout",
        ["setting_differs"],
    )


def test_of_two_hosts_that_differ_neither_is_odd():
    report = diagnose(
        info("node-a", "NCCL version 2.27.5+cuda12.9"), info("node-b", "NCCL version 2.21.5+cuda12.4", 1)
    )
    assert [(it.kind, it.hosts) for it in report.findings] == [("version_differs", ())]


SOCKETS = each("NET/IB : No device found.") + each("Using network Socket")


def test_a_silent_fall_back_to_sockets():
    report = diagnose(STARTS, SOCKETS, DONE)
    assert (report.state, report.verdict.cause) == ("finished", "none")
    assert [(it.kind, it.hosts) for it in report.findings] == [("socket_fallback", tuple(HOSTS))]


@pytest.mark.parametrize(
    "lines",
    [
        pytest.param(each("NCCL version 2.27.5+cuda12.9") + each("Using network IB"), id="all alike"),
        pytest.param(each("NCCL version 2.27.5+cuda12.9", ""), id="a version that is not printed"),
        pytest.param(
            each(
                "NCCL_SOCKET_IFNAME set by environment to eth0",
                "NCCL_SOCKET_IFNAME set by environment to ens5",
            ),
            id="interfaces",
        ),
        pytest.param(each("NCCL_IB_DISABLE set by environment to 1.") + SOCKETS, id="sockets by choice"),
        pytest.param([line for line in SOCKETS if "node-a" in line], id="sockets on one host"),
    ],
)
def test_set_ups_that_deserve_no_remark(lines):
    assert diagnose(STARTS, lines, DONE).findings == ()
