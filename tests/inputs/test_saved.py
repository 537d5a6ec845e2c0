"""A log that was saved, pasted or shipped in some other way gives the verdict of the clean one."""

import json
import os
import textwrap
from pathlib import Path

import pytest

import ddptrace
from logs import left_loop, write
from saved import COMPRESSIONS, TEXTS, essence, shipped
from torch_logs import ECC, OOM, PEER_CLOSED, info, prefixed, steps, timeout, timeouts, torchrun, traceback

JOBS = {
    "a mismatch": (left_loop(), "collective_mismatch", [1]),
    "a crash among echoes": (
        [*steps(9), *traceback(0, PEER_CLOSED), *traceback(2), *torchrun({0: 1, 2: 1})],
        "application_error",
        [2],
    ),
    "an absent rank, under srun": (
        prefixed(" 0: ", [*timeouts([0, 1, 3]), *torchrun({0: -6, 1: -6, 3: -6}, stopped=[2])]),
        "rank_absent",
        [2],
    ),
    "a fault under pdsh": (prefixed("node-7: ", traceback(5, ECC)), "gpu_fault", [5]),
    "wrapped lines": (textwrap.wrap(timeout(3)[0], 80), "collective_timeout", []),
    "a healthy job": ([info("node-a", "Using network IB"), *steps(30)], "none", []),
}


def diagnose(data, name="job.log"):
    Path(name).write_bytes(data)
    (report,) = ddptrace.diagnose(name)
    return report


def text(lines):
    return "".join(f"{line}\n" for line in lines).encode()


@pytest.mark.parametrize("kind", JOBS)
def test_every_form_gives_the_clean_verdict(kind):
    lines, cause, ranks = JOBS[kind]
    clean = diagnose(text(lines))
    assert (clean.verdict.cause, [it.rank for it in clean.verdict.culprits]) == (cause, ranks)
    forms = TEXTS | COMPRESSIONS | {"utf-16 in xz": lambda it: COMPRESSIONS["xz"](TEXTS["utf-16"](it))}
    found = {name: essence(diagnose(save(text(lines)))) for name, save in forms.items()}
    expected = dict.fromkeys(forms, essence(clean))
    # A hole may hide calls, so nothing after it has a known position.
    assert found.pop("nul runs")[:-1] == expected.pop("nul runs")[:-1]
    assert found == expected


@pytest.mark.parametrize("form", ["utf-16", "cr", "vector", "xz"])
def test_lines_keep_their_numbers_and_their_text(form):
    lines = JOBS["a mismatch"][0]
    evidence = diagnose((TEXTS | COMPRESSIONS)[form](text(lines))).verdict.evidence[0]
    assert (evidence.line, evidence.text) == (77, lines[76])


@pytest.mark.parametrize("bar", ["\r{}%|##  | 3/9 [00:01<00:09, 2it/s]", "step {} loss 0.5\r"])
def test_a_progress_bar_is_one_line_however_long(bar):
    lines = ["".join(map(bar.format, range(9000))), *traceback(1)]
    assert diagnose(text(lines)).verdict.evidence[0].line == len(lines)


@pytest.mark.parametrize("form", ["byte-order mark", "utf-16", "quoted", "fluent bit", "xz", "bz2"])
def test_the_collector_reads_it_too(live, form):
    live.poll()
    live.write("job.log", (TEXTS | COMPRESSIONS)[form](text(JOBS["a crash among echoes"][0])))
    assert live.poll().labels("job_verdict", "cause", "rank") == [("application_error", "2")]


@pytest.mark.parametrize(
    ("writer", "host"),
    [(lambda name: {"kubernetes": {"pod_name": name}}, "train-1"), (lambda name: {"host": name}, None)],
)
def test_an_export_keeps_its_writers_apart(writer, host):
    own = {"train-0": traceback(None, PEER_CLOSED), "train-1": traceback(None, ECC)}
    records = [{"message": lines[n], **writer(name)} for n in range(6) for name, lines in own.items()]
    verdict = diagnose(text(map(json.dumps, records))).verdict
    assert (verdict.cause, verdict.exclude_addresses) == ("gpu_fault", (host,) * bool(host))
    assert verdict.evidence[0].line == 12


def test_a_record_may_hold_a_whole_traceback_or_a_piece_of_a_line():
    whole = {"log": "\n".join(traceback(4)), "logtag": "F"}
    assert diagnose(text([json.dumps(whole)])).verdict.explanation[0].endswith("train.py:41 in main.")
    pieces = [{"log": f"[rank4]: {OOM[:9]}", "logtag": "P"}, {"log": OOM[9:], "logtag": "F"}]
    assert diagnose(text(map(json.dumps, pieces))).verdict.culprits == (ddptrace.Culprit(4),)


def test_a_pod_may_call_itself_by_its_nodes_name():
    lines = [*traceback(None, OOM), *torchrun({1: 1}, stopped=[0])]
    export = shipped(lambda line, _: {"pod": "train-0", "message": line})(text(lines))
    assert essence(diagnose(export)) == essence(diagnose(text(lines)))


def test_utf_16_without_a_mark_is_refused():
    with pytest.raises(ddptrace.Error, match="byte-order mark"):
        diagnose(text(traceback(1)).decode().encode("utf-16-le"))


@pytest.mark.parametrize(
    "opening",
    [
        ["devices:", "", "    gpu0: [0, 1]", "    0: cat", "    2026-01-05 10:00:00 start"],
        ["How do I sort a list?", "```python", "sorted(x)", "```"],
        ["Starting my job", "> initializing torch distributed ..."],
        ["```", "ValueError: a sample", "```", *steps(70)],
        [
            "{",
            '  "lr": 0.1',
            "}",
            *(json.dumps({"level": "info", "msg": "up", "time": -n}) for n in range(3)),
        ],
        [json.dumps({"level": "info", "msg": "up", "time": -n}) for n in range(20)],
        [
            it
            for name in ("setting up", "loading", "training")
            for it in (f"2026-01-05 10:00:00 {name}", "=" * 80)
        ],
    ],
)
def test_ordinary_output_is_no_paste_or_export(opening):
    killed = "mpirun noticed that process rank 2 with PID 7 on node node-b exited on signal 9 (Killed)."
    verdict = diagnose(text([*opening, *steps(3), killed])).verdict
    assert (verdict.cause, verdict.culprits) == ("process_killed", (ddptrace.Culprit(2, "node-b", 7),))


def test_an_export_with_levels_is_still_an_export():
    lines = JOBS["a crash among echoes"][0]
    export = shipped(lambda line, _: {"level": "error", "message": line})(text(lines))
    assert essence(diagnose(export)) == essence(diagnose(text(lines)))


@pytest.mark.parametrize("indent", [None, 2])
def test_an_export_may_be_one_array(indent):
    records = [{"timestamp": n, "message": line} for n, line in enumerate(traceback(1))]
    assert essence(diagnose(json.dumps(records, indent=indent).encode())) == essence(
        diagnose(text(traceback(1)))
    )


@pytest.mark.parametrize("data", [f"[rank3]: {OOM}", json.dumps({"log": f"[rank3]: {OOM}\n"})])
def test_the_collector_does_not_wait_for_a_last_newline(live, data):
    live.poll()
    live.write("job.log", data.encode())
    assert live.poll().labels("job_verdict", "cause", "rank") == [("gpu_oom", "3")]


def test_a_programs_own_json_is_no_export():
    record = {"level": "WARNING", "message": "retrying\n" + "\n".join(traceback(None))}
    assert diagnose(text([json.dumps(record)])).verdict.cause == "none"


def test_odd_names_in_a_c_locale(cli):
    name = write("мои логи/訓練 [1].log", traceback(0, "ValueError: 批次为空"))
    plain = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    done = cli("ingest", name, "--store=хранилище", "--html=отчёт.html", "--format", "json", env=plain)
    assert (done.returncode, done.jobs[0]["files"]) == (0, [name])
    assert "批次为空" in Path("отчёт.html").read_text(encoding="utf-8")
    for command in (["show", "訓練 [1]", "--store=хранилище"], ["diagnose", "мои логи", "--only=訓練 [1]"]):
        assert "ValueError: ????" in cli(*command, env=plain).out
