"""Reads the times that log lines begin with. Most state no zone, and glog's state no year."""

from __future__ import annotations

import re
from collections.abc import Iterable
from datetime import date, datetime, timedelta, timezone, tzinfo

from ddptrace._core import Error

# Further into a line, a date is more likely a build's or a sample's than the line's own.
_FURTHEST = 64
_CLOCK = r"(?P<hour>\d\d):(?P<minute>\d\d):(?P<second>\d\d)(?:[.,](?P<fraction>\d{1,9}))?"
_DATED = re.compile(
    rf"(?<![\w/-])(?P<year>20\d\d)[-/](?P<month>\d\d)[-/](?P<day>\d\d)[T _]{_CLOCK}"
    r"(?P<zone>Z| UTC| ?[+-][01]\d:?[0-5]\d\b)?"
)
# PyTorch's C++ side does not pad the month.
_GLOG = re.compile(rf"(?<![A-Za-z\d])[IWEF](?P<month>\d\d?)(?P<day>\d\d) {_CLOCK}")
_SLACK, _HALF_YEAR = timedelta(days=2), timedelta(days=180)
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}


class Clock:
    def __init__(self, zone: tzinfo | None, latest: datetime) -> None:
        """With no `zone`, this machine's is used. A time with no year is the last such before `latest`."""
        self._zone = zone
        self._latest = latest + _SLACK

    def near(self, lines: Iterable[str]) -> Clock:
        """Copying a log changes its file's time, so a year that its own lines state is surer."""
        dated = [
            time for line in lines if not _GLOG.search(line[: 2 * _FURTHEST]) and (time := self.read(line))
        ]
        return Clock(self._zone, min(max(dated) + _HALF_YEAR, self._latest - _SLACK)) if dated else self

    def read(self, line: str, furthest: int = _FURTHEST) -> datetime | None:
        """The line's first time, in UTC. Of a progress bar, the last drawing counts."""
        line = line.rpartition("\r")[2][: furthest + _FURTHEST]
        matches = [it for it in (_DATED.search(line), _GLOG.search(line)) if it and it.start() <= furthest]
        if not matches:
            return None
        match = min(matches, key=re.Match.start)
        if match.re is _DATED:
            return self._time(match, int(match["year"]))
        times = (self._time(match, self._latest.year - back) for back in range(5))
        return next((time for time in times if time and time <= self._latest), None)

    def _time(self, match: re.Match[str], year: int) -> datetime | None:
        month, day, hour, minute, second = map(int, match.group("month", "day", "hour", "minute", "second"))
        micro = int((match["fraction"] or "").ljust(6, "0")[:6])
        stated = match["zone"] if match.re is _DATED else None
        try:
            where = zone(stated.strip()) if stated else self._zone
            return datetime(year, month, day, hour, minute, second, micro, where).astimezone(timezone.utc)
        except ValueError:
            return None


def zone(name: str | None) -> tzinfo | None:
    if name is None:
        return None
    if name in ("Z", "UTC"):
        return timezone.utc
    if offset := re.fullmatch(r"([+-])([01]\d):?([0-5]\d)", name):
        return timezone(int(f"{offset[1]}1") * timedelta(hours=int(offset[2]), minutes=int(offset[3])))
    from zoneinfo import ZoneInfo

    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise Error(f"{name!r} is not a time zone; write it as in Europe/Berlin, UTC or +02:00") from None


def local_offsets() -> list[timedelta | None]:
    """This machine's distance from UTC in January and in July, which tells its zone from another's."""
    year = datetime.now(timezone.utc).year
    return [datetime(year, month, 15, tzinfo=timezone.utc).astimezone().utcoffset() for month in (1, 7)]


def duration(text: str, *, bare: bool = True) -> timedelta:
    """With `bare`, a number alone is in seconds."""
    match = re.fullmatch(r"(\d{1,4}(?:\.\d+)?|\d{1,9}(?=s?$))([smhdw]?)", text)
    if match and (bare or match[2]):
        return timedelta(seconds=float(match[1]) * _UNITS[match[2] or "s"])
    raise Error(f"{text!r} is not a length of time; write it as in 30s, 10m, 12h, 90d or 2w")


def moment(value: str | date, where: tzinfo | None = None) -> datetime:
    """An ISO date or time, or an age such as `7d`, in UTC."""
    text = str(value)
    try:
        if text[-1:] in _UNITS:
            return datetime.now(timezone.utc) - duration(text)
        time = datetime.fromisoformat(re.sub("Z$", "+00:00", text))
        return (time if time.tzinfo else time.replace(tzinfo=where)).astimezone(timezone.utc)
    except (ValueError, OverflowError, Error):
        raise Error(f"{text!r} is not a time; write it as in 2026-01-05, 2026-01-05T10:00 or 7d") from None
