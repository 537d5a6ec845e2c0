"""The rank that never arrived, and when silence must not be held against a rank."""

import pytest

import ddptrace
from logs import A, job, outcome, write
from torch_logs import (
    HUNG,
    OOM,
    PEER_CLOSED,
    dump_signal,
    old_timeout,
    prefixed,
    timeout,
    timeouts,
    torchrun,
    traceback,
    tracebacks,
    verdict,
    words,
)

LATE = "\t     [2] finished collective #40, but didn't join collective #41 (count from 1)"
NO_ID = "torch.distributed.DistBackendError: [{}] is setting up NCCL communicator and retrieving ncclUniqueId from [0] via c10d key-value store by key '0', but store->get('0') got error: {}"


@pytest.mark.parametrize(
    ("lines", "absent"),
    [
        ([old_timeout(0), "\t - [0] Timeout at collective: ALLREDUCE, #41", LATE], [2]),
        (
            [
                old_timeout(0),
                "\t - ranks [1, 3] are the lagging ranks that caused this timeout. They never joined any collectives",
            ],
            [1, 3],
        ),
        (traceback(0, "RuntimeError: [Rank 0]: Rank 2 failed to pass monitoredBarrier in 5000 ms"), [2]),
        (
            traceback(0, "RuntimeError: [Rank 0]: Ranks 1, 2 failed to pass monitoredBarrier in 5000 ms"),
            [1, 2],
        ),
        (["[W horovod/common/operations.cc:588] HorovodAllreduce_grad_0 [missing ranks: 3]"], [3]),
        (traceback(3, NO_ID.format(3, "Socket Timeout")), [0]),
    ],
    ids=["desync", "never joined", "barrier", "barrier for all", "horovod", "unique id"],
)
def test_a_line_names_the_absent_rank(lines, absent):
    assert outcome(lines) == ("rank_absent", absent)


def test_a_rank_within_a_group_is_not_taken_for_a_job_wide_one():
    assert outcome(timeout(8, group=3, group_rank=0), LATE) == ("rank_absent", [])
    assert outcome(traceback(7, NO_ID.format(3, "Socket Timeout"))) == ("rank_absent", [])


@pytest.mark.parametrize(
    "error",
    [
        "RuntimeError: Rank 1 successfully reached monitoredBarrier, but received errors while waiting for send/recv from rank 0.",
        NO_ID.format(1, "Connection reset by peer"),
    ],
)
def test_lines_that_mention_rank_0_without_accusing_it(error):
    assert outcome(traceback(1, error)) == ("peer_lost", [])


def test_a_dump_signal_shows_a_rank_that_issued_less():
    found = verdict(timeouts([0, 1, 3]), dump_signal(2, 40))
    assert (found.cause, found.confidence, [it.rank for it in found.culprits]) == ("rank_absent", "high", [2])
    assert (found.collective.op, found.collective.seq_num) == ("AllReduce", 41)


def test_a_rank_that_has_issued_the_call_is_waiting_too():
    assert outcome(timeouts([0, 1, 3]), dump_signal(2, 41, 40)) == HUNG


def test_the_default_groups_counters_say_nothing_of_another_group():
    assert outcome(timeouts([0, 1], group=5), [dump_signal(rank, 40) for rank in range(2, 8)]) == HUNG


def test_an_idle_majority_is_not_blamed():
    found = verdict(timeout(0), [dump_signal(rank, 40) for rank in (1, 2, 3)])
    assert (found.cause, found.culprits) == ("rank_absent", ())
    assert "one call too many" in words(found)


def test_nccls_lines_end_just_before_the_awaited_call():
    found = verdict(job([A] * 41, [A] * 41, [A] * 40, [A] * 41), timeouts([0, 1, 3], numel=1000))
    assert (found.cause, found.confidence) == ("rank_absent", "high")
    assert found.culprits == (ddptrace.Culprit(rank=2, host="node-a", pid=102, device=2),)
    assert (found.collective.communicator, found.collective.position) == ("0xabc", 40)


def test_a_buffered_tail_of_a_waiting_rank_is_no_absence():
    assert outcome(job([A] * 41, [A] * 41, [A] * 40, [A] * 41), timeouts(range(4), numel=1000)) == HUNG


def test_the_one_silent_rank_is_named():
    found = verdict(timeouts([0, 1, 3]), torchrun({0: -6, 1: -6, 3: -6}, stopped=[2]))
    assert (found.cause, found.confidence) == ("rank_absent", "medium")
    assert found.culprits == (ddptrace.Culprit(rank=2, host="node-a", pid=102),)
    assert "still alive" in words(found)
    assert '"Root Cause" names rank 0, which is a victim' in words(found)


def test_a_rank_that_left_without_an_error():
    found = verdict(tracebacks([0, 1, 3], PEER_CLOSED), torchrun({0: 1, 1: 1, 3: 1}))
    assert (found.cause, [it.rank for it in found.culprits]) == ("rank_absent", [2])
    assert "left early" in words(found)


def test_a_silent_host():
    lines = [
        *prefixed("0: ", [*timeouts([0, 1]), *torchrun({0: -6, 1: -6})]),
        *prefixed("2: ", [*timeouts([4, 5]), *torchrun({4: -6, 5: -6}, host="node-c", base=4)]),
    ]
    found = verdict(lines)
    assert {it.rank for it in found.culprits} <= {2, 3}
    assert "ranks 2-3" in words(found)


def test_ranks_stopped_before_they_could_report_are_not_blamed():
    found = verdict(timeout(0), torchrun({0: -6}, stopped=[1, 2, 3]))
    assert (found.cause, found.culprits) == ("collective_timeout", ())
    assert "No timeout comes from ranks 1-3" in words(found)


def test_a_rank_that_its_watchdog_aborted_was_waiting():
    assert outcome(timeouts([0, 1, 3]), torchrun(dict.fromkeys(range(4), -6))) == HUNG


def test_a_silent_log_differs_from_one_that_was_not_given():
    for rank in (0, 1, 3):
        write(f"logs/4242_{rank}_log.err", timeout(rank))
    (report,) = ddptrace.diagnose("logs")
    assert (report.verdict.cause, report.verdict.culprits) == ("collective_timeout", ())
    assert "Nothing in these logs comes from the stderr of rank 2" in words(report.verdict)

    write("logs/4242_2_log.err", "loading the data")
    (report,) = ddptrace.diagnose("logs")
    assert (report.verdict.cause, [it.rank for it in report.verdict.culprits]) == ("rank_absent", [2])


@pytest.mark.parametrize(
    ("end", "cause"),
    [
        (traceback(2), "application_error"),
        (traceback(2, OOM), "gpu_oom"),
        (torchrun({2: -9}, stopped=[0, 1, 3]), "process_killed"),
    ],
)
def test_if_the_absent_rank_died_the_verdict_says_why(end, cause):
    assert outcome(end, timeouts([0, 1, 3])) == (cause, [2])
