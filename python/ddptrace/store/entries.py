"""What the catalog records of one stored reading of a job. A field that is added needs a default."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import NamedTuple

from ddptrace.inputs.scan import Mark, Source


class Log(NamedTuple):
    """A text as it was when it was read."""

    path: bytes
    label: str
    size: int
    """Of its file. -1 for a pipe, and if it could not be read in full."""
    modified_ns: int
    length: int
    digest: int
    """With `length`, the core's mark of its text."""
    lines: int
    is_telling: bool
    whole_length: int
    whole_digest: int
    """The same with a half-written last line."""
    last_call: int
    last_stored_call: int = 0
    """The line of its last record, and of the last that `collectives` has had."""
    opening: int | None = None
    closing: int | None = None
    start: int | None = None
    """The link of the first process that it shows starting."""
    pipe_digest: int | None = None
    """A hash of all of it, if it came through a pipe."""
    is_distinctive: bool = True
    has_init: bool = False
    earlier: tuple[Mark, ...] = ()
    """The marks that it had before it grew, by which a backup of it is known."""
    is_gone: bool = False
    """Whether the latest reading did without it, and kept the rows that it had given."""
    owner: int | None = None
    """The user who chose its path, if that is another."""

    @staticmethod
    def of(source: Source) -> Log:
        size, modified_ns = source.input.state or (-1, 0)
        return Log(
            source.input.location,
            source.input.label,
            size if source.is_whole else -1,
            modified_ns,
            *source.mark,
            source.lines,
            source.is_telling,
            *source.fingerprint.whole,
            source.last_call,
            opening=source.fingerprint.opening,
            closing=source.fingerprint.closing,
            pipe_digest=source.piped.digest if source.piped else None,
            is_distinctive=source.is_distinctive,
            has_init=source.has_init,
            owner=source.input.owner,
        )

    def at(self, source: Source) -> Log:
        """The same text, which that source now holds."""
        new = Log.of(source)
        place = {name: getattr(new, name) for name in ("path", "label", "size", "modified_ns", "pipe_digest")}
        return self._replace(**place, is_gone=False)

    @property
    def mark(self) -> Mark:
        return self.length, self.digest

    @property
    def whole(self) -> Mark:
        return self.whole_length, self.whole_digest

    @property
    def is_piped(self) -> bool:
        return self.pipe_digest is not None

    @property
    def pipe_mark(self) -> Mark:
        """What a pipe must begin with to hold this text. Two pipes have only their content to tell them apart."""
        return self.mark if self.pipe_digest is None else (self.whole_length, self.pipe_digest)

    @property
    def state(self) -> tuple[bytes, int, int]:
        return self.path, self.size, self.modified_ns


class Choices(NamedTuple):
    """The options that shape a job's rows. None stands for one that was left out."""

    cluster: str | None = None
    job: str | None = None
    """Empty takes a name away."""
    job_from: str | None = None
    timezone: str | None = None
    signatures: str | None = None
    """The name under which the catalog keeps their texts."""

    def after(self, stored: Choices) -> Choices:
        """Leaving an option out asks for nothing, so the stored one still holds."""
        # A new way of naming the job replaces the old one.
        stored = stored._replace(job=None) if self.job_from and self.job_from != stored.job_from else stored
        return Choices(*(old if new is None else new for new, old in zip(self, stored, strict=True)))


UNKNOWN_SIGNATURES = "unknown"
"""Format 1 recorded that a job had options of its own, but not which."""


@dataclass(frozen=True, kw_only=True)
class Entry:
    """Consecutive attempts of one job. Only a job's last entry is open to more."""

    stamp: str
    """Unique to this reading."""
    job_key: str
    job_id: str
    cluster: str
    home: str
    """The key that its logs' latest place would give it. Its own stays when they move."""
    subject: str = ""
    choices: Choices
    is_open: bool
    first_attempt: int
    end_attempt: int
    ingested_at: datetime
    time: datetime
    date: str
    summary: str
    """The segment that holds its rows of every table but `collectives`."""
    calls: str | None
    """The segment that holds its `collectives`."""
    call_rows: int
    lacks_calls: bool
    """Whether some of its `collectives` were left out, for a later ingest to add."""
    logs: list[Log]
    copies: list[Log] = field(default_factory=list)
    """Files that are known to hold nothing that `logs` did not."""
    links: list[int]
    """Hashes of what could tie another file to this job."""
    run_started_at: datetime | None = None
    run_state: str | None = None
    """Where a scheduler gave the job, an entry is one of its runs."""

    @cached_property
    def states(self) -> set[tuple[bytes, int, int]]:
        return {log.state for log in (*self.logs, *self.copies) if log.size >= 0}
