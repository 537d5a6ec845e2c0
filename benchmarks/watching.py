"""The collector under 200 jobs and 4,096 ranks that write 50 MB a second."""

from __future__ import annotations

import re
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import closing
from datetime import datetime
from pathlib import Path

from benchmarks import storm_logs
from benchmarks.probes import Scrapes, free_port, usage_of
from benchmarks.workloads import DDPTRACE, THREADS
from ddptrace.collector.by_paths import PathCollector
from ddptrace.collector.settings import Settings
from ddptrace.diagnosis.engine import Engine, Options
from ddptrace.simulate.lines import CALLS_PER_STEP, Job

_RATE = 50e6
_SECONDS = 300
_TICK = 0.5
_FAULTS = 10
# 112 jobs of three hosts and 88 of two.
_JOBS = [Job(5000 + n, tuple(f"gpu-{3 * n + it:04}" for it in range(2 + (n < 112)))) for n in range(200)]


def _write(folder: Path, pid: int, faults: dict[int, tuple[float, int]]) -> Iterator[tuple[float, float]]:
    """A file per host. Yields the collector's usage after each tick."""
    templates = {}
    for job in _JOBS:
        lines = [*job.step(0, datetime.now())]
        for host in job.hosts:
            start = [it for it in job.start(datetime.now()) if it.startswith(host)]
            (folder / f"slurm-{job.id}.{host}.out").write_text("\n".join([*start, ""]))
            own = "".join(f"{it}\n" for it in lines if it.startswith(host))
            templates[job, host] = own.replace("opCount 0 ", "opCount @a ").replace(
                "opCount 1 ", "opCount @b "
            )
    per_tick, began = round(_RATE * _TICK / sum(map(len, templates.values()))), time.monotonic()
    ticks = int(_SECONDS / _TICK)
    failing = {ticks * (n + 1) // (_FAULTS + 1) + n: _JOBS[17 * n] for n in range(_FAULTS)}
    for tick in range(ticks):
        counts = [
            (f"{CALLS_PER_STEP * it:x}", f"{CALLS_PER_STEP * it + 1:x}")
            for it in range(tick * per_tick, (tick + 1) * per_tick)
        ]
        for (job, host), template in templates.items():
            if job.id not in faults:
                with (folder / f"slurm-{job.id}.{host}.out").open("a") as file:
                    file.write("".join(template.replace("@a", a).replace("@b", b) for a, b in counts))
        if job_failing := failing.get(tick):
            lines = [*job_failing.step((tick + 1) * per_tick, datetime.now(), odd=11)]
            for host in job_failing.hosts:
                with (folder / f"slurm-{job_failing.id}.{host}.out").open("a") as file:
                    file.writelines(f"{it}\n" for it in lines if it.startswith(host))
            faults[job_failing.id] = (time.monotonic(), 11)
        time.sleep(max(began + (tick + 1) * _TICK - time.monotonic(), 0))
        yield usage_of(pid)


def serve(folder: Path) -> Iterator[str]:
    scrapes, stop = Scrapes(free_port()), threading.Event()
    (logs := folder / "logs").mkdir()
    options = [f"--store={folder / 'store'}", f"--listen=127.0.0.1:{scrapes.port}", f"--threads={THREADS}"]
    faults: dict[int, tuple[float, int]] = {}
    with subprocess.Popen([DDPTRACE, "serve", logs, *options], stderr=subprocess.DEVNULL) as server:
        try:
            threading.Thread(target=scrapes.keep_on, args=[stop], daemon=True).start()
            began = time.monotonic()
            usage = list(_write(logs, server.pid, faults))
            seconds, last = time.monotonic() - began, scrapes.once()
        finally:
            stop.set()
            server.terminate()
    if {job: rank for job, (_, rank) in scrapes.seen.items()} != {
        job: rank for job, (_, rank) in faults.items()
    }:
        raise SystemExit(f"wrong verdicts: {scrapes.seen}")
    read = float(re.findall(r"^ddptrace_read_bytes_total (\S+)", last, re.MULTILINE)[0])
    peaks = [max(it for _, it in usage[n * len(usage) // 5 : (n + 1) * len(usage) // 5]) for n in range(5)]
    yield f"{usage[-1][0] / seconds:.2f} cores for {read / seconds / 1e6:.1f} MB/s over {seconds:.0f} s"
    yield f"memory by fifths of the run: {', '.join(f'{it:.0f}' for it in peaks)} MB"
    yield f"slowest of {len(scrapes.seconds):,} scrapes: {max(scrapes.seconds) * 1000:.0f} ms"
    yield f"slowest of {len(faults)} mismatches: {max(scrapes.seen[it][0] - faults[it][0] for it in faults):.1f} s"


def one_line(folder: Path) -> Iterator[str]:
    """What the collector spends on one more line after a storm, until it is at rest again."""
    (folder / "logs").mkdir()
    settings, now = Settings([str(folder / "logs")], str(folder / "store")), time.time()
    with closing(PathCollector(Engine(Options(threads=THREADS)), settings, lambda *_: None)) as collector:
        collector.poll(now)
        storm_logs.warnings(folder / "logs", 8192)
        for name, line in {
            "the storm": "",
            "chatter": "cleaning up\n",
            "a late rank's traceback": "".join(storm_logs.traceback(8192, 12, storm_logs.LOST_PEER)),
            "a new error": "ValueError: late\n",
        }.items():
            with (folder / "logs/slurm-4242.out").open("a") as log:
                log.write(line)
            began = time.process_time()
            while collector.poll(now := now + 5).health.bytes_behind:
                pass
            (job,) = [collector.poll(now := now + 5) for _ in range(8)][-1].jobs
            if not (job.verdict and job.verdict.cause == "network_fault"):
                raise SystemExit(f"wrong verdict: {job.verdict}")
            yield f"{name}: {time.process_time() - began:.2f} s of a core"


ALL = [serve, one_line]
