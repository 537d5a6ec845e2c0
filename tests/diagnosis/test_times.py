"""An attempt's times, and the GPU-hours that it lost."""

import os
from datetime import datetime, timezone

import pytest

import ddptrace
from ddptrace.inputs.timestamps import Clock, zone
from logs import STEP, job, write
from torch_logs import DONE, OOM, cancelled, timeouts, traceback, worker_failed

JANUARY = datetime(2026, 1, 6, tzinfo=timezone.utc)
START = ["2026-01-05 08:00:00,000 INFO starting", *job(*[STEP] * 4)]
STEPS = [f"2026-01-05 10:0{minute}:00,000 INFO step {minute} loss 0.5" for minute in range(6)]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("2026-01-05 10:20:00,123 INFO x", "2026-01-05T09:20:00.123000"),
        ("3: [2026-01-05T10:20:00.5Z] x", "2026-01-05T10:20:00.500000"),
        ("2026-01-05T10:20:00-08:00 x", "2026-01-05T18:20:00"),
        ("[rank3]:[E105 10:20:00.123456789 x.cpp:1]", "2026-01-05T09:20:00.123456"),
        ("W1231 23:59:59.000000 90 api.py:1]", "2025-12-31T22:59:59"),
        ("2026-13-45 10:20:00 x", None),
        ("saved to /runs/2026-01-05_10:20:00", None),
        (f"{'x' * 80} built 2020-01-05 10:20:00", None),
    ],
)
def test_a_lines_time(line, expected):
    time = Clock(zone("Europe/Berlin"), JANUARY).read(line)
    assert (time and time.replace(tzinfo=None).isoformat()) == expected


def times(*lines, timezone="UTC"):
    os.utime(write("job.log", *lines), (0, JANUARY.timestamp()))
    row = ddptrace.ingest("job.log", "store", timezone=timezone).jobs.collect().row(0, named=True)
    clocks = (row[name] for name in ("started_at", "last_progress_at", "ended_at"))
    return *(it and f"{it:%H:%M}" for it in clocks), row["lost_gpu_hours"] and round(row["lost_gpu_hours"], 2)


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        pytest.param([*START, *STEPS, cancelled()], ("08:00", "10:05", "10:30", 1.67), id="a time limit"),
        pytest.param(
            [*START, *STEPS, *timeouts(range(4))], ("08:00", "10:10", "10:20", 0.67), id="a timeout"
        ),
        pytest.param(timeouts(range(4)), (None, "10:10", "10:20", 0.67), id="stderr alone"),
        pytest.param(
            [*START, *STEPS, *traceback(1, OOM)], ("08:00", "10:05", None, None), id="no time at the end"
        ),
        pytest.param([*traceback(1, OOM), *worker_failed(1)], (None, None, "10:20", None), id="no progress"),
        pytest.param(
            [*START, STEPS[0], "9/9 [01:00, 2.0it/s]", cancelled()],
            ("08:00", None, "10:30", None),
            id="untimed steps",
        ),
        pytest.param(
            [*START, *(it.replace("step", "\x1b[31mstep:").replace("loss", "") for it in STEPS), cancelled()],
            ("08:00", "10:05", "10:30", 1.67),
            id="colour",
        ),
        pytest.param(
            [START[0].replace("2026", "2024"), *timeouts(range(4))],
            ("08:00", "10:10", "10:20", 0.67),
            id="a copy made years later",
        ),
        pytest.param(traceback(1, OOM), (None, None, None, None), id="no times"),
        pytest.param([*START, *STEPS, DONE], ("08:00", "10:05", "10:05", None), id="a success"),
    ],
)
def test_an_attempts_times(lines, expected):
    assert times(lines) == expected


def test_another_zone_is_applied_to_a_stored_job():
    times(START, STEPS, cancelled())
    assert times(START, STEPS, cancelled(), timezone="-05:00") == ("13:00", "15:05", "15:30", 1.67)


def test_an_unknown_zone_is_refused():
    with pytest.raises(ddptrace.Error, match="'Mars/Base' is not a time zone"):
        times(START, timezone="Mars/Base")
