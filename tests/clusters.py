"""A real Slurm for the tests."""

import runpy
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest

from conftest import unavailable
from servers import until

EXAMPLES = Path(__file__).parents[1] / "examples"
_CLUSTER = runpy.run_path(str(EXAMPLES / "slurm_cluster.py"))
TRAIN = "./toy_training.sh"


def need_slurm():
    if reason := _CLUSTER["why_not"]():
        unavailable(reason)


@contextmanager
def running(first_id, *, has_epilog=True):
    """While it runs, this process's PATH leads to it."""
    need_slurm()
    with (
        _CLUSTER["running"](first_id, has_epilog=has_epilog) as cluster,
        pytest.MonkeyPatch.context() as patch,
    ):
        shutil.copy(EXAMPLES / TRAIN, cluster.work)
        for name in ("PATH", "SLURM_CONF"):
            patch.setenv(name, cluster.environment[name])
        try:
            yield cluster
        except BaseException:
            show(cluster)
            raise


def show(cluster):
    """The cluster's folder is deleted, so a test that fails prints what would explain it."""
    for path in [cluster.folder / "slurmctld.log", *sorted(cluster.work.glob("*.out"))[-5:]]:
        if path.is_file() and not path.is_symlink():
            print(f"==> {path.name}", *path.read_text(errors="replace").splitlines()[-15:], sep="\n")


def ended(cluster, job, runs=1):
    """Waits until so many runs of it have ended, and none is waiting."""
    until(lambda: len(cluster.states(job)) >= runs and not cluster.run("squeue", "-h", "-j", job), 150)
    # Accounting hears of it a moment later.
    until(lambda: cluster.states(job)[-1] not in ("PENDING", "RUNNING"))
    return job


def submit_as(cluster, user, script, *options):
    become = [*cluster.enter, "setpriv", f"--reuid={user}", f"--regid={user}", "--clear-groups"]
    return cluster.run(*become, "sbatch", "--parsable", *options, script=f"#!/bin/bash\n{script}\n")
