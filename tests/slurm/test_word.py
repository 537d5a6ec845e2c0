"""What the scheduler's word makes of a log, live or from `--sacct`. A stand-in prints what Slurm 25.05 would."""

import json
import os
import sys
from datetime import datetime, timedelta, timezone
from pathlib import Path

import pytest

import ddptrace
from ddptrace.model import Allocation
from ddptrace.schedulers import commands
from ddptrace.schedulers.slurm import _Record, _runs
from logs import write
from stores import ingest
from torch_logs import BUG, DONE, OOM, PEER_CLOSED, timeouts, traceback

START = datetime(2026, 1, 5, 10, tzinfo=timezone.utc)
STAND_IN = """\
import json, sys
from pathlib import Path
name, options = Path(sys.argv[0]).name, dict(it.partition("=")[::2] for it in sys.argv[1:])
with open("asked", "a") as asked:
    print(name, file=asked)
rows = json.loads(Path(f"{name}.json").read_text())
if "--helpformat" in options:
    print("JobID FailedNode SubmitLine StdOut StdErr Restarts")
for row in rows if "--format" in options else ():
    print(*(row[it] + options["--delimiter"] for it in options["--format"].split(",")), sep="")
for row in rows if "--Format" in options else ():
    print(*(row[it.split(":0")[0]] + it.split(":0")[1] for it in options["--Format"].split(",")), sep="")
"""


def training(steps=30):
    """Its last step is five minutes after the start."""
    times = (START + timedelta(seconds=10 * it) for it in range(1, steps + 1))
    return [
        f"{time:%Y-%m-%d %H:%M:%S} INFO step {step}/900 | loss 2.{step}" for step, time in enumerate(times, 1)
    ]


def accounted(state, minutes, job="7", start=START, **more):
    times = {"Submit": start, "Start": start, "End": START + timedelta(minutes=minutes)}
    return {
        "JobIDRaw": job,
        "JobID": job,
        "UID": str(os.getuid()),
        "User": "user1",
        "Cluster": "east",
        "State": state,
        **{name: str(int(it.timestamp())) for name, it in times.items()},
        "NodeList": "gpu-[1-2]",
        "AllocTRES": "cpu=8,gres/gpu=16",
        "ExitCode": "0:0",
        "FailedNode": "",
        "JobName": "train",
        "WorkDir": str(Path.cwd()),
        "SubmitLine": "sbatch x",
        "StdOut": "",
        "StdErr": "",
        **more,
    }


@pytest.fixture
def slurm_says(monkeypatch):
    Path("bin").mkdir()
    for name in ("squeue", "sacct"):
        Path("bin", name).write_text(f"#!{sys.executable} -S\n{STAND_IN}")
        Path("bin", name).chmod(0o755)
    monkeypatch.setenv("PATH", str(Path("bin").resolve()))

    def say(*rows, queued=()):
        Path("sacct.json").write_text(json.dumps(rows))
        Path("squeue.json").write_text(json.dumps(queued))

    return say


def saved(*rows):
    return write("sacct.txt", "|".join(rows[0]), ["|".join(it.values()) for it in rows])


NAN = [f"2026-01-05 10:05:0{it} INFO step {30 + it}/900 | loss nan" for it in range(1, 6)]
SAVING = "2026-01-05 10:05:01 INFO Saving checkpoint to /scratch/step-30"
STEP_FAILED = "slurmstepd: error: *** STEP 7.0 ON gpu-1 FAILED (non-zero exit code or other failure mode) ***"
CASES = {
    "completed": ([], "COMPLETED", 6, {}, ("finished", "none", "none")),
    "a crash that the script hid": (traceback(1, OOM), "COMPLETED", 6, {}, ("failed", "gpu_oom", "fix")),
    "an error that was caught": (
        ["ERROR: could not upload"],
        "COMPLETED",
        6,
        {},
        ("finished", "none", "none"),
    ),
    "cancelled": ([], "CANCELLED by 1001", 6, {}, ("cancelled", "scheduler_kill", "none")),
    "cancelled as it hung": ([], "CANCELLED by 0", 65, {}, ("failed", "stall", "investigate")),
    "cancelled after a crash": (
        traceback(1, BUG),
        "CANCELLED+",
        6,
        {},
        ("failed", "application_error", "fix"),
    ),
    "time limit": ([], "TIMEOUT", 6, {}, ("failed", "scheduler_kill", "requeue")),
    "time limit as it hung": ([], "TIMEOUT", 65, {}, ("failed", "stall", "investigate")),
    "time limit as it saved": ([SAVING], "TIMEOUT", 25, {}, ("failed", "scheduler_kill", "requeue")),
    "time limit in an evaluation": (
        ["Running validation"],
        "TIMEOUT",
        25,
        {},
        ("failed", "scheduler_kill", "requeue"),
    ),
    "an evaluation that ended": (
        ["Running validation", "val loss 2.2"],
        "TIMEOUT",
        25,
        {},
        ("failed", "stall", "investigate"),
    ),
    "time limit after NaN": (NAN, "TIMEOUT", 6, {}, ("failed", "scheduler_kill", "fix")),
    "warned of the limit as it hung": (
        ["2026-01-05T11:04:00+0000 ddptrace requeue: the job has come to its time limit", STEP_FAILED],
        "FAILED",
        65,
        {},
        ("failed", "stall", "investigate"),
    ),
    "an evaluation under way": (
        ["Running evaluation to compute val_loss", "batch 10 of 5000 done"],
        "TIMEOUT",
        25,
        {},
        ("failed", "scheduler_kill", "requeue"),
    ),
    "preempted": (traceback(3, PEER_CLOSED), "PREEMPTED", 6, {}, ("failed", "scheduler_kill", "requeue")),
    "out of memory": ([], "OUT_OF_MEMORY", 6, {}, ("failed", "host_oom", "fix")),
    "a node's victims": (
        timeouts(range(8)),
        "NODE_FAIL",
        25,
        {"FailedNode": "gpu-2"},
        ("failed", "scheduler_kill", "exclude"),
    ),
    "an unknown node": ([], "NODE_FAIL", 12, {}, ("failed", "scheduler_kill", "requeue")),
    "failed": ([], "FAILED", 6, {"ExitCode": "3:0"}, ("failed", "application_error", "investigate")),
    "killed": ([], "FAILED", 6, {"ExitCode": "0:9"}, ("failed", "process_killed", "investigate")),
}


@pytest.mark.parametrize(("ending", "state", "minutes", "more", "expected"), CASES.values(), ids=CASES)
def test_the_word_is_weighed_alike_live_and_from_a_file(
    cli, slurm_says, ending, state, minutes, more, expected
):
    log, row = write("slurm-7.out", training(), ending), accounted(state, minutes, **more)
    slurm_says(row)
    assert cli("ingest", "--slurm", "7", "--store=live", "--timezone=UTC").returncode == 0
    ingest(log, timezone="UTC")
    for store in (ddptrace.open("live"), ddptrace.open("store", sacct=saved(row))):
        (found,), verdict = store.jobs.collect().to_dicts(), store.report("7").verdict
        assert (found["state"], found["cause"], found["action"]) == expected
        assert (verdict.cause, list(verdict.exclude_hosts)) == (
            expected[1],
            [*more.values()] * ("FailedNode" in more),
        )
        assert (found["gpus"], found["hosts"], found["user"]) == (16, ["gpu-1", "gpu-2"], "user1")
        assert (found["started_at"], found["ended_at"]) == (START, START + timedelta(minutes=minutes))
        if expected[1] == "stall":
            assert found["lost_gpu_hours"] == pytest.approx(16 * (minutes - 5) / 60)


def test_a_log_in_another_zone_shows_no_hang(cli, slurm_says):
    write("slurm-7.out", training())
    slurm_says(accounted("TIMEOUT", 6))
    done = cli("diagnose", "--slurm", "7", "--timezone=+05:00", "--format", "json")
    assert done.jobs[0]["verdict"]["cause"] == "scheduler_kill"


def test_runs_and_jobs_with_no_log_count_from_a_file():
    ingest(write("slurm-7.out", training(), traceback(1, OOM)), timezone="UTC")
    first = accounted("PREEMPTED", -60, start=START - timedelta(hours=3))
    waiting = accounted("CANCELLED by 5", 0, job="9", NodeList="None assigned")
    rows = first, accounted("FAILED", 6), accounted("OUT_OF_MEMORY", 9, job="8"), waiting
    store = ddptrace.open("store", sacct=saved(*rows))
    assert store.jobs.select("job_id", "attempt", "cause").sort("job_id", "attempt").collect().rows() == [
        ("7", 0, "scheduler_kill"),
        ("7", 1, "gpu_oom"),
        ("8", 0, "host_oom"),
    ]
    assert set(store.steps.collect()["attempt"]) == {store.report("7").attempt} == {1}
    assert store.report("8").verdict.cause == "host_oom"


@pytest.mark.parametrize("srun", [[], ["srun: error: gpu-1: task 0: Terminated"]])
def test_an_appended_run_that_crashes_at_once_is_its_own_attempt(cli, slurm_says, srun):
    end = (START + timedelta(minutes=6)).astimezone()
    line = f"slurmstepd: error: *** JOB 7 ON gpu-1 CANCELLED AT {end:%FT%T} DUE TO JOB REQUEUE ***"
    write("slurm-7.out", training(), line, srun, traceback(1, BUG))
    slurm_says(accounted("REQUEUED", 6), accounted("FAILED", 9, start=START + timedelta(minutes=8)))
    (found,) = cli("diagnose", "--slurm", "7", "--timezone=UTC", "--format", "json").jobs
    (first,) = found["earlier_attempts"]
    assert (first["verdict"]["cause"], first["progress"]["reached_step"]) == ("scheduler_kill", 30)
    assert (found["verdict"]["cause"], found["verdict"]["action"]) == ("application_error", "fix")


def test_an_earlier_jobs_crash_in_a_shared_log_is_not_this_ones(cli, slurm_says):
    start = START + timedelta(minutes=7)
    os.utime(write("train.log", training(), traceback(1, BUG), "starting"), (0, start.timestamp() + 5))
    slurm_says(accounted("CANCELLED by 5", 8, start=start, StdOut="train.log"))
    assert (
        cli("diagnose", "--slurm", "7", "--timezone=UTC", "--format", "json").jobs[0]["state"] == "cancelled"
    )


@pytest.mark.parametrize(("job", "lines"), [("7", []), ("7_2", training())])
def test_a_failure_in_a_shared_log_that_cannot_be_placed_is_not_a_completed_jobs(cli, slurm_says, job, lines):
    os.utime(write("all.log", lines, traceback(1, OOM)), (0, START.timestamp() + 300))
    slurm_says(accounted("COMPLETED", 6, JobID=job, StdOut="all.log"))
    assert (
        cli("diagnose", "--slurm", job, "--timezone=UTC", "--format", "json").jobs[0]["state"] == "finished"
    )


def test_a_script_that_goes_on_to_train_has_recovered(cli, slurm_says):
    write("slurm-7.out", traceback(1, OOM), "srun: error: gpu-1: task 1: Exited with exit code 1", training())
    slurm_says(accounted("COMPLETED", 6))
    (found,) = cli("diagnose", "--slurm", "7", "--timezone=UTC", "--format", "json").jobs
    assert (found["state"], [it["verdict"]["cause"] for it in found["earlier_attempts"]]) == (
        "finished",
        ["gpu_oom"],
    )


def test_a_second_stage_can_hang(cli, slurm_says):
    write("slurm-7.out", DONE, training())
    slurm_says(accounted("RUNNING", 6, End="Unknown"))
    assert cli("diagnose", "--slurm", "7", "--timezone=UTC", "--format", "json").jobs[0]["state"] == "stalled"


def test_a_newer_controller(cli, slurm_says):
    write("slurm-7.out", training())
    row = accounted("FAILED", 6)
    queued = {
        **dict.fromkeys(["ArrayTaskID", "HetJobID", "HetJobOffset"], "N/A"),
        "JobID": "7",
        "ArrayJobID": "7",
        "UserID": row["UID"],
        "UserName": "user1",
        "Cluster": "east",
        "State": "FAILED",
        "SubmitTime": row["Submit"],
        "StartTime": row["Start"],
        "EndTime": row["End"],
        "NodeList": "gpu-1",
        "tres-alloc": "gres/gpu:h100=8",
        "exit_code": "3:0",
        "RestartCnt": "0",
        "Name": "train",
        "WorkDir": row["WorkDir"],
        "STDOUT": "(null)",
        "STDERR": "(null)",
        "BatchFlag": "1",
    }
    slurm_says(queued=[queued])
    (found,) = cli("diagnose", "--slurm", "7", "--format", "json").jobs
    assert (found["allocation"]["exit_code"], found["gpus"], found["progress"]["reached_step"]) == (3, 8, 30)


def test_many_jobs_take_a_few_requests(cli, slurm_says):
    write("logs/train-0042.out", traceback(1, OOM))
    slurm_says(*(accounted("COMPLETED", 6, job=str(it), StdOut="logs/%x-%4j.out") for it in range(1, 301)))
    done = cli("ingest", "--slurm", "--since=2026-01-01", "--format", "json")
    assert [it["job_id"] for it in done.jobs if it["state"] != "finished"] == ["42"]
    assert (len(done.jobs), len(Path("asked").read_text().split()) < 8) == (300, True)


def test_without_slurm_it_goes_on_from_the_logs(cli, monkeypatch):
    monkeypatch.setenv("PATH", "/nowhere")
    assert "give the job's log as a PATH" in cli("diagnose", "--slurm", "7").err
    write("slurm-7.out", traceback(1, OOM))
    done = cli("diagnose", "--slurm", "7")
    assert (done.returncode, "going on from the logs alone" in done.err, "job 7" in done.out) == (
        1,
        True,
        True,
    )


def test_a_command_that_hangs_is_given_up():
    with pytest.raises(commands.SlurmError, match="no answer"):
        commands.run("sleep", "60", seconds=0.1)


def test_redaction_covers_the_allocation(cli, slurm_says):
    write("slurm-7.out", training())
    slurm_says(accounted("NODE_FAIL", 6, FailedNode="gpu-2", User="alice"))
    for form in ("text", "json", "markdown"):
        done = cli("diagnose", "--slurm", "7", "--redact", "--format", form, "--html", f"{form}.html")
        shown = done.out + Path(f"{form}.html").read_text()
        assert (done.returncode, "gpu-2" in shown, "gpu-[1" in shown, "alice" in shown) == (
            1,
            False,
            False,
            False,
        )


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["diagnose"], "give a PATH"),
        (["diagnose", "--slurm", "7;ls"], "not a Slurm job id"),
        (["ingest", "--slurm"], "either job ids or --since"),
        (["ingest", "x", "--since=1d"], "goes with --slurm"),
        (["serve", "x", "--slurm"], "takes no PATH"),
        (["requeue", "--act"], "end of a batch script"),
    ],
)
def test_misuse_is_explained(cli, monkeypatch, arguments, words):
    monkeypatch.delenv("SLURM_JOB_ID", raising=False)
    done = cli(*arguments)
    assert (done.returncode, words in done.err) == (2, True), done.err


@pytest.mark.parametrize("accounted", ["RUNNING", "FAILED"])
def test_the_controller_gives_the_gpus_that_the_accounting_lacks(accounted):
    start = datetime(2026, 1, 5, tzinfo=timezone.utc)
    runs = [
        Allocation(accounted, nodes="n1", started_at=start),
        Allocation("RUNNING", gpus=4, nodes="n1", started_at=start),
    ]
    (run,) = _runs([_Record("7", "7", 0, "c", start, it) for it in runs], is_queued=True)
    assert (run.state, run.gpus) == (accounted, 4)
