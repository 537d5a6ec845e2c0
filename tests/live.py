"""Plays a history of writes to a collector, on a clock of its own."""

import os
import time
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from ddptrace.collector.by_paths import PathCollector
from ddptrace.collector.settings import Settings
from ddptrace.diagnosis.engine import Engine, Options
from ddptrace.metrics.exposition import Exposition


class Metrics:
    def __init__(self, text):
        self.text = text
        self.samples = [
            sample for family in text_string_to_metric_families(text) for sample in family.samples
        ]

    def series(self, name, **labels):
        return [
            it for it in self.samples if it.name == f"ddptrace_{name}" and labels.items() <= it.labels.items()
        ]

    def __call__(self, name, **labels):
        return sum(it.value for it in self.series(name, **labels))

    def labels(self, name, *wanted):
        return sorted(tuple(it.labels[label] for label in wanted) for it in self.series(name) if it.value)


class Live:
    def __init__(self, paths=("logs",), **settings):
        self.now = time.time()
        self.settings = Settings(paths, "store", **settings)
        self.messages = []
        self.collector = None
        Path("logs").mkdir(exist_ok=True)

    def poll(self, seconds=2):
        if self.collector is None:
            tell = lambda *message: self.messages.append(message)  # noqa: E731
            self.collector = PathCollector(Engine(Options(threads=2)), self.settings, tell)
        self.now += seconds
        return Metrics(Exposition().render(self.collector.poll(self.now)).decode())

    def settle(self):
        return [self.poll(15) for _ in range(3)][-1]

    def wait(self):
        """Until what is stored beside the polls is in the store."""
        while (now := self.poll())("backfilling"):
            time.sleep(0.02)
        return now

    def kill(self):
        """Saves nothing more."""
        if self.collector:
            self.collector._checkpoint.close()
            self.collector._sync.close()
        self.collector = None

    def write(self, name, *parts, mode="ab"):
        """Each part is bytes, a line or a list of lines."""
        with Path("logs", name).open(mode) as file:
            for part in parts:
                lines = [part] if isinstance(part, str) else part
                file.write(
                    part if isinstance(part, bytes) else "".join(f"{line}\n" for line in lines).encode()
                )
        self.touch(name)

    def touch(self, name):
        self.now += 0.01
        os.utime(Path("logs", name), (self.now, self.now))
