"""Runs Slurm's commands, under a time limit, and reads their tables.

A job's owner chooses its name and its paths, and they may hold newlines or any separator. So the separator is random,
and what decides whose a job is comes from a table that holds none of the owner's text.
"""

from __future__ import annotations

import os
import secrets
import subprocess
from collections.abc import Sequence

from ddptrace.errors import Error

SECONDS = 20
Row = dict[str, str]


class SlurmError(Error):
    """Slurm did not answer, or refused."""


def run(*command: str, seconds: float = SECONDS, script: str = "") -> str:
    # A user's own settings would change the formats, or leave jobs out.
    kept = {name: it for name, it in os.environ.items() if not name.startswith(("SQUEUE_", "SACCT_"))}
    try:
        done = subprocess.run(
            command,
            input=script.encode(),
            env=kept | {"SLURM_TIME_FORMAT": "%s"},
            capture_output=True,
            timeout=seconds,
        )
    except subprocess.TimeoutExpired:
        raise SlurmError(f"{command[0]}: no answer in {seconds:.0f} s") from None
    except OSError as error:
        raise SlurmError(f"{command[0]}: {error.strerror}; are Slurm's commands on the PATH?") from None
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise SlurmError(f"{command[0]}: {said.removeprefix(f'{command[0]}: ') or 'it failed'}")
    return os.fsdecode(done.stdout)


def squeue(names: Sequence[str], ids: Sequence[str] = ()) -> list[Row]:
    """With no `ids`, every job that the controller remembers."""
    mark = _separator()
    columns = ",".join(f"{name}:0{mark}" for name in names)
    chosen = [f"--jobs={','.join(ids)}"] if ids else []
    try:
        return _rows(
            run("squeue", "--noheader", "--all", "--states=all", f"--Format={columns}", *chosen), names, mark
        )
    except SlurmError as error:
        if "Invalid job id" in str(error):
            return []
        raise


def sacct(names: Sequence[str], *choice: str, seconds: float = SECONDS) -> list[Row]:
    mark = _separator()
    options = [
        "--allusers",
        "--allocations",
        "--duplicates",
        "--noheader",
        "--parsable",
        f"--delimiter={mark}",
    ]
    return _rows(run("sacct", *options, f"--format={','.join(names)}", *choice, seconds=seconds), names, mark)


def _separator() -> str:
    return f"|{secrets.token_hex(8)}|"


def _rows(text: str, names: Sequence[str], mark: str) -> list[Row]:
    cells, width = text.split(mark)[:-1], len(names)
    if len(cells) % width or (text.strip() and not cells):
        raise SlurmError("Slurm's answer does not have the columns that were asked for")
    rows = [dict(zip(names, cells[at : at + width], strict=True)) for at in range(0, len(cells), width)]
    return [row | {names[0]: row[names[0]].strip()} for row in rows]
