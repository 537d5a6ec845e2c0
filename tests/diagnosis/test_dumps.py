"""Verdicts from Flight Recorder dumps, which these tests write in PyTorch's format."""

import gzip
import json
import os
import pickle
import random
from pathlib import Path

import pytest

import ddptrace
from logs import write
from stores import attempts, ingest
from torch_logs import DONE, OOM, timeouts, traceback

WORLD = {"0": [0, 1, 2, 3], "1": [0, 1], "2": [2, 3]}
FRAMES = [
    {
        "name": "all_reduce",
        "filename": "/venv/site-packages/torch/distributed/distributed_c10d.py",
        "line": 9,
    },
    {"name": "train", "filename": "/srv/app/train.py", "line": 41},
]


def call(group, seq, op="all_reduce", size=8, *, done=True, backend="nccl", time=0):
    is_p2p = op.startswith(("send", "recv"))
    return {
        "record_id": seq,
        "pg_id": min(int(group), 1),
        "process_group": (group, "undefined"),
        "collective_seq_id": 0 if is_p2p else seq,
        "p2p_seq_id": seq * is_p2p,
        "is_p2p": is_p2p,
        "profiling_name": f"{backend}:{op}",
        "input_sizes": [[size]],
        "output_sizes": [[size]],
        "input_dtypes": ["Float"],
        "output_dtypes": ["Float"],
        "state": "completed" if done and backend == "nccl" else "scheduled",
        "time_created_ns": (1_800_000_000 + time + seq) * 10**9,
        "timeout_ms": 600_000,
        "frames": FRAMES,
    }


def past(first=1, last=8, **options):
    return [call("0", seq, **options) for seq in range(first, last + 1)]


def waiting(group="0", seq=9, *what, **options):
    return [*past(), call(group, seq, *what, done=False, **options)]


def dump(*ranks, groups=WORLD, encode=lambda it: pickle.dumps(it, 2), folder="logs", name="trace_{}"):
    """None is a rank that wrote none."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    for rank, entries in enumerate(ranks):
        config = {
            key: {"name": key, "desc": "undefined", "ranks": str(it)}
            for key, it in groups.items()
            if rank in it
        }
        if entries is not None:
            Path(folder, name.format(rank)).write_bytes(
                encode({"version": "2.10", "pg_config": config, "entries": entries})
            )


def outcome():
    (report,) = ddptrace.diagnose("logs")
    return report.verdict.cause, [it.rank for it in report.verdict.culprits]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"encode": lambda it: pickle.dumps(it, 5)},
        {"encode": lambda it: json.dumps(it, sort_keys=True, indent=1).encode(), "name": "rank{}.json"},
        {"encode": lambda it: gzip.compress(pickle.dumps(it, 2)), "name": "trace_{}.gz"},
    ],
)
def test_a_mismatch_is_found_by_number_and_has_its_stack(options):
    dump(waiting(), waiting()[3:], waiting("0", 9, "broadcast")[1:], waiting(), **options)
    (report,) = ddptrace.diagnose("logs")
    verdict = report.verdict
    assert (*outcome(), verdict.collective.seq_num) == ("collective_mismatch", [2], 9)
    assert (verdict.stack, verdict.evidence[0].line) == (("/srv/app/train.py:41 in train",), None)


WAITS, IDLE = waiting(), past()
BATCH = [call("0", 1, "send 0->1", done=False), call("0", 1, "coalesced") | {"is_p2p": True, "p2p_seq_id": 1}]


def old(*entries):
    """In format 1 there is one counter, and no group's name."""
    dropped = ("collective_seq_id", "p2p_seq_id", "is_p2p", "process_group")
    return [
        {k: v for k, v in it.items() if k not in dropped} | {"seq_id": n} for n, it in enumerate(entries, 1)
    ]


@pytest.mark.parametrize(
    ("ranks", "expected"),
    [
        pytest.param([IDLE] * 4, ("none", []), id="healthy"),
        pytest.param([WAITS] * 4, ("none", []), id="all are in one call"),
        pytest.param([IDLE, IDLE, IDLE, None], ("none", []), id="a missing dump that nobody waits for"),
        pytest.param(
            [waiting("0", 9, "all_to_all", it) for it in range(4)], ("none", []), id="sizes that may differ"
        ),
        pytest.param([WAITS, waiting(size=9), WAITS, WAITS], ("collective_mismatch", [1]), id="a size"),
        pytest.param([WAITS, WAITS, *[waiting(size=9)] * 2], ("collective_mismatch", []), id="a tie"),
        pytest.param([WAITS, IDLE, WAITS, WAITS], ("rank_absent", [1]), id="an idle rank"),
        pytest.param([WAITS, IDLE, IDLE, IDLE], ("rank_absent", []), id="the waiters are few"),
        pytest.param([WAITS, WAITS, waiting("2", 4), IDLE], ("rank_absent", [3]), id="through another group"),
        pytest.param(
            [WAITS, WAITS, waiting("2", 4, "recv 0<-1"), IDLE], ("rank_absent", [3]), id="through a Recv"
        ),
        pytest.param(
            [[*BATCH, *WAITS]] * 3 + [[*BATCH, *IDLE]], ("rank_absent", [3]), id="after a batch of transfers"
        ),
        pytest.param(
            [old(call("0", 1, "send 0->1"), *WAITS)] * 2 + [old(*WAITS)] * 2, ("none", []), id="format 1"
        ),
        pytest.param(
            [WAITS] * 3 + [past(size=3, time=-900)], ("rank_absent", [3]), id="a dump of the run before"
        ),
        pytest.param([WAITS, WAITS, WAITS, None], ("rank_absent", [3]), id="no dump"),
        pytest.param(
            [WAITS, IDLE, WAITS, None], ("rank_absent", [1]), id="an idle rank before a missing one"
        ),
        pytest.param([WAITS, None, None, None], ("none", []), id="most dumps were not given"),
        pytest.param([WAITS, waiting("1", 4), WAITS, WAITS], ("deadlock", []), id="a cycle"),
        pytest.param(
            [WAITS, WAITS, WAITS, past(op="reduce", time=-9000)], ("rank_absent", [3]), id="a stale dump"
        ),
        pytest.param(
            [past(backend="gloo")] * 3 + [None], ("none", []), id="gloo, which records no completion"
        ),
        pytest.param(
            [past(backend="gloo")] * 3 + [past(1, 7, backend="gloo")], ("rank_absent", [3]), id="gloo, behind"
        ),
    ],
)
def test_who_waits_for_whom(ranks, expected):
    dump(*ranks)
    assert outcome() == expected


class Payload:
    def __reduce__(self):
        return os.mkdir, ("ran",)


def nested(depth):
    item = ()
    for _ in range(depth):
        item = (item, item)
    return item


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda data: b"", "empty"),
        (lambda data: data[:200], "cut short"),
        (lambda data: data[:3], "cut short"),
        (lambda data: pickle.dumps({"pg_config": Payload()}, 2), "never run"),
        (lambda data: pickle.dumps({"pg_config": Payload()}, 4), "never run"),
    ],
)
def test_a_ruined_dump_is_evidence(cli, spoil, cause):
    dump(*[WAITS] * 4)
    path = Path("logs/trace_2")
    path.write_bytes(spoil(path.read_bytes()))
    done = cli("diagnose", *Path("logs").iterdir(), "--format", "json")
    verdict = done.jobs[0]["verdict"]
    assert (done.returncode, done.err, verdict["culprits"][0]["rank"]) == (1, "", 2)
    assert cause in verdict["evidence"][0]["text"]
    assert not Path("ran").exists()


def test_no_mutation_of_a_dump_is_a_crash():
    dump(*[WAITS] * 4)
    path, pick = Path("logs/trace_2"), random.Random(1)
    whole = path.read_bytes()
    for _ in range(300):
        data = bytearray(whole)
        for _ in range(pick.randrange(1, 4)):
            data[pick.randrange(len(data))] = pick.randrange(256)
        path.write_bytes(data)
        assert len(ddptrace.diagnose("logs", job="one")) == 1


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (timeouts([0], 9), ("rank_absent", [1])),
        ([*traceback(1, OOM), *timeouts([0], 9)], ("gpu_oom", [1])),
        ([DONE], ("none", [])),
        pytest.param(timeouts(range(4), 7000), ("collective_timeout", []), id="another run's dumps"),
    ],
)
def test_dumps_and_logs_give_one_verdict(lines, expected):
    dump(WAITS, IDLE, WAITS, WAITS, folder="logs/dumps")
    write("logs/slurm-4242.err", lines)
    assert outcome() == expected


def test_among_several_jobs_dumps_go_by_the_id_in_their_path():
    for number in (4242, 4243):
        write(f"logs/slurm-{number}.err", timeouts([0], 9))
    dump(WAITS, IDLE, WAITS, WAITS, folder="logs/4243")
    dump(*[IDLE] * 4)
    found = {it.job_id: it.verdict.cause for it in ddptrace.diagnose("logs")}
    assert found == {"4242": "collective_timeout", "4243": "rank_absent", "trace": "none"}


def test_dumps_that_arrive_after_the_job_is_stored():
    key = ingest(write("logs/job.log", timeouts([0], 9))).job_key("job")
    dump(WAITS, IDLE, WAITS, WAITS)
    store = ingest("logs")
    assert (attempts(store), store.job_key("job")) == ([("job", 0, "rank_absent", 0)], key)


def test_the_collector_reads_dumps(live):
    live.poll()
    live.write("slurm-4242.err", timeouts([0], 9))
    dump(WAITS, IDLE, WAITS, WAITS)
    assert live.settle().labels("job_verdict", "cause", "rank") == [("rank_absent", "1")]
