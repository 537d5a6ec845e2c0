"""A pod, and what its name says about its job where no label does."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

from ddptrace.wording.patterns import lazy

_RANDOM = r"-[bcdfghjklmnpqrstvwxz2456789]{5}"
_ROLE = r"(?:^|-)(?:mpi)?(?:master|worker|launcher|chief|ps|head|leader|driver|node|evaluator)s?"
_SUFFIXED = lazy(rf"(?P<slot>.+){_RANDOM}")
_JOBS = [
    lazy(rf"(?P<job>.*?){_ROLE}-\d+-\d+{_RANDOM}"),  # JobSet
    lazy(rf"(?P<job>.*?)(?:-raycluster)?(?:{_RANDOM})?-head(?:{_RANDOM})?"),  # KubeRay
    lazy(rf"(?P<job>.*?){_ROLE}(?:-\d+|{_RANDOM})"),  # Kubeflow and Volcano
    lazy(rf"(?P<job>.+)-\d{{1,5}}(?:{_RANDOM})?"),  # an indexed Job or a StatefulSet, but no CronJob's minute
    lazy(rf"(?P<job>.+){_RANDOM}"),
]
# A file may be called `run-3.log` anywhere, so it takes more to show that one is named for a pod.
_FILE_OF_POD = lazy(
    rf"(?P<name>[a-z0-9-]+(?:-(?:master|worker)-\d+|-(?:\d+|launcher|head|worker)(?=-\d*[a-z]){_RANDOM}))"
    r"(?P<previous>[.-]previous)?(?:\.log|\.txt)?"
)
PREVIOUS = "previous"


@dataclass(frozen=True)
class Pod:
    """One run of one of its containers. `rust/core/src/read/labels.rs` documents the fields."""

    name: str
    namespace: str = ""
    job: str = ""
    group: str = ""
    node: str = ""
    uid: str = ""
    container: str = ""
    run: str = ""
    home: Path | None = None
    """The folder that it was saved to. Elsewhere, the same names may be another job's."""
    is_job_guessed: bool = False

    @property
    def slot(self) -> str:
        """The same for a pod and the one that replaces it. It is also an indexed pod's host name."""
        return match["slot"] if (match := _SUFFIXED.fullmatch(self.name)) else self.name

    @property
    def is_indexed(self) -> bool:
        """Whether no other pod has its slot at the same time."""
        return self.slot != self.job and bool(re.search(r"-(\d+|head|launcher)$", self.slot))

    @property
    def likely_job(self) -> str:
        """By this pod alone."""
        return self.job or job_of(self.name) or self.name

    def may_be(self, other: Pod) -> bool:
        pairs = ((self.namespace, other.namespace), (self.uid, other.uid))
        return self.name == other.name and all(one == two or not (one and two) for one, two in pairs)


def job_of(name: str) -> str | None:
    """None if the name has no form that a controller gives, and empty if it is only a role and a number."""
    return next((match["job"] for pattern in _JOBS if (match := pattern.fullmatch(name))), None)


def in_file_name(file: str, home: Path | None = None) -> Pod | None:
    """As from `kubectl logs POD > POD.log`, and with `--previous` to `POD.previous.log`."""
    match = _FILE_OF_POD.fullmatch(file)
    return Pod(match["name"], run=PREVIOUS if match["previous"] else "latest", home=home) if match else None
