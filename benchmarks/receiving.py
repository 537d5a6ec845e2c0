"""The collector under 100 jobs and 200 pods that send over 200,000 records a second over OTLP, on the same cores."""

from __future__ import annotations

import gzip
import re
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import closing
from datetime import datetime
from http.client import HTTPConnection
from pathlib import Path

from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest

from benchmarks.probes import Scrapes, free_port, usage_of
from benchmarks.workloads import DDPTRACE, THREADS
from ddptrace.simulate.lines import CALLS_PER_STEP, Job

_RATE = 210_000
_SECONDS = 60
_ODD_RANK = 11
_JOBS = [Job(5000 + n, (f"train{n}-0", f"train{n}-1")) for n in range(100)]
_FAILING = {10 * (n + 1): _JOBS[17 * n] for n in range(5)}
_HEADERS = {"Content-Type": "application/x-protobuf", "Content-Encoding": "gzip"}


def _request(job: Job, lines: list[str], nanos: int) -> bytes:
    request = ExportLogsServiceRequest()
    for host in job.hosts:
        resource = request.resource_logs.add()
        labels = {"k8s.namespace.name": "ml", "k8s.pod.name": host, "k8s.job.name": str(job.id)}
        for key, value in labels.items():
            resource.resource.attributes.add(key=key).value.string_value = value
        add = resource.scope_logs.add().log_records.add
        for number, line in enumerate(it for it in lines if it.startswith(host)):
            record = add(time_unix_nano=nanos + number, observed_time_unix_nano=nanos)
            record.body.string_value = line
            record.attributes.add(key="log.iostream").value.string_value = "stdout"
    return gzip.compress(request.SerializeToString(), 1)


def _requests(second: int, start: int) -> Iterator[tuple[Job, bytes]]:
    """One for each job. A job that has failed sends no more, so the others send that much more from the start."""
    now = datetime.now()
    steps = -(-_RATE // ((len(_JOBS) - len(_FAILING)) * len([*_JOBS[0].step(0, now)])))
    for job in (it for it in _JOBS if it not in [own for at, own in _FAILING.items() if at < second]):
        template = (
            "\n".join(job.step(0, now))
            .replace("opCount 0 ", "opCount @a ")
            .replace("opCount 1 ", "opCount @b ")
        )
        counts = range(second * steps * CALLS_PER_STEP, (second + 1) * steps * CALLS_PER_STEP, CALLS_PER_STEP)
        lines = [] if second else [*job.start(now)]
        lines += [
            it
            for n in counts
            for it in template.replace("@a", f"{n:x}").replace("@b", f"{n + 1:x}").split("\n")
        ]
        if _FAILING.get(second) is job:
            lines += job.step((second + 1) * steps, now, odd=_ODD_RANK)
        yield job, _request(job, lines, start + second * 10**9)


def _send(
    port: int, pid: int, seconds: list[list[tuple[Job, bytes]]], faults: dict[int, float]
) -> Iterator[float]:
    """Yields the collector's memory after each request."""
    began = time.monotonic()
    with closing(HTTPConnection("127.0.0.1", port)) as connection:
        for second, own in enumerate(seconds):
            for number, (job, body) in enumerate(own):
                time.sleep(max(began + second + number / len(own) - time.monotonic(), 0))
                connection.request("POST", "/v1/logs", body, _HEADERS)
                with connection.getresponse() as answer:
                    if (said := answer.read()) or answer.status != 200:
                        raise SystemExit(f"the collector answered {answer.status}: {said!r}")
                if _FAILING.get(second) is job:
                    faults[job.id] = time.monotonic()
                yield usage_of(pid)[1]


def otlp(folder: Path) -> Iterator[str]:
    start = time.time_ns()
    seconds = [[*_requests(it, start)] for it in range(_SECONDS)]
    scrapes, stop, port, faults = Scrapes(free_port()), threading.Event(), free_port(), dict[int, float]()
    options = [f"--store={folder / 'store'}", f"--listen=127.0.0.1:{scrapes.port}", f"--threads={THREADS}"]
    with subprocess.Popen(
        [DDPTRACE, "serve", f"--otlp=127.0.0.1:{port}", *options], stderr=subprocess.DEVNULL
    ) as server:
        try:
            threading.Thread(target=scrapes.keep_on, args=[stop], daemon=True).start()
            while not scrapes.seconds and server.poll() is None:
                time.sleep(0.1)
            began, before = time.monotonic(), usage_of(server.pid)[0]
            peak = max(_send(port, server.pid, seconds, faults))
            took, used = time.monotonic() - began, usage_of(server.pid)[0] - before
            time.sleep(6)
            last = scrapes.once()
        finally:
            stop.set()
            server.terminate()
    if {job: rank for job, (_, rank) in scrapes.seen.items()} != dict.fromkeys(faults, _ODD_RANK):
        raise SystemExit(f"wrong verdicts: {scrapes.seen}")
    records, spooled = (
        float(re.findall(rf"^ddptrace_{it} (\S+)", last, re.MULTILINE)[0])
        for it in ("otlp_records_total", "spool_bytes")
    )
    yield f"{records / took:,.0f} records a second over {took:.0f} s, on {used / took:.2f} cores and in {peak:.0f} MB"
    yield f"{spooled / records:.0f} bytes of spool for a record"
    yield f"slowest of {len(faults)} mismatches: {max(scrapes.seen[it][0] - at for it, at in faults.items()):.1f} s"


ALL = [otlp]
