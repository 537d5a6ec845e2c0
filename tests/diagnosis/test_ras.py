"""Verdicts from the reports of NCCL's RAS client."""

import json

import pytest

import ddptrace
from logs import STEP, job, write
from torch_logs import HUNG, info, timeouts

HEAD = ["Job summary", "===========", "Communicators... (0.01s)", "=============", "Errors", "======"]
DEAD = [
    "DEAD",
    "  1 job process is considered dead (unreachable via the RAS network)",
    "  Process 102 on node 192.0.2.1 managing GPU 2",
]
SILENT = ["INCOMPLETE", "  Missing communicator data from 1 job process", DEAD[-1]]
LOG = [info("node-a", "Bootstrap: Using eth0:192.0.2.1<0>"), *job(*[STEP] * 4)]


def behind(count, rank=2, communicator="9f2c41d07be3a615"):
    return [
        f"#0-0 ({communicator}) MISMATCH",
        "  Communicator ranks have different AllReduce operation counts",
        f"  3 ranks have launched up to operation {count}",
        f"  Rank {rank} has launched up to operation {count - 1} -- GPU {rank} managed by process {100 + rank} on node 192.0.2.1",
    ]


def as_json(counts, *, comma=True):
    """A count of None is a dead rank."""

    def entry(rank, count):
        own = {"rank": rank, "host": "192.0.2.1", "pid": 100 + rank, "cuda_dev": rank, "nvml_dev": rank}
        if count is None:
            return own | {"status": {"unresponsive": True, "considered_dead": True}}
        return own | {"collective_counts": {"AllReduce": count}, "status": {"init_state": 0}}

    def communicator(number, own):
        ranks = [entry(*it) for it in own.items()]
        present = [it for it in ranks if "collective_counts" in it]
        return {
            "hash": hex(number),
            "size": len(own),
            "ranks": present,
            "missing_ranks": [it for it in ranks if it not in present],
        }

    report = {
        "nccl_version": "2.28.7",
        "communicators_count": len(counts),
        "communicators": [communicator(*it) for it in enumerate(counts)],
    }
    text = json.dumps(report | {"ras": {"collection_time_sec": 0.1}}, indent=2)
    return (
        text
        if comma
        else text.replace('"nvml_dev": 2,\n          "status"', '"nvml_dev": 2\n          "status"')
    )


CHAIN = as_json([{0: 9, 1: 9, 2: 8, 3: 8}, {2: 4, 3: 5}])
ABSENT, NONE = ("rank_absent", [(2, "node-a", 102)]), ("none", [])


@pytest.mark.parametrize(
    ("report", "more", "expected"),
    [
        pytest.param(HEAD, [], NONE, id="healthy"),
        pytest.param([*HEAD, *DEAD], [], ABSENT, id="dead"),
        pytest.param([*HEAD, *SILENT], [], NONE, id="silent once"),
        pytest.param([*HEAD, *SILENT] * 2, [], ABSENT, id="silent twice"),
        pytest.param([*HEAD, *behind(9)], [], NONE, id="behind once"),
        pytest.param([*HEAD, *behind(9), *HEAD, *behind(90)], [], NONE, id="behind, but moving"),
        pytest.param([*HEAD, *behind(9)] * 2, [], ABSENT, id="behind, and still"),
        pytest.param([*HEAD, *behind(9)], timeouts([0]), ABSENT, id="behind, and a timeout"),
        pytest.param(
            [*HEAD, *behind(9), *behind(5, 3, "ab")] * 2, [], HUNG, id="text cannot tell who is first"
        ),
        pytest.param([*HEAD, *DEAD], timeouts([2]), ("collective_timeout", []), id="dead of its own timeout"),
        pytest.param([as_json([{0: 10, 1: 9, 2: 9, 3: 9}])] * 2, [], HUNG, id="one is ahead"),
        pytest.param([CHAIN], [], NONE, id="JSON once"),
        pytest.param([CHAIN, CHAIN], [], ABSENT, id="JSON, through two communicators"),
        pytest.param(
            [as_json([{0: 9, 1: 9, 2: None, 3: 9}], comma=False)], [], ABSENT, id="JSON with no comma"
        ),
        pytest.param([CHAIN[:300]], [], NONE, id="JSON cut short"),
    ],
)
def test_a_report_beside_its_jobs_log(report, more, expected):
    write("logs/job.log", LOG, more)
    write("logs/ras.txt", report)
    (found,) = ddptrace.diagnose("logs")
    assert (found.verdict.cause, [(it.rank, it.host, it.pid) for it in found.verdict.culprits]) == expected


def test_a_report_alone_or_within_a_log():
    (alone,) = ddptrace.diagnose(write("ras.txt", HEAD, DEAD))
    assert (alone.verdict.culprits, alone.verdict.evidence[0].line) == (
        (ddptrace.Culprit(None, "192.0.2.1", 102, 2),),
        9,
    )
    (within,) = ddptrace.diagnose(write("job.log", LOG, HEAD, behind(9)))
    assert [it.summary.split(".")[0] for it in within.findings] == [
        "A RAS report shows rank 2 (node-a) behind"
    ]


def test_many_dead_and_one_that_may_be_a_victim():
    (many,) = ddptrace.diagnose(
        write("ras.txt", HEAD, DEAD[:2], [DEAD[2].replace("102", str(pid)) for pid in range(24)])
    )
    assert len(many.verdict.culprits) == 24
    (unmatched,) = ddptrace.diagnose(write("job.log", timeouts(range(3)), HEAD, DEAD))
    assert [it.summary for it in unmatched.findings] == ["A RAS report shows pid 102 on 192.0.2.1 dead."]
