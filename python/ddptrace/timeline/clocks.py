"""Compares the times of one attempt's lines.

A clock is known by the format of its stamps. A job's own programs share a zone, but Slurm's can be hours from
theirs. The offset between two clocks shows in lines that were written together.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime, timedelta, timezone, tzinfo
from functools import cached_property
from itertools import pairwise

from ddptrace.inputs.scan import Event
from ddptrace.inputs.series import Stamp
from ddptrace.jobs.runs import Run
from ddptrace.timeline.attempt_log import AttemptLog
from ddptrace.timeline.progress import TrainingLog

_Clock = tuple[int, int | None]
"""A format and a zone."""

_EPOCH = datetime(1970, 1, 1)
_SLACK, _HALF_YEAR = timedelta(days=2), timedelta(days=180)
# Zones lie a multiple of the first apart, and lines that were written together are within the second.
_ZONE_STEP, _TOGETHER = timedelta(minutes=30), timedelta(seconds=60)
_WIDEST_OFFSET = timedelta(hours=26)
# In hours. Where two zones differ, one is nearly always UTC.
_OFFSETS = [sign * it for it in (*range(1, 15), 3.5, 5.5, 9.5, 10.5) for sign in (1, -1)]
# Hosts' clocks differ by fractions of a second, and some stamps drop the fraction.
_HOST_SKEW = timedelta(seconds=2)
# A time limit this soon after the start finds a job that hung while it was setting up.
_SET_UP = timedelta(minutes=10)
# A banner may well stand this long before the job's first own line.
_LONG_START_UP = timedelta(minutes=90)
# So many stamps are looked at, at each end of so many files.
_STAMPS, _FILES = 30, 12
# The formats of `parse/time.rs` that are read with the month first, and may have the day first.
_MONTH_FIRST = (4, 5, 14)


class Clocks:
    def __init__(self, log: AttemptLog, training: TrainingLog, zone: tzinfo | None) -> None:
        """`zone` is for clocks that state none."""
        self._log, self._training, self._zone = log, training, zone

    @cached_property
    def written(self) -> datetime:
        """When its logs last changed."""
        sources = (run.source for run in self._log.attempt.runs)
        changes = [it.input.state[1] / 1e9 for it in sources if it.input.state and it.mark[0]]
        return datetime.fromtimestamp(max(changes), timezone.utc) if changes else datetime.now(timezone.utc)

    @property
    def is_in_doubt(self) -> bool:
        """Whether the time from the last step to Slurm's word may be a hang or only an offset between zones."""
        return self._doubted is not None

    def is_before(self, one: Event, other: Event) -> bool:
        """Whether their times show it. Lines of one file are also ordered by their numbers."""
        return (self.gap(one.time, other.time) or timedelta()) > _HOST_SKEW

    def gap(self, one: Stamp | None, other: Stamp | None) -> timedelta | None:
        """From the one to the other, if their clocks are known to be comparable."""
        if one is None or other is None:
            return None
        (base, shift), (other_base, other_shift) = self._anchor(one), self._anchor(other)
        gap = (self._wall(other) - other_shift) - (self._wall(one) - shift)
        if base[1] is not None and other_base[1] is not None:
            return gap + timedelta(minutes=base[1] - other_base[1])
        return gap if base == other_base and abs(gap) < _HALF_YEAR else None

    def utc(self, stamp: Stamp) -> datetime | None:
        """None for a time that may be in another zone than the job's other times."""
        if _clock(stamp) == self._doubted:
            return None
        base, shift = self._anchor(stamp)
        stated = self._zone if base[1] is None else timezone(timedelta(minutes=base[1]))
        return (self._wall(stamp) - shift).replace(tzinfo=stated).astimezone(timezone.utc)

    def _wall(self, stamp: Stamp) -> datetime:
        """What the clock showed. A stamp with no year is the last such before the log's end."""
        time = _shown(stamp, is_day_first=stamp.format in _MONTH_FIRST and self._is_day_first)
        for back in range(0 if stamp.has_year else 5):
            with suppress(ValueError):
                if (dated := time.replace(year=self._latest.year - back)) <= self._latest:
                    return dated
        return time

    @cached_property
    def _latest(self) -> datetime:
        """Copying a log changes its file's time, so a year that its own lines state is surer."""
        dated = [it.micros for _, stamps in self._samples for it in stamps.values() if it.has_year]
        latest = self.written.replace(tzinfo=None) + _SLACK
        return min(latest, _EPOCH + timedelta(microseconds=max(dated)) + _HALF_YEAR) if dated else latest

    @cached_property
    def _is_day_first(self) -> bool:
        """Read the wrong way, a log jumps a month at midnight."""

        def length(stamps: Iterable[Stamp], *, is_day_first: bool) -> timedelta:
            times = [_shown(it, is_day_first=is_day_first and it.format in _MONTH_FIRST) for it in stamps]
            return max(times) - min(times) if times else timedelta()

        dated = [it for _, stamps in self._samples for it in stamps.values() if it.has_year]
        return length(dated, is_day_first=True) < length(dated, is_day_first=False)

    @cached_property
    def _samples(self) -> list[tuple[Run, dict[int, Stamp]]]:
        runs, samples = self._log.attempt.runs, []
        stepping = [self._log.runs[it.place[0]] for it in [self._training.reached] if it]
        for run in dict.fromkeys(
            [*sorted(runs, key=lambda it: not any(e.time for e in it.events))[:_FILES], *stepping]
        ):
            stamps = {it.line: it.time for it in [*run.events[:_STAMPS], *run.events[-_STAMPS:]] if it.time}
            for from_end in (False, True):
                stamps |= run.source.series.some_times(_STAMPS, run.start - 1, run.end, from_end=from_end)
            samples.append((run, dict(sorted(stamps.items()))))
        return samples

    @cached_property
    def _slurm(self) -> Event | None:
        """Its first timed line."""
        return next((it for it in self._log.events if it.time and "scope" in it.fields), None)

    def _anchor(self, stamp: Stamp) -> tuple[_Clock, timedelta]:
        """The clock that this one is tied to, and how far ahead of that it is."""
        own, slurm = _clock(stamp), self._slurm and self._slurm.time and _clock(self._slurm.time)
        if own in self._anchors or own == slurm or stamp.zone is not None:
            return self._anchors.get(own, (own, timedelta()))
        programs = (tie for it, tie in self._anchors.items() if it[1] is None and it != slurm)
        return next(programs, (own, timedelta()))

    @cached_property
    def _anchors(self) -> dict[_Clock, tuple[_Clock, timedelta]]:
        """A clock that states its zone leads. Of the others Slurm's format comes first, and its zone is the site's."""
        anchors: dict[_Clock, tuple[_Clock, timedelta]] = {}
        for _, one, other, offset in sorted(self._neighbours(), key=lambda it: (bool(it[3]), it[0])):
            (base, shift), (other_base, other_shift) = (
                anchors.setdefault(it, (it, timedelta())) for it in (one, other)
            )
            offset += shift - other_shift
            if (other_base[1] is None, other_base[0]) < (base[1] is None, base[0]):
                base, other_base, offset = other_base, base, -offset
            if base != other_base and other_base[1] is None:
                anchors |= {
                    it: (base, own + offset) for it, (old, own) in anchors.items() if old == other_base
                }
        return anchors

    def _neighbours(self) -> Iterator[tuple[timedelta, _Clock, _Clock, timedelta]]:
        """How well two neighbouring lines fit an offset, their clocks, and how far the second is ahead.

        A clock that goes back shows an offset. One that goes forward may only show a wait.
        """
        for run, stamps in self._samples:
            waits = {it.line for it in run.events if _may_end_a_wait(it)}
            slurms = {it.line for it in run.events if "scope" in it.fields}
            for (line, one), (next_line, other) in pairwise(stamps.items()):
                gap = self._wall(other) - self._wall(one)
                offset = round(gap / _ZONE_STEP) * _ZONE_STEP
                if _clock(one) == _clock(other) or abs(gap - offset) > _TOGETHER or abs(gap) > _WIDEST_OFFSET:
                    continue
                is_foreign = bool({line, next_line} & slurms) or (
                    one.zone != other.zone and offset > _LONG_START_UP
                )
                if offset <= timedelta() or (is_foreign and (next_line not in waits or line in waits)):
                    yield abs(gap - offset), _clock(one), _clock(other), offset

    @cached_property
    def _doubted(self) -> _Clock | None:
        """Slurm's, if the job either hung for just an offset's time, or worked to its end under another zone."""
        steps, stop = self._training.steps, self._slurm and self._slurm.time
        first, last = (steps.opening, steps.reached) if steps else (None, None)
        if not (stop and steps and first and first.time and last and last.time):
            return None
        if self._anchor(stop)[0] == self._anchor(last.time)[0] and _clock(stop) != _clock(last.time):
            return None
        gap = self._wall(stop) - self._wall(last.time)
        pause = (
            max(1.2 * (steps.seconds_per_step or 0) * steps.stride, steps.longest_pause) + _TOGETHER.seconds
        )
        if -_TOGETHER <= gap <= min(timedelta(seconds=pause), _ZONE_STEP):
            # The job's own pace explains it, however slow its steps are.
            return None
        is_offset = any(-_TOGETHER.seconds <= gap.total_seconds() - 3600 * it <= pause for it in _OFFSETS)
        own = [it for _, stamps in self._samples for it in stamps.values() if _clock(it) == _clock(last.time)]
        has_worked = (
            gap < timedelta() or self._wall(last.time) - min(map(self._wall, [first.time, *own])) > _SET_UP
        )
        is_apart = _clock(stop) != _clock(last.time) and abs(gap) <= _WIDEST_OFFSET
        return _clock(stop) if is_offset and has_worked and is_apart else None


def _clock(stamp: Stamp) -> _Clock:
    return stamp.format, stamp.zone


def _shown(stamp: Stamp, *, is_day_first: bool) -> datetime:
    time = _EPOCH + timedelta(microseconds=stamp.micros)
    return time.replace(month=time.day, day=time.month) if is_day_first and time.day <= 12 else time


def _may_end_a_wait(event: Event) -> bool:
    """Timeouts and time limits are round numbers, as the offsets of zones are."""
    is_stop = event.signature.strength == "outside" or event.fields.get("scope") == "JOB"
    return is_stop or event.is_a(
        "timeout", "timeout_signal", "work_status", "job_failure", "exit", "stop_signal"
    )
