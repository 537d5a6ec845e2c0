"""Workers on this machine. A small job's time is nearly all Python's, which one process spends on one core."""

from __future__ import annotations

import gc
import multiprocessing
import os
import signal
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, as_completed
from contextlib import contextmanager
from threading import Thread

from ddptrace.backfill import task
from ddptrace.backfill.work_units import WorkUnit

# With fewer jobs for each, a process costs more to start than it saves.
_JOBS_OF_A_PROCESS = 500
# Each holds polars, and all take turns at the store's lock.
_MOST_PROCESSES = 16


def worthwhile(jobs: int, threads: int | None) -> int:
    """How many processes should read so many jobs."""
    return min(jobs // _JOBS_OF_A_PROCESS, threads or len(os.sched_getaffinity(0)), _MOST_PROCESSES)


class Processes:
    def __init__(self, pool: ProcessPoolExecutor, threads: int) -> None:
        self._pool, self.threads = pool, threads

    def run(self, order: task.Order, wave: list[WorkUnit]) -> Iterator[tuple[WorkUnit, task.Result]]:
        futures = {self._pool.submit(task.run, order, task.WorkUnit(unit)): unit for unit in wave}
        for future in as_completed(futures):
            yield futures[future], future.exception() or future.result()


@contextmanager
def started(count: int) -> Iterator[Processes]:
    """Each imports the main module again, which a user's script may not expect. So only the command has them."""
    pool = ProcessPoolExecutor(count, multiprocessing.get_context("spawn"), _prepare)
    try:
        yield Processes(pool, count)
    except BaseException:
        # The store is made to survive this.
        for worker in multiprocessing.active_children():
            worker.terminate()
        raise
    finally:
        pool.shutdown(cancel_futures=True)


def _prepare() -> None:
    """A worker leaves Ctrl-C to the command, and does not outlive it."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    gc.set_threshold(1_000_000)
    Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
