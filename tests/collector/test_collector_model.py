"""Seeded histories of writes, rotations, truncations and kills end as one batch run over the same bytes does."""

import gzip
import json
import os
import random
import shutil
import sqlite3
from collections import Counter
from pathlib import Path

import pytest

import ddptrace
from conftest import seeds
from ddptrace.simulate import simulate
from stores import contents
from torch_logs import BUG, OOM, steps, traceback

FAULTS = ["none", "op", "count", "datatype", "skip", "extra", "leave-loop", "absent"]
SEEDS = seeds(12)


def script(pick, job_id, **options):
    """The text of each file of one run."""
    shutil.rmtree("script", ignore_errors=True)
    chosen = {
        "fault": pick.choice(FAULTS),
        "nccl": pick.choice(["2.14", "2.19", "2.27"]),
        "shape": pick.choice(["ddp", "fsdp"]),
        "ranks": 4,
        "gpus_per_host": pick.choice([2, 4]),
        "steps": 30,
        "seed": pick.randrange(10**6),
    }
    truth = simulate("script", job_id=job_id, **chosen | options)
    return {Path(it).name: Path(it).read_bytes() for it in truth.files}


def rotate(live, name, how):
    pieces = sorted(Path("logs").glob(f"{name}.*"), key=lambda it: -int(it.suffix[1:]))
    for piece in pieces:
        piece.rename(piece.with_suffix(f".{int(piece.suffix[1:]) + 1}"))
    (Path.rename if how == "rename" else shutil.copy2)(Path("logs", name), Path("logs", f"{name}.1"))
    live.write(name, b"", mode="wb")


def play(live, pick, texts, *, parts, may_rotate):
    left = dict(texts)
    while left:
        # The ranks of a job move together, and its watchdog speaks last.
        for name in [it for it in left if it.endswith(".out")] or list(left):
            size = pick.randrange(1, 2 * len(texts[name]) // parts + 2)
            is_rotated = may_rotate and pick.random() < 0.1 and len(left[name]) > len(texts[name]) // 2
            size = left[name].find(b"\n", size + 2000) + 1 if is_rotated else size
            live.write(name, left[name][:size])
            left[name] = left[name][size:]
            if is_rotated and size:
                live.poll(0.5)
                rotate(live, name, pick.choice(["rename", "copytruncate"]))
        left = {name: text for name, text in left.items() if text}
        if pick.random() < 0.15:
            live.kill()
        live.poll(0.5)


def batch(store):
    return contents(store, ["jobs", "ranks", "communicators", "events", "findings"])


def finish(live):
    live.settle()
    return [live.poll(4000) for _ in range(2)][-1]


@pytest.mark.parametrize("seed", SEEDS)
def test_any_history_ends_as_the_batch_run(live, seed):
    pick = random.Random(seed)
    live.settings = type(live.settings)(["logs"], "store", checkpoint_every=pick.choice([0, 2, 600]))
    live.poll()
    requeues = pick.choice([0, 0, 1, 2])
    for _ in range(1 + requeues):
        # One layout, since a requeue writes to the same files.
        texts = script(pick, "11", gpus_per_host=2) | script(pick, "12", gpus_per_host=4)
        for path in Path("logs").iterdir():
            live.write(path.name, b"", mode="wb")
        play(live, pick, texts, parts=12, may_rotate=not requeues)
        live.settle()
        expected = ddptrace.ingest("logs", "batch")
    metrics = finish(live)
    assert batch(ddptrace.open("store")) == batch(expected)
    causes = Counter(expected.jobs.collect()["cause"])
    assert {it.labels["cause"]: it.value for it in metrics.series("incidents_total") if it.value} == {
        cause: count for cause, count in causes.items() if cause != "none"
    }
    assert metrics("collectives_total") == expected.collectives.collect().height


@pytest.mark.parametrize(
    "options",
    [
        {"fault": "skip", "nccl": "2.14"},
        {"fault": "leave-loop", "shape": "3d", "ranks": 8},
        {"fault": "p2p-count", "shape": "3d", "ranks": 8},
        {"fault": "absent"},
        {"fault": "count", "init_lines": False},
        {"fault": "count", "damage": ["tear"], "damage_rate": 0.0001},
        {"fault": "none", "damage": ["drop"], "damage_rate": 0.01, "nccl": "2.14"},
        {"fault": "none", "damage": ["splice"]},
    ],
    ids=str,
)
def test_a_long_job_is_trimmed_and_keeps_its_verdict(live, options):
    pick = random.Random(1)
    live.poll()
    play(
        live, pick, script(pick, "11", size="60MB", **{"shape": "ddp"} | options), parts=60, may_rotate=False
    )
    live.settle()
    live.collector.save(live.collector._files())
    with sqlite3.connect("store/collector/checkpoint.sqlite") as database:
        (saved,) = database.execute("select sum(length(tail)) from scans").fetchone()
    metrics = finish(live)
    (ours,), (theirs,) = (
        [json.loads(it) for it in store.jobs.collect()["report"]]
        for store in (ddptrace.open("store"), ddptrace.ingest("logs", "batch"))
    )
    assert (ours["verdict"], ours["collectives"]) == (theirs["verdict"], theirs["collectives"])
    assert metrics("incidents_total") == (options["fault"] != "none")
    assert (saved or 0) < 2 * ours["collectives"] or "damage" in options, "untrimmed, a call takes two bytes"


def crash(pick):
    return "".join(f"{it}\n" for it in traceback(pick.randrange(8), OOM)).encode()


def grows(live, pick, name):
    live.write(name, crash(pick))


def is_overwritten(live, pick, name):
    live.write(name, steps(pick.randrange(3, 200)), crash(pick), mode="wb")


def is_replaced(live, pick, name):
    Path("logs", name).unlink()
    for _ in range(pick.randrange(3)):
        live.poll()
    live.write(name, steps(pick.randrange(3, 200)), crash(pick))


def is_requeued_with_the_same_text(live, pick, name):
    """It crashes twice."""
    text = crash(pick)
    for _ in range(2):
        if pick.random() < 0.5:
            live.write(name, b"", mode="wb")
            live.poll()
        live.write(name, text, mode="wb")
        live.settle()


def comes_half_compressed(live, pick, name):
    packed = gzip.compress("".join(f"{it}\n" for it in steps(300)).encode() + crash(pick))
    cut = pick.randrange(1, len(packed))
    for part in (packed[:cut], packed[cut:]):
        live.write(f"{name.replace('slurm-', 'slurm-9')}.gz", part)
        live.poll()


def only_gains_chatter(live, _pick, name):
    live.write(name, "cleaning up")


CRASHES = {
    grows: 1,
    is_overwritten: 1,
    is_replaced: 1,
    is_requeued_with_the_same_text: 2,
    comes_half_compressed: 1,
    only_gains_chatter: 0,
}


@pytest.mark.parametrize("seed", SEEDS[:6])
def test_beside_old_logs_no_crash_is_missed_and_none_is_made_up(live, seed):
    pick = random.Random(seed)
    names = {change: f"slurm-{100 + number}.out" for number, change in enumerate(CRASHES)}
    for change, name in names.items():
        has_failed = change is only_gains_chatter or (change is not grows and pick.random() < 0.5)
        live.write(name, f"starting {name}", steps(40), traceback(0, BUG) if has_failed else [])
        os.utime(Path("logs", name), (0, live.now - 7200))
    live.wait()
    count = 0
    for change in pick.sample(list(CRASHES), len(CRASHES)):
        if pick.random() < 0.3:
            live.poll(100)
            live.kill()
        change(live, pick, names[change])
        count += CRASHES[change]
        live.settle()
        assert live.wait()("incidents_total") == count, change.__name__
    finish(live)
    assert ddptrace.open("store").jobs.filter(cause="gpu_oom").collect().height == count
