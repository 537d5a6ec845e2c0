"""The collector of logs that are sent to it. It follows the spool's files beside any that it was given."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from dataclasses import replace
from datetime import timedelta

from ddptrace import _core
from ddptrace.collector.by_paths import PathCollector
from ddptrace.collector.files import Changes
from ddptrace.collector.followed import Followed
from ddptrace.collector.receiver import Receiver
from ddptrace.collector.settings import Otlp, Settings
from ddptrace.diagnosis.engine import Engine
from ddptrace.errors import Error
from ddptrace.inputs import search
from ddptrace.inputs.files import Input
from ddptrace.metrics.status import Status
from ddptrace.wording.messages import Messages

# How long a batch waits for those that it overtook. One that comes later still has its file written anew.
_HOLD = timedelta(seconds=1)
_FLUSH_SECONDS = 0.2
# By then a file has been read, and a failure in it stored.
_GRACE = timedelta(minutes=5)
_COUNTERS = {"received": "otlp_records", "repeated": "otlp_repeated_lines", "late": "otlp_late_lines"}


class OtlpCollector(PathCollector):
    def __init__(
        self, engine: Engine, settings: Settings, otlp: Otlp, tell: Callable[[str, str], None]
    ) -> None:
        self._receiver = Receiver(otlp)
        super().__init__(engine, settings, tell)
        self._root = self._state / "spool"
        self._prefix = os.fsencode(f"{self._root.resolve()}/")
        try:
            self._spool = _core.Spool(
                self._root,
                job_attribute=otlp.job_attribute,
                most_bytes=otlp.spool_bytes,
                most_streams=otlp.most_streams,
                keep=timedelta(seconds=otlp.spool_keep),
                grace=_GRACE,
            )
        except OSError as error:
            raise Error(f"{self._root}: {error.strerror or error}") from None
        self._counted: dict[tuple[str, str], int] = {}
        self._failure: str | None = None
        self._stopping = threading.Event()
        threading.Thread(target=self._flush, daemon=True).start()
        self._receiver.start(self._spool)
        tell("note", f"receiving logs at {self._receiver.url}")

    def close(self) -> None:
        self._receiver.close()
        self._stopping.set()
        super().close()

    def _flush(self) -> None:
        while not self._stopping.wait(_FLUSH_SECONDS):
            try:
                self._spool.flush(_HOLD)
            except OSError as error:
                self._failure = (
                    f"{self._root}: {error.strerror or error}; the logs are kept, and it will try again"
                )

    def _find(self, messages: Messages) -> list[Input]:
        given = [it for it in super()._find(messages) if not self._is_spooled(it.location)]
        return [*given, *search.find([self._root], messages, siblings=False, may_be_empty=True)]

    def _is_spooled(self, location: bytes) -> bool:
        return location.startswith(self._prefix)

    def _read_followed(self, changes: Changes) -> list[Followed]:
        """A file of the spool that no longer holds its text has had a late batch put in. It is the same run's."""
        displaced = super()._read_followed(changes)
        while reordered := [
            it for it in displaced if self._is_spooled(it.location) and os.path.lexists(it.location)
        ]:
            for file in reordered:
                file.start_over(self._engine.catalogue)
            displaced = [
                *(it for it in displaced if it not in reordered),
                *self._paths.read(reordered, changes),
            ]
        return displaced

    def _status(self, now: float, seconds: float) -> Status:
        counts = self._spool.counts()
        totals = {(name, ""): counts[own] for own, name in _COUNTERS.items()}
        totals |= {("otlp_requests", str(code)): it for code, it in dict(self._receiver.answers).items()}
        for key, total in totals.items():
            self._counters.add(*key, total - self._counted.get(key, 0))
        self._counted, failure, self._failure = totals, self._failure, None
        if failure:
            self._complain("spool", failure)
        status = super()._status(now, seconds)
        return replace(
            status, health=replace(status.health, spool_bytes=counts["bytes"], streams=counts["streams"])
        )
