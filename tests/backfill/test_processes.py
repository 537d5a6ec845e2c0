"""`ingest` of many jobs, which starts processes of its own."""

import os
import signal
import subprocess
import time
from pathlib import Path

import pytest

import ddptrace
from conftest import COMMAND
from torch_logs import OOM, traceback


@pytest.fixture
def _fleet():
    Path("logs").mkdir()
    for number in range(100_001, 101_001):
        lines = traceback(number % 8, OOM) if number % 50 == 0 else []
        Path(f"logs/slurm-{number}.out").write_text("\n".join([f"job {number} starts", *lines, ""]))


def workers(pid):
    """The children that have begun to watch their parent."""
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return [it for it in children if len([*Path(f"/proc/{it}/task").iterdir()]) > 1]


@pytest.mark.slow
@pytest.mark.usefixtures("_fleet")
def test_they_store_what_one_process_would(cli):
    one, two = (
        cli("ingest", "logs", f"--store={it}", f"--threads={it}", "--format", "json", cwd=".") for it in "12"
    )
    assert (two.returncode, len(two.jobs)) == (0, 1000)
    assert two.jobs == one.jobs


@pytest.mark.slow
@pytest.mark.usefixtures("_fleet")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_they_end_with_the_command(number):
    command = [COMMAND, "ingest", "logs", "--store=store", "--threads=2"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as ingest:
        while len(workers(ingest.pid)) < 2:
            assert ingest.poll() is None
            time.sleep(0.05)
        os.kill(ingest.pid, number)
        # The pipe closes only when the workers are gone too.
        assert b"Traceback" not in ingest.communicate(timeout=30)[1]
    assert ddptrace.ingest("logs", "store").jobs.collect().height == 1000
