"""What timeouts alone can show: a mismatch, a deadlock, or only that the job hung."""

import pytest

from logs import A, B, C, calls, init, job, outcome
from torch_logs import (
    GLOO_TIMEOUT,
    HUNG,
    caught,
    cpp,
    dump_signal,
    member,
    old_timeout,
    timeout,
    timeouts,
    torchrun,
    traceback,
    tracebacks,
    verdict,
    words,
)


@pytest.mark.parametrize(
    ("usual", "odd", "said"),
    [
        ({}, {"op": "BROADCAST"}, "Rank 2 called Broadcast"),
        ({}, {"numel": 1}, "Rank 2 called AllReduce of 1 element"),
        (
            {"op": "_ALLGATHER_BASE", "out": 32},
            {"op": "_ALLGATHER_BASE", "numel": 9, "out": 36},
            "AllGather of 36",
        ),
    ],
)
def test_another_call_at_one_sequence_number_is_a_mismatch(usual, odd, said):
    found = verdict(timeouts([0, 1, 3], **usual), timeout(2, **odd))
    assert (found.cause, found.confidence, found.action, found.owner) == (
        "collective_mismatch",
        "high",
        "fix",
        "code",
    )
    assert ([it.rank for it in found.culprits], found.collective.seq_num) == ([2], 41)
    assert said in found.summary


@pytest.mark.parametrize(
    ("usual", "odd"),
    [
        pytest.param({"op": "ALLTOALL_BASE"}, {"op": "ALLTOALL_BASE", "numel": 9}, id="uneven all-to-all"),
        pytest.param(
            {"op": "ALLGATHER", "out": 33}, {"op": "ALLGATHER", "numel": 9, "out": 33}, id="uneven gather"
        ),
        pytest.param({"op": "SEND"}, {"op": "RECV"}, id="send and receive"),
        pytest.param({}, {"op": "RECV"}, id="a receive has its own counter"),
        pytest.param({}, {"op": "COALESCED", "numel": 2**64 - 1}, id="coalesced"),
        pytest.param({}, {"numel": None}, id="no size"),
        pytest.param({}, {"op": "BROADCAST", "seq": 42}, id="another sequence number"),
        pytest.param({"group": 4}, {"op": "BROADCAST", "group": 5}, id="another group"),
    ],
)
def test_calls_that_may_differ(usual, odd):
    assert outcome(timeouts([0, 1, 3], **usual), timeout(2, **odd)) == HUNG


def test_of_two_ranks_neither_is_odd():
    assert outcome(timeout(0), timeout(1, op="BROADCAST")) == ("collective_mismatch", [])


def test_the_culprit_of_a_subgroup_has_its_job_wide_rank():
    lines = [timeout(4 + own, numel=9 if own == 1 else 8, group=3, group_rank=own) for own in range(4)]
    assert outcome(*lines) == ("collective_mismatch", [5])


def test_unnamed_groups_are_not_compared():
    assert outcome([cpp(rank, caught(rank % 2, numel=8 + rank // 2)) for rank in range(4)]) == HUNG


@pytest.mark.parametrize(("seq", "confidence"), [(41, "high"), (None, "low")])
def test_a_mismatch_in_an_old_release(seq, confidence):
    found = verdict([old_timeout(rank, seq, "BROADCAST" if rank == 1 else "ALLREDUCE") for rank in range(4)])
    assert (found.cause, found.culprits[0].rank, found.confidence) == ("collective_mismatch", 1, confidence)


def test_a_tie_without_sequence_numbers_is_no_mismatch():
    assert outcome(old_timeout(0, None), old_timeout(1, None, "BROADCAST")) == HUNG


def test_of_every_pending_call_the_first_counts():
    found = verdict([old_timeout(rank, seq) for seq in (43, 41, 42) for rank in range(2)])
    assert (found.cause, found.collective.seq_num) == ("collective_timeout", 41)


def test_gloo_shows_the_odd_call_in_its_traceback():
    usual = tracebacks([0, 1, 3], GLOO_TIMEOUT, calling="all_reduce")
    found = verdict(usual, traceback(2, GLOO_TIMEOUT, calling="barrier"))
    assert (found.cause, found.culprits[0].rank, found.confidence) == ("collective_mismatch", 2, "low")
    assert outcome(usual, traceback(2, GLOO_TIMEOUT, calling="all_reduce")) == HUNG


def test_gloo_ranks_that_send_and_receive_do_not_disagree():
    assert (
        outcome(
            tracebacks([0, 1, 3], GLOO_TIMEOUT, calling="recv"), traceback(2, GLOO_TIMEOUT, calling="send")
        )
        == HUNG
    )


@pytest.mark.parametrize("own", [[dump_signal(1, 30, 29)], []], ids=["waiting", "yet to report"])
def test_a_timeout_confirms_a_difference_that_the_calls_leave_open(own):
    lines = job([A] * 30 + [C], [A] * 29 + [C], [A] * 30 + [C])
    assert outcome(lines) == ("none", [])
    assert outcome(lines, timeouts([0, 2], 30, numel=1000), own) == ("collective_mismatch", [1])
    assert outcome(lines, timeouts(range(3), 31, "BROADCAST", 30)) == HUNG


def fingerprint(rank, shape, other, other_shape, prefix=None):
    call = "CollectiveFingerPrint(SequenceNumber=7, OpType=ALLREDUCE, TensorShape=[{}], TensorDtypes=Float, TensorDeviceTypes=TensorOptions(dtype=float (default)))"
    return traceback(
        rank if prefix is None else prefix,
        f"RuntimeError: Detected mismatch between collectives on ranks. Rank {rank} is running collective: {call.format(shape)}, "
        f"but Rank {other} is running collective: {call.format(other_shape)}.Collectives differ in the following aspects:",
    )


def test_the_rare_fingerprint_is_the_culprit():
    found = verdict(fingerprint(2, 6, 0, 4), *(fingerprint(rank, 4, 2, 6) for rank in (0, 1, 3)))
    assert (found.cause, [it.rank for it in found.culprits]) == ("collective_mismatch", [2])
    assert (found.collective.op, found.collective.seq_num) == ("AllReduce", 7)


def test_two_fingerprints_name_nobody():
    assert outcome(fingerprint(0, 4, 1, 6), fingerprint(1, 6, 0, 4)) == ("collective_mismatch", [])


def test_a_fingerprint_numbers_ranks_within_the_group():
    lines = [
        fingerprint(2, 6, 0, 4, prefix=6),
        *(fingerprint(rank, 4, 2, 6, prefix=4 + rank) for rank in (0, 1, 3)),
    ]
    assert outcome(*lines) == ("collective_mismatch", [6])


def test_a_logged_fingerprint_is_no_failure():
    line = "[I ProcessGroupWrapper.cpp:587] [Rank 1] Running collective: CollectiveFingerPrint(SequenceNumber=7, OpType=BARRIER)"
    assert outcome(line) == ("none", [])


RING = [member(rank, 1 + (rank - own) % 3, own) for rank in range(3) for own in range(2)]


def test_a_cycle_of_waits_is_a_deadlock():
    found = verdict(RING, *(timeout(rank, group=1 + rank, group_rank=0) for rank in range(3)))
    assert (found.cause, found.culprits, found.action) == ("deadlock", (), "fix")
    for rank in range(3):
        assert (
            f"rank {rank} in AllReduce at SeqNum 41 of group {rank + 1}, for rank {(rank + 1) % 3}"
            in words(found)
        )


def test_a_deadlock_whose_members_only_nccl_shows():
    lines = [init(rank, nranks=2, comm=comm, comm_id=comm) for comm in (1, 2) for rank in range(2)]
    lines += calls([[A] * 5, [A] * 4], comm=1) + calls([[B] * 8, [B] * 9], comm=2)
    assert (
        verdict(lines, timeout(0, 5, numel=1000, group=1), timeout(1, 9, numel=2000, group=2)).cause
        == "deadlock"
    )


def test_a_chain_of_waits_leads_to_the_rank_that_waits_for_nobody():
    assert outcome(RING, *(timeout(rank, group=1 + rank, group_rank=0) for rank in range(2))) == (
        "rank_absent",
        [2],
    )


def test_groups_that_do_not_wait_for_each_other_are_no_deadlock():
    assert outcome(*(timeout(rank, group=1 + rank // 2, group_rank=rank % 2) for rank in range(4))) == HUNG


def test_the_group_that_others_wait_for_is_where_the_job_stuck():
    inner = [timeout(3 + own, 7, group=2, group_rank=own) for own in range(2)]
    found = verdict(timeouts(range(3)), *inner)
    assert (found.cause, found.collective.seq_num) == ("collective_timeout", 7)


def test_when_every_rank_waits_in_one_call_the_code_is_not_suspected():
    found = verdict(timeouts(range(4)), torchrun(dict.fromkeys(range(4), -6)))
    assert (found.cause, found.culprits, found.action) == ("collective_timeout", (), "investigate")
    assert (found.collective.op, found.collective.seq_num) == ("AllReduce", 41)
    assert "NCCL_DEBUG=INFO" in words(found)
    assert "only the first to give up" in words(found)


def test_settings_that_are_already_on_are_not_asked_for():
    found = verdict(job([A] * 41, [A] * 41), timeouts(range(2), numel=1000))
    assert (found.cause, found.collective.communicator, found.collective.position) == (
        "collective_timeout",
        "0xabc",
        40,
    )
    assert "suspect the network or a GPU" in words(found)
    assert "NCCL_DEBUG=INFO" not in words(found)


@pytest.mark.parametrize(
    "line",
    [
        dump_signal(1, 40),
        cpp(1, "Observed flight recorder dump signal from another rank via TCPStore."),
        cpp(
            1,
            "[PG 0 Rank 1] Timeout at NCCL work: 41, last enqueued NCCL work: 43, last completed NCCL work: 40.",
        ),
        cpp(
            1,
            "[PG 0 Rank 1] Heartbeat monitor timed out! Process will be terminated after dumping debug info.",
        ),
        cpp(
            1,
            "[Rank 1] Work WorkNCCL(SeqNum=41, OpType=ALLREDUCE, Timeout(ms)=1000) timed out in blocking wait.",
        ),
        cpp(1, "[Rank 1] Watchdog caught collective operation timeout"),
    ],
)
def test_one_line_of_a_hang_blames_nobody(line):
    assert outcome(line) == HUNG
