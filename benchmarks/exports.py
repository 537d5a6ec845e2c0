"""Exports that are newest first, and larger than what is sorted in memory."""

from __future__ import annotations

import csv
import json
from collections.abc import Iterator
from datetime import datetime, timezone
from pathlib import Path
from typing import TextIO

from benchmarks.measure import once
from benchmarks.workloads import check, ddptrace
from ddptrace.simulate.lines import Job

Record = tuple[datetime, str, str]

_JOB = Job(4242, ("train-0", "train-1"))
_ODD_RANK = 11


def _records(steps: int) -> Iterator[Record]:
    for step in range(steps, -2, -1):
        time = datetime.fromtimestamp(1_767_607_200 + step, timezone.utc)
        lines = (
            _JOB.step(step, time, odd=_ODD_RANK if step == steps else None) if step >= 0 else _JOB.start(time)
        )
        yield from ((time, _JOB.hosts[it.startswith(_JOB.hosts[1])], it) for it in reversed([*lines]))


def _json(out: TextIO, records: Iterator[Record]) -> None:
    for number, (time, pod, text) in enumerate(records):
        entry = {
            "resource": {"labels": {"pod_name": pod}},
            "textPayload": text,
            "timestamp": time.isoformat(),
        }
        out.write(f"{',' if number else '['}\n{json.dumps(entry)}")
    out.write("]")


def _csv(out: TextIO, records: Iterator[Record]) -> None:
    table = csv.writer(out)
    table.writerow(["@timestamp", "pod", "@message"])
    table.writerows(records)


def exports(folder: Path) -> Iterator[str]:
    for write in (_json, _csv):
        peaks, path = [], folder / "export"
        for steps in (8_000, 80_000):
            with path.open("w", newline="") as out:
                write(out, _records(steps))
            sample, size = once(ddptrace("diagnose", path)), path.stat().st_size / 1e6
            check(sample, {"cause": "collective_mismatch", "rank": _ODD_RANK})
            peaks.append(sample.peak_bytes / 1e6)
        yield (
            f"{write.__name__[1:]}: {size:.0f} MB at {size / sample.seconds:.0f} MB/s in {peaks[1]:.0f} MB, "
            f"{peaks[1] / peaks[0]:.2f}x the memory for a tenth"
        )


ALL = [exports]
