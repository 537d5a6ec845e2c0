import json
import os
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

import forked
from ddptrace import _core
from ddptrace.diagnosis import engine
from ddptrace.wording.messages import Messages

COMMAND = str(Path(sys.executable).with_name("ddptrace"))


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("DDPTRACE_STORE", raising=False)


@pytest.fixture
def cli():
    """Runs the command. With input or options for its process, that is the installed program and not a fork."""

    def run(*arguments, stdin=b"", **options):
        command = [COMMAND, *map(str, arguments)]
        if stdin or options or "-" in command:
            done = subprocess.run(command, input=stdin, capture_output=True, timeout=60, **options)
        else:
            done = forked.run(command)
        done.out, done.err = done.stdout.decode(), done.stderr.decode()
        if "json" in arguments and done.out:
            done.jobs = json.loads(done.out).get("jobs")
        return done

    return run


@pytest.fixture
def live(monkeypatch):
    from live import Live

    monkeypatch.setenv("DDPTRACE_DEBUG", "1")
    player = Live()
    yield player
    player.kill()


def program(name):
    """Its path. `.ci/run` installs it, and lets no test skip for want of it."""
    if path := shutil.which(name):
        return path
    return missing(name)


def missing(name):
    return unavailable(f"{name} is not installed")


def unavailable(reason):
    return (pytest.fail if os.environ.get("DDPTRACE_NO_SKIPS") else pytest.skip)(reason)


@pytest.fixture(autouse=True)
def _in_small_chunks_too(request, monkeypatch):
    """Each diagnosis in these folders is made again with its files cut wherever they can be, and again by the plain
    scanner. It must not change."""
    if request.path.parent.name not in ("diagnosis", "jobs"):
        return
    run = engine.run

    def twice(paths, options, messages):
        reports = list(run(paths, options, messages))
        # Every cut is looked for on its own, so a long log gets only some dozens.
        size = sum(Path(it).stat().st_size for report in reports for it in report.files if Path(it).is_file())
        for manner in ({"chunk_size": max(32, size // 48)}, {"is_plain": size < 100_000}):
            with monkeypatch.context() as patch:
                patch.setattr(_core, "Scan", partial(_core.Scan, **manner))
                assert list(run(paths, options, Messages())) == reports
        return reports

    monkeypatch.setattr(engine, "run", twice)


def seeds(count):
    """`make test` tries the first three. DDPTRACE_SEEDS lengthens the search."""
    numbers = range(int(os.environ.get("DDPTRACE_SEEDS", count)))
    return [pytest.param(it, marks=[pytest.mark.slow] * (it >= 3)) for it in numbers]
