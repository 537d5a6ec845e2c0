"""Whatever senders do, the spool holds each stream's lines once and in order."""

import os
import random
import time
from datetime import timedelta
from pathlib import Path

import pytest

import ddptrace
import logs
from ddptrace import _core
from exports import START, Record, gist, records
from senders import JSON, PROTOBUF, attributes, encoded, request
from torch_logs import steps

AT_ONCE = timedelta(0)
SHARED = Path(__file__).resolve().parents[3] / "shared"
CASES = sorted(it for folder in ("founding", "torch-runs") for it in SHARED.glob(f"corpus/{folder}/*/logs"))


def opened(root="spool", **chosen):
    usual = {
        "most_bytes": 1 << 30,
        "most_streams": 99,
        "keep": timedelta(days=1),
        "grace": timedelta(minutes=5),
    }
    return _core.Spool(Path(root), **{"job_attribute": None} | usual | chosen)


def give(spool, message, kind=PROTOBUF):
    return spool.receive(encoded(message, kind), is_json=kind == JSON, is_gzip=False)


def pieces():
    return sorted(Path("spool").rglob("*.log.*"))


def spooled():
    return [line.split(" ", 3)[3] for path in pieces() for line in path.read_text().splitlines()]


def batches(own, size):
    return [own[at : at + size] for at in range(0, len(own), size)]


@pytest.mark.parametrize("seed", range(12))
def test_retries_reordering_and_crashes_change_nothing(seed):
    chance = random.Random(seed)
    own = records([chance.choice(["", "same", "same", f"line {n}"]) for n in range(200)], START + 1)
    sent = batches(own, chance.randrange(5, 20))
    sent += [*chance.sample(sent, 6), own[30:90]]
    chance.shuffle(sent)
    spool = opened()
    for batch in [it for it in sent if len(it) < 60] + [own[30:90]]:
        assert give(spool, request(batch), chance.choice([JSON, PROTOBUF])) is None
        if chance.random() < 0.3:
            spool.flush(AT_ONCE)
        if chance.random() < 0.15:
            del spool
            spool = opened()
    spool.flush(AT_ONCE)
    assert spooled() == [it.text for it in own]


def test_equal_lines_of_one_second_are_all_kept():
    spool = opened()
    for count in (3, 2, 1, 2):
        give(spool, request([Record(START, "tick")] * count))
        spool.flush(AT_ONCE)
    assert (spooled(), spool.counts()["repeated"]) == (["tick"] * 6, 2)


def test_a_records_number_tells_equal_batches_apart_and_orders_them():
    spool = opened()
    for number, text in ((3, "last"), (1, "tick"), (2, "tick"), (1, "tick")):
        message = request([Record(START, text)])
        message["resourceLogs"][0]["scopeLogs"][0]["logRecords"][0]["attributes"] = attributes(
            {"log.file.record_number": str(number)}
        )
        give(spool, message)
        spool.flush(AT_ONCE)
    assert spooled() == ["tick", "tick", "last"]


@pytest.mark.parametrize("value", [{"arrayValue": {}}, {"kvlistValue": {}}, {"doubleValue": "NaN"}, {}])
def test_any_valid_value_is_accepted(value):
    spool, message = opened(), request([Record(START, 'says "doubleValue": "NaN"')])
    message["resourceLogs"][0]["resource"]["attributes"].append({"key": "odd", "value": value})
    assert give(spool, message, JSON) is None
    spool.flush(AT_ONCE)
    assert spooled() == ['says "doubleValue": "NaN"']


def test_a_crash_in_the_middle_of_a_write_loses_nothing():
    spool, own = opened(), records(steps(30), START + 1)
    give(spool, request(own[:10]))
    spool.flush(AT_ONCE)
    give(spool, request(own[10:]))
    del spool
    with pieces()[0].open("a") as file:
        file.write("".join(f"{it.time()} stdout F {it.text}\n" for it in own[10:20])[:-9])
    with max(Path("spool/.journal").glob("[0-9]*")).open("ab") as journal:
        journal.write(b"\x40" + bytes(30))
    opened()
    assert spooled() == steps(30)


def test_the_spool_has_a_bound_a_retention_and_one_owner():
    spool = opened(most_bytes=9000, most_streams=2)
    with pytest.raises(OSError, match="another collector"):
        opened()
    assert [give(spool, request(records(steps(60), pod=it))) for it in "ab"] == [None, None]
    assert give(spool, request(records(steps(1), pod="c")))[0] == 429
    assert give(spool, request(records(steps(60, 60), START + 10**9, pod="b"))) == (503, "the spool is full")
    spool.flush(AT_ONCE)
    del spool
    os.utime(pieces()[0], (time.time() - 600,) * 2)
    Path("spool/notes.txt").write_text("mine")
    assert (opened().counts()["bytes"] > 0, len(pieces())) == (True, 2)
    assert (opened(most_bytes=1000).counts()["bytes"] > 0, len(pieces())) == (True, 1)
    assert (opened(keep=AT_ONCE).counts()["bytes"], pieces()) == (0, [])
    assert (Path("spool/notes.txt").exists(), Path("spool").stat().st_mode & 0o777) == (True, 0o700)


def test_the_sites_attribute_names_the_job():
    spool = opened(job_attribute="run.id")
    for host in "ab":
        labels = {"run.id": "../7", "host.name": host, "k8s.pod.name": "", "k8s.job.name": "other"}
        give(spool, request(records([f"{host} starts", *steps(3)]), **labels))
    spool.flush(AT_ONCE)
    assert [(it.job_id, len(it.files)) for it in ddptrace.diagnose("spool")] == [("../7", 2)]


@pytest.mark.parametrize("counting", [False, True])
@pytest.mark.parametrize("seed", range(15))
def test_a_gap_is_no_mismatch(seed, counting):
    chance, spool = random.Random(seed), opened()
    lines = logs.job(*[logs.LONG_STEP * 12] * 4, counting=counting)
    for rank in range(4):
        own = records([it for it in lines if logs.envelope(rank) in it], START + 1, pod=f"train-{rank}")
        for batch in batches(own, chance.randrange(2, 9)):
            if batch[0] is own[0] or chance.random() > 0.08:
                give(spool, request(batch))
    spool.flush(AT_ONCE)
    assert [it.verdict.cause for it in ddptrace.diagnose("spool")] == ["none"]


@pytest.mark.parametrize(("size", "is_numbered"), [(50, False), (1, True)])
def test_a_skipped_call_is_a_mismatch_where_no_batch_can_be_missing(size, is_numbered):
    spool, whole = opened(), logs.LONG_STEP * 12
    lines = logs.job(whole, whole, whole, whole[:-4] + whole[-3:])
    for batch in batches([*enumerate(records(lines, START + 1), 1)], size):
        message = request([it for _, it in batch])
        if is_numbered:
            (record,) = message["resourceLogs"][0]["scopeLogs"][0]["logRecords"]
            record["attributes"] = attributes({"log.file.record_number": str(batch[0][0])})
        give(spool, message)
    spool.flush(AT_ONCE)
    assert gist(*ddptrace.diagnose("spool"))[1:3] == ("collective_mismatch", {3})


@pytest.mark.skipif(not CASES, reason="the corpus is not at ../shared")
@pytest.mark.slow
def test_real_runs_give_their_clean_verdicts():
    chance, wrong = random.Random(1), {}
    for number, case in enumerate(CASES):
        spool, sent = opened(f"spool-{number}"), []
        files = [it for it in case.rglob("*.*") if it.is_file()]
        for path in files:
            lines = path.read_bytes().decode().removesuffix("\n").split("\n")
            sent += batches(
                records(lines, START + 1, file=f"/{path.relative_to(case)}" * (len(files) > 1)), 7
            )
        for batch in chance.sample(sent * 2, 2 * len(sent)):
            give(spool, request(batch))
        spool.flush(AT_ONCE)
        clean, found = ([*map(gist, ddptrace.diagnose(it, job="case"))] for it in (case, f"spool-{number}"))
        if found != clean:
            wrong[case.parent.name] = (found, clean)
    assert wrong == {}
