"""The floor on the labelled logs, which are kept outside the repository."""

import subprocess
import sys
import time
from contextlib import closing
from functools import partial
from pathlib import Path
from unittest.mock import patch

import pytest

from conftest import COMMAND
from ddptrace import _core
from ddptrace.collector.by_paths import PathCollector
from ddptrace.collector.settings import Settings
from ddptrace.diagnosis import engine
from ddptrace.diagnosis.reports import diagnose
from ddptrace.inputs import search
from ddptrace.jobs import attempts
from ddptrace.wording.messages import Messages

SHARED = Path(__file__).resolve().parents[3] / "shared"
needs_corpus = pytest.mark.skipif(
    not (SHARED / "bin/score").exists(), reason="the corpus is not at ../shared"
)

each_folder = pytest.mark.parametrize(
    "folder", sorted(it.name for it in SHARED.glob("corpus/*") if it.is_dir()) or ["none"]
)


@needs_corpus
@pytest.mark.parametrize(
    ("folders", "floor"),
    [
        (["founding", "simulated", "small-core", "small-wide", "small-fresh", "upstream-formats"], 1),
        (["progress", "small-time", "slurm-runs", "late-ranks"], 1),
        (["reports-wide"], 0.95),
        (["torch-runs", "public-logs", "reports", "flight-recorder"], 0.95),
        (["nccl-host-code"], 0.98),
    ],
)
@pytest.mark.slow
def test_the_score(folders, floor):
    paths = [SHARED / "corpus" / folder for folder in folders]
    score = [sys.executable, SHARED / "bin/score", "--ddptrace", COMMAND, "--min", str(floor), *paths]
    done = subprocess.run(score, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def answers(folder, *, threads=2, **manner):
    """Each case's report, and all its events."""
    found = {}
    with patch.object(_core, "Scan", partial(_core.Scan, **manner)):
        own = engine.Engine(engine.Options(job="case", threads=threads))
        for logs in sorted((SHARED / "corpus" / folder).glob("*/logs")):
            scan = own.scan(search.find([logs], Messages(), siblings=True), Messages())
            reports = [diagnose(scan, it, own.zone).report for it in own.jobs(scan.sources, Messages())]
            events = [it for source in scan.sources for it in (*source.events, *source.errors)]
            found[logs.parent.name] = (
                reports,
                [(it.signature.id, it.line, it.count, it.fields) for it in events],
            )
    return found


@needs_corpus
@pytest.mark.slow
@each_folder
def test_no_way_of_reading_changes_an_answer(folder):
    expected = answers(folder)
    for manner in ({"threads": 1}, {"chunk_size": 4096}, {"is_plain": True}):
        found = answers(folder, **manner)
        assert [name for name in expected if found[name] != expected[name]] == [], manner
    with patch.object(attempts, "STORM", 0):
        folded = answers(folder)

    def blame(reports):
        return [
            (it.state, it.verdict.cause, it.verdict.confidence, set(it.verdict.culprits)) for it in reports
        ]

    assert {name: blame(it[0]) for name, it in folded.items()} == {
        name: blame(it[0]) for name, it in expected.items()
    }


@needs_corpus
@pytest.mark.slow
@each_folder
def test_the_collector_agrees(folder):
    def gist(reports):
        return {it.job_key: (it.state, it.verdict.cause, set(it.verdict.culprits)) for it in reports}

    for number, logs in enumerate(sorted((SHARED / "corpus" / folder).glob("*/logs"))):
        options, settings = (
            engine.Options(job="case"),
            Settings([str(logs)], "store", Path(str(number)), forget_after=1e12),
        )
        with closing(PathCollector(engine.Engine(options), settings, lambda *_: None)) as collector:
            collector._read(time.time())
            collector._judge(time.time())
            found = [it.report for it in collector._jobs()]
        assert gist(found) == gist(engine.run([logs], options, Messages())), logs
