"""The results of a diagnosis. The JSON output is these classes, field for field, but for `Report.detail`."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from ddptrace.outputs.page_data import Detail
from ddptrace.wording.terms import Action, Cause, Confidence, Owner, State


@dataclass(frozen=True)
class Culprit:
    """Who went wrong first. A field is None where the log does not give it."""

    rank: int | None = None
    host: str | None = None
    pid: int | None = None
    device: int | None = None
    worker: str | None = None
    """A server's or Ray's name for the process. A number in it is no job-wide rank."""


@dataclass(frozen=True)
class Collective:
    """Where the job diverged or got stuck."""

    communicator: str | None = None
    op: str | None = None
    position: int | None = None
    op_count: int | None = None
    seq_num: int | None = None


@dataclass(frozen=True)
class Evidence:
    file: str
    line: int | None
    text: str
    who: str | None = None
    """The ranks that the line stands for, in words."""
    gist: str | None = None
    """The part of the text that matters."""
    member: str | None = None
    """Where `file` is an archive, the file in it."""

    @property
    def path(self) -> str:
        """As it stands in the report's `files`."""
        return f"{self.file}/{self.member}" if self.member else self.file


@dataclass(frozen=True)
class Side:
    """The ranks of one column of a comparison."""

    name: str
    where: str
    is_culprit: bool


@dataclass(frozen=True)
class Comparison:
    """Ranks side by side, as text. `rows[marked]` is where they part."""

    header: tuple[str, ...]
    rows: tuple[tuple[str, ...], ...]
    marked: int
    sides: tuple[Side, ...] = ()


@dataclass(frozen=True)
class Verdict:
    cause: Cause
    confidence: Confidence
    summary: str
    culprits: tuple[Culprit, ...] = ()
    collective: Collective | None = None
    evidence: tuple[Evidence, ...] = ()
    action: Action = "none"
    exclude_hosts: tuple[str, ...] = ()
    advice: tuple[str, ...] = ()
    owner: Owner | None = None
    """Whose problem it is, if that is known."""
    doubt: str | None = None
    """Why the confidence is not high."""
    explanation: tuple[str, ...] = ()
    comparison: Comparison | None = None
    effects: tuple[Evidence, ...] = ()
    """Lines that look alarming but only follow from the cause."""
    stack: tuple[str, ...] = ()
    """The program's frames at the call that diverged or was waited in, innermost first, from a dump."""
    exclude_addresses: tuple[str, ...] = ()
    """Hosts that should be left out too, but that the log knows only by address or by a pod's name."""


@dataclass(frozen=True)
class Finding:
    """Something worth knowing that is not the verdict."""

    kind: str
    summary: str
    hosts: tuple[str, ...] = ()
    evidence: tuple[Evidence, ...] = ()
    ranks: tuple[int, ...] = ()
    step: int | None = None
    """The step at which it began, for a finding about training."""
    is_over: bool = False
    """Whether the job has since recovered from it."""


@dataclass(frozen=True)
class WeighedHypothesis:
    """What one rule proposed, and how that fared."""

    rule: str
    cause: Cause
    directness: str
    summary: str
    lost: str | None
    """Why it is not the verdict. None for the one that is."""
    evidence: Evidence | None


@dataclass(frozen=True)
class Coverage:
    ranks_seen: int
    ranks_expected: int | None
    torn_lines: int


@dataclass(frozen=True)
class Progress:
    """How far an attempt came. Step numbers are as the log prints them, and None stands for what it does not give."""

    first_step: int | None = None
    last_step: int | None = None
    """The first and the last with a training loss, where the log gives losses."""
    total_steps: int | None = None
    steps: int | None = None
    """How many have a training loss."""
    first_loss: float | None = None
    last_loss: float | None = None
    """None also where it is not finite."""
    seconds_per_step: float | None = None
    first_nan_step: int | None = None
    checkpoints: tuple[int, ...] = ()
    resumed_from: int | None = None
    reached_step: int | None = None
    """The furthest, with or without a loss."""
    epoch: int | None = None
    """That of `reached_step`, where each epoch numbers its steps anew."""
    unit: Literal["step", "epoch"] = "step"
    """What the numbers count. Some logs have only epochs."""
    unfinished_checkpoint: int | None = None
    resume_step: int | None = None
    resume_epoch: int | None = None
    resume_path: str | None = None
    """The last checkpoint that was finished, and that a lasting NaN has not spoilt."""
    steps_to_redo: int | None = None
    evidence: tuple[Evidence, ...] = ()
    """The lines of the last step and of that checkpoint."""


@dataclass(frozen=True)
class TimeSpent:
    """The seconds of one attempt, which add up to all of it."""

    kept: float | None
    redone: float | None
    """Time in steps. Both are None, and their time is unknown, where the log does not show what was kept."""
    start_up: float
    checkpoints: float
    hanging: float
    unknown: float


_ENDED = frozenset(
    {"COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "DEADLINE", "NODE_FAIL", "BOOT_FAIL", "OUT_OF_MEMORY"}
    | {"PREEMPTED", "REQUEUED", "EVICTED"}
)


@dataclass(frozen=True)
class Allocation:
    """One run of a job, as its scheduler knows it. A field is None or empty where it does not say."""

    state: str | None
    """Slurm's word, such as RUNNING or TIMEOUT. Kubernetes gets the same words, and EVICTED."""
    user: str | None = None
    name: str | None = None
    gpus: int | None = None
    nodes: str = ""
    started_at: datetime | None = None
    ended_at: datetime | None = None
    deadline: datetime | None = None
    """When a running job will reach its time limit."""
    exit_code: int | None = None
    signal: int | None = None
    failed_nodes: str = ""
    restarts: int | None = None
    """How many runs came before it."""
    scheduler: Literal["Slurm", "Kubernetes"] = "Slurm"
    reason: str | None = None
    """Kubernetes's own words for the end."""

    @property
    def has_ended(self) -> bool:
        return self.state in _ENDED


@dataclass(frozen=True)
class Report:
    """A job's last attempt. `files`, `collectives` and `goodput` cover all of its attempts."""

    job_id: str
    job_key: str
    attempt: int
    state: State
    files: tuple[str, ...]
    collectives: int
    coverage: Coverage
    verdict: Verdict
    findings: tuple[Finding, ...] = ()
    earlier_attempts: tuple[Report, ...] = ()
    detail: Detail | None = field(default=None, repr=False, compare=False)
    """For ddptrace's own pages. What it holds may change."""
    hypotheses: tuple[WeighedHypothesis, ...] = ()
    """The verdict's first, if there is one."""
    gpus: int | None = None
    progress: Progress | None = None
    goodput: float | None = None
    time_spent: TimeSpent | None = None
    allocation: Allocation | None = None


DifferenceKind = Literal["transport", "version", "setting", "size", "loss", "warning", "pace", "hosts"]


@dataclass(frozen=True)
class Difference:
    kind: DifferenceKind
    subject: str
    good: str | None
    bad: str | None
    """What each run has. None stands for nothing."""
    file: str | None = None
    line: int | None = None
    """Where the bad run shows it."""


@dataclass(frozen=True)
class Differences:
    good: Report
    bad: Report
    differences: tuple[Difference, ...]
    """The likeliest to matter first."""
    same: tuple[str, ...]
    """What both runs show, and have alike."""
    unknown: tuple[str, ...]
    """What could not be compared, since a log does not show it."""
