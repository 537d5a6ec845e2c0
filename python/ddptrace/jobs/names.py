"""What a file's path says about its job."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Literal

from ddptrace import _core
from ddptrace.inputs import dumps, rotation
from ddptrace.inputs.scan import Source
from ddptrace.jobs import pod_names
from ddptrace.jobs.pod_names import Pod
from ddptrace.wording.patterns import lazy

_STREAM = lazy(r"(^|[._-])(std)?(out|err)(\.(log|txt))?$|\.(log|txt)$")
_SUBMITIT = lazy(r"^(?P<id>\d+(_\d+)?)_(?P<task>\d+)_log\.(out|err)$")
_SURE_IDS = [
    _SUBMITIT,
    lazy(r"^slurm[-_.](?P<id>\d+(_\d+)?)(?![\dA-Za-z])"),
    lazy(r"\.[oe](?P<id>\d{3,})$"),  # PBS and its kin
]
_NUMBER = lazy(r"(?:^|(?P<word>[^\W_]*)[-_.])(?P<id>(?P<number>[1-9]\d*)(_\d+)?)(?=[-_.])")
_NOT_A_JOB = lazy(
    r"(?i)rank|worker|node|host|gpus?|task|proc|pid|nid|epoch|step|iter|seed|bs|batch|len|seq|ctx|ckpt|checkpoint|lr"
)
_PART = lazy(r"\d{5}[-_.]\d{1,4}\.log$")
_ENDING = lazy(r"([-_.]((node|rank|task|host|worker)[-_]?\d+|\d{1,2})?)?\.(out|err)$")
_DATE = lazy(
    r"(?<!\d)20[23]\d(?:[-_.]?(?:0[1-9]|1[0-2])[-_.]?[0-3]\d(?:[-_.T]?[0-2]\d[-_.:]?[0-5]\d(?:[-_.:]?[0-5]\d)?)?)(?!\d)"
)
# A year, a short date, or the seconds since 1970.
_MAYBE_TIME = lazy(r"20[23]\d|[23]\d(0[1-9]|1[0-2])[0-3]\d|1[5-9]\d{8}")
_TORCHRUN = lazy(r"(?P<run>.*)/attempt_(?P<attempt>\d{1,6})/(?P<local_rank>\d{1,6})")
_WANDB = lazy(r"(?P<run>.*/(?:(?:offline-)?run-\d{8}_\d{6}-(?P<id>[\w-]+)|latest-run))(?:/.*)?")
_NAMELESS = lazy(r"(?i)runs?|out(?:put)?s?|logs?|std(?:out|err)|nohup|console|debug|files|wandb")
_OUTPUT = "output.log"
# Numbers this small are also sizes and learning rates, so they count only at the end of a name.
_LONG_ID = 5
_SHORTEST_TELLING = 3

Basis = Literal["given", "reported", "sure", "guessed"]
"""What says that a number is the id: the user's pattern, Slurm's own message, the form of the name, or nothing."""


@dataclass(frozen=True)
class Name:
    folder: Path
    """For torchrun's logs, that of the whole run."""
    file: str
    """Without the suffixes of compression and rotation."""
    stem: str
    """The same for a job's stdout and stderr."""
    job_id: str | None
    basis: Basis | None
    attempt: int | None = None
    local_rank: int | None = None
    task: int | None = None
    kin: tuple[str, str] | None = None
    """Its number and what else it is about. Files of one folder that have the same are one job."""
    pod: Pod | None = None
    host: str | None = None
    """That of the shipper which sent it."""

    @property
    def firm_id(self) -> str | None:
        """The id, unless two jobs could well have it in their names by chance."""
        is_chance = self.basis == "guessed" and not (
            self.job_id and len(self.job_id) >= _LONG_ID and is_likely_id(self.job_id)
        )
        return None if is_chance else self.job_id

    @property
    def has_small_id(self) -> bool:
        """Such a number may as well count the ranks or hosts of one job."""
        return self.basis == "guessed" and len((self.job_id or "").partition("_")[0]) < _SHORTEST_TELLING

    @property
    def title(self) -> str | None:
        """What the name says besides the id, as in `train-4242.out`. A job that is submitted again keeps it."""
        if self.pod and self.pod.job:
            return self.pod.job
        before = self.stem.partition(self.job_id)[0] if self.job_id else self.stem
        title = before.removeprefix("slurm").strip("-_.")
        if (run := _WANDB.fullmatch(str(self.folder))) or _NAMELESS.fullmatch(title):
            return telling_folder(self.folder.parent if run else self.folder)
        return title or None

    @property
    def family(self) -> str:
        """What precedes a short id. Such a number may be a size that two jobs of different names share."""
        is_short = (
            self.job_id and len(self.job_id) < _LONG_ID and not any(it.search(self.file) for it in _SURE_IDS)
        )
        return (
            self.file.partition(self.job_id)[0].removeprefix("slurm-")
            if is_short and self.job_id and self.job_id in self.file
            else ""
        )


def parse(source: Source, job_from: re.Pattern[str] | None = None) -> Name:
    file = rotation.base(source.input.label).rpartition("/")[2]
    folder = _folder(source.input.location.rpartition(b"/")[0] or b"/")
    if labels := _core.labels_of(f"{folder}/{source.input.name.encode(errors='replace').decode()}"):
        return _labelled(source, folder, file, labels, job_from)
    name = _parse(source, folder, file, job_from)
    return name if name.job_id else replace(name, pod=pod_names.in_file_name(file, folder))


def _labelled(
    source: Source, folder: Path, file: str, labels: dict[str, str], job_from: re.Pattern[str] | None
) -> Name:
    """A stream of an export or of the spool, or a kubelet's file."""
    root, stream = Path(str(folder).partition("/@")[0]), labels["stream"]
    home = root.parent if source.is_exported and not source.is_status else None
    named = pod_names.in_file_name(stream.rpartition("/")[2])
    pod = labels["pod"] or (named.name if named else "")
    if pod or source.is_status:
        given = _parse(source, folder, file, job_from)
        fields = {it: labels[it] for it in ("namespace", "job", "group", "node", "uid", "container", "run")}
        job_id = given.job_id if given.basis == "given" else None
        own = Pod(pod, home=home, is_job_guessed=False, **fields)
        return Name(folder, file, pod or own.job, job_id, "given" if job_id else None, pod=own)
    job, host = labels["job"], None
    if file != _OUTPUT or stream.endswith((".out", ".err", ".log")):
        # The files of one job have the same folder on each of its hosts.
        path = root / labels["group"] / (labels["file"] if file != _OUTPUT else stream.lstrip("/"))
        folder, file = path.parent, rotation.base(path.name)
    else:
        job = job or labels["group"] or (stream.partition("/")[0] if "/" in stream.strip("/") else "")
        folder, file = (home, rotation.base(root.name)) if home else (root if job else folder, file)
        host = labels["host"] or None
    name = replace(_parse(source, folder, file, job_from), host=host)
    return replace(name, job_id=job, basis="given", stem=job) if job and name.basis != "given" else name


def _parse(source: Source, folder: Path, file: str, job_from: re.Pattern[str] | None) -> Name:
    if source.dump and (numbered := dumps.parse_name(file)):
        # All of a job's dumps are one thing, and the number is no job's id.
        file = numbered[0].rstrip("-_.")
    job_id: str | None
    basis: Basis | None
    if match := job_from and job_from.search(source.input.label):
        job_id, basis = next(filter(None, match.groups()), match[0]), "given"
    else:
        job_id, basis = _job_id(file, source)
    if run := _TORCHRUN.fullmatch(str(folder)):
        return Name(
            Path(run["run"]),
            file,
            Path(run["run"]).name,
            job_id,
            basis,
            int(run["attempt"]),
            int(run["local_rank"]),
        )
    if (run := _WANDB.fullmatch(str(folder))) and basis != "given":
        return Name(Path(run["run"]), file, Path(run["run"]).name, None, None)
    task = _SUBMITIT.match(file)
    return Name(
        folder,
        file,
        _STREAM.sub("", file) or folder.name,
        job_id,
        basis,
        task=int(task["task"]) if task else None,
    )


@lru_cache(maxsize=1024)
def _folder(location: bytes) -> Path:
    """A path keeps its hash and its text, so the files of a folder share one."""
    return Path(location.decode(errors="backslashreplace"))


def is_nameless(word: str) -> bool:
    """Whether any job's log might be called so."""
    return bool(_NAMELESS.fullmatch(word))


def telling_folder(folder: Path) -> str | None:
    return next((it for it in reversed(folder.parts[1:]) if not is_nameless(it)), None)


def are_rival_ids(one: Name, other: Name) -> bool:
    """Whether their ids show them to be different jobs. A guess does not count against a firm id."""
    is_same_kind = (one.firm_id is None) == (other.firm_id is None)
    return bool(one.job_id and other.job_id) and one.job_id != other.job_id and is_same_kind


def is_likely_id(job_id: str) -> bool:
    """Sizes and steps are round numbers, in tens or in twos."""
    digits = job_id.partition("_")[0]
    if len(digits) < _SHORTEST_TELLING or not digits.isdecimal() or _MAYBE_TIME.fullmatch(digits):
        return False
    return int(digits) % 100 != 0 and int(digits).bit_count() > 1


def _job_id(file: str, source: Source) -> tuple[str | None, Basis | None]:
    # An array's tasks each have an id of their own.
    reported = {
        event.fields["job"] for event in source.events if "scope" in event.fields and "job" in event.fields
    }
    if match := next(filter(None, (pattern.search(file) for pattern in _SURE_IDS)), None):
        return match["id"], "reported" if match["id"] in reported else "sure"
    guesses = []
    if file.endswith((".out", ".err")) or _PART.search(file):
        own = {str(process.pid) for process in source.processes}
        hosts = {process.host for process in source.processes}
        bare = _DATE.sub(
            "date", next((file.replace(host, "") for host in hosts if host and host in file), file)
        )
        for match in _NUMBER.finditer(bare):
            if match["id"] in reported:
                return match["id"], "reported"
            if match["id"] not in own and _may_be_id(match):
                guesses.append(match["id"])
    # Slurm's own message is surer than a number that looks like no id.
    best = max(reversed(guesses), key=lambda it: (is_likely_id(it), len(it.partition("_")[0])), default=None)
    if len(reported) == 1 and not (best and (is_likely_id(best) or "_" in best)):
        return reported.pop(), "reported"
    return (best, "guessed") if best else (None, None)


def _may_be_id(match: re.Match[str]) -> bool:
    word, digits = match["word"] or "", len(match["number"])
    if _NOT_A_JOB.fullmatch(word) or re.fullmatch(r"20[23]\d", match["id"]):
        return False
    is_last = bool(_ENDING.match(match.string, match.end()))
    # After a number, one or two digits are a fraction or a task's.
    return digits >= _LONG_ID or (is_last and (digits >= _SHORTEST_TELLING or not word.isdecimal()))
