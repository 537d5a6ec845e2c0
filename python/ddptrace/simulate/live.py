"""Jobs that write their logs as they run, and fail when they are told to."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import datetime
from pathlib import Path

from ddptrace.simulate.lines import Job
from ddptrace.wording.terms import Cause


class LiveJob:
    def __init__(self, folder: Path, job: Job) -> None:
        self.job, self._path = job, folder / f"slurm-{job.id}.out"
        self._step = 0
        self._absent: int | None = None
        self._write(job.start(datetime.now()))

    def _write(self, lines: Iterable[str]) -> None:
        with self._path.open("a") as file:
            file.write("".join(f"{line}\n" for line in lines))

    def step(self) -> None:
        self._write(self.job.step(self._step, datetime.now()))
        self._step += 1

    def hang(self, *, odd: int | None = None, absent: int | None = None) -> None:
        self._absent = absent
        self._write(self.job.step(self._step, datetime.now(), odd=odd, absent=absent))

    def time_out(self) -> None:
        self._write(self.job.timeouts(self._step, datetime.now(), self._absent))

    def crash(self, cause: Cause, rank: int) -> None:
        self._write(self.job.crash(cause, rank, datetime.now()))

    def finish(self) -> None:
        self._write(self.job.finish(datetime.now()))
