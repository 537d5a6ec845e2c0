"""Reads the output of `sacct -P`, as it was printed or as a spreadsheet has saved it."""

from __future__ import annotations

import csv
import os
import re
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone, tzinfo
from functools import partial
from itertools import product
from typing import NamedTuple

from ddptrace.errors import Error, InputWarning
from ddptrace.fleet.text_files import read_lines
from ddptrace.model import Allocation
from ddptrace.schedulers import fields

COMMAND = "sacct -aXDP -o JobID,JobIDRaw,JobName,User,State,ExitCode,Start,End,AllocTRES,NodeList"
_IDS = ("jobid", "jobidraw")
_SEPARATORS = "|\t;,"
_NO_TIME = ("", "Unknown", "None")
_DAYS = (
    "%Y/%m/%d",
    "%d/%m/%Y",
    "%m/%d/%Y",
    "%d/%m/%y",
    "%m/%d/%y",
    "%d.%m.%Y",
    "%d.%m.%y",
    "%d-%m-%Y",
    "%m-%d-%Y",
)
_NAMED_DAYS = ("%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d, %Y", "%B %d, %Y", "%Y-%m-%d")
_CLOCKS = ("%H:%M:%S", "%H:%M", "%I:%M:%S %p", "%I:%M %p")
_SPREADSHEET_EPOCH = datetime(1899, 12, 30)


class Run(NamedTuple):
    job_id: str
    cluster: str | None
    allocation: Allocation

    def distance(self, time: datetime) -> timedelta:
        own = self.allocation
        return max((own.started_at or time) - time, time - (own.ended_at or time), timedelta())


@dataclass(frozen=True)
class Accounting:
    path: str
    runs: dict[str, list[Run]]
    """Of each job id, oldest first."""


_Rows = dict[int, dict[str, str]]
"""By line number, and then by column."""


def read(path: str | os.PathLike[str], zone: tzinfo | None) -> Accounting:
    try:
        rows = _rows(read_lines(path))
        ids = _job_ids(rows)
        rows = {line: rows[line] for line in ids if rows[line].get("start") not in ("Unknown", "None")}
        times = _times(rows, zone)
    except (ValueError, csv.Error) as error:
        raise Error(f"{path}: {error}") from None
    if any(text.count(":") == 1 for text in times):
        warnings.warn(
            f"{path}: its times have lost their seconds, so costs are a little off",
            InputWarning,
            stacklevel=2,
        )
    jobs: dict[tuple[str, str | None], dict[str, list[Allocation]]] = defaultdict(lambda: defaultdict(list))
    aliases = defaultdict[tuple[str, str | None], list[str]](list)
    for line, row in rows.items():
        job = fields.leader(ids[line][0]), row.get("cluster") or None
        jobs[job][ids[line][0]].append(_allocation(row, times))
        aliases[job] += [job[0], *ids[line]]
    runs = defaultdict[str, list[Run]](list)
    for job, components in jobs.items():
        own = [Run(*job, it) for it in fields.runs([components[it] for it in sorted(components)])]
        for job_id in dict.fromkeys(aliases[job]):
            runs[job_id] += own
    return Accounting(os.fspath(path), dict(runs))


def _allocation(row: dict[str, str], times: dict[str, datetime]) -> Allocation:
    code, signal = fields.exit_status(row.get("exitcode", ""))
    return Allocation(
        fields.state(row.get("state", "")),
        user=row.get("user") or None,
        name=row.get("jobname") or None,
        gpus=fields.gpus(row.get("alloctres") or row.get("reqtres") or row.get("allocgres") or ""),
        nodes=fields.nodes(row.get("nodelist", "")),
        started_at=times.get(row.get("start", "")),
        ended_at=times.get(row.get("end", "")),
        exit_code=code,
        signal=signal,
        failed_nodes=fields.nodes(row.get("failednode", "")),
    )


def _names(cells: Sequence[str]) -> list[str]:
    return [re.sub(r"[^a-z]", "", it.lower()) for it in cells]


def _rows(lines: Sequence[str]) -> _Rows:
    """Whatever stands above the header is a title."""
    if not any(line.strip() for line in lines):
        raise ValueError("it is empty")
    for start, line in enumerate(lines):
        separator = max(_SEPARATORS, key=line.count)
        if not set(_IDS).isdisjoint(names := _names(line.split(separator))):
            found = _cells(lines[start + 1 :], separator, names)
            rows = {start + 1 + number: cells for number, cells in found if _names(cells) != names}
            return {line: dict(zip(names, map(str.strip, it), strict=False)) for line, it in rows.items()}
    if any(re.match(r"\s*JobID(Raw)? +\w", line) for line in lines):
        raise ValueError(
            f"its columns are padded, and sacct cuts such values short; write it with `{COMMAND}`"
        )
    raise ValueError(f"it names no JobID column; write it with `{COMMAND}`")


def _cells(lines: Sequence[str], separator: str, names: Sequence[str]) -> Iterator[tuple[int, list[str]]]:
    """sacct quotes nothing, and a job's name may hold anything. A spreadsheet quotes, and has its own separator."""
    with suppress(csv.Error):
        reader = csv.reader(
            (f"{it}\n" for it in lines), delimiter=separator, strict=True, skipinitialspace=True
        )
        rows = [(reader.line_num, row) for row in reader]
        width = max(index for index, name in enumerate(names) if name) + 1
        if not any(any(row[width:]) for _, row in rows):
            yield from rows
            return
    for number, line in enumerate(lines, 1):
        cells = line.split(separator)
        if (extra := len(cells) - len(names)) > 0:
            if separator != "|" or "jobname" not in names:
                raise ValueError(f"some values hold the delimiter {separator!r}; write it with `{COMMAND}`")
            at = names.index("jobname")
            cells[at : at + extra + 1] = [separator.join(cells[at : at + extra + 1])]
        yield number, cells


def _job_ids(rows: _Rows) -> dict[int, list[str]]:
    """Those of each row that is a job's. `7.0` is a step of job 7, unless a spreadsheet has made it of `7`."""
    plain = {row.get(column) for row in rows.values() for column in _IDS}
    found = {}
    for line, row in rows.items():
        ids = []
        for text in (row.get(column, "").strip("='\"") for column in _IDS):
            if re.fullmatch(r"\d[.,]?\d*[eE]\+\d+", text):
                raise ValueError(
                    f"line {line}: a spreadsheet has rounded the id {text}; save that column as text"
                )
            if re.fullmatch(r"\d{1,3}([,' \xa0]\d{3})+", text):
                text = re.sub(r"\D", "", text)
            number = re.sub(r"[.,]0+$", "", text)
            is_step = number != text and (number in plain or row.get("user") == "")
            if re.fullmatch(r"\d[\d_+]*", number) and not is_step:
                ids.append(number)
        if ids:
            found[line] = ids
    return found


def _times(rows: _Rows, zone: tzinfo | None) -> dict[str, datetime]:
    """What each Start and End means. One way of writing dates must fit them all, and no second one."""
    lines = {row.get(name, ""): line for line, row in reversed(rows.items()) for name in ("end", "start")}
    texts = sorted((it for it in lines if it not in _NO_TIME), key=lines.__getitem__)
    readings, fitted = [], 0
    for parse in _parsers():
        reading = {}
        with suppress(ValueError, OverflowError):
            for text in texts:
                time = parse(text)
                reading[text] = (time if time.tzinfo else time.replace(tzinfo=zone)).astimezone(timezone.utc)
            readings.append(reading)
        fitted = max(fitted, len(reading))
    advice = "keep sacct's own form, as in 2026-01-05T10:00:00"
    if not readings:
        raise ValueError(f"line {lines[texts[fitted]]}: {texts[fitted]!r} is not a date and a time; {advice}")
    if unclear := next((it for it in texts if len({reading[it] for reading in readings}) > 1), None):
        raise ValueError(
            f"line {lines[unclear]}: in {unclear!r} the day and the month could be either way; {advice}"
        )
    return readings[0]


def _parsers() -> Iterator[Callable[[str], datetime]]:
    yield _own_or_serial
    for day, clock in product((*_DAYS, *_NAMED_DAYS), _CLOCKS):
        yield partial(_in_form, f"{day} {clock}")


def _in_form(form: str, text: str) -> datetime:
    return datetime.strptime(text, form)


def _own_or_serial(text: str) -> datetime:
    if re.fullmatch(r"\d{5}([.,]\d+)?", text):
        return _SPREADSHEET_EPOCH + timedelta(seconds=round(float(text.replace(",", ".")) * 86400))
    if re.fullmatch(r"\d{9,}(\.0+)?", text):
        return datetime.fromtimestamp(float(text), timezone.utc)
    if ":" not in text:
        raise ValueError(text)
    return datetime.fromisoformat(re.sub("Z$", "+00:00", text))
