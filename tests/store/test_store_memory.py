"""The store forgets nothing that a later reading merely fails to show."""

import shutil
import tarfile
from pathlib import Path

import polars as pl
import pytest

import ddptrace
from ddptrace.simulate import simulate
from logs import LONG_STEP, STEP, append, calls, job, write
from stores import assert_plain_readers_agree, attempts, contents, ingest
from torch_logs import OOM, cancelled, handled, steps, timeouts, traceback

pytestmark = pytest.mark.filterwarnings("ignore:.*kept as stored")

QUOTA = """[[signature]]
id = 'quota'
anchor = 'quota'
pattern = 'over quota'
example = 'over quota'
role = 'cause'
cause = 'host_oom'"""


def assert_counts_agree(store):
    rows = store.collectives.collect().height
    for table in ("jobs", "ranks", "communicators"):
        assert getattr(store, table).collect()["collectives"].sum() == rows, table
    assert_plain_readers_agree()


@pytest.mark.parametrize("deleted", [0, 1])
def test_a_proven_mismatch_outlives_a_hosts_log(deleted):
    truth = simulate("logs", fault="skip", fault_rank=3)
    before = contents(ingest("logs"))
    Path(truth.files[deleted]).unlink()
    append(truth.files[1 - deleted], cancelled(job=4242))
    with pytest.warns(ddptrace.InputWarning, match=f"{truth.files[deleted]}: gone"):
        store = ingest("logs")
    verdict, after = store.report("4242").verdict, contents(store)
    assert (verdict.cause, verdict.action, verdict.culprits[0].rank) == ("collective_mismatch", "fix", 3)
    for table in ("collectives", "ranks", "communicators", "findings"):
        assert after[table] == before[table]
    assert (len(after["jobs"]), len(after["events"])) == (1, len(before["events"]) + 1)
    assert contents(ingest("logs", force=True)) == after


def test_a_job_that_loses_its_first_piece_keeps_its_rows_and_can_still_fail():
    lines = job(LONG_STEP * 6, LONG_STEP * 6, counting=True)
    ingest(write("logs/train.log.1", lines[:26]), write("logs/train.log", lines[26:50]))
    Path("logs/train.log.1").unlink()
    append("logs/train.log", lines[50:], traceback(1, OOM))
    store = ingest("logs")
    assert attempts(store) == [("train", 0, "gpu_oom", 72)]
    rows = store.collectives.group_by("rank", "communicator").agg(pl.n_unique("op_count")).sort("rank")
    assert rows.collect().rows() == [(0, "0xabc", 36), (1, "0xabc", 36)]
    assert_counts_agree(store)


def test_a_job_that_has_lost_a_log_can_begin_another_attempt():
    write("logs/slurm-1.a.out", job(STEP, STEP), traceback(1, OOM))
    ingest(write("logs/slurm-1.b.out", steps(3)), "logs")
    Path("logs/slurm-1.a.out").unlink()
    append("logs/slurm-1.b.out", cancelled("JOB REQUEUE", job=1), steps(3), traceback(0), cancelled(job=1))
    assert attempts(ingest("logs")) == [("1", 0, "gpu_oom", 6), ("1", 1, "application_error", 0)]


def test_a_caught_error_is_still_taken_back_once_a_piece_is_gone():
    ingest(write("logs/train.log.1", job(STEP, STEP)), write("logs/train.log", handled(OOM)))
    assert attempts(ddptrace.open("store")) == [("train", 0, "gpu_oom", 6)]
    Path("logs/train.log.1").unlink()
    append("logs/train.log", steps(9))
    assert attempts(ingest("logs")) == [("train", 0, "none", 6)]


def test_a_log_that_is_emptied_is_no_new_attempt():
    before = contents(ingest(write("slurm-1.out", traceback(1, OOM))))
    write("slurm-1.out")
    with pytest.raises(ddptrace.Error, match="empty"):
        ingest("slurm-1.out")
    assert contents(ddptrace.open("store")) == before


def test_the_collector_leaves_stored_collectives(live):
    live.poll()
    live.write("slurm-1.out", job(STEP, STEP), traceback(1, OOM))
    ingest("logs")
    live.write("slurm-1.out", calls([STEP, STEP]), "one more line")
    live.settle()
    store = ddptrace.open("store")
    assert (attempts(store), store.report("1").collectives) == ([("1", 0, "gpu_oom", 6)], 12)
    assert attempts(ingest("logs")) == [("1", 0, "gpu_oom", 12)]


def test_leaving_collectives_out_keeps_those_that_are_stored():
    ingest(write("slurm-1.out", job(STEP, STEP)))
    append("slurm-1.out", calls([STEP, STEP]))
    assert attempts(ingest("slurm-1.out", collectives=False, job="renamed")) == [("renamed", 0, "none", 6)]


@pytest.mark.parametrize("change", ["none", "force", "grow", "move", "serve"])
def test_signatures_that_are_left_out_still_hold(change, live):
    live.write("train.txt", "over quota")
    ingest("logs", signatures=write("site.toml", QUOTA))
    Path("site.toml").unlink()
    if change in ("grow", "move", "serve"):
        live.write("train.txt", "over quota", "at 10:20:31")
    if change == "move":
        ingest("logs")
        Path("logs/train.txt").rename("logs/train.log")
        live.write("train.log", "more")
    if change == "serve":
        live.write("train.txt", job(STEP, STEP))
        live.poll(), live.settle(), live.poll(4000)
        live.wait()
    else:
        ingest("logs", force=change == "force")
    store = ddptrace.open("store")
    assert [row[2] for row in attempts(store)] == ["host_oom"]
    assert store.events.filter(signature="quota").collect()["count"].item() == 1 + (
        change not in ("none", "force")
    )


def test_an_empty_file_of_signatures_takes_them_away():
    ingest(write("job.log", "over quota"), signatures=write("site.toml", QUOTA))
    assert attempts(ingest("job.log", signatures=write("none.toml"))) == [("job", 0, "none", 0)]


@pytest.mark.parametrize(
    "option",
    [{"cluster": "east"}, {"job": "mine"}, {"job_from": r"run-(\w)"}, {"timezone": "+09:00"}],
    ids=str,
)
def test_any_option_that_is_left_out_still_holds(option):
    columns = ("job_id", "job_key", "cluster", "started_at")
    write("run-a/train.log", "2026-01-05 10:00:00 starting", job(STEP, STEP))
    before = ingest("run-a", **option).jobs.select(columns).collect().rows()
    append("run-a/train.log", timeouts(range(2)))
    store = ingest("run-a")
    assert (store.jobs.select(columns).collect().rows(), attempts(store)[0][2]) == (
        before,
        "collective_timeout",
    )


def test_a_cluster_that_is_given_later_doubles_nothing():
    ingest(write("slurm-1.out", traceback(0)))
    assert ingest("slurm-1.out", cluster="east").jobs.collect()["cluster"].to_list() == ["east"]
    assert ingest("slurm-1.out", cluster="west").jobs.collect().height == 2


def pipe(cli, *parts, options=()):
    text = Path(write("piped", *parts)).read_bytes()
    assert cli("ingest", "-", "--store=store", *options, stdin=text).returncode == 0
    return [row[2:] for row in attempts(ddptrace.open("store"))]


BANNER = [
    f"node-a:100:100 [0] NCCL INFO {it}" for it in ("Using network IB", "NCCL version 2.27.5+cuda12.9")
] + ["node-a:100:100 [0] NCCL INFO NCCL_ALGO set by environment to Ring"]


def test_two_piped_jobs_that_begin_alike_are_two(cli):
    pipe(cli, BANNER, traceback(0, OOM))
    assert pipe(cli, BANNER, steps(50)) == [("gpu_oom", 0), ("none", 0)]


def test_two_piped_jobs_that_differ_only_in_the_middle_are_two(cli):
    pipe(cli, steps(90), "ValueError: aaaa", steps(90))
    assert len(pipe(cli, steps(90), "ValueError: bbbb", steps(91))) == 2


def test_a_pipe_that_has_grown_is_the_same_job(cli):
    pipe(cli, job(STEP, STEP))
    assert pipe(cli, job(STEP, STEP), calls([STEP, STEP]), traceback(1, OOM)) == [("gpu_oom", 12)]


def test_a_log_is_one_job_whether_it_is_piped_or_named(cli):
    ingest(write("logs/slurm-1.out", job(STEP, STEP)))
    append("logs/slurm-1.out", traceback(1, OOM))
    with tarfile.open("logs.tar", "w") as archive:
        archive.add("logs")
    assert cli("ingest", "-", "--store=store", stdin=Path("logs.tar").read_bytes()).returncode == 0
    assert attempts(ddptrace.open("store")) == attempts(ingest("logs")) == [("1", 0, "gpu_oom", 6)]


def test_a_piped_job_keeps_its_failure_without_its_signatures(cli):
    pipe(cli, BANNER, "over quota", options=["--signatures", write("site.toml", QUOTA)])
    assert pipe(cli, BANNER, "over quota", "more") == [("host_oom", 0)]


def stored_counts():
    store = ddptrace.open("store")
    return [row[2:] for row in attempts(store)], store.events.collect().height


@pytest.mark.parametrize("is_piped_first", [False, True])
def test_a_jobs_files_and_their_concatenation_are_one_job(cli, is_piped_first):
    files = simulate("logs", fault="skip", ranks=24).files
    lines = [line for it in files for line in Path(it).read_text().splitlines()]
    first, second = (lambda: ingest("logs"), lambda: pipe(cli, lines))[:: -1 if is_piped_first else 1]
    first()
    before = stored_counts()
    second()
    assert stored_counts() == before
    shutil.move("logs", "archive")
    ingest("archive")
    assert stored_counts() == before


SHAPES = {
    "trimmed": lambda lines: lines[-1000:],
    "without its first line": lambda lines: lines[1:],
    "with a heading": lambda lines: ["my notes", *lines],
    "with other line ends": lambda lines: [f"{it}\r" for it in lines],
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("is_piped", [False, True])
@pytest.mark.parametrize("is_whole_first", [True, False])
def test_a_log_in_another_shape_is_the_same_attempt(cli, shape, is_piped, is_whole_first):
    truth = simulate("logs", fault="skip", layout="single")
    whole = Path(truth.files[0]).read_text().splitlines()
    for lines in [whole, SHAPES[shape](whole)][:: 1 if is_whole_first else -1]:
        pipe(cli, lines) if is_piped else ingest(write(truth.files[0], lines))
    assert stored_counts()[0] == [("collective_mismatch", truth.collectives)]


@pytest.mark.parametrize("how", [shutil.move, shutil.copy])
@pytest.mark.parametrize("is_stored_first", [True, False])
def test_a_number_in_a_new_name_makes_no_new_job(how, is_stored_first):
    write("logs/slurm-4242.out", job(STEP, STEP), traceback(1, OOM))
    if is_stored_first:
        ingest("logs")
    how("logs/slurm-4242.out", "logs/failed-run-7.out")
    assert len(attempts(ingest("logs"))) == 1


def test_two_users_logs_that_begin_alike_are_two_jobs():
    ingest(write("alice/train-1001.out", steps(3)))
    assert len(attempts(ingest(write("bob/train-1001.out", steps(3), traceback(1, OOM))))) == 2
    assert len(ddptrace.diagnose(["alice", "bob"])) == 2


@pytest.mark.parametrize("undo", [{"job": ""}, {"job_from": r"slurm-(\d+)"}], ids=str)
def test_a_mistaken_name_can_be_undone(undo):
    write("logs/slurm-11.out", traceback(0))
    write("logs/slurm-12.out", traceback(1, OOM))
    before = attempts(ingest("logs"))
    assert len(attempts(ingest("logs", job="oops"))) == 1
    assert attempts(ingest("logs", **undo)) == attempts(ingest("logs")) == before


def hang():
    write("logs/train-51234.out", "2026-01-05 10:00:00 starting", job(STEP, STEP))
    write("logs/train-51234.err", timeouts(range(2)))


@pytest.mark.parametrize("how", [shutil.move, shutil.copytree])
@pytest.mark.parametrize("given", [["archive"], ["."]], ids=["alone", "with the rest"])
def test_logs_that_are_archived_are_not_stored_again(cli, how, given):
    hang()
    before = contents(ingest("logs"))
    assert ddptrace.open("store").lost_gpu_hours().collect()["lost_gpu_hours"].item() > 0
    how("logs", "archive")
    assert contents(ingest(*given)) == before
    assert "stored 0 jobs" in cli("ingest", *given, "--store=store").err
    assert len(ingest(*given, force=True).jobs.collect()) == 1


def test_a_job_that_goes_on_after_it_is_moved_keeps_its_key():
    key = ingest(write("logs/train.log", job(STEP, STEP))).job_key("train")
    shutil.move("logs", "archive")
    append("archive/train.log", traceback(1, OOM))
    write("logs/train.log", job(STEP, STEP, comm_id=2, host="node-b"))
    store = ingest("logs", "archive")
    assert attempts(store) == [("train", 0, "gpu_oom", 6), ("train", 0, "none", 6)]
    assert store.report(key).verdict.cause == "gpu_oom"


def test_a_log_that_is_found_after_its_place_was_taken_is_stored_once():
    ingest(write("logs/train.log", job(STEP, STEP)))
    append("logs/train.log", traceback(1, OOM))
    shutil.move("logs", "archive")
    ingest(write("logs/train.log", job(STEP * 2, STEP * 2, comm_id=2, host="node-b")))
    assert sorted(row[2:] for row in attempts(ingest("archive"))) == [("gpu_oom", 6), ("none", 12)]


def test_an_old_backup_is_no_news():
    write("backup/slurm-1.out", job(STEP, STEP))
    before = contents(ingest(write("logs/slurm-1.out", job(STEP, STEP), traceback(1, OOM))))
    assert contents(ingest("backup")) == before


@pytest.mark.parametrize("names", [("a/train.log", "b/train.log"), ("slurm-1.out", "slurm-2.out")])
def test_two_runs_that_fail_with_the_same_words_are_two(names):
    for name in names:
        store = ingest(write(name, traceback(0)))
    assert len(attempts(store)) == 2


def test_a_number_that_another_job_had_is_no_requeue():
    ingest(write("sweep_12345_llama.out", traceback(0)))
    Path("sweep_12345_llama.out").unlink()
    assert ingest(write("sweep_12345_mistral.out", steps(3))).jobs.collect()["job_key"].n_unique() == 2
