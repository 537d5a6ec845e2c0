"""Mutates without coverage, through the whole product. Anything but a result or a `ddptrace.Error` is a finding."""

from __future__ import annotations

import re
import shutil
import time
import traceback
import warnings
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from random import Random

import ddptrace
from ddptrace.collector.by_paths import PathCollector
from ddptrace.collector.settings import Settings
from ddptrace.diagnosis.engine import Engine, Options
from ddptrace.metrics.exposition import Exposition
from ddptrace.report import html, markdown, text
from ddptrace.report.terminal import Screen
from fuzz import seeds

Trial = Callable[[Random, Path], None]

_SLOW_SECONDS = 10
_NUMBERS = [
    b"0",
    b"-1",
    b"1",
    b"999999",
    b"2000000000",
    b"4294967296",
    b"18446744073709551615",
    b"9" * 5000,
    b"",
]
_WORDS = [
    b"\x1b]0;x\x07",
    b"\xff",
    b"\0",
    b'"',
    b"\\",
    b"\r",
    b"\n",
    "٣²".encode(),
    b"{}",
    b"[",
    b"null",
    b"../",
]


def mutated(random: Random, data: bytes, *, keeps_length: bool = False) -> bytes:
    for _ in range(random.choice([1, 1, 2, 5])):
        start = random.randrange(len(data) + 1)
        number = re.compile(rb"\d+").search(data, start)
        if number and random.random() < 0.5:
            (start, end), new = number.span(), random.choice(_NUMBERS)
        else:
            other = random.randrange(len(data) + 1)
            new = random.choice([random.choice(_WORDS), random.randbytes(1), data[other : other + 80], b""])
            end = start + random.choice([0, 1, 20])
        data = (
            data[:start] + new[: len(data) - start] + data[start + len(new) :]
            if keeps_length
            else data[:start] + new + data[end:]
        )
    return data


def _verdicts(folder: Path) -> Trial:
    """Logs and dumps, to the store and to every kind of report. Each folder in `corpus` is a further job to vary."""
    logs, dumps = list(seeds.logs()), list(seeds.dumps())
    jobs = [
        {it.name: it.read_bytes() for it in job.rglob("*") if it.is_file()} for job in folder.glob("corpus/*")
    ]

    def trial(random: Random, scratch: Path) -> None:
        own = {"job.out": random.choice(logs[:3]), "job.err": b"".join(random.sample(logs[3:], 2))}
        own |= {f"nccl_trace_rank_{rank}": random.choice(dumps) for rank in range(random.choice([0, 0, 3]))}
        for name, data in (random.choice(jobs) if jobs and random.random() < 0.8 else own).items():
            (scratch / name).write_bytes(mutated(random, data))
        reports = ddptrace.diagnose(scratch, job="job", threads=1)
        if random.random() < 0.2:
            reports = [ddptrace.ingest(scratch, scratch / ".store", job="job", threads=1).report("job")]
        html.page(reports[0])
        shown = text.job(reports[0], Screen()) + markdown.render(reports)
        assert not re.search("[\0-\x09\x0b-\x1f\x7f-\x9f]", shown), "a control character got through"

    return trial


def _checkpoint(folder: Path) -> Trial:
    """The collector's database, damaged anywhere. It must be refused, or give the counts of a sound one."""
    engine, logs = Engine(Options(threads=1)), folder / "logs"
    for name in ("logs", "store", "sound"):
        shutil.rmtree(folder / name, ignore_errors=True)
    logs.mkdir()
    for number, log in enumerate(list(seeds.logs())[:4]):
        (logs / f"slurm-{number + 100}.out").write_bytes(log)
    now = time.time()

    def counts(state: Path, *times: float) -> object:
        settings = Settings([str(logs)], str(folder / "store"), state)
        with closing(PathCollector(engine, settings, lambda *_: None)) as collector:
            status = [collector.poll(now + seconds) for seconds in times][-1]
        Exposition().render(status)
        return [status.counters.values.get(name) for name in ("incidents", "collectives")]

    expected = counts(folder / "sound", *range(0, 300, 30))
    sound = (folder / "sound/checkpoint.sqlite").read_bytes()

    def trial(random: Random, scratch: Path) -> None:
        # Most of the file is scans, which have a target of their own.
        start = (
            random.choice([0, *(it.start() for it in re.finditer(rb'\{"id"|counters', sound))]) // 4096 * 4096
        )
        end = random.choice([start + 4096, len(sound)])
        (scratch / "checkpoint.sqlite").write_bytes(
            sound[:start] + mutated(random, sound[start:end], keeps_length=True) + sound[end:]
        )
        shutil.copy(scratch / "checkpoint.sqlite", scratch / "as-given.sqlite")
        assert counts(scratch, 300, 330, 400) == expected

    return trial


TARGETS = {"verdicts": _verdicts, "checkpoint": _checkpoint}


def run(name: str, seconds: int, folder: Path) -> bool:
    """The input of the first failure at each place is left in `folder`."""
    warnings.simplefilter("ignore", ddptrace.InputWarning)
    trial, deadline, places, count = TARGETS[name](folder), time.monotonic() + seconds, set(), 0
    while (began := time.monotonic()) < deadline:
        seed, scratch, count = time.time_ns(), folder / "scratch", count + 1
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir()
        try:
            with suppress(ddptrace.Error):
                trial(Random(seed), scratch)
            assert time.monotonic() - began < _SLOW_SECONDS, "too slow"
        except Exception as error:
            if (place := traceback.format_tb(error.__traceback__)[-1]) not in places:
                places.add(place)
                print(
                    f"{scratch.rename(folder / f'finding-{seed}')}:\n{traceback.format_exc(-4)}", flush=True
                )
    print(f"{name}: {count:,} runs, {len(places)} findings")
    return not places
