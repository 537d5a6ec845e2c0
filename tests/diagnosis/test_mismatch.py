"""When a difference between ranks is a verdict, and when it must not be."""

import pytest

import ddptrace
from logs import STEP, A, B, C, calls, diagnose, init, job, outcome, pointer, record, write
from torch_logs import NONE

HEALTHY = STEP * 6


def ending(*tail):
    return [*STEP * 4, *tail]


@pytest.mark.parametrize(
    ("tail", "position", "words"),
    [
        ([A, ("AllGather", 2000), C], 13, "another path"),
        ([A, ("AllReduce", 2001), C], 13, "another size"),
        ([A, (*B, {"datatype": 6}), C], 13, "another type"),
        ([A, (*B, {"reduction": 2}), C], 13, "another reduction"),
        ([A, B, (*C, {"root": 1}), A], 14, "another root"),
        ([A, C, A, B], 13, "skipped a call"),
        ([A, ("AllReduce", 7), B, C], 13, "made a call that the others did not"),
        ([("AllGather", 1)], 12, "left the loop"),
        ([("AllReduce", 1)], 12, "looks like a barrier"),
    ],
)
def test_each_kind_of_difference(tail, position, words):
    verdict = diagnose(job(HEALTHY, HEALTHY, ending(*tail), HEALTHY)).verdict
    assert (verdict.cause, verdict.confidence, verdict.action) == ("collective_mismatch", "high", "fix")
    assert verdict.culprits == (ddptrace.Culprit(rank=2, host="node-a", pid=102, device=2),)
    assert (verdict.collective.communicator, verdict.collective.position) == ("0xabc", position)
    assert words in verdict.explanation[0]


def test_a_rank_with_more_batches_is_the_odd_one():
    done = ending(("AllGather", 1))
    verdict = diagnose(job(HEALTHY, done, done, done)).verdict
    assert [it.rank for it in verdict.culprits] == [0]
    assert verdict.explanation[0].startswith("Rank 0 began another step")


def test_evidence_is_the_line_itself():
    lines = job(HEALTHY, HEALTHY, ending(("AllGather", 1)))
    evidence = diagnose(lines).verdict.evidence
    assert [it.text for it in evidence] == [lines[it.line - 1] for it in evidence]
    assert "AllGather" in evidence[0].text


def test_a_tie_is_broken_by_earlier_steps():
    assert outcome(job(ending(A, ("AllReduce", 5), C), HEALTHY)) == ("collective_mismatch", [0])


def test_a_tie_with_no_history_names_nobody():
    assert outcome(job([A, B], [A, C])) == ("collective_mismatch", [])


@pytest.mark.parametrize(
    "other",
    [
        [("AllGather", 8, {"datatype": 0}), (*A, {"reduction": 77})],
        [("AllGather", 2), ("AllReduce", 0), (*A, {"reduction": 99})],
    ],
    ids=["equal bytes and user reductions", "an empty collective"],
)
def test_what_need_not_agree(other):
    assert outcome(job([("AllGather", 2), (*A, {"reduction": 1234})], other)) == NONE


def test_a_short_tail_proves_nothing():
    assert outcome(job(HEALTHY, HEALTHY[:7], HEALTHY)) == NONE


def test_a_gap_that_the_job_outlives_is_a_lost_line():
    assert outcome(job(STEP * 9, [A, None, C, *STEP * 8], STEP * 9)) == NONE


def test_a_counter_tells_a_skip_from_a_lost_line():
    assert outcome(job(HEALTHY, ending(A, None, C), HEALTHY, counting=True)) == NONE
    assert outcome(job(STEP * 9, [A, C, *STEP * 8], STEP * 9, counting=True)) == ("collective_mismatch", [1])


def test_a_torn_line_excuses_only_its_own_rank():
    lines = job(HEALTHY, ending(A, None, C, A), HEALTHY)
    at = lines.index(record(0, *B, nranks=3), -20)
    assert outcome(lines[:at], record(1, *B, nranks=3)[:90], lines[at:]) == NONE
    assert outcome(lines[:at], record(2, *B, nranks=3)[:90], lines[at:]) == ("collective_mismatch", [1])


def test_the_end_of_a_torn_record_is_no_prefix_of_the_next():
    lines = [f"[2026-01-05 10:00:00.413] {it}" for it in job(HEALTHY, ending(A, None, C, A), HEALTHY)]
    lines[-6] = f"] stream 0x5600{lines[-6]}"
    assert diagnose(lines).coverage.torn_lines == 1


def test_a_job_that_shut_down_cleanly_skipped_nothing():
    ends = [init(rank, nranks=3, fields="", stage="Destroy COMPLETE") for rank in range(3)]
    report = diagnose(job(HEALTHY, ending(A, None, C, *STEP), HEALTHY), ends)
    assert (report.state, report.verdict.cause) == ("finished", "none")


def test_a_wrong_reduction_is_found_although_the_job_ran_on():
    assert outcome(job(STEP * 20, [A, (*B, {"reduction": 2}), C] * 20, STEP * 20)) == (
        "collective_mismatch",
        [1],
    )


def test_a_wrong_type_in_every_call_is_found():
    half = [(*A, {"datatype": 6}), (*B, {"datatype": 6})] * 30
    assert outcome(job([A, B] * 30, half, [A, B] * 30)) == ("collective_mismatch", [1])


def test_a_loss_hidden_among_equal_calls_is_no_skip():
    report = diagnose(job([A] * 30 + [C], [A] * 29 + [C], [A] * 30 + [C]))
    assert report.verdict.cause == "none"
    assert [it.kind for it in report.findings] == ["unproven_difference", "possible_hang"]


def test_groups_of_one_size_are_not_one_communicator():
    first, second = [C, C, *[A] * 40], [C, C, *[B] * 40]
    assert outcome(calls([first, first, second, second], nranks=2)) == NONE
    assert outcome(calls([first, second], nranks=2)) == NONE
    assert outcome(calls([[C, C, A], [C, C, A], [C, C, B], [C, C, B]], nranks=2)) == NONE


def test_without_init_lines_ranks_must_first_agree():
    assert outcome(calls([[A], [A], [B]])) == NONE
    verdict = diagnose(calls([HEALTHY, HEALTHY, ending(A, ("AllReduce", 5), C)])).verdict
    assert (verdict.confidence, verdict.collective.position) == ("medium", None)
    assert verdict.culprits == (ddptrace.Culprit(rank=None, host="node-a", pid=102, device=2),)


def test_torchruns_summary_gives_the_rank():
    summary = [
        "  host      : node-a.cluster.example",
        "  rank      : 2 (local_rank: 2)",
        "  exitcode  : -6 (pid: 102)",
    ]
    verdict = diagnose(calls([HEALTHY, HEALTHY, ending(("AllGather", 1))], counting=True), summary).verdict
    assert verdict.summary == "Rank 2 called AllGather where ranks 0-1 called AllReduce, at opCount 0xc."


def test_a_reused_pointer_begins_a_new_communicator():
    assert outcome(job(HEALTHY, HEALTHY[:5]), job([B, C], [B, C], comm_id=0xDEF)) == NONE


def test_repeated_splits_with_one_color_are_told_apart():
    def split(rank, comm, own):
        return init(
            rank,
            nranks=2,
            comm=comm,
            comm_rank=own,
            fields=f"parent {pointer(rank, 1)} color 0 key {rank} commId 0x5",
        )

    def opt_out(rank):
        return f"node-a:{100 + rank}:1 [{rank}] NCCL INFO Rank {rank} has color with NCCL_SPLIT_NOCOLOR, not creating a new communicator"

    splits = [split(0, 2, 0), split(1, 2, 1), opt_out(2), split(0, 3, 0), opt_out(1), split(2, 3, 1)]
    lines = [*job([A], [A], [A]), *splits, *calls({0: [B], 1: [B]}, comm=2)]
    assert outcome(lines, calls({0: [C], 2: [C]}, comm=3)) == NONE
    assert (
        diagnose(lines, calls({0: [C], 2: [A]}, comm=3)).verdict.collective.communicator == "0xabc/split2.0"
    )


def test_the_earlier_of_two_divergences_is_reported():
    wrong = [A, ("AllReduce", 5), C]
    starts = [init(rank, nranks=3, comm=comm, comm_id=comm) for comm in (1, 2) for rank in range(3)]
    verdict = diagnose(starts, calls([STEP, wrong, STEP], comm=2), calls([wrong, STEP, STEP], comm=1)).verdict
    assert (verdict.collective.communicator, verdict.culprits[0].rank) == ("0x2", 1)


def test_a_send_whose_recv_has_another_size():
    sends, recvs = [("Send", 64, {"root": 1})] * 5, [("Recv", 64)] * 4
    assert outcome(job(sends, [*recvs, ("Recv", 128, {"datatype": 6})])) == NONE
    verdict = diagnose(job(sends, [*recvs, ("Recv", 32)])).verdict
    assert (verdict.cause, verdict.culprits[0].rank) == ("p2p_mismatch", 1)
    assert (
        verdict.summary
        == "Rank 0 sent 64 x float32 where rank 1 expected 32 x float32, in transfer 4 between them."
    )


def test_one_wrong_size_among_equal_transfers():
    sends, recvs = [("Send", 64, {"root": 1})] * 30, [("Recv", 64)] * 30
    recvs[12] = ("Recv", 32)
    assert outcome(job(sends, recvs)) == ("p2p_mismatch", [1])


def test_one_process_can_drive_every_rank():
    assert outcome(job(HEALTHY, ending(A, ("AllReduce", 5), C), HEALTHY, pid=7)) == (
        "collective_mismatch",
        [1],
    )


def test_runs_in_one_file_are_attempts():
    second = [line.replace(":10", ":20") for line in job(HEALTHY, HEALTHY, HEALTHY, comm_id=0xDEF)]
    report = diagnose(job(HEALTHY, ending(("AllGather", 1)), HEALTHY), second)
    assert (report.attempt, report.verdict.cause, report.collectives) == (1, "none", 49 + 54)
    assert [it.verdict.cause for it in report.earlier_attempts] == ["collective_mismatch"]


def test_a_restart_with_the_same_pids_is_an_attempt():
    births = [f"node-a:{100 + rank}:1 [0] NCCL INFO Bootstrap: Using eth0:192.0.2.1<0>" for rank in range(2)]
    report = diagnose(births, job([A, B], [A, C]), births, job(HEALTHY, HEALTHY, comm_id=0xDEF))
    assert (report.attempt, report.verdict.cause) == (1, "none")


def test_equal_pids_on_two_hosts_are_two_processes():
    for rank, host in enumerate(["node-1", "node-11", "node-111"]):
        own = ending(("AllGather", 1)) if rank == 1 else HEALTHY
        write(
            f"logs/{host}.log",
            init(rank, nranks=3, host=host, pid=7),
            calls({rank: own}, nranks=3, host=host, pid=7),
        )
    (report,) = ddptrace.diagnose("logs")
    assert [it.host for it in report.verdict.culprits] == ["node-11"]
