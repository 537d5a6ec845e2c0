"""`compact` drops what is old, also on a disk with no room left."""

import os
import subprocess
import time
from contextlib import suppress
from datetime import datetime, timedelta, timezone
from pathlib import Path

import pytest

import ddptrace
from conftest import unavailable
from ddptrace.simulate import simulate
from ddptrace.store import compaction
from ddptrace.store.retention import Ages
from stores import assert_plain_readers_agree, attempts, ingest

DAYS = {"1": 100, "2": 100, "3": 50, "4": 1, "5": 100}


def fill_store():
    """Jobs 1 and 2 have segments to themselves, and 3 too. Job 5 shares its segments with 4."""
    for job, days in DAYS.items():
        for path in simulate(
            f"logs/{job}",
            job_id=job,
            fault="none",
            steps=60 if job in "45" else 2000,
            seed=int(job),
            vary_sizes=True,
        ).files:
            os.utime(path, (0, time.time() - days * 86400))
    for together in (["1", "2"], ["3"], ["4", "5"]):
        store = ingest(*(f"logs/{it}" for it in together))
    return attempts(store)


def after_retention(before):
    return [(*it[:3], it[3] * (it[0] == "4")) for it in before if it[0] in ("3", "4")]


COMPACT = ("compact", "--drop-jobs=90d", "--drop-collectives=30d")


def test_old_jobs_leave_every_table(cli):
    before = fill_store()
    assert "Dropped 3 jobs and" in cli(*COMPACT, "--store=store").out
    store = ddptrace.open("store")
    assert attempts(store) == after_retention(before)
    assert set(store.ranks.collect()["job_id"]) == {"3", "4"}
    assert_plain_readers_agree()


@pytest.fixture
def small_disk():
    Path("store").mkdir()
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=16m", "none", "store"], capture_output=True
    ).returncode:
        unavailable("only root can mount a small disk")

    def fill():
        with suppress(OSError), Path("store/other").open("ab", buffering=0) as file:
            while True:
                file.write(bytes(4096))
        assert os.statvfs("store").f_bavail == 0

    yield fill
    subprocess.run(["umount", "--lazy", "store"], check=True)


def test_a_full_disk_is_freed(cli, small_disk):
    before = fill_store()
    small_disk()
    done = cli(*COMPACT, "--store=store")
    assert (done.returncode, "the disk was full" in done.err) == (0, True), done.err
    assert attempts(ddptrace.open("store")) == after_retention(before)
    assert_plain_readers_agree()
    assert os.statvfs("store").f_bavail > 20
    assert not os.path.lexists("store/dropping")


def test_replaced_files_free_a_full_disk(cli, small_disk):
    before = fill_store()
    ingest("logs", force=True)
    small_disk()
    assert cli("compact", "--store=store").returncode == 0
    assert attempts(ddptrace.open("store")) == before
    assert os.statvfs("store").f_bavail > 20


def test_with_nothing_to_delete_it_says_what_would_help(cli, small_disk):
    before = fill_store()
    small_disk()
    done = cli("compact", "--drop-jobs=900d", "--store=store")
    assert (done.returncode, "Give a shorter age" in done.err) == (2, True)
    assert attempts(ddptrace.open("store")) == before


@pytest.mark.slow
def test_a_kill_after_room_is_made_loses_only_what_is_old():
    before = fill_store()
    compaction._make_room(Path("store"), Ages(jobs=datetime.now(timezone.utc) - timedelta(days=90)))
    left = [it for it in before if it[0] not in ("1", "2")]
    assert attempts(ddptrace.open("store")) == left
    # The note on what is dropped holds for no later write.
    assert attempts(ingest("logs/1")) == [before[0], *left]
    assert_plain_readers_agree()
