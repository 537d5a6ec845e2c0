"""What the collector shows, counts and stores as logs change."""

import gzip
import os
import shutil
import sqlite3
from pathlib import Path

import pytest

import ddptrace
from ddptrace.collector.watched import Watched
from ddptrace.outputs import disk
from logs import STEP, A, calls, job
from stores import attempts, ingest
from torch_logs import DONE, ECC, OOM, PEER_CLOSED, handled, steps, timeouts, traceback, tracebacks, warn

START = job(STEP * 4, STEP * 4, STEP * 4)
MORE = calls([STEP] * 3)
ODD = calls([[A], [("AllReduce", 7)], [A]])
CRASH = traceback(1, OOM)


def stored():
    return [row[:3] for row in attempts(ddptrace.open("store"))]


@pytest.fixture
def running(live):
    live.poll()
    live.write("slurm-1.out", START)
    assert live.poll().labels("jobs", "state") == [("running",)]
    return live


def test_a_mismatch_shows_at_once_and_is_counted_once(running):
    running.write("slurm-1.out", ODD)
    now = running.poll()
    assert now.labels("job_verdict", "cause", "host", "rank") == [("collective_mismatch", "node-a", "1")]
    assert (now("incidents_total"), stored()) == (0, [])
    assert running.settle().labels("incidents_total", "cause") == [("collective_mismatch",)]
    running.write("slurm-1.out", timeouts(range(3), 13))
    later = running.settle()
    assert (later("incidents_total"), later("lost_gpu_seconds_total")) == (1, 3 * 600)
    assert (later("collectives_total", op="AllReduce"), later("collective_bytes_total", op="Broadcast")) == (
        27,
        1440,
    )
    assert attempts(ddptrace.open("store")) == [("1", 0, "collective_mismatch", 0)]
    assert attempts(ingest("logs")) == [("1", 0, "collective_mismatch", 39)]
    gone = running.poll(3601) and running.poll()
    assert (gone("job_verdict"), gone("followed_files"), gone("incidents_total")) == (0, 0, 1)


def test_a_lost_line_that_the_job_outlives_is_never_counted(running):
    running.write("slurm-1.out", calls([STEP, [A, None, STEP[2]], STEP]))
    running.poll()
    running.write("slurm-1.out", MORE * 5)
    assert (running.settle()("job_verdict"), running.poll()("incidents_total")) == (0, 0)


def test_a_forgotten_job_that_writes_again_is_not_counted_again(running):
    running.write("slurm-1.out", CRASH)
    running.settle()
    running.poll(4000)
    assert not running.poll()("followed_files")
    running.write("slurm-1.out", "a late line")
    now = running.settle()
    assert (now("incidents_total"), now("collectives_total"), stored()) == (1, 36, [("1", 0, "gpu_oom")])


def test_a_stall_names_the_rank_behind_and_clears(running):
    running.write("slurm-1.out", calls([STEP, [], STEP]))
    assert (
        running.poll().labels("jobs", "state") == running.poll(200).labels("jobs", "state") == [("running",)]
    )
    stalled = running.poll(200)
    assert stalled.labels("job_state", "state") == [("stalled",)]
    assert (stalled.labels("job_rank_behind", "rank"), stalled("job_rank_lag")) == ([("1",)], 3)
    running.write("slurm-1.out", calls([[], STEP, []]))
    assert running.poll().labels("jobs", "state") == [("running",)]
    assert running.poll(500).labels("jobs", "state") == [("running",)], "it has come back from such a pause"
    assert running.poll(500)("incidents_total") == 0


@pytest.mark.parametrize(
    ("last", "state"), [(DONE, "finished"), ("100%|####| 50/50 [01:00<00:00]", "unknown")]
)
def test_a_job_that_has_ended_is_no_stall(running, last, state):
    running.write("slurm-1.out", last)
    assert running.settle().labels("jobs", "state") == [(state,)]
    assert stored() == [("1", 0, "none")]
    assert not running.poll(400)("jobs")


def test_what_was_over_at_start_up_is_stored_without_an_alert(live):
    live.write("slurm-1.out", CRASH)
    live.write("slurm-2.out", traceback(0))
    os.utime("logs/slurm-2.out", (0, live.now - 86400))
    live.write("slurm-3.out", START, ODD)
    assert live.poll().labels("job_verdict", "job_id") == [("3",)], "that one is hanging now"
    live.wait()
    assert live.settle().labels("incidents_total", "cause") == [("collective_mismatch",)]
    assert [row[2] for row in stored()] == ["gpu_oom", "application_error", "collective_mismatch"]


def test_an_old_file_of_a_live_job_is_read_with_it(live):
    live.write("slurm-1.a.out", job(STEP * 4, STEP * 4, STEP * 4)[::3], calls({0: [A]}, nranks=3))
    os.utime("logs/slurm-1.a.out", (0, live.now - 86400))
    live.write("slurm-1.b.out", [line for line in [*START, *ODD] if ":100:" not in line])
    live.wait()
    assert live.settle().labels("job_verdict", "rank") == [("1",)]
    assert stored() == [("1", 0, "collective_mismatch")]


def test_a_half_written_line_and_a_split_traceback(running):
    text = "\n".join([*MORE, *CRASH, ""]).encode()
    for start in range(0, len(text), 61):
        running.write("slurm-1.out", text[start : start + 61])
        now = running.poll(0.1)
    assert (now("torn_lines_total"), now("collectives_total")) == (0, 45)
    assert running.settle().labels("job_verdict", "cause", "rank") == [("gpu_oom", "1")]


def test_bytes_that_read_as_nul_for_a_moment_are_read_again(running):
    size, text = Path("logs/slurm-1.out").stat().st_size, "\n".join([*MORE, ""]).encode()
    running.write("slurm-1.out", bytes(len(text)))
    running.poll()
    with Path("logs/slurm-1.out").open("r+b") as file:
        file.seek(size)
        file.write(text)
    running.write("slurm-1.out", bytes(50), "", MORE)
    assert [running.poll()("collectives_total") for _ in range(3)][-1] == 54


def test_a_requeue_before_the_verdict_has_settled(running):
    running.write("slurm-1.out", CRASH)
    running.poll()
    running.write("slurm-1.out", START, MORE * 9, mode="wb")
    now = running.poll()
    assert (now("job_verdict"), now("incidents_total"), now("jobs", state="running")) == (0, 1, 1)
    running.write("slurm-1.out", traceback(2, ECC))
    assert running.settle()("incidents_total") == 2
    assert stored() == [("1", 0, "gpu_oom"), ("1", 1, "gpu_fault")]
    assert [row[:3] for row in attempts(ingest("logs"))] == stored()


@pytest.mark.parametrize("how", ["rename", "copytruncate", "compress", "lossy copy"])
def test_rotation_goes_on_with_one_attempt(live, how):
    live.settings = type(live.settings)(["logs/*.out"], "store")
    live.poll()
    live.write("slurm-1.out", job(*[STEP * 4] * 3, counting=True))
    log, piece = Path("logs/slurm-1.out"), Path("logs/slurm-1.out.1")
    shutil.copy2(log, piece) if how == "lossy copy" else live.poll()
    live.write("slurm-1.out", steps(2))
    if how == "lossy copy":
        live.poll()
        os.utime(piece, (live.now, live.now))
    elif how == "compress":
        live.write("slurm-1.out.1.gz", gzip.compress(log.read_bytes()))
    else:
        log.rename(piece) if how == "rename" else shutil.copy2(log, piece)
    live.write("slurm-1.out", CRASH, mode="wb")
    now = live.settle()
    assert (now("incidents_total"), now("collectives_total"), now("job_collectives")) == (1, 36, 36)
    assert stored() == [("1", 0, "gpu_oom")]


def test_a_deleted_log_keeps_its_verdict(running):
    running.write("slurm-1.out", CRASH)
    running.poll()
    Path("logs/slurm-1.out").unlink()
    assert (running.settle()("incidents_total"), stored()) == (1, [("1", 0, "gpu_oom")])


@pytest.mark.parametrize("swap", ["pipe", "link", "linked folder"])
def test_a_log_that_is_swapped_is_not_read(live, swap):
    Path("logs/user").mkdir()
    Path("private").mkdir()
    live.write("user/slurm-1.out", steps(1))
    live.write("../private/slurm-1.out", steps(1), CRASH)
    live.poll()
    log = Path("logs/user/slurm-1.out")
    log.unlink()
    if swap == "linked folder":
        log.parent.rmdir()
        log.parent.symlink_to(Path("private").resolve())
    else:
        os.mkfifo(log) if swap == "pipe" else log.symlink_to(Path("private/slurm-1.out").resolve())
    now = live.settle()
    assert (now("jobs", state="failed"), now("unreadable_files")) == (0, 1)
    assert [kind for kind, _ in live.messages].count("error") == 1


def test_warnings_are_counted_by_kind(running):
    running.write(
        "slurm-1.out",
        [warn("node-a", "something new")] * 3,
        warn("node-a", "Message truncated : received 8 bytes instead of 4"),
        MORE,
    )
    now = running.poll()
    assert (now("nccl_warnings_total"), now("nccl_warnings_total", kind="bootstrap-truncated")) == (4, 1)
    assert "something" not in now.text


def test_a_container_log_and_an_archive(live):
    live.poll()
    for line in [*START, *ODD]:
        live.write(
            "slurm-1.log", f"2026-01-05T10:00:00Z stdout P {line[:50]}\n2026-01-05T10:00:00Z std".encode()
        )
        live.poll(0.1)
        live.write("slurm-1.log", f"out F {line[50:]}")
    live.write("slurm-2.out.gz", gzip.compress("\n".join([*CRASH, ""]).encode()))
    live.write("model.bin", bytes(range(256)) * 99)
    assert live.settle().labels("job_verdict", "job_id", "cause") == [
        ("1", "collective_mismatch"),
        ("2", "gpu_oom"),
    ]


def test_a_locked_store_holds_up_nothing(running):
    running.write("slurm-1.out", CRASH)
    with disk.locked(Path("store/lock")):
        assert (running.settle()("incidents_total"), stored()) == (1, [])
    running.poll()
    assert stored() == [("1", 0, "gpu_oom")]


def test_an_ingest_beside_the_collector_doubles_nothing(running):
    ingest("logs")
    running.write("slurm-1.out", CRASH)
    running.poll()
    ingest("logs")
    running.settle()
    assert attempts(ddptrace.open("store")) == [("1", 0, "gpu_oom", 36)]


@pytest.mark.parametrize(
    "spoil",
    [
        "update facts set json = replace(json, '1', '7') where name = 'counters'",
        "update ledgers set location = x'00'",
        "delete from ledgers",
    ],
)
def test_a_damaged_checkpoint_is_refused_rather_than_counted_on(running, spoil):
    running.write("slurm-1.out", CRASH)
    running.settle()
    running.kill()
    with sqlite3.connect("store/collector/checkpoint.sqlite") as database:
        assert database.execute(spoil).rowcount
    with pytest.raises(ddptrace.Error, match=r"checkpoint\.sqlite: damaged"):
        running.poll()


@pytest.mark.parametrize(
    "spoil",
    ["update scans set tag = 'older'", "update scans set tail = x'00'", "update scans set json = '{}'"],
)
def test_a_scan_that_cannot_be_loaded_is_read_again(running, spoil):
    running.write("slurm-1.out", CRASH)
    running.settle()
    running.kill()
    with sqlite3.connect("store/collector/checkpoint.sqlite") as database:
        assert database.execute(spoil).rowcount
    running.write("slurm-1.out", MORE)
    now = running.settle()
    assert (now("incidents_total"), now("collectives_total"), now("job_verdict")) == (1, 45, 1)


def test_a_job_that_failed_while_the_collector_was_down_is_counted(running):
    running.kill()
    running.write("slurm-2.out", CRASH)
    assert running.settle()("incidents_total") == 1


BAR = "Loading shards: 100%|####| 4/4 [00:04<00:00, 1.0it/s]"


def test_a_job_that_looked_over_at_start_up_can_still_fail(live):
    live.write("slurm-1.out", START, BAR)
    live.poll()
    live.write("slurm-1.out", MORE)
    live.poll()
    live.write("slurm-1.out", ODD)
    now = live.settle()
    assert (now("job_verdict"), now("incidents_total")) == (1, 1)


def test_a_full_bar_in_stderr_hides_no_hang(running):
    running.write("slurm-1.err", BAR)
    running.poll()
    running.write("slurm-1.out", MORE)
    running.settle()
    assert running.poll(400).labels("jobs", "state") == [("stalled",)]


def test_a_job_whose_steps_are_not_recognised_is_no_stall(live):
    live.poll()
    live.write("slurm-1.out", BAR)
    for _ in range(8):
        live.write("slurm-1.out", "tokens 13000")
        assert not live.poll(100)("jobs", state="stalled")


def test_a_verdict_that_the_job_outlives_hides_no_later_one(running):
    running.write("slurm-1.out", handled(OOM))
    assert (running.poll()("job_verdict"), running.poll(20)("incidents_total")) == (1, 0)
    assert running.poll(60)("incidents_total") == 1
    running.write("slurm-1.out", steps(5), MORE)
    assert (running.poll()("job_verdict"), stored()) == (0, [("1", 0, "none")])
    running.write("slurm-1.out", ODD)
    assert running.settle()("incidents_total", cause="collective_mismatch") == 1


@pytest.mark.parametrize("name", ["slurm-1.out.1", "slurm-1.out.gz", "done/slurm-1.out"])
@pytest.mark.parametrize("forgotten", [False, True])
def test_archiving_a_failed_log_is_no_new_incident(running, name, forgotten):
    running.write("slurm-1.out", ODD)
    running.settle()
    running.poll(4000 * forgotten)
    log = Path("logs/slurm-1.out")
    Path("logs/done").mkdir()
    running.write(name, (gzip.compress if name.endswith("gz") else bytes)(log.read_bytes()))
    log.unlink()
    now = running.settle()
    assert (now("incidents_total"), now("collectives_total"), len(stored())) == (1, 39, 1)


def test_a_mount_that_goes_away_and_returns(running):
    Path("logs").rename("away")
    running.settle()
    Path("away").rename("logs")
    running.write("slurm-1.out", MORE)
    assert running.settle()("collectives_total") == 45


def test_requeues_that_end_in_the_very_same_error(live):
    live.poll()
    for number in range(3):
        live.write("slurm-1.out", job(STEP, STEP, comm_id=number + 1), mode="wb")
        live.write("slurm-1.err", b"", mode="wb")
        live.poll()
        live.write("slurm-1.err", CRASH)
        now = live.settle()
    assert (now("incidents_total"), stored()) == (3, [("1", number, "gpu_oom") for number in range(3)])


def test_chatter_after_a_wide_jobs_failure_is_not_diagnosed_again(live, monkeypatch):
    reviews, review = [], Watched.review
    monkeypatch.setattr(Watched, "review", lambda *arguments: reviews.append(review(*arguments)))
    live.poll()
    live.write("slurm-7.out", tracebacks(range(1, 1100), PEER_CLOSED))
    assert live.settle().labels("job_verdict", "cause") == [("peer_lost",)]
    reviews.clear()
    live.write("slurm-7.out", "cleaning up")
    live.settle()
    assert reviews == []
    *frames, exception = traceback(0, OOM)
    for part in (frames, exception):
        live.write("slurm-7.out", part)
        live.settle()
    assert live.settle().labels("job_verdict", "cause", "rank") == [("gpu_oom", "0")]
    live.write("slurm-7.out", "done")
    live.settle()
    live.poll(4000)
    live.kill()
    assert ddptrace.ingest("logs", "store").report("7").verdict.cause == "gpu_oom"


def test_a_late_rank_with_everyones_error_waits_for_the_jobs_end(live, monkeypatch):
    reviews, review = [], Watched.review
    monkeypatch.setattr(Watched, "review", lambda *arguments: reviews.append(review(*arguments)))
    live.poll()
    live.write("slurm-7.out", traceback(0, OOM), tracebacks(range(1, 1100), PEER_CLOSED))
    live.settle()
    reviews.clear()
    live.write("slurm-7.out", traceback(1100, PEER_CLOSED))
    live.settle()
    assert reviews == []
    live.poll(100)
    live.kill()
    live.write("slurm-7.out", traceback(1101, OOM))
    live.settle()
    live.write("slurm-7.out", traceback(1102, PEER_CLOSED))
    assert live.settle()("incidents_total") == 1
    live.poll(4000)
    stored, (expected,) = ddptrace.open("store").report("7"), ddptrace.diagnose("logs")
    assert (stored.verdict.summary, stored.coverage) == (expected.verdict.summary, expected.coverage)
    assert stored.coverage.ranks_seen == 1103
