"""The catalogue, a site's additions to it, and what becomes of the lines that match."""

from argparse import Namespace
from pathlib import Path
from typing import get_args

import polars as pl
import pytest

import ddptrace
from ddptrace.catalogue import built_in
from ddptrace.catalogue.causes import CAUSES
from ddptrace.cli.explain import explain
from ddptrace.diagnosis.engine import Engine, Options
from ddptrace.inputs import search
from ddptrace.wording.messages import Messages
from ddptrace.wording.terms import Cause
from logs import write
from torch_logs import DONE, ECC, OOM, PEER_CLOSED, handled, steps, torchrun, traceback

each_signature = pytest.mark.parametrize("signature", built_in().signatures, ids=lambda it: it.id)


@each_signature
def test_an_example_is_found_in_a_file(signature):
    messages = Messages()
    found = search.find([write("job.log", "starting", signature.example)], messages)
    (source,) = Engine(Options(threads=1)).scan(found, messages).sources
    assert (signature.id, 2) in [(it.signature.id, it.line) for it in source.events]


def test_every_cause_has_words_of_its_own():
    assert [it.id for it in built_in().signatures if it.role == "cause" and not it.says] == []


LICENCE = {
    "id": '"licence"',
    "pattern": r"'licence server (?<host>\S+) is down'",
    "role": '"cause"',
    "cause": '"init_failure"',
    "says": '"the licence server is down"',
    "advice": '"Call the help desk."',
    "example": '"FATAL licence server lic-1 is down"',
}


def site_file(**changes):
    return write(
        "site.toml",
        "[[signature]]",
        [f"{name} = {value}" for name, value in (LICENCE | changes).items() if value],
    )


def test_a_site_adds_a_cause(cli):
    log = write("job.log", "FATAL licence server lic-2 is down")
    assert ddptrace.diagnose(log)[0].verdict.cause == "none"
    done = cli("diagnose", log, "--signatures", site_file(), "--format", "json")
    verdict = done.jobs[0]["verdict"]
    assert (done.returncode, verdict["cause"], verdict["advice"]) == (
        1,
        "init_failure",
        ["Call the help desk."],
    )
    assert verdict["evidence"][0]["line"] == 1


@pytest.mark.parametrize(
    "changes",
    [
        {"anchor": '"FATAL"'},
        {"pattern": r"'FATAL licence|(?i)SERVER \S+ IS UNREACHABLE|gone'", "anchor": '"FATAL"'},
        {"pattern": r"'\w{3}-\d'", "anchor": '"lic"'},
        {"id": '"no licence, no job"'},
        {"id": '"nccl-licence"'},
    ],
    ids=str,
)
def test_a_sites_signature_works_whatever_its_id_and_anchor(changes):
    line = (
        "server lic-2 is unreachable" if "|" in changes.get("pattern", "") else "licence server lic-2 is down"
    )
    for lines in ([line], traceback(0, f"OSError: {line}")):
        (report,) = ddptrace.diagnose(write("job.log", lines), signatures=site_file(**changes))
        assert report.verdict.cause == "init_failure"
        assert "pattern" in changes or report.verdict.culprits[0].host == "lic-2"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("oom-kill:constraint=CONSTRAINT_MEMCG,task=python", "host_oom"),
        ("GPU requires reset", "gpu_fault"),
        ("TERM_RUNLIMIT: job stopped", "scheduler_kill"),
        ("Signal: Segmentation fault (11)", "process_killed"),
    ],
)
def test_any_alternative_of_a_pattern_is_found_alone(line, cause):
    for offset in range(8):
        assert ddptrace.diagnose(write("job.log", steps(3), " " * offset + line))[0].verdict.cause == cause


def test_a_site_declares_a_built_in_cause_harmless():
    log = write("job.log", "NVRM: Xid (PCI:0000:3b:00): 62, pid=4103")
    own = site_file(
        anchor='"Xid"', pattern=r"'Xid \S+ 62,'", role='"harmless"', cause=None, example='"Xid (0): 62,"'
    )
    assert ddptrace.diagnose(log)[0].verdict.cause == "gpu_fault"
    assert ddptrace.diagnose(log, signatures=[own])[0].verdict.cause == "none"


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"pattern": "'licence ('"}, "pattern"),
        ({"pattern": None}, "pattern"),
        ({"pattern": r"'\w+ \w+'"}, "anchor"),
        ({"anchor": '"absent"'}, "anchor"),
        ({"example": None}, "example"),
        ({"example": '"a licence"'}, "example"),
        ({"role": None}, "role"),
        ({"role": '"villain"'}, "role"),
        ({"cause": None}, "cause"),
        ({"cause": '"gremlins"'}, "cause"),
        ({"fatal": '"yes"'}, "fatal"),
        ({"advise": '"Call."'}, "advise"),
    ],
    ids=str,
)
def test_a_bad_entry_is_named(changes, said):
    with pytest.raises(ddptrace.Error, match=rf'(?s)site\.toml.*"licence".*{said}'):
        ddptrace.diagnose(write("job.log", DONE), signatures=[site_file(**changes)])


def test_a_site_that_reuses_an_id_is_told_which_file_to_change():
    with pytest.raises(ddptrace.Error, match=r"site\.toml.*gpu-oom"):
        ddptrace.diagnose(write("job.log", DONE), signatures=[site_file(id='"gpu-oom"')])


@pytest.mark.parametrize("content", [None, b"[[signature", b"\xff\xfe", b"[[signatures]]\nid = 'a'"])
def test_a_bad_file_is_named(cli, content):
    if content:
        Path("site.toml").write_bytes(content)
    done = cli("diagnose", write("job.log", DONE), "--signatures", "site.toml")
    assert (done.returncode, "site.toml" in done.err, "Traceback" in done.err) == (2, True, False)


@pytest.mark.parametrize("cause", get_args(Cause))
def test_every_cause_is_explained(cause, capfd):
    assert explain(Namespace(cause=cause)) == 0
    assert "".join(CAUSES[cause].advice.split()) in "".join(capfd.readouterr().out.split())


def test_explain_lists_the_causes_and_refuses_others(cli):
    assert {line.split()[0] for line in cli("explain").out.splitlines()} == set(get_args(Cause))
    done = cli("explain", "gremlins")
    assert (done.returncode, "gpu_oom" in done.err) == (2, True)


def test_ingest_stores_events_and_the_verdict():
    log = write(
        "slurm-4242.out",
        traceback(5, ECC),
        traceback(4, PEER_CLOSED),
        torchrun({4: 1, 5: 1}, host="node-b", base=4),
    )
    store = ddptrace.ingest(log, "store")
    events = store.events.filter(pl.col("role") != "fact").collect()
    assert events.select(
        "job_id", "signature", "role", "cause", "rank", "host", "pid", "file", "line"
    ).rows() == [
        ("4242", "gpu-ecc", "cause", "gpu_fault", 5, "node-b", 105, log, 6),
        ("4242", "gloo-peer-closed", "echo", None, 4, "node-b", 104, log, 12),
    ]
    findings = store.findings.select("kind", "is_verdict", "ranks", "hosts", "file", "line").collect()
    assert findings.rows() == [("gpu_fault", True, [5], ["node-b"], log, 6)]


def test_ingest_stores_the_findings_of_a_finished_job():
    store = ddptrace.ingest(write("job.log", handled(OOM), steps(5), DONE), "store")
    assert store.findings.select("kind", "is_verdict", "line").collect().rows() == [
        ("survived_error", False, 4)
    ]
