"""Finds the files that Slurm wrote a job's stdout and stderr to."""

from __future__ import annotations

import glob
import os
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress

from ddptrace.inputs import owners, rotation
from ddptrace.inputs.files import Input, examine
from ddptrace.schedulers.job import ScheduledJob
from ddptrace.wording import phrases

_FIELD = re.compile(r"%(\d*)(.)", re.DOTALL)
_HAS_ID = re.compile(r"%\d*[jJ]|%\d*A.*%\d*a|%\d*a.*%\d*A|(?:^|/)slurm-[\d_]+\.out$")
_NO_TASK = "4294967294"
_WIDEST = 10
# No path can hold it, so it can stand for a host's name.
_HOST = "\0"
_SCRIPT_BYTES = 1 << 16
# A job writes for a while after its end, and a file server's clock may be a little off.
_SLACK_SECONDS, _SKEW_SECONDS = 90, 2


def paths(job: ScheduledJob) -> list[str]:
    """Where its logs are, or will be."""
    out, err = (*(job.output.patterns or _requested(job)), "", "")[:2]
    default = "slurm-%A_%a.out" if "_" in job.id else "slurm-%j.out"
    patterns = [it for it in (out or default, err) if it not in ("", "none")]
    if out == os.path.join(job.output.folder, f"slurm-{job.numbers[0]}.out"):
        # Older controllers give this as the default of an array's task too.
        patterns.append(default)
    if job.runs and job.runs[-1].name == "sbatch":
        # A script from standard input has no name yet when sbatch fills that in.
        patterns += [it.replace("%x", "(null)") for it in patterns]
    found = [os.path.join(job.output.folder, path) for it in patterns for path in _expanded(it, job)]
    return [it for it in dict.fromkeys(found) if os.path.isabs(it) and not it.startswith("/dev/")]


def find(job: ScheduledJob) -> list[Input]:
    """Those that are there, with their rotated pieces. One that cannot be opened is included, for its error."""
    owner, found = owners.unless_own(job.user_id), []
    for path in paths(job):
        for piece in (path, *(it for it in rotation.pieces(path) if _can_open(it, job))):
            if owners.exists(piece, owner):
                found.append(examine(piece, named=True, owner=owner))
    return [it for it in found if has_own_name(job) or _is_of_its_time(it, job)]


def _can_open(path: str, job: ScheduledJob) -> bool:
    """Root's listing of a folder holds names that the job's owner may not see."""
    return examine(path, named=True, owner=owners.unless_own(job.user_id)).state is not None


def has_own_name(job: ScheduledJob) -> bool:
    """Otherwise, as with `--output=train.log`, the next job may write to the same file."""
    return all(_HAS_ID.search(it) for it in job.output.patterns or _requested(job) if it)


def _is_of_its_time(found: Input, job: ScheduledJob) -> bool:
    if not (found.state and job.runs and job.runs[0].started_at):
        return True
    changed, end = found.state[1] / 1e9, job.runs[-1].ended_at
    is_later = end is not None and changed > end.timestamp() + _SLACK_SECONDS
    return changed >= job.runs[0].started_at.timestamp() - _SKEW_SECONDS and not is_later


def _expanded(pattern: str, job: ScheduledJob) -> list[str]:
    """As sbatch does it for the batch script. A backslash turns all replacing off."""
    if "\\" in pattern:
        return [pattern.replace("\\", "")]
    run, (array, _, task) = job.runs[-1] if job.runs else None, job.id.partition("_")
    numbers = {
        "j": job.numbers[0],
        "J": job.numbers[0],
        "A": array,
        "a": task or _NO_TASK,
        "t": "0",
        "n": "0",
    }
    words = {"%": "%", "s": "batch", "N": _HOST, "b": (task or _NO_TASK)[-1]}
    words |= {"u": run.user or "", "x": run.name or ""} if run else {}

    def value(match: re.Match[str]) -> str:
        width, letter = min(int(match[1][:3] or 0), _WIDEST), match[2]
        return numbers[letter].zfill(width) if letter in numbers else words.get(letter, match[0])

    path = _FIELD.sub(value, pattern)
    if _HOST not in path:
        return [path]
    # It is the host's own name, which need not be the node's.
    first = next(iter(phrases.hosts(run.nodes, 1)), "") if run else ""
    wild = glob.escape(os.path.join(job.output.folder, path)).replace(_HOST, "[!.]*")
    found = [it for it in glob.glob(wild) if _can_open(it, job)] if _HAS_ID.search(pattern) else []
    # `%N%j` of job 2 would match that of job 12.
    is_clear = not re.search(r"%N%\d*[jJAa]|%\d*[jJAa]%N", pattern)
    return sorted(found) if found and is_clear else [path.replace(_HOST, first)]


def _requested(job: ScheduledJob) -> tuple[str, str]:
    """Before 24.05 the accounting keeps no path. The command may give it, or the script, if that is still there."""
    words = job.output.command.split()
    if words and os.path.basename(words[0]) != "sbatch":
        return "/dev/tty", ""
    given = _options(words[1:])
    if not any(it.startswith("--wrap") for it in words):
        scripts = (_script(os.path.join(job.output.folder, it), job) for it in words[1:] if it[0] != "-")
        given = _options(next(filter(None, scripts), [])) | given
    return given.get("output", ""), given.get("error", "")


def _options(words: Sequence[str]) -> dict[str, str]:
    """Those of the first component. Of two that disagree, the first may be sbatch's and the second the program's."""
    found: dict[str, str] = {}
    for word, following in zip(words, [*words[1:], ""], strict=False):
        if (
            word in (":", "hetjob")
            or word.startswith("--wrap")
            or word.endswith((".sh", ".sbatch", ".slurm"))
        ):
            break
        if match := re.fullmatch(r"--(output|error)(?:=(.*))?|-([oe])(.*)", word):
            name = match[1] or {"o": "output", "e": "error"}[match[3]]
            found.setdefault(name, match[2] or match[4] or following)
    return found


def _script(path: str, job: ScheduledJob) -> list[str]:
    """The words of its #SBATCH lines."""
    with suppress(OSError, ValueError), open(owners.open_as(path, job.user_id), "rb") as file:
        return list(_directives(os.fsdecode(file.read(_SCRIPT_BYTES))))
    return []


def _directives(text: str) -> Iterator[str]:
    for line in text.splitlines() if text.startswith("#!") else ():
        if line.startswith("#SBATCH"):
            yield from shlex.split(line.removeprefix("#SBATCH"), comments=True)
        elif line.strip() and not line.lstrip().startswith("#"):
            return
