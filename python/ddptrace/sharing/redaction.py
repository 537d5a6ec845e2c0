"""Redacts reports. It walks whatever they hold, so no renderer and no new field needs to know of it."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import fields, is_dataclass
from functools import cache
from typing import Any, Literal, TypeVar, get_args, get_origin, get_type_hints

from ddptrace.diagnosis import engine
from ddptrace.diagnosis.reports import Diagnosis, diagnose
from ddptrace.diagnosis.scheduled import Reading
from ddptrace.inputs.scan import Scan, Source
from ddptrace.jobs.grouping import Job
from ddptrace.model import Report
from ddptrace.sharing.stand_ins import StandIns
from ddptrace.wording.messages import Messages

T = TypeVar("T")

_HOST_FIELD = re.compile(r"(?:\w+_)?(?:hosts?|nodes|node_?list|address(?:es)?)")
# ddptrace's own identifiers, which programs match on.
_FIXED_FIELDS = frozenset({"kind", "rule", "directness"})
_SAMPLED_LINES = 20_000


def run(paths: Iterable[str], options: engine.Options, messages: Messages) -> tuple[list[Report], StandIns]:
    """Like `engine.run`, with the names that the diagnosis knows and its reports may not mark as such."""
    own, scan, jobs = engine.read(paths, options, messages)
    found = [diagnose(scan, job, own.zone) for job in jobs]
    names = StandIns()
    learn_jobs(names, scan, jobs, found)
    return [it.report for it in found], names


def names_of(readings: Sequence[Reading]) -> StandIns:
    """They are of one scan."""
    names = StandIns()
    learn_jobs(names, readings[0].scan, [it.job for it in readings], [it.diagnosis for it in readings])
    return names


def learn_jobs(names: StandIns, scan: Scan, jobs: Sequence[Job], found: Sequence[Diagnosis]) -> None:
    sources = [source for job in jobs for source in job.sources]
    for source in sources:
        source.unfold()
    events = [event for source in sources for event in (*source.events, *source.errors)]
    hosts = {rank.host for it in found for attempt in it.attempts for rank in attempt.log.roster.ranks}
    hosts |= {it.host for source in sources for it in source.processes if not it.phantom}
    hosts |= {it.origin.host for it in events}
    pods = [name.pod for job in jobs for name in job.names.values() if name.pod]
    hosts |= {host for it in pods for host in (it.name, it.node)}
    hosts |= {name.host for job in jobs for name in job.names.values()}
    for host in filter(None, hosts):
        names.learn_host(host)
    for listed in {text for it in events for name, text in it.fields.items() if _HOST_FIELD.fullmatch(name)}:
        names.learn_hosts(listed)
    learn(names, [it.report for it in found])
    names.learn([*(it.text for it in events), *_openings(scan, sources)])
    names.settle()


def _openings(scan: Scan, sources: Sequence[Source]) -> list[str]:
    """A job prints its user and its nodes as it starts, in lines that are no events."""
    share = _SAMPLED_LINES // max(1, len(sources))
    places = [(it.number, line + 1) for it in sources if not it.dump for line in range(min(it.lines, share))]
    return [it for it in scan.excerpts(places) if it]


def learn(names: StandIns, value: object) -> None:
    texts = []

    def note(field: str, text: str) -> str:
        # A field for people, such as a band's hosts, may hold a phrase.
        if _HOST_FIELD.fullmatch(field) and " " not in text:
            names.learn_hosts(text)
        elif field == "user":
            names.learn_user(text)
        texts.append(text)
        return text

    _mapped(value, note)
    # A home folder can lie anywhere, and one's own name is the likeliest to be in a path.
    names.learn_user(os.environ.get("USER", ""))
    names.learn(texts)


def redacted(value: T, names: StandIns | None = None) -> T:
    """A copy of reports, or of any plain values around them, with stand-ins for the names."""
    names = names or StandIns()
    learn(names, value)
    result: T = _mapped(value, lambda _, text: names.replace(text))
    return result


def _mapped(value: Any, change: Callable[[str, str], str], field: str = "") -> Any:
    """`change` gets the name of the nearest field, and a text."""
    if isinstance(value, str):
        return change(field, value)
    if is_dataclass(value) and not isinstance(value, type):
        changed = copy(value)
        for name in _free_fields(type(value)):
            object.__setattr__(changed, name, _mapped(getattr(value, name), change, name))
        return changed
    if isinstance(value, Mapping):
        # Outside any field it is a table's row, whose keys are its columns.
        return {
            _mapped(key, change) if field else key: _mapped(own, change, str(key))
            for key, own in value.items()
        }
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return type(value)(*(_mapped(getattr(value, name), change, name) for name in value._fields))
    if isinstance(value, tuple | list | set | frozenset):
        return type(value)(_mapped(it, change, field) for it in value)
    return value


@cache
def _free_fields(kind: type) -> list[str]:
    """Renderers look a `Literal` up in tables, so it must stay even if a host has its name."""
    hints = get_type_hints(kind)
    return [
        it.name
        for it in fields(kind)
        if it.name not in _FIXED_FIELDS
        and all(get_origin(own) is not Literal for own in (hints[it.name], *get_args(hints[it.name])))
    ]
