"""Which files are read, which of them are one job, and where its attempts begin."""

import gzip
import os
import shlex
from pathlib import Path

import pytest

import ddptrace
from logs import STEP, A, calls, diagnose, init, job, write
from torch_logs import (
    DONE,
    OOM,
    cancelled,
    launcher,
    prefixed,
    steps,
    timeout,
    torchrun,
    traceback,
    worker_failed,
)


def groups(paths="logs", **options):
    return sorted(
        sorted(file.removeprefix("logs/") for file in it.files) for it in ddptrace.diagnose(paths, **options)
    )


def causes(report):
    return [it.verdict.cause for it in (*report.earlier_attempts, report)]


@pytest.mark.parametrize(
    "jobs",
    [
        {"4242": ["slurm-4242.err", "slurm-4242.out"], "4243": ["slurm-4243.out"]},
        {"4242_1": ["slurm-4242_1.out"], "4242_2": ["slurm-4242_2.out"]},
        {"4242": ["4242_0_log.err", "4242_0_log.out", "4242_1_log.err"], "4243": ["4243_0_log.err"]},
        {"4242_7": ["4242_7_0_log.err", "4242_7_1_log.err"], "4242_8": ["4242_8_0_log.err"]},
        {"51234": ["train-51234.err", "train-51234.out"], "51235": ["train-51235.err"]},
        {"51234": ["train-51234-node1.err", "train-51234-node2.err"]},
        {"51234": ["err/51234.err", "out/51234.out"], "51235": ["err/51235.err"]},
        {"4242": ["train.e4242", "train.o4242"]},
        {"42": ["train-42.err", "train-42.out"], "43": ["train-43.out"]},
        {"51234": ["error_51234.err", "output_51234.out"]},
        {"51234": ["eval-51234.out", "slurm-51234.out", "train-51234.out"]},
        {"4812305": ["4812305-ckpt-100000.out"], "4812306": ["4812306-ckpt-100000.out"]},
        {"4812305": ["4812305-at-250000.out"], "4812306": ["4812306-at-250000.out"]},
        *(
            {name: [f"{name}.out"] for name in names}
            for names in [
                ("ctx_32768_llama", "ctx_32768_mistral"),
                ("sweep_32768_llama", "sweep_32768_mistral"),
                ("sweep_12345_lr10", "sweep_12345_lr20"),
                ("sweep_12345_llama2", "sweep_12345_llama3"),
                ("bert_260105", "gpt_260105"),
                ("eval_12517_resnet50", "eval_12517_resnet101"),
                ("llama_12500_fp16", "llama_12500_bf16"),
                ("run_260105-1", "run_260105-2"),
                ("bert_2026-12-30", "gpt_2026-12-30"),
                ("bert_1767607200", "gpt_1767607200"),
                ("bert-1", "gpt-1"),
            ]
        ),
        {"bert": ["bert.err", "bert.out"], "gpt": ["gpt.err"]},
        {"bert_20260105": ["bert_20260105.out"], "gpt_20260105": ["gpt_20260105.out"]},
        {
            "none_ab": ["none_ab/attempt_0/0/stderr.log", "none_ab/attempt_0/1/stderr.log"],
            "none_cd": ["none_cd/attempt_0/0/stderr.log"],
        },
    ],
    ids=lambda jobs: next(iter(jobs.values()))[0],
)
def test_names_group_files(jobs):
    for files in jobs.values():
        for file in files:
            write(f"logs/{file}", traceback(0))
    reports = ddptrace.diagnose("logs")
    assert {it.job_id: sorted(file.removeprefix("logs/") for file in it.files) for it in reports} == jobs
    assert len({it.job_key for it in reports}) == len(jobs)


def test_one_number_in_two_users_folders_is_two_jobs():
    write("logs/alice/train-1001.out", steps(3))
    write("logs/bob/train-1001.err", traceback(0))
    assert groups() == [["alice/train-1001.out"], ["bob/train-1001.err"]]


def test_small_numbers_are_tasks_only_if_the_content_says_so():
    for rank in (1, 2):
        write(f"logs/tasks/train-{rank}.out", init(rank, comm_id=5))
        write(f"logs/runs/train-{rank}.out", job(STEP, STEP))
    assert groups() == [
        ["runs/train-1.out"],
        ["runs/train-2.out"],
        ["tasks/train-1.out", "tasks/train-2.out"],
    ]


@pytest.mark.parametrize(("other_rank", "count"), [(8, 1), (0, 2)])
def test_hosts_files_with_one_number_are_one_job_if_their_ranks_fit(other_rank, count):
    write("logs/train-51234-dgx07.out", traceback(0))
    write("logs/train-51234-dgx08.out", traceback(other_rank))
    assert len(groups()) == count


def test_slurms_message_bears_out_a_number():
    write("logs/train-1001.err", cancelled(job=1001))
    write("logs/eval-1001.out", steps(3))
    assert len(groups()) == 1


def test_a_backup_is_not_a_second_job(cli):
    write("logs/old/slurm-7.out", job(STEP, STEP))
    write("logs/new/slurm-7.out", job(STEP, STEP), traceback(1, OOM))
    assert groups() == [["new/slurm-7.out"]]
    assert "old/slurm-7.out: a copy" in cli("diagnose", "logs").err


@pytest.mark.parametrize("command", ["diagnose", "ingest"])
@pytest.mark.parametrize("text", [b"", b"\n"])
def test_an_empty_input_is_no_healthy_job(cli, command, text):
    Path("slurm-1.out").write_bytes(text)
    for given, name in (("slurm-1.out", "slurm-1.out"), ("-", "standard input")):
        done = cli(command, given, stdin=text)
        assert (done.returncode, done.out, f"{name}: empty" in done.err) == (2, "", True)
    done = cli(command, "slurm-1.out", write("slurm-2.out", DONE), "--format", "json")
    assert (done.returncode, len(done.jobs), "slurm-1.out: empty" in done.err) == (0, 1, True)


def test_slurms_own_message_gives_the_id():
    assert diagnose(cancelled(job=777001)).job_id == "777001"


def test_one_id_in_two_places_is_two_jobs():
    write("logs/east/slurm-4242.out", traceback(0))
    write("logs/west/slurm-4242.out", DONE)
    assert len({it.job_key for it in ddptrace.diagnose("logs")}) == 2


def test_a_comm_id_joins_files_and_a_folder_host_or_pid_does_not():
    for name, rank, comm_id in [("ant", 0, 0xA1), ("bee", 1, 0xA1), ("cat", 0, 0xB2), ("dog", 1, 0xB2)]:
        write(f"logs/{name}.log", init(rank, nranks=2, comm_id=comm_id), calls({rank: STEP}, nranks=2))
    assert groups() == [["ant.log", "bee.log"], ["cat.log", "dog.log"]]


def test_a_comm_id_that_every_job_has_joins_nothing():
    write("logs/ant.log", job(STEP, STEP))
    write("logs/bee.log", job(STEP, STEP, host="node-b"))
    assert groups() == [["ant.log"], ["bee.log"]]


@pytest.mark.parametrize(
    ("host", "pids", "count"), [("node-a", 50_000, 1), ("node-b", 50_000, 2), ("node-a", 7, 2)]
)
def test_a_launcher_joins_the_files_of_its_own_processes(host, pids, count):
    write("logs/launcher.log", torchrun({0: 1}, pids=pids))
    write("logs/nccl.log", init(0, host=host, pid=pids))
    assert len(groups()) == count


@pytest.mark.parametrize(("seq", "other_rank", "count"), [(7041, 1, 1), (1, 1, 2), (7041, 0, 2)])
def test_different_ranks_in_one_late_timeout_are_one_job(seq, other_rank, count):
    write("logs/ant.log", timeout(0, seq))
    write("logs/bee.log", timeout(other_rank, seq))
    assert len(groups()) == count


def test_the_user_can_say_which_files_are_one_job():
    for file in ("run-a/ant.log", "run-a/bee.log", "run-b/ant.log"):
        write(f"logs/{file}", traceback(0))
    assert len(groups()) == 3
    assert [(it.job_id, len(it.files)) for it in ddptrace.diagnose("logs", job="all")] == [("all", 3)]
    assert [(it.job_id, len(it.files)) for it in ddptrace.diagnose("logs", job_from=r"run-(\w)")] == [
        ("a", 2),
        ("b", 1),
    ]


def test_job_from_on_the_command_line(cli):
    write("logs/run-a/ant.log", DONE)
    assert cli("diagnose", "logs", "--job-from", r"run-\w", "--format", "json").jobs[0]["job_id"] == "run-a"
    done = cli("diagnose", "logs", "--job-from", "run-(")
    assert (done.returncode, "not a regular expression" in done.err) == (2, True)


@pytest.mark.parametrize(
    ("err", "out"),
    [("a.err", "a.out"), ("stderr.log", "stdout.log"), ("a.stderr", "a.stdout"), ("a.e4242", "a.o4242")],
)
def test_either_stream_brings_the_other(err, out):
    write(f"logs/{err}", traceback(0))
    write(f"logs/{out}", job(STEP, STEP))
    write("logs/other.out", DONE)
    assert groups(f"logs/{err}") == groups(f"logs/{out}") == [[err, out]]
    assert groups(f"logs/{err}", siblings=False) == [[err]]


def test_a_sibling_is_announced(cli):
    write("a.err", DONE)
    write("a.out", job(STEP, STEP))
    assert "also read a.out" in cli("diagnose", "a.err").err
    done = cli("diagnose", "a.err", "--no-siblings", "--format", "json")
    assert (done.err, done.jobs[0]["files"]) == ("", ["a.err"])


@pytest.mark.parametrize("paths", ["logs", "logs/*", "logs/**/*", "logs/a.err"])
@pytest.mark.parametrize(
    "make", [os.mkfifo, lambda path: path.symlink_to("../private/a.out")], ids=["pipe", "link"]
)
@pytest.mark.filterwarnings("ignore:.*a link leads out")
def test_a_found_file_is_regular_and_within_the_folder(make, paths):
    write("private/a.out", traceback(0))
    write("logs/a.err", DONE)
    Path("logs/more").symlink_to("../private")
    make(Path("logs/a.out"))
    assert groups(paths) == [["a.err"]]


def test_a_named_link_is_followed_and_a_file_is_read_once():
    write("logs/a.log", job(STEP, STEP))
    Path("logs/latest.log").symlink_to("a.log")
    Path("outside.log").symlink_to("logs/a.log")
    assert [it.collectives for paths in ("logs", "outside.log") for it in ddptrace.diagnose(paths)] == [6, 6]


@pytest.mark.parametrize(("teed", "filed"), [(30, 30), (12, 30), (30, 12)])
def test_of_two_copies_the_fuller_counts_and_equal_lines_stay(teed, filed):
    for rank in range(2):
        own = [init(rank, nranks=2), *calls({rank: [A] * 30}, nranks=2)]
        write(f"logs/none_ab/attempt_0/{rank}/stdout.log", own[: 1 + filed])
    lines = [
        prefixed(f"[default{rank}]:", [init(rank, nranks=2), *calls({rank: [A] * teed}, nranks=2)])
        for rank in range(2)
    ]
    write("logs/console.log", *lines)
    (report,) = ddptrace.diagnose("logs")
    assert (report.collectives, report.verdict.cause, report.coverage.ranks_seen, report.attempt) == (
        60,
        "none",
        2,
        0,
    )


@pytest.mark.parametrize(
    "names",
    [
        ["a.log.10", "a.log.2.gz", "a.log"],
        ["a.log-20260104", "a.log-20260105", "a.log"],
        ["0.log.20260104-235900.gz", "0.log.20260105-010000", "0.log"],
    ],
)
@pytest.mark.parametrize("counting", [True, False])
def test_rotated_pieces_are_read_oldest_first(names, counting):
    # A seam could hide a whole step of three calls, but not one of five.
    step = [*STEP, ("Reduce", 4), ("Reduce", 5)]
    lines = job(step * 4, [*step * 3, ("AllGather", 1)], step * 4, counting=counting)
    for index, name in enumerate(names):
        path = Path(write(f"logs/{name}", lines[20 * index : 20 * index + 20]))
        if name.endswith(".gz"):
            path.write_bytes(gzip.compress(path.read_bytes()))
    (report,) = ddptrace.diagnose("logs")
    assert (report.attempt, report.collectives, report.verdict.cause) == (0, 56, "collective_mismatch")
    assert [it.rank for it in report.verdict.culprits] == [1]


FIRST = [*steps(3), *traceback(1, OOM), *worker_failed(1, stopped=[0])]
RESTART = launcher("[default] Worker group FAILED. 1/1 attempts left; will restart worker group", "I")
AGAIN = [*steps(3), *traceback(0), *torchrun({0: 1}, stopped=[1], pids=200)]


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        pytest.param([*FIRST, *steps(9), DONE], ["gpu_oom", "none"], id="a silent restart"),
        pytest.param([*FIRST, RESTART, *steps(1)], ["gpu_oom", "none"], id="an announced restart"),
        pytest.param([*FIRST, *AGAIN], ["gpu_oom", "application_error"], id="a second failure"),
        pytest.param(
            [*steps(3), cancelled("JOB REQUEUE"), *steps(9), DONE], ["scheduler_kill", "none"], id="a requeue"
        ),
        pytest.param(
            [cancelled("PREEMPTION"), *steps(3), cancelled()], ["scheduler_kill"] * 2, id="two kills"
        ),
        pytest.param(
            [cancelled("PREEMPTION"), *AGAIN],
            ["scheduler_kill", "application_error"],
            id="a failure after a preemption",
        ),
        pytest.param([*AGAIN, *steps(9)], ["application_error"], id="output flushed after the summary"),
        pytest.param([cancelled(), *steps(9)], ["scheduler_kill"], id="grace time"),
        pytest.param(
            [*traceback(0), *torchrun({0: 1}), *torchrun({1: -15}, host="node-b", base=1)],
            ["application_error"],
            id="two launchers",
        ),
    ],
)
def test_attempts_in_one_file(lines, expected):
    report = diagnose(lines)
    assert (causes(report), report.attempt) == (expected, len(expected) - 1)


def test_torchruns_folders_are_attempts_in_numeric_order():
    for attempt in range(11):
        write(f"logs/run_ab/attempt_{attempt}/0/stderr.log", traceback(0, OOM) if attempt < 10 else DONE)
    (report,) = ddptrace.diagnose("logs")
    assert (causes(report), report.state, len(report.files)) == (["gpu_oom"] * 10 + ["none"], "finished", 11)


def test_a_requeue_on_stderr_and_success_on_stdout():
    write("slurm-4242.err", cancelled("JOB REQUEUE"))
    write("slurm-4242.out", steps(9), steps(9), DONE)
    (report,) = ddptrace.diagnose("slurm-4242.err")
    assert (report.state, report.verdict.cause) == ("finished", "none")


def test_many_jobs_are_a_table_that_says_how_to_see_one(cli):
    for number in range(4200, 4230):
        write(f"logs/slurm-{number}.out", traceback(3, OOM) if number == 4207 else DONE)
    done = cli("diagnose", "logs")
    rows = [line for line in done.out.splitlines() if line[:4].isdecimal()]
    assert (done.returncode, [int(row[:4]) for row in rows]) == (1, list(range(4200, 4230)))
    assert ["rank 3" in row for row in rows] == [number == 7 for number in range(30)]
    assert "30 jobs, 1 failed" in done.out
    assert "CUDA out of memory" in cli(*shlex.split(done.out.rpartition("ddptrace ")[2])).out
