"""Reaches a Dask cluster, and checks that its workers can do the work."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from ddptrace._core import Error, __version__
from ddptrace.backfill import task
from ddptrace.backfill.work_units import WorkUnit, cost
from ddptrace.inputs import timestamps
from ddptrace.wording import phrases

Client = Any
"""`distributed.Client`, which is optional and has no annotations."""

_CONNECT_SECONDS = 10
# Workers that a batch system starts may still be in its queue.
_WORKER_SECONDS = 300


@contextmanager
def connected(scheduler: str | Client) -> Iterator[Client]:
    """A caller's own client is left open."""
    try:
        import distributed
    except ImportError:
        raise Error("a scheduler needs Dask: install ddptrace with its `dask` extra") from None
    if not isinstance(scheduler, str):
        yield scheduler
        return
    connect: Any = distributed.Client
    try:
        client = connect(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TimeoutError) as error:
        raise Error(f"no Dask scheduler answers at {scheduler}: {error}") from None
    with client:
        yield client


def _is_lost(client: Client) -> bool:
    """A request can fail before the client has noticed that its scheduler is gone."""
    try:
        return client.status != "running" or client.nthreads() is None
    except Exception:
        return True


def check_workers(client: Client, paths: Sequence[str]) -> int:
    """Returns how many threads they have."""
    try:
        client.wait_for_workers(1, timeout=_WORKER_SECONDS)
    except Exception as error:
        raise Error(f"the Dask scheduler has no workers: {error}") from None

    # A local function is sent by value, so it runs where ddptrace is not installed.
    def probe(wanted: Sequence[str]) -> tuple[str | None, list[str]]:
        import importlib
        import os

        try:
            version = importlib.import_module("ddptrace._core").__version__
        except ImportError:
            version = None
        return version, [path for path in wanted if not os.access(path, os.F_OK)]

    answers = client.run(probe, paths, on_error="ignore")
    for fault in sorted({_fault(*answer) for answer in answers.values()} - {""}):
        workers = sorted(worker for worker, answer in answers.items() if _fault(*answer) == fault)
        raise Error(f"the Dask worker at {phrases.listed(workers, 2)} {fault}")
    return max(sum(client.nthreads().values()), 1)


def check_zones(client: Client) -> None:
    here = timestamps.local_offsets()
    answers = client.run(timestamps.local_offsets, on_error="ignore")
    if others := sorted(worker for worker, offsets in answers.items() if list(offsets) != here):
        raise Error(f"the Dask worker at {phrases.listed(others, 2)} {task.OTHER_ZONE}")


def _fault(version: str | None, missing: list[str]) -> str:
    if version != __version__:
        return f"runs {f'ddptrace {version}' if version else 'no ddptrace'}; install {__version__} there, as here"
    return (
        f"cannot see {missing[0]}; workers need the logs and the store at the same paths" if missing else ""
    )


class Workers:
    def __init__(self, client: Client, threads: int) -> None:
        self._client, self.threads = client, threads
        self._futures: dict[Any, WorkUnit] = {}

    def run(self, order: task.Order, wave: list[WorkUnit]) -> Iterator[tuple[WorkUnit, task.Result]]:
        from distributed import as_completed

        client = self._client
        self._futures = {
            client.submit(task.run, order, task.WorkUnit(it), priority=cost(it), retries=1, pure=False): it
            for it in wave
        }
        for future in as_completed(self._futures, loop=client.loop):  # type: ignore[no-untyped-call]
            try:
                result = future.result()
            except Exception as error:
                if future.status != "error" and _is_lost(client):
                    raise Error("lost the Dask scheduler; run again to store the rest") from None
                result = error
            yield self._futures[future], result

    def close(self) -> None:
        with suppress(Exception):
            if self._client.status == "running":
                self._client.cancel(list(self._futures))
