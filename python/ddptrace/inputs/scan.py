"""What the core found in each file, as typed values."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any, Literal, NamedTuple

from ddptrace import _core
from ddptrace.catalogue import DUMP, EXCEPTION, STACK, UNKNOWN_ERROR, Catalogue, Signature
from ddptrace.inputs import owners, problems
from ddptrace.inputs.dumps import Dump, parse_name
from ddptrace.inputs.files import Input
from ddptrace.inputs.series import Series, Stamp, stamp
from ddptrace.inputs.stacks import telling_thread
from ddptrace.wording.messages import Messages
from ddptrace.wording.patterns import lazy

_LONGEST_NUMBER = 20
_TOP_LEVEL = lazy(r" in (<module>|_run_module_as_main)$|/process\.py:\d+ in _bootstrap$|:\d+ in $")

Place = tuple[int, int]
"""A source's number and a line in it."""
Mark = tuple[int, int]
"""The length of a text and a hash of both its ends, by which it can be known again."""


class GpuBinding(NamedTuple):
    """One GPU that a process drives, as its widest communicator shows it."""

    device: int | None
    bus_id: int | None
    rank: int | None
    """The rank within that communicator."""
    nranks: int
    comm_id: int | None
    destroyed: bool


@dataclass(eq=False, slots=True)
class Process:
    id: tuple[int, int]
    host: str
    pid: int
    first_line: int
    last_line: int
    phantom: bool
    """Not a real process: the holder of records whose envelope is lost or mangled."""
    records: int
    gpus: list[GpuBinding]
    comm_ids: list[int]


class Origin(NamedTuple):
    """Who wrote a line, as far as its prefixes tell. `rust/core/src/parse/origin.rs` documents the fields."""

    rank: int | None = None
    local_rank: int | None = None
    task: int | None = None
    mpi_rank: int | None = None
    host: str | None = None
    label: str | None = None
    pid: int | None = None
    worker: str | None = None
    group: str | None = None
    group_rank: int | None = None


class Crowd:
    """Other ranks that printed the same as an event's writer, and nothing else of note."""

    def __init__(
        self, origins: Sequence[Origin], peers: Sequence[str], fetch: Callable[[], list[Event]]
    ) -> None:
        self.origins = origins
        """Shared by all the events of those ranks."""
        self.peers = peers
        """Those that each rank names, the writer first, with a line for each. It is empty if none names one."""
        self._fetch, self._events = fetch, list[Event]()

    def each(self) -> list[Event]:
        """Every rank's own event, the writer's first."""
        self._events = self._events or self._fetch()
        return self._events


@dataclass(eq=False, slots=True)
class Event:
    """A line that matches a signature, or a traceback, with its repeats."""

    source: int
    signature: Signature
    line: int
    last_line: int
    count: int
    text: str
    start: int
    """Where in the text the match begins."""
    fields: dict[str, str]
    origin: Origin
    context: Literal["main", "bare", "logged", "thread", "ignored", "reported"] | None
    """The kind of traceback whose exception this is, or is part of."""
    repeats: Sequence[int] = ()
    """The lines of its first repeats."""
    time: Stamp | None = None
    peers: Sequence[str] = ()
    """All that it and its repeats name."""
    number_in_source: int = 0
    crowd: Crowd | None = None
    """If set, it stands for those ranks' events too, and `last_line` is the last of all."""

    def is_a(self, *kinds: str) -> bool:
        return not self.signature.kinds.isdisjoint(kinds)

    @property
    def lead(self) -> str:
        return self.text[: self.start]

    @property
    def signatures(self) -> list[str]:
        """The ids of those that a traceback's exception matches."""
        return [it for it in self.fields.get("signatures", "").split("\n") if it]

    @property
    def is_top_level(self) -> bool:
        """Whether it is a whole traceback that begins where its program does, so that nothing caught it."""
        is_whole = self.signature is EXCEPTION and self.context == "main" and "type" in self.fields
        return is_whole and bool(_TOP_LEVEL.search(self.fields.get("entry", "")))

    @property
    def lines(self) -> set[int]:
        """Those of its lines that are known."""
        return {self.line, *self.repeats, self.last_line}

    def number(self, name: str) -> int | None:
        """A mangled line can put anything in a field."""
        text = self.fields.get(name, "")
        return int(text) if len(text) <= _LONGEST_NUMBER and text.removeprefix("-").isdecimal() else None


def origins(events: Sequence[Event]) -> list[Origin]:
    """Those of the events, with each rank of a crowd. Some may come twice."""
    crowds = {id(it.crowd.origins): it.crowd.origins for it in events if it.crowd}
    return [*(it.origin for it in events), *chain.from_iterable(crowds.values())]


def first_lines(events: Iterable[Event]) -> dict[int, int]:
    """The earliest in each source, since line numbers order one file only."""
    firsts: dict[int, int] = {}
    for event in events:
        firsts[event.source] = min(event.line, firsts.get(event.source, event.line))
    return firsts


class Fingerprint(NamedTuple):
    """`rust/core/src/read/fingerprint.rs` documents the fields."""

    mark: Mark = (0, 0)
    whole: Mark = (0, 0)
    opening: int | None = None
    closing: int | None = None
    is_closing_timed: bool = False
    is_timed: bool = False
    is_blank: bool = False
    is_own_output: bool = False
    is_bare_json: bool = False


class Piped(NamedTuple):
    digest: int
    """A hash of all of its text."""
    begins_with: frozenset[Mark]
    """Of the marks that the scan was given."""


@dataclass(eq=False, slots=True)
class Source:
    number: int
    input: Input
    lines: int
    torn_lines: int
    processes: list[Process]
    events: list[Event]
    series: Series
    fingerprint: Fingerprint
    is_whole: bool
    """Whether all of its file could be read, which for a member is the whole archive."""
    dump: Dump | None
    piped: Piped | None = None
    last_call: int = 0
    """The line of its last record."""
    errors: Sequence[Event] = ()
    """Lines that no signature knows, and that are errors by their shape."""
    has_durations: bool = False
    last_stack_line: int = 0
    """Where its last dump of stacks ends, whether or not that one shows anything."""
    crowded: int = 0
    """How many ranks are in crowds."""
    is_exported: bool = False
    """Whether it is a stream of an export, and so has other line numbers than its file."""
    labels: Sequence[str] = ()
    """The prefixes of its first line and its last."""

    @property
    def cited_as(self) -> str:
        return self.input.export_label if self.is_exported else self.input.label

    def cited_line(self, line: int) -> int:
        core = self.series.core if self.is_exported else None
        return (core and core.exported_line(self.number, line)) or line

    @property
    def is_status(self) -> bool:
        """Whether it is what Kubernetes says of a pod."""
        return len(self.events) == 1 and self.events[0].is_a("pod_status") and self.lines == 1

    @property
    def mark(self) -> Mark:
        return self.fingerprint.mark

    @property
    def is_telling(self) -> bool:
        """Whether it holds anything that a verdict rests on. A script or a settings file may hold a banner's words."""
        return bool(self.processes) or self.has_durations or not all(it.is_a("banner") for it in self.events)

    def find(self, *kinds: str) -> list[Event]:
        return [it for it in self.events if not it.signature.kinds.isdisjoint(kinds)]

    @property
    def is_distinctive(self) -> bool:
        """Whether it holds times or pids, which two runs do not print alike."""
        return self.fingerprint.is_timed or bool(self.processes)

    @property
    def has_comm_id(self) -> bool:
        return any(process.comm_ids for process in self.processes)

    @property
    def has_init(self) -> bool:
        """Whether it shows a communicator being set up."""
        return any(gpu.rank is not None for process in self.processes for gpu in process.gpus)

    def unfold(self) -> None:
        """Gives each rank of a crowd its own events."""

        def unfolded(events: Sequence[Event]) -> list[Event]:
            found = [own for it in events for own in (it.crowd.each() if it.crowd else [it])]
            return sorted(found, key=lambda it: it.number_in_source)

        if self.crowded:
            self.events, self.errors, self.crowded = unfolded(self.events), unfolded(self.errors), 0

    def begins_with(self, mark: Mark) -> bool:
        if mark in (self.mark, self.fingerprint.whole):
            return True
        if mark[0] >= self.fingerprint.whole[0] or self.input.is_gone:
            return False
        if self.piped:
            return mark in self.piped.begins_with
        return _core.holds(os.fsdecode(self.input.location), *mark, owners.credentials(self.input.owner))


class Scan:
    is_thinned = False
    """Whether it may have dropped steps from the middle of a long log."""

    def __init__(
        self,
        core: _core.Scan,
        inputs: Sequence[Input],
        runner: _core.Runner,
        catalogue: Catalogue,
        messages: Messages,
    ) -> None:
        self.inputs = inputs
        """With each archive's members in its place."""
        self.runner = runner
        self.catalogue = catalogue
        self.core = core
        found = self.core.sources(catalogue.parts, self._typed)
        problems.note_ruined_dumps(inputs, found)
        damaged = {
            it.file.path
            for it, raw in zip(inputs, found, strict=True)
            if raw["problem"] and (raw["problem"]["kind"] in ("unreadable", "refused") or not it.archive)
        }
        self.sources = [
            self._source(number, raw, is_whole=not raw["problem"] and inputs[number].file.path not in damaged)
            for number, raw in enumerate(found)
            if not raw["problem"] or raw["bytes"]
        ]
        """Those that could be read, at least in part."""
        problems.report(inputs, found, messages)

    def _typed(self, number: int, raw: dict[str, Any]) -> dict[str, Any]:
        processes = [
            Process(
                **{**process, "id": (number, index), "gpus": [GpuBinding(**it) for it in process["gpus"]]}
            )
            for index, process in enumerate(raw["processes"])
        ]
        shown = {at: self._event(number, at, it) for at, it in raw["events"]}
        crowds = raw.pop("crowds")
        for crowd in crowds:
            others = [Origin(**it) for it in crowd["origins"]]
            for alike in crowd["events"]:
                first = shown[alike["numbers"][0]]
                each = partial(self._events, number, alike["numbers"])
                first.last_line, first.crowd = alike["last_line"], Crowd(others, alike["peers"], each)
        crowded = sum(len(it["origins"]) + 1 for it in crowds)
        return raw | {"processes": processes, "events": list(shown.values()), "crowded": crowded}

    def _source(self, number: int, raw: dict[str, Any], *, is_whole: bool) -> Source:
        shown: list[Event] = raw["events"]
        events = [it for it in shown if it.signature is not UNKNOWN_ERROR]
        dumped = max(
            (it.last_line + (it.number("length") or 0) for it in events if it.signature is STACK), default=0
        )
        # The dump of a launcher or of a data loader's worker would add a rank.
        events = [it for it in events if it.signature is not STACK or telling_thread(it.fields["threads"])]
        if raw["lines"] == 1 and (statuses := [it for it in events if it.is_a("pod_status")]):
            # Its words are weighed as a scheduler's, and not as a log's.
            events, shown = statuses, []
        dump = raw["dump"] and Dump.of(raw["dump"])
        if dump:
            origin = Origin(rank=(parse_name(self.label(number)) or ("", None))[1])
            events.append(
                Event(number, DUMP, 0, 0, 1, dump.damage or "a Flight Recorder dump", 0, {}, origin, None)
            )
        ends, piped = raw["fingerprint"], raw["piped"]
        ends |= {"mark": _mark(ends["mark"]), "whole": _mark(ends["whole"])}
        return Source(
            number,
            self.inputs[number],
            raw["lines"],
            raw["torn_lines"],
            raw["processes"],
            events,
            Series(self.core, number, raw["steps"], raw["marks"], raw["has_losses"]),
            Fingerprint(**ends),
            is_whole,
            dump,
            piped and Piped(piped["digest"], frozenset(map(_mark, piped["begins_with"]))),
            raw["last_call"],
            [it for it in shown if it.signature is UNKNOWN_ERROR],
            raw["has_durations"],
            dumped,
            raw["crowded"],
            raw["is_exported"],
            raw["labels"],
        )

    def _events(self, source: int, numbers: Sequence[int]) -> list[Event]:
        found = zip(numbers, self.core.events(source, numbers), strict=True)
        return [self._event(source, number, raw) for number, raw in found]

    def _event(self, source: int, number: int, raw: dict[str, Any]) -> Event:
        fields = raw["fields"]
        if raw["signature"] is not None:
            raw["signature"] = self.catalogue.signatures[raw["signature"]]
        else:
            raw["signature"] = (
                UNKNOWN_ERROR if "shape" in fields else STACK if "threads" in fields else EXCEPTION
            )
        raw["origin"], raw["time"] = Origin(**raw["origin"]), stamp(raw["time"])
        raw["peers"] = raw["peers"] or ((fields["peer"],) if "peer" in fields else ())
        return Event(source=source, number_in_source=number, **raw)

    def label(self, source: int) -> str:
        return self.inputs[source].label

    def excerpts(self, places: Sequence[Place], *, at_hand: bool = False) -> list[str | None]:
        """The masked text of each line, or None where it cannot be read again, or with `at_hand`, not cheaply."""
        return self.core.excerpts(self.runner, places, at_hand=at_hand) if places else []


def _mark(raw: dict[str, int]) -> Mark:
    return raw["length"], raw["digest"]
