"""Writers that are killed, run out of room, or run at once."""

import resource
import subprocess
import threading
from contextlib import suppress
from pathlib import Path

import duckdb
import pytest

import ddptrace
from conftest import COMMAND
from ddptrace import _core
from ddptrace.simulate import fleet, simulate
from ddptrace.store.compaction import compact
from ddptrace.store.retention import Ages
from ddptrace.store.writer import Writer
from logs import STEP, append, calls, init, job, write
from stores import assert_plain_readers_agree, attempts, contents, cut_stores, ingest, plain_contents
from torch_logs import OOM, traceback


@pytest.mark.parametrize("how", ["kill", "full"])
@pytest.mark.slow
def test_an_ingest_that_is_cut_off_at_any_step(how):
    for number in (1, 2):
        write(f"logs/slurm-{number}.out", job(STEP, STEP, comm_id=number), traceback(0))
    before = contents(ingest("logs"))
    write("logs/slurm-2.out", job(STEP, STEP, comm_id=2), traceback(0), calls([STEP, STEP]))
    write("logs/slurm-3.out", job(STEP, STEP, comm_id=3), traceback(1, OOM))
    after = contents(ddptrace.ingest("logs", "whole"))
    for _ in cut_stores(how, "ingest", "logs"):
        assert contents(ddptrace.open("store")) in (before, after)
        for table, rows in plain_contents().items():
            assert rows in (before[table], after[table])
        assert contents(ingest("logs")) == plain_contents() == after
        assert not list(Path("store/staging").iterdir())


@pytest.mark.slow
def test_a_compaction_that_is_killed_at_any_step():
    for number in (1, 2):
        before = contents(ingest(write(f"slurm-{number}.out", job(STEP, STEP, comm_id=number), traceback(0))))
    for _ in cut_stores("kill", "compact", "--purge"):
        assert contents(ddptrace.open("store")) == before
        assert plain_contents() == before
        Writer("store")
        assert plain_contents() == before


@pytest.mark.parametrize("can_exchange", [True, False], ids=["local", "as on NFS"])
@pytest.mark.slow
def test_a_plain_reader_never_counts_wrongly_while_the_store_is_written(monkeypatch, can_exchange):
    if not can_exchange:
        monkeypatch.setattr(_core, "exchange", lambda *_: False)
    logs = [write(f"slurm-{number}.out", traceback(number)) for number in range(1, 9)]
    for log in logs:
        ingest(log)
    counts, is_done = [], threading.Event()

    def read():
        connection = duckdb.connect()
        while not is_done.is_set():
            with suppress(duckdb.Error):
                counts.extend(connection.sql("select count(*) from 'store/jobs/**/*.parquet'").fetchall()[0])

    (reader := threading.Thread(target=read)).start()
    try:
        for number, log in enumerate(logs * 2):
            append(log, "more")
            ingest(log, logs[number % 3], force=True)
            if number % 5 == 4:
                compact("store", Ages(), purge=False)
    finally:
        is_done.set()
        reader.join()
    assert set(counts) == {8}


def test_a_file_size_limit_is_a_clear_error(cli):
    before = contents(ingest(write("slurm-1.out", job(STEP, STEP))))
    simulate("logs", size="30MB", vary_sizes=True)
    limit = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))  # noqa: E731
    done = cli("ingest", "logs", "--store=store", preexec_fn=limit)
    assert (done.returncode, done.err.count("\n")) == (2, 1)
    assert "File too large" in done.err
    assert contents(ddptrace.open("store")) == plain_contents() == before


def run_together(*commands):
    running = [
        subprocess.Popen([COMMAND, *it, "--store=store"], stdout=subprocess.DEVNULL) for it in commands
    ]
    assert [it.wait(120) for it in running] == [0] * len(running)


def test_writers_of_the_same_logs_at_once():
    fleet.write(".", fleet.plan(60))
    Writer("store")
    each = [["ingest", f"logs/*{digit}.out"] for digit in range(3)]
    run_together(["ingest", "logs"], ["ingest", "logs", "--force"], ["compact"], *each)
    assert contents(ddptrace.open("store")) == contents(ddptrace.ingest("logs", "alone"))
    assert_plain_readers_agree()


def test_the_epilogs_of_one_job_at_once():
    names = [
        write(
            f"slurm-7.node{rank}.out",
            init(rank, nranks=6),
            calls({rank: [*STEP * 3, ("Reduce", 1 + (rank == 4))]}, nranks=6),
        )
        for rank in range(6)
    ]
    run_together(*(["ingest", name] for name in names))
    assert attempts(ddptrace.open("store")) == [("7", 0, "collective_mismatch", 60)]
    assert_plain_readers_agree()
