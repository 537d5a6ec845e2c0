"""What is old enough to go, and how a full disk gets room for the write that drops it.

With no room for a new catalog, a symbolic link, which takes none, notes which segments are dropped. Whoever reads
that very catalog leaves them out, so their files can be deleted at once. The next commit makes the link void.
"""

from __future__ import annotations

import zlib
from contextlib import suppress
from datetime import datetime, timezone
from pathlib import Path
from typing import NamedTuple

import polars as pl

LINK = "dropping"


class Ages(NamedTuple):
    """What ended before these times is dropped."""

    jobs: datetime | None = None
    calls: datetime | None = None

    def applied(self, frame: pl.DataFrame) -> pl.DataFrame:
        """A job goes whole, once its last attempt is old."""
        return without(frame, *self._old())

    def applied_to_whole_segments(self, frame: pl.DataFrame) -> pl.DataFrame:
        """So that no segment has to be rewritten. Every row that stays in a file must keep its entry."""
        job, calls = self._old()
        frame = frame.with_columns(is_old=job, has_old_calls=calls | job)
        frame = frame.with_columns(pl.col("has_old_calls").all().over("calls") | pl.col("calls").is_null())
        is_gone = (pl.col("is_old") & pl.col("has_old_calls")).all().over("summary")
        has_calls = pl.col("calls").is_not_null()
        return without(frame, is_gone, pl.col("has_old_calls") & has_calls).drop("is_old", "has_old_calls")

    def _old(self) -> tuple[pl.Expr, pl.Expr]:
        never = pl.col("time").is_null()
        job = never if self.jobs is None else pl.max("time").over("job_key") < self.jobs
        return job, never if self.calls is None else pl.col("time") < self.calls


def without(frame: pl.DataFrame, jobs: pl.Expr, calls: pl.Expr) -> pl.DataFrame:
    return (
        frame.with_columns(
            is_dropped=jobs,
            calls=pl.when(~calls).then("calls"),
            call_rows=pl.when(calls).then(0).otherwise("call_rows"),
            lacks_calls=pl.col("lacks_calls") & ~calls,
        )
        .filter(~pl.col("is_dropped"))
        .drop("is_dropped")
    )


def note(root: Path, catalog: bytes, ages: Ages) -> None:
    """An earlier note on the same catalog still holds, since its files may be gone."""
    times = [
        max(filter(None, it), default=None) for it in zip(ages, noted(root, catalog) or Ages(), strict=True)
    ]
    text = ",".join(map(str, [zlib.crc32(catalog), *(int(it.timestamp()) if it else "" for it in times)]))
    (staged := root / f"{LINK}-new").unlink(missing_ok=True)
    staged.symlink_to(text)
    staged.replace(root / LINK)


def noted(root: Path, catalog: bytes) -> Ages | None:
    with suppress(OSError, ValueError):
        checksum, jobs, calls = str((root / LINK).readlink()).split(",")
        if checksum == str(zlib.crc32(catalog)):
            return Ages(
                *(datetime.fromtimestamp(int(it), timezone.utc) if it else None for it in (jobs, calls))
            )
    return None
