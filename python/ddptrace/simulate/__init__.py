"""Writes the logs of a job with a known fault, for examples, tests and benchmarks."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ddptrace import _core
from ddptrace.outputs import files
from ddptrace.wording.messages import Progress
from ddptrace.wording.terms import Cause

Shape = Literal["ddp", "fsdp", "3d"]
Fault = Literal[
    "none",
    "op",
    "count",
    "datatype",
    "reduction",
    "root",
    "skip",
    "extra",
    "leave-loop",
    "p2p-count",
    "absent",
    "barrier",
    "killed",
    "stuck",
    "straggler",
    "slow-link",
]
Layout = Literal["per-host", "per-process", "single"]
Prefix = Literal["none", "srun", "torchrun", "mpirun", "ray", "timestamp", "tqdm"]
Compression = Literal["none", "gzip", "zstd"]
Damage = Literal["drop", "tear", "splice", "overwrite", "cut-head", "cut-tail"]


@dataclass(frozen=True)
class Truth:
    """What a correct diagnosis must find."""

    cause: Cause
    rank: int | None
    host: str | None
    pid: int | None
    position: int | None
    collectives: int
    """The records printed, before any damage."""
    files: list[str]


def simulate(
    folder: str | os.PathLike[str],
    *,
    fault: Fault = "none",
    fault_rank: int | None = None,
    run_ahead: int = 1,
    slow_by: float = 0.3,
    inspector: bool = False,
    nccl: str = "2.27",
    shape: Shape = "ddp",
    ranks: int = 16,
    gpus_per_host: int = 8,
    steps: int = 20,
    size: str | None = None,
    vary_sizes: bool = False,
    init_lines: bool = True,
    restarts: int = 0,
    layout: Layout = "per-host",
    prefix: Prefix = "none",
    crlf: bool = False,
    compression: Compression = "none",
    damage: Sequence[Damage] = (),
    damage_rate: float = 0.01,
    job_id: str = "4242",
    seed: int = 0,
    progress: Progress | None = None,
) -> Truth:
    """The options are those of `ddptrace simulate`, whose help describes them."""
    options = {
        "fault": fault,
        "fault_rank": fault_rank,
        "run_ahead": run_ahead,
        "slow_by": slow_by,
        "inspector": inspector or fault == "slow-link",
        "release": _release(nccl),
        "shape": shape,
        "ranks": ranks,
        "gpus_per_host": gpus_per_host,
        "steps": steps,
        "bytes": None if size is None else _bytes(size),
        "vary_sizes": vary_sizes,
        "init_lines": init_lines,
        "restarts": restarts,
        "layout": layout,
        "prefix": "timestamp" if (fault, prefix, inspector) == ("straggler", "none", False) else prefix,
        "crlf": crlf,
        "compression": compression,
        "damage": list(damage),
        "damage_rate": damage_rate,
        "job_id": job_id,
        "seed": seed,
    }
    with files.written_together(Path(folder), "simulated file") as staging:
        truth = _core.simulate(_core.Runner(progress=progress), staging, options)
    truth["files"] = [str(Path(folder, Path(it).name)) for it in truth["files"]]
    return Truth(**truth)


def _release(version: str) -> int:
    if match := re.fullmatch(r"2\.(\d{1,3})(\.\d+)?", version):
        return int(match[1])
    raise _core.Error(f"{version!r} is not an NCCL version; write it as in 2.27")


def _bytes(size: str) -> int:
    if match := re.fullmatch(r"(\d{1,15}(?:\.\d+)?) ?([KMGT]?)B?", size.upper()):
        return int(float(match[1]) * 1000 ** " KMGT".index(match[2] or " "))
    raise _core.Error(f"{size!r} is not a size; write it as in 500MB or 4GB")
