"""Which new lines could still change the verdict on a wide job that has surely failed.

Such a job is dear to diagnose, and its ranks go on printing for a while. Chatter and repeats change nothing, and nor
do a few more ranks with an error that many have. Any other error may be the culprit's own.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from ddptrace.collector.followed import Followed
from ddptrace.model import Report

# An error is news again once this share more ranks have printed it.
_TELLING_GROWTH = 1 / 16


class Aftermath:
    def __init__(self, files: Iterable[Followed], report: Report) -> None:
        self._work = {file: _work(file) for file in files}
        self._kinds = {file: Counter(file.tail.event_kinds()) for file in files}
        self._diagnosed, self._added = Counter[int](), Counter[int]()
        for kinds in self._kinds.values():
            self._diagnosed.update(kinds)
        # A rank that is blamed for its silence is cleared by one line like all the others'.
        is_stated = any(it.directness in ("proven", "stated", "likely") for it in report.hypotheses[:1])
        self._tolerance = _TELLING_GROWTH if is_stated else 0

    def is_upset_by(self, grown: Iterable[Followed]) -> bool:
        for file in grown:
            if _work(file) != self._work.get(file):
                return True
            kinds = Counter(file.tail.event_kinds())
            self._added.update(kinds)
            self._added.subtract(self._kinds[file])
            self._kinds[file] = kinds
        return any(abs(more) > self._tolerance * self._diagnosed[it] for it, more in self._added.items())


def _work(file: Followed) -> object:
    return file.calls, file.steps, file.tail.shape()[:2]
