"""Seeded histories of everything that happens to logs and to a store lose no row and no failure, and double none."""

import gzip
import random
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import polars as pl
import pytest

import ddptrace
from conftest import seeds
from ddptrace.store.compaction import compact
from ddptrace.store.retention import Ages
from ddptrace.store.writer import Writer
from logs import LONG_STEP, init, record
from stores import assert_plain_readers_agree, ingest
from torch_logs import OOM, cancelled, traceback

SEEDS = seeds(8)
ACTIONS = {
    "grow": 10,
    "ingest": 5,
    "serve": 4,
    "rotate": 3,
    "delete": 2,
    "move": 2,
    "compress": 1,
    "back_up": 1,
    "compact": 1,
    "kill_serve": 1,
    "kill_ingest": 0.5,
}
pytestmark = pytest.mark.filterwarnings("ignore::ddptrace.InputWarning")


class Job:
    """Two hosts, with a file each. Every call has an opCount of its own, by which its row is known."""

    def __init__(self, live, number, fate):
        self.live, self.id, self.fate = live, str(number), fate
        self.folder, self.count, self.has_ended = "new", 0, False
        self.open, self.last_words = {0, 1}, [cancelled(job=self.id)]
        for rank in self.open:
            self.write(rank, init(rank, nranks=2, comm_id=number, **self.process(rank)))

    def process(self, rank):
        return {"host": f"node-{'ab'[rank]}", "pid": int(self.id) * 10 + rank}

    def name(self, rank):
        return f"{self.folder}/slurm-{self.id}.node-{'ab'[rank]}.out"

    def files(self):
        return sorted(Path("logs", self.folder).glob(f"slurm-{self.id}.*"))

    def write(self, rank, *lines):
        if rank in self.open:
            Path("logs", self.folder).mkdir(exist_ok=True)
            self.live.write(self.name(rank), *lines)

    def call(self, rank, number, op, count):
        return record(rank, op, count, op_count=number, nranks=2, **self.process(rank))

    def grow(self, pick):
        if self.has_ended:
            return self.write(pick.randrange(2), self.last_words.pop() if self.last_words else "bye")
        self.has_ended = self.fate != "none" and self.count > 12 and pick.random() < 0.4
        for rank in range(2):
            self.write(rank, [self.call(rank, self.count + at, *it) for at, it in enumerate(LONG_STEP * 2)])
            if self.has_ended and self.fate == "collective_mismatch":
                self.write(rank, self.call(rank, self.count + 12, "AllReduce", 7 + rank))
            elif self.has_ended and rank == 1:
                self.write(rank, traceback(1, OOM))
        self.count += 12
        return None

    def rotate(self, pick):
        rank = pick.randrange(2)
        log = Path("logs", self.name(rank))
        if rank in self.open and log.stat().st_size:
            for piece in sorted(log.parent.glob(f"{log.name}.*"), key=lambda it: -age(it)):
                piece.rename(f"{log}.{age(piece) + 1}{'.gz' * (piece.suffix == '.gz')}")
            log.rename(f"{log}.1")
            self.write(rank, b"")

    def compress(self, pick):
        if pieces := [it for it in self.files() if it.suffix[1:].isdecimal()]:
            piece = pick.choice(pieces)
            Path(f"{piece}.gz").write_bytes(gzip.compress(piece.read_bytes()))
            shutil.copystat(piece, f"{piece}.gz")
            piece.unlink()

    def delete(self, pick):
        """A host's whole log, or its oldest piece."""
        rank = pick.randrange(2)
        own = sorted((it for it in self.files() if f"node-{'ab'[rank]}" in it.name), key=lambda it: -age(it))
        for path in own if pick.random() < 0.3 else own[:1]:
            path.unlink()
            self.open -= {rank} if not age(path) else set()

    def move(self, pick):
        files, self.folder = self.files(), f"archive{pick.randrange(10**6)}"
        Path("logs", self.folder).mkdir()
        for path in files:
            path.rename(Path("logs", self.folder, path.name))

    def back_up(self, pick):
        (folder := Path("logs", f"backup{pick.randrange(10**6)}")).mkdir()
        for path in self.files():
            shutil.copy2(path, folder)

    def calls(self):
        texts = ((gzip.decompress if it.suffix == ".gz" else bytes)(it.read_bytes()) for it in self.files())
        lines = (line.split() for text in texts for line in text.decode().splitlines() if " opCount " in line)
        return {(self.id, int(words[0].split(":")[1]), int(words[6], 16)) for words in lines}


def age(path):
    number = path.name.removesuffix(".gz").rpartition(".")[2]
    return int(number) if number.isdecimal() else 0


def stored():
    store = ddptrace.open("store")
    return {
        "calls": Counter(store.collectives.select("job_id", "pid", "op_count").collect().rows()),
        "errors": Counter(
            store.events.filter(cause="gpu_oom").select("job_id", "signature").collect().rows()
        ),
        "failures": Counter(store.jobs.filter(pl.col("cause") != "none").collect()["job_id"]),
        "keys": Counter(
            job_id for job_id, _ in store.jobs.select("job_id", "job_key").unique().collect().rows()
        ),
        "causes": Counter(
            store.jobs.filter(pl.col("cause").is_in(["gpu_oom", "collective_mismatch"]))
            .select("job_id", "cause")
            .collect()
            .rows()
        ),
    }


def kill_ingest(pick):
    script = Path(__file__).parents[1] / "interrupted.py"
    subprocess.run(
        [sys.executable, script, "kill", str(pick.randrange(60)), "ingest", "logs", "--store=store"],
        capture_output=True,
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_no_history_loses_or_doubles_anything(live, seed):
    pick = random.Random(seed)
    live.poll()
    jobs = [Job(live, 7001 + at, fate) for at, fate in enumerate(["gpu_oom", "collective_mismatch", "none"])]
    before = stored()
    for action in [*pick.choices(list(ACTIONS), list(ACTIONS.values()), k=50), "ingest"]:
        job = pick.choice(jobs)
        print(action, job.id)
        if hasattr(job, action):
            getattr(job, action)(pick)
            continue
        {
            "ingest": lambda: ingest("logs"),
            "serve": lambda: (live.settle(), live.wait()),
            "compact": lambda: compact("store", Ages(), purge=pick.random() < 0.5),
            "kill_serve": live.kill,
            "kill_ingest": lambda: kill_ingest(pick),
        }[action]()
        now = stored()
        for kind, rows in now.items():
            assert [it for it, count in rows.items() if count > 1] == [], f"{kind} doubled"
            assert before[kind].keys() - rows.keys() == set(), f"{kind} lost"
        if action == "ingest":
            assert {it for job in jobs for it in job.calls()} - now["calls"].keys() == set()
        before = now
    Writer("store")
    assert_plain_readers_agree()
