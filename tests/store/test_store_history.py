"""Ingesting again and again loses nothing and doubles nothing."""

import gzip
import os
import shutil
from pathlib import Path

import polars as pl
import pytest

import ddptrace
from logs import STEP, A, append, calls, init, job, write
from stores import assert_plain_readers_agree, attempts, contents, ingest
from torch_logs import DONE, OOM, steps, traceback

HEALTHY = job(STEP * 2, STEP * 2)
CRASH = [*steps(3), *traceback(1, OOM)]


@pytest.mark.parametrize("force", [False, True])
def test_the_same_logs_change_no_row(force):
    write("logs/slurm-1.out", HEALTHY, CRASH)
    write("logs/notes.md", "not a log")
    before = contents(ingest("logs"))
    assert contents(ingest(Path("logs"), force=force)) == before
    assert len(before["jobs"]) == 1


def test_an_unchanged_job_is_not_read(cli):
    log = Path(write("slurm-1.out", CRASH))
    first = cli("ingest", log)
    status = log.stat()
    log.write_bytes(b"x" * status.st_size)
    os.utime(log, ns=(status.st_atime_ns, status.st_mtime_ns))
    again = cli("ingest", log)
    assert (again.returncode, again.out) == (0, first.out)
    assert "stored 0 jobs" in again.err
    assert "no failure seen" in cli("ingest", log, "--force").out


def test_a_grown_log_replaces_its_job_and_no_other():
    write("logs/slurm-1.out", HEALTHY)
    write("logs/slurm-2.out", job(STEP, STEP, comm_id=2))
    ingest("logs")
    append("logs/slurm-1.out", [*calls([STEP, STEP]), *CRASH])
    assert attempts(ingest("logs")) == [("1", 0, "gpu_oom", 18), ("2", 0, "none", 6)]
    assert_plain_readers_agree()


def test_a_half_written_line_is_no_sign_of_a_new_attempt():
    text = "\n".join(job(STEP * 9, STEP * 9)) + "\n"
    for end in (30, 5000, 5001, len(text)):
        Path("job.log").write_text(text[:end])
        store = ingest("job.log")
    assert attempts(store) == [("job", 0, "none", 54)]


def test_a_requeue_that_truncates_keeps_the_earlier_attempts():
    banner = ["a banner that every run prints"] * 60
    for lines in ([*HEALTHY, *CRASH], [*job(STEP * 9, STEP * 9), *traceback(0)], job(STEP, STEP)):
        ingest(write("slurm-1.out", banner, lines))
    append("slurm-1.out", [DONE])
    store = ingest("slurm-1.out")
    assert attempts(store) == [
        ("1", 0, "gpu_oom", 12),
        ("1", 1, "application_error", 54),
        ("1", 2, "none", 6),
    ]
    assert [it.verdict.cause for it in store.report("1").earlier_attempts] == ["gpu_oom", "application_error"]
    assert attempts(ingest("slurm-1.out", force=True)) == attempts(store)


def test_the_files_that_only_an_earlier_attempt_wrote_stay_with_it():
    write("logs/slurm-1.out", CRASH)
    write("logs/slurm-1.node-a.out", HEALTHY)
    ingest("logs")
    write("logs/slurm-1.out", steps(2))
    write("logs/slurm-1.node-b.out", job(STEP, STEP, host="node-b", comm_id=2))
    expected = [("1", 0, "gpu_oom", 12), ("1", 1, "none", 6)]
    for force in (False, False, True):
        assert attempts(ingest("logs", force=force)) == expected
    old = Path("logs/slurm-1.node-a.out")
    old.touch()
    assert attempts(ingest("logs")) == expected
    Path(f"{old}.gz").write_bytes(gzip.compress(old.read_bytes()))
    old.unlink()
    assert attempts(ingest("logs")) == expected


def test_a_requeue_that_truncates_one_file_and_appends_to_another():
    write("slurm-1.out", HEALTHY)
    ingest(write("slurm-1.err", CRASH))
    append("slurm-1.out", job(STEP, STEP, host="node-b", comm_id=2))
    assert attempts(ingest(write("slurm-1.err", "again"))) == [("1", 0, "gpu_oom", 12), ("1", 1, "none", 6)]


@pytest.mark.filterwarnings("ignore:.*kept as stored")
def test_a_fixed_number_of_rotated_pieces_is_one_attempt():
    lines = job(STEP * 20, STEP * 20, counting=True)
    for start in range(0, 120, 24):
        for old, new in ((".1", ".2"), ("", ".1")):
            if Path(f"logs/train.log{old}").exists():
                Path(f"logs/train.log{old}").rename(f"logs/train.log{new}")
        store = ingest(write("logs/train.log", lines[start : start + 24]))
    assert attempts(store) == attempts(ingest("logs")) == [("train", 0, "none", 118)]


def test_forcing_loses_no_collectives():
    write("slurm-1.out", HEALTHY)
    expected = attempts(ingest(write("slurm-1.err", CRASH)))
    assert attempts(ingest("slurm-1.err", force=True, collectives=False)) == expected
    assert_plain_readers_agree()
    Path("slurm-1.out").unlink()
    with pytest.warns(ddptrace.InputWarning, match="kept as stored"):
        assert attempts(ingest("slurm-1.err", force=True)) == expected


@pytest.mark.parametrize("names", [("slurm-1.a.out", "slurm-1.b.out"), ("left.log", "right.log")])
def test_files_that_arrive_one_at_a_time_make_one_job(names):
    for rank, name in enumerate(names):
        own = calls({rank: [*STEP * 3, ("AllReduce", 1 + rank)]}, nranks=2)
        store = ingest(write(f"logs/{name}", init(rank, nranks=2), own))
    (report,) = ddptrace.diagnose("logs")
    assert attempts(store) == [(report.job_id, 0, "collective_mismatch", 20)]
    assert store.report(report.job_key).verdict.summary == report.verdict.summary
    assert_plain_readers_agree()


def test_compressing_and_rotating_double_nothing():
    log = Path(write("logs/job.log", job(STEP * 9, STEP * 9)))
    ingest("logs")
    Path("logs/job.log.1.gz").write_bytes(gzip.compress(log.read_bytes()))
    write(log, calls([[A], [A]]))
    assert attempts(ingest("logs")) == [("job", 0, "none", 56)]


def test_a_failure_outlives_the_file_that_showed_it():
    write("slurm-1.out", HEALTHY)
    ingest(write("slurm-1.err", CRASH))
    Path("slurm-1.err").unlink()
    append("slurm-1.out", ["more"])
    with pytest.warns(ddptrace.InputWarning, match="kept as stored"):
        assert attempts(ingest("slurm-1.out")) == [("1", 0, "gpu_oom", 12)]


def test_jobs_with_one_id_both_survive(cli):
    ingest(write("a/job.err", CRASH))
    shutil.copytree("a", "b")
    ingest("b/job.err")
    ingest(write("c/job.err", CRASH), cluster="west")
    assert ingest("a", "b", "c").jobs.select(pl.n_unique("job_key"), pl.len()).collect().row(0) == (3, 3)
    assert "3 jobs have the id 'job'" in cli("show", "job", "--store", "store").err
    assert "cluster west" in cli("show", "job", "--store", "store", "--cluster", "west").out


def test_a_name_renames_the_same_text_but_not_another():
    ingest(write("job.err", CRASH))
    ingest("job.err", job="frist")
    assert [row[0] for row in attempts(ingest("job.err", job="first"))] == ["first"]
    write("job.err", traceback(0))
    assert [row[::2] for row in attempts(ingest("job.err", job="second"))] == [
        ("first", "gpu_oom"),
        ("second", "application_error"),
    ]


def test_standard_input_is_stored_once(cli):
    for text in (CRASH, CRASH, traceback(0)):
        assert cli("ingest", "-", "--store", "store", stdin="\n".join(text).encode()).returncode == 0
    assert sorted(row[2] for row in attempts(ddptrace.open("store"))) == ["application_error", "gpu_oom"]


def test_collectives_can_be_left_out_and_added_later():
    write("job.log", HEALTHY)
    assert ingest("job.log", collectives=False).collectives.collect().is_empty()
    assert not list(Path("store/collectives").glob("2*"))
    assert ingest("job.log").collectives.collect().height == 12


def test_new_signatures_are_applied_to_stored_jobs():
    ingest(write("job.log", "quota error: over the limit"))
    fields = "id = 'quota'\nanchor = 'rror'\npattern = 'quota error'\nexample = 'quota error'\nrole = 'cause'"
    site = write("site.toml", "[[signature]]", fields, "cause = 'host_oom'")
    assert attempts(ingest("job.log", signatures=[site])) == [("job", 0, "host_oom", 0)]


def test_a_store_among_the_logs_is_not_read(cli):
    write("slurm-1.out", CRASH)
    cli("ingest", ".")
    assert cli("ingest", ".").err.count("\n") == 1


def test_a_log_in_the_stores_folder_is_not_passed_over():
    ingest(write("slurm-1.out", CRASH))
    with pytest.warns(ddptrace.InputWarning, match="store/logs/slurm-2.out: lies in the store's folder"):
        assert len(attempts(ingest(write("store/logs/slurm-2.out", traceback(0))))) == 2


def test_a_lazy_frame_outlasts_a_write():
    calls_then = ingest(write("job.log", HEALTHY)).collectives
    append("job.log", calls([STEP, STEP]))
    assert (ingest("job.log").collectives.collect().height, calls_then.collect().height) == (18, 12)


def test_the_date_is_that_of_the_first_ingest():
    ingest(write("job.log", HEALTHY))
    catalog = pl.read_parquet("store/catalog").with_columns(date=pl.lit("2020-01-02"))
    metadata = {
        name: it for name, it in pl.read_parquet_metadata("store/catalog").items() if "ddptrace" in name
    }
    catalog.write_parquet("store/catalog", metadata=metadata)
    Path("store/pending").touch()
    append("job.log", CRASH)
    ingest("job.log")
    assert {it.name[:10] for it in Path("store").glob("*/2*.parquet")} == {"2020-01-02"}


def test_compacting_merges_files_and_drops_only_old_collectives(cli):
    for number in range(1, 5):
        log = write(f"logs/slurm-{number}.out", job(STEP, STEP, comm_id=number), CRASH)
        os.utime(log, (0, 10**9)) if number < 3 else None
        before = contents(ingest(log))
    # Jobs of different months stay apart.
    assert "32 files and have 16" in cli("compact", "--store", "store").out
    assert contents(ddptrace.open("store")) == before
    assert (
        "Dropped 12 collectives"
        in cli("compact", "--store", "store", "--drop-collectives=30d", "--purge").out
    )
    after = contents(ingest("logs"))
    assert {row[0] for row in after.pop("collectives")} == {"3", "4"}
    assert after.items() <= before.items()
    assert len(list(Path("store/segments").iterdir())) == 15
    assert_plain_readers_agree()
