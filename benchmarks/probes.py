"""Watches a running collector from outside."""

from __future__ import annotations

import os
import re
import socket
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from http.client import HTTPConnection
from pathlib import Path


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


@dataclass
class Scrapes:
    port: int
    seconds: list[float] = field(default_factory=list)
    seen: dict[int, tuple[float, int]] = field(default_factory=dict)
    """When each job's verdict first showed, and its rank."""

    def once(self) -> str:
        began, connection = time.monotonic(), HTTPConnection("127.0.0.1", self.port)
        connection.request("GET", "/metrics")
        text = connection.getresponse().read().decode()
        self.seconds.append(time.monotonic() - began)
        for job, rank in re.findall(
            r'^ddptrace_job_verdict\{.*job_id="(\d+)".*rank="(\d+)"', text, re.MULTILINE
        ):
            self.seen.setdefault(int(job), (time.monotonic(), int(rank)))
        return text

    def keep_on(self, stop: threading.Event) -> None:
        while not stop.wait(0.2):
            with suppress(ConnectionError):
                self.once()


def usage_of(pid: int) -> tuple[float, float]:
    """Processor seconds, and resident MB."""
    fields = Path(f"/proc/{pid}/stat").read_text().split()
    return (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK"), int(fields[23]) * os.sysconf(
        "SC_PAGESIZE"
    ) / 1e6
