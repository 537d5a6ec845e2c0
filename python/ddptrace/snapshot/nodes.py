"""Takes a snapshot on every node of a Slurm job, in a step of that job and as its owner.

The nodes send their files through srun's output, so they need no folder in common with this host. srun keeps only
short lines apart, so each file travels in pieces.
"""

from __future__ import annotations

import json
import os
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from ddptrace.errors import Error
from ddptrace.inputs import owners
from ddptrace.outputs import files
from ddptrace.outputs.audience import PRIVATE, Audience
from ddptrace.schedulers.job import ScheduledJob
from ddptrace.snapshot import capture, py_spy, ranks
from ddptrace.wording import phrases
from ddptrace.wording.messages import Messages

_PIECE = 64
_NAME = re.compile(r"(?:stacks|ras)-[\w.-]{1,80}-\d{1,10}\.txt", re.ASCII)
_KINDS = ("notes", "warnings", "errors")
# Beyond the interval: for the step to start, and for py-spy and RAS to answer.
_SECONDS = 180
_KEPT_VARIABLES = ("PATH", "PYTHONPATH", "SLURM_CONF", "LANG")


def take(job: ScheduledJob, folder: Path, interval: float, messages: Messages) -> list[Path]:
    """Returns the files that were written."""
    if not job.runs or job.runs[-1].state != "RUNNING":
        raise Error(f"job {job.id} is not running")
    if os.geteuid() not in (0, job.user_id):
        raise Error(f"job {job.id} is another user's; run this as that user, or as root")
    with ThreadPoolExecutor() as pool:
        outputs = list(pool.map(lambda it: _step(job, it, interval, messages), job.numbers))
    texts: dict[str, dict[str, str]] = defaultdict(lambda: defaultdict(str))
    for sender, name, piece in (it for output in outputs for it in _received(output)):
        texts[name][sender] += piece
    for kind in _KINDS:
        said = texts.pop(kind, {})
        getattr(messages, kind).extend(line for it in said.values() for line in it.splitlines())
    written = {
        folder / name: next(iter(own.values())) for name, own in texts.items() if _NAME.fullmatch(name)
    }
    for path, text in written.items():
        files.make_folder(folder, PRIVATE)
        files.write(path, text.encode(errors="replace"), "snapshot file", Audience.of(folder))
    if not written and not messages.errors:
        messages.errors.append(f"no rank of job {job.id} was found on {job.runs[-1].nodes}")
    return list(written)


def _step(job: ScheduledJob, number: str, interval: float, messages: Messages) -> str:
    nodes = subprocess.run(
        ["squeue", "--noheader", f"--jobs={number}", "--Format=JobID:0 ,NumNodes:0"],
        capture_output=True,
        text=True,
    )
    count = dict(it.split() for it in nodes.stdout.splitlines()).get(number, "1")
    step = [f"--jobid={number}", f"--nodes={count}", f"--ntasks={count}", "--ntasks-per-node=1", "--overlap"]
    step += ["--job-name=ddptrace", "--chdir=/", "--input=none", "--mpi=none", "--kill-on-bad-exit=0"]
    program = [sys.executable, "-m", __name__, str(interval), *job.numbers]
    user, groups = (owners.credentials(job.user_id) if os.geteuid() == 0 else None) or (None, None)
    try:
        done = subprocess.run(
            ["srun", *step, *program],
            # The step's variables can be read by the job's owner.
            env={name: os.environ[name] for name in _KEPT_VARIABLES if name in os.environ},
            cwd="/",
            user=user,
            group=groups[0] if groups else None,
            extra_groups=groups,
            start_new_session=True,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=interval + _SECONDS,
        )
    except subprocess.TimeoutExpired as late:
        messages.errors.append(f"srun: some nodes did not answer in {phrases.duration(late.timeout)}")
        return (late.stdout or b"").decode(errors="replace")
    except OSError as error:
        raise Error(f"srun: {error.strerror}") from None
    if done.returncode:
        messages.errors += done.stderr.decode(errors="replace").strip().splitlines()[-3:] or ["srun failed"]
    return done.stdout.decode(errors="replace")


def _received(output: str) -> Iterator[tuple[str, str, str]]:
    """A task's prolog may print too."""
    for line in output.splitlines():
        with suppress(ValueError, TypeError):
            sender, name, piece = map(str, json.loads(line))
            yield sender, name, piece


def _on_this_node(interval: float, numbers: list[str]) -> None:
    node, messages = os.environ.get("SLURMD_NODENAME") or capture.host_name(), Messages()
    with tempfile.TemporaryDirectory() as folder:
        try:
            found = ranks.of_jobs(numbers)
            if found:
                capture.Capture(py_spy.program(), found, Path(folder), messages).take(interval)
            else:
                messages.warnings.append("no rank of the job runs here")
        except Error as error:
            messages.errors.append(str(error))
        # The last line is the mark of a file that ddptrace wrote.
        texts = {
            it.name: it.read_text().rstrip("\n").rpartition("\n")[0] + "\n" for it in Path(folder).iterdir()
        }
    texts |= {kind: "".join(f"{node}: {it}\n" for it in getattr(messages, kind)) for kind in _KINDS}
    for name, text in texts.items():
        for at in range(0, len(text), _PIECE):
            print(json.dumps([node, name, text[at : at + _PIECE]]), flush=True)


if __name__ == "__main__":
    _on_this_node(float(sys.argv[1]), sys.argv[2:])
