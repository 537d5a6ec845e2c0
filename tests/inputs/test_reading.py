"""However a log is saved or delivered, it gives the result of a clean one."""

import gzip
import os
from pathlib import Path

import pytest

import ddptrace
from ddptrace.simulate import simulate
from logs import STEP, A, diagnose, job, record, write

LINES = job(STEP * 6, [*STEP * 4, ("AllGather", 1)], STEP * 6)
RECORDS = 49


def joined(lines, end=b"\n"):
    return b"".join(line.encode() + end for line in lines)


VARIANTS = {
    "crlf": joined(LINES, b"\r\n"),
    "no final newline": joined(LINES)[:-1],
    "invalid utf-8": b"".join(b"\xff\xfe " + line.encode() + b"\n" for line in LINES),
    "colours": joined(f"\x1b[32m{line}\x1b[0m" for line in LINES),
    "progress bars": joined(f"\r{n}%|██| 1/9 [00:01<00:09, 2it/s]{line}" for n, line in enumerate(LINES)),
    "glued to words": joined(f"{'loss' * (n % 5 == 4)}{line}" for n, line in enumerate(LINES)),
    "several to a line": joined(LINES[:3]) + joined(LINES[3:], b""),
    "lost envelopes": joined(line.split("INFO ")[1] if n % 7 == 6 else line for n, line in enumerate(LINES)),
    "a hole at the start": b"\0" * 10_000 + joined(LINES),
    "an endless line": b"x" * 3_000_000 + b"\n" + joined(LINES),
    "rccl": joined(
        line.replace(" count", " acc (nil) count") + " task 0 globalrank 0" * ("opC" in line)
        for line in LINES
    ),
    "gzip in two members": gzip.compress(joined(LINES[:9])) + gzip.compress(joined(LINES[9:])),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_variants_give_the_clean_result(variant):
    Path("job.log").write_bytes(VARIANTS[variant])
    (report,) = ddptrace.diagnose("job.log")
    assert (report.collectives, report.coverage) == (RECORDS, ddptrace.Coverage(3, 3, torn_lines=0))
    assert report.verdict.culprits == (ddptrace.Culprit(1, "node-a", 101, 1),)
    assert report.verdict.collective.position == 12


def test_torn_records_are_counted_and_call_lines_are_not():
    whole = record(0, *A)
    report = diagnose(
        whole, whole[:60], whole[100:], "node-a:100:100 NCCL CALL ncclAllReduce(7f,7f,1000,7,0,0,0x55,0x56)"
    )
    assert (report.collectives, report.coverage.torn_lines) == (1, 2)


@pytest.mark.parametrize("compression", ["gzip", "zstd"])
def test_compression_is_known_by_content_and_keeps_exact_evidence(compression):
    plain = simulate("plain", fault="op", layout="single", size="3MB")
    Path(
        simulate("packed", fault="op", layout="single", size="3MB", compression=compression).files[0]
    ).rename("data")
    evidence = ddptrace.diagnose("data")[0].verdict.evidence
    lines = Path(plain.files[0]).read_text().split("\n")
    assert [it.text for it in evidence] == [lines[it.line - 1] for it in evidence] != []
    assert [it.text for it in ddptrace.diagnose("plain")[0].verdict.evidence] == [it.text for it in evidence]


@pytest.mark.parametrize("compression", ["gzip", "zstd"])
def test_a_truncated_archive_is_read_as_far_as_it_goes(cli, compression):
    truth = simulate("logs", layout="single", size="3MB", compression=compression)
    os.truncate(truth.files[0], Path(truth.files[0]).stat().st_size // 2)
    done = cli("diagnose", "logs", "--format", "json")
    assert done.returncode == 0
    assert (
        done.err
        == f"ddptrace: warning: {truth.files[0]}: the {compression} data ends early; read as far as it goes\n"
    )
    assert truth.collectives / 3 < done.jobs[0]["collectives"] < truth.collectives


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_standard_input(cli, pack):
    (found,) = cli("diagnose", "-", "--format", "json", stdin=pack(joined(LINES))).jobs
    evidence = found["verdict"]["evidence"][0]
    assert (evidence["file"], evidence["line"]) == ("-", 41)
    assert evidence["text"] == LINES[40]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file or directory"),
        (bytes(range(256)) * 20, "a binary file, not a log"),
        (b"\x1f\x8b" + b"garbage" * 99, "corrupt gzip data"),
        (b"\x28\xb5\x2f\xfd" + b"\xff" * 99, "corrupt zstd data"),
    ],
)
def test_a_bad_file_is_named_and_the_rest_is_reported(cli, content, cause):
    if content:
        Path("bad").write_bytes(content)
    done = cli("diagnose", "bad", write("good.log", LINES))
    assert done.returncode == 2
    assert done.err.startswith(f"ddptrace: error: bad: {cause}")
    assert done.err.count("\n") == 1
    assert "Rank 1 called AllGather" in done.out


def test_the_api_warns_of_a_bad_file_and_raises_if_there_is_no_other():
    with pytest.warns(ddptrace.InputWarning, match="missing: No such file"):
        assert len(ddptrace.diagnose(["missing", write("good.log", LINES)])) == 1
    with pytest.raises(ddptrace.Error, match="missing: No such file"):
        ddptrace.diagnose("missing")


def test_folders_patterns_and_repeats_name_the_same_files():
    files = tuple(simulate("logs/deep").files)
    for paths in (["logs"], ["logs/*/*.out"], ["logs/**"], [*reversed(files), *files, "logs"]):
        assert [report.files for report in ddptrace.diagnose(paths)] == [files]


def test_a_folder_yields_only_its_own_regular_files(cli):
    write("logs/job.log", LINES)
    os.mkfifo("logs/pipe.log")
    Path("logs/outside.log").symlink_to(Path(write("secret.log", "x")).absolute())
    Path("logs/loop").symlink_to("loop")
    Path("logs/weights.bin").write_bytes(bytes(range(256)) * 20)
    done = cli("diagnose", "logs", "--format", "json")
    assert (done.returncode, [it["files"] for it in done.jobs]) == (1, [["logs/job.log"]])
    note, warning = done.err.splitlines()
    assert note == "ddptrace: note: logs/weights.bin: binary, not a log; skipped"
    assert warning.startswith("ddptrace: warning: logs/outside.log: not read")


def test_a_name_need_not_be_unicode(cli):
    write(os.fsdecode(b"logs/caf\xe9 1.log"), LINES)
    assert cli("ingest", "logs", "--format", "json").jobs[0]["files"] == ["logs/caf\\xe9 1.log"]
