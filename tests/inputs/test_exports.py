"""What log stores export gives the verdict of the log itself."""

import gzip
import json
import threading
import warnings
from pathlib import Path

import pytest

import ddptrace
import logs
from exports import BARE, FORMS, LABELLED, START, Record, gist, merged, records
from torch_logs import BUG, OOM, PEER_CLOSED, steps, traceback

SHARED = Path(__file__).resolve().parents[3] / "shared"
CASES = sorted(it for folder in ("founding", "torch-runs") for it in SHARED.glob(f"corpus/{folder}/*/logs"))
CRASH = [*steps(8), *traceback(1), *traceback(0, PEER_CLOSED)]


def export(form, own, name="export"):
    Path(name).write_text(FORMS[form](own), newline="")
    return name


def exported_lines(name):
    return Path(name).read_bytes().decode().split("\n")


@pytest.mark.parametrize("form", FORMS)
def test_a_crash_is_found_and_cited_in_the_export(form):
    (report,) = ddptrace.diagnose(export(form, records(CRASH)))
    (cited,) = [it for it in report.verdict.evidence if BUG in it.text]
    assert (gist(report), report.progress.reached_step) == (("failed", "application_error", {1}, 0), 7)
    assert (cited.path, report.files) == ("export", ("export",))
    assert BUG in exported_lines("export")[cited.line - 1]


@pytest.mark.parametrize("form", FORMS)
def test_a_mismatch_survives_equal_times(form):
    lines = logs.job(*[logs.STEP * 9] * 3, [*logs.STEP * 8, logs.B], counting=True)
    (clean,) = ddptrace.diagnose(logs.write("clean.log", lines))
    assert clean.verdict.cause == "collective_mismatch"
    assert [*map(gist, ddptrace.diagnose(export(form, records(lines))))] == [gist(clean)]


@pytest.mark.parametrize("form", LABELLED)
def test_one_export_holds_many_jobs(form):
    own = merged(
        records([*steps(8), *traceback(0, PEER_CLOSED)], pod="llm-master-0"),
        records(traceback(1, OOM), pod="llm-worker-0"),
        records(steps(9), pod="vit-0-bcdfg"),
    )
    reports = {it.job_id: it.verdict for it in ddptrace.diagnose(export(form, own))}
    assert {name: it.cause for name, it in reports.items()} == {"llm": "gpu_oom", "vit": "none"}
    assert [(it.rank, it.host) for it in reports["llm"].culprits] == [(1, "llm-worker-0")]


def test_the_files_in_an_export_are_grouped_by_their_names():
    own = merged(
        records(CRASH, file="/logs/slurm-4242.err"),
        records(steps(3), file="/logs/slurm-4242.out"),
        records(steps(3), file="/logs/slurm-4243.out"),
    )
    found = ddptrace.diagnose(export("loki", own))
    assert {it.job_id: it.verdict.cause for it in found} == {"4242": "application_error", "4243": "none"}


def test_a_record_of_several_lines_keeps_its_order():
    own = [*records(steps(8)), Record(START + 10**9, "\n".join(traceback(1)))]
    for form in ("insights", "grafana-txt", "gcloud"):
        (report,) = ddptrace.diagnose(export(form, own))
        assert (
            report.verdict.cause,
            BUG in exported_lines("export")[report.verdict.evidence[0].line - 1],
        ) == (
            "application_error",
            True,
        )


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (FORMS["loki"](records(steps(100))), "as many records as a usual limit"),
        (FORMS["logcli"](records(steps(30))), "as many records as a usual limit"),
        (
            FORMS["elasticsearch"](records(steps(10))).replace('"value": 10', '"value": 900'),
            "has more records",
        ),
        (
            FORMS["cloudwatch"](records(steps(9))).replace('"searchedLogStreams": []', '"nextToken": "a"'),
            "has more",
        ),
        (FORMS["gcloud"](records(steps(9)))[:-99], "ends early"),
    ],
    ids=["loki", "logcli", "elasticsearch", "cloudwatch", "torn"],
)
def test_an_export_that_was_cut_says_so(text, words):
    Path("cut").write_text(text)
    with pytest.warns(ddptrace.InputWarning, match=f"^cut: .*{words}"):
        assert len(ddptrace.diagnose("cut")) == 1


@pytest.mark.parametrize(
    "text",
    [
        "[]",
        '{"status":"success","data":{"resultType":"streams","result":[]}}',
        '{\n  "events": [],\n  "nextForwardToken": "f/1"\n}\n',
        '{"error": "too many outstanding requests"}',
        json.dumps([{"when": n, "what": "hello"} for n in range(500)]),
        "@timestamp,@message\n",
        '{"message":"parse error at line 1","traceID":"abc"}',
        json.dumps({"items": [{"kind": "Event", "message": "Started container"}] * 5}, indent=2),
    ],
    ids=range(8),
)
def test_an_export_with_no_log_is_refused(cli, text):
    Path("empty").write_text(text)
    done = cli("diagnose", "empty")
    assert (done.returncode, done.out, done.err.startswith("ddptrace: error: empty: ")) == (2, "", True)


@pytest.mark.parametrize("header", ["time,step,loss,message", "time,a,b,message"])
def test_a_crash_below_a_table_is_found(header):
    rows = [f"2026-01-05 10:00:{n:02},{n},0.5,fine" for n in range(50)]
    assert ddptrace.diagnose(logs.write("job.log", header, rows, traceback(1)))[0].state == "failed"


def test_a_record_that_never_ends_is_refused(cli):
    Path("huge").write_text(FORMS["insights"](records(steps(5))) + '1,"' + "x" * (17 << 20))
    assert "past the limit of 16 MiB for a record" in cli("diagnose", "huge").err


def test_an_export_is_stored_once_and_can_be_shared(cli):
    text = FORMS["gcloud"](merged(records(CRASH), records(steps(4), pod="other-0")))
    Path("export.json.gz").write_bytes(gzip.compress(text.encode()))
    for options in ({}, {}, {"force": True}):
        store = ddptrace.ingest("export.json.gz", "store", **options)
    jobs = store.jobs.select("job_id", "attempt", "cause").sort("job_id").collect().rows()
    assert jobs == [("other", 0, "none"), ("train", 0, "application_error")]
    assert cli("diagnose", "-", "--only=train", "--html=page.html", stdin=text.encode()).returncode == 1
    assert cli("bundle", export("loki", records(CRASH)), "--output=bundle.zip").returncode == 0


@pytest.mark.parametrize("form", ["loki", "insights", "raw-reversed", "shipper-jsonl"])
def test_the_collector_stores_an_export(live, form):
    live.poll()
    live.write("export.log", FORMS[form](records(CRASH)).encode())
    live.wait()
    live.settle()
    live.wait()
    assert ddptrace.open("store").jobs.collect()["cause"].to_list() == ["application_error"]


@pytest.mark.parametrize("is_killed", [False, True])
def test_a_shippers_file_is_stored_as_its_jobs_and_only_once(live, is_killed):
    live.poll()
    if is_killed:
        # The batch engine never gets to it.
        live.collector._sync._worker.submit(threading.Event().wait, 2)
    live.write(
        "all.log", FORMS["shipper-jsonl"](merged(records(CRASH), records(steps(4), pod="other-0"))).encode()
    )
    assert live.settle()("incidents_total") == 1
    if is_killed:
        live.kill()
    assert live.settle()("incidents_total") == 1
    live.wait()
    for store in (lambda: ddptrace.open("store"), lambda: ddptrace.ingest("logs", "store")):
        jobs = store().jobs.select("job_id", "attempt", "cause").sort("job_id").collect().rows()
        assert jobs == [("other", 0, "none"), ("train", 0, "application_error")]


@pytest.mark.skipif(not CASES, reason="the corpus is not at ../shared")
@pytest.mark.slow
@pytest.mark.parametrize("form", FORMS)
def test_real_runs_give_their_clean_verdicts(form):
    wrong = {}
    for case in CASES:
        folder = Path(case.parent.name)
        folder.mkdir(exist_ok=True)
        files = {
            it: it.read_bytes().decode().removesuffix("\n").split("\n")
            for it in case.rglob("*.*")
            if it.is_file()
        }
        if form in BARE or len(files) == 1:
            for path, lines in files.items():
                (folder / path.relative_to(case)).parent.mkdir(parents=True, exist_ok=True)
                export(form, records(lines), folder / path.relative_to(case))
        else:
            own = [records(lines, file=f"/{path.relative_to(case)}") for path, lines in files.items()]
            export(form, merged(*own), folder / "export")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            clean, found = ([*map(gist, ddptrace.diagnose(it, job="case"))] for it in (case, folder))
        if found != clean:
            wrong[folder.name] = (found, clean)
    assert wrong == {}
