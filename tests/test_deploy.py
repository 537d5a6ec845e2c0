"""What can be checked of deploy/ without Slurm, systemd, Kubernetes or Docker."""

import json
import os
import re
import subprocess
import tempfile
from pathlib import Path

import pytest
import yaml

import ddptrace
from conftest import COMMAND, program
from ddptrace.cli import _parse
from logs import write
from servers import until
from torch_logs import OOM, traceback

DEPLOY = Path(__file__).parents[1] / "deploy"


def epilog(**variables):
    log = Path(write("slurm-7.out", traceback(1, OOM))).resolve()
    slurm = {
        "UID": os.getuid(),
        "GID": os.getgid(),
        "STDOUT": log,
        "STDERR": log,
        "NODELIST": "gpu-[03-04],cpu1",
    }
    own = {
        "SLURMD_NODENAME": "gpu-03",
        "DDPTRACE_COMMAND": COMMAND,
        "DDPTRACE_STORE": Path("store").resolve(),
    }
    chosen = {f"SLURM_JOB_{name}": it for name, it in slurm.items()} | own | variables
    done = subprocess.run(
        [DEPLOY / "slurm/epilog.sh"],
        env={k: str(v) for k, v in chosen.items()},
        capture_output=True,
        timeout=20,
    )
    return done.returncode, done.stdout + done.stderr


as_root = pytest.mark.skipif(os.getuid() != 0, reason="only root can become the job's user")


@as_root
def test_the_epilog_stores_the_job():
    program("setpriv")
    assert epilog() == (0, b"")
    until(lambda: Path("store/format.json").exists() and ddptrace.open("store").jobs.collect().height)
    assert ddptrace.open("store").report("7").verdict.cause == "gpu_oom"


@as_root
@pytest.mark.parametrize(("mode", "is_read"), [(0o644, True), (0o600, False)])
def test_the_epilog_reads_as_the_jobs_user_writes_as_the_stores_owner_and_does_not_wait(mode, is_read):
    program("setpriv")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        folder.chmod(0o777)
        Path(log := write(folder / "slurm-7.out", "a private line")).chmod(mode)
        (folder / "store").mkdir()
        os.chown(folder / "store", 1, 1)
        wait = f"for _ in $(seq 300); do [ -d {folder} ] && sleep 0.1; done"
        (folder / "spy").write_text(f"#!/bin/sh\ncat > {folder}/input\nid -u > {folder}/user\n{wait}\n")
        (folder / "spy").chmod(0o755)
        job = {
            "SLURM_JOB_UID": 65534,
            "SLURM_JOB_GID": 65534,
            "SLURM_JOB_STDOUT": log,
            "SLURM_JOB_STDERR": log,
        }
        assert epilog(DDPTRACE_COMMAND=folder / "spy", DDPTRACE_STORE=folder / "store", **job) == (0, b"")
        assert until((folder / "user").read_text) == "1\n"
        assert (b"a private line" in (folder / "input").read_bytes()) == is_read


@pytest.mark.parametrize(
    "broken",
    [
        {"DDPTRACE_COMMAND": "/missing"},
        {"SLURM_JOB_UID": ""},
        {"SLURM_JOB_STDOUT": "", "SLURM_JOB_STDERR": ""},
    ],
)
def test_the_epilog_never_fails(broken):
    assert epilog(**broken) == (0, b"")


def test_the_manifests_give_options_that_serve_takes(monkeypatch):
    pod = list(yaml.safe_load_all((DEPLOY / "kubernetes/ddptrace.yaml").read_text()))[1]["spec"]["template"][
        "spec"
    ]
    (container,) = pod["containers"]
    docker = json.loads((DEPLOY / "Dockerfile").read_text().split("CMD ")[1])
    for options in map(_parse, [container["args"], docker]):
        assert {*options.paths, options.store} <= {it["mountPath"] for it in container["volumeMounts"]}
        assert options.listen.endswith(f":{container['ports'][0]['containerPort']}")
    assert {it["name"] for it in container["volumeMounts"]} == {it["name"] for it in pod["volumes"]}
    for name, value in re.findall(r"(DDPTRACE_\w+)=(\S+)", (DEPLOY / "systemd/ddptrace.service").read_text()):
        monkeypatch.setenv(name, value)
    assert (_parse(["serve"]).paths, _parse(["serve"]).state) == (["/logs"], Path("/var/lib/ddptrace/state"))


def test_compose_mounts_files_that_exist():
    services = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"].values()
    mounts = [it.split(":")[:2] for service in services for it in service["volumes"] if it.startswith(".")]
    assert [source for source, _ in mounts if not (DEPLOY / source).exists()] == []
    provider = (DEPLOY.parent / "dashboards/grafana/provisioning/dashboards/ddptrace.yaml").read_text()
    assert yaml.safe_load(provider)["providers"][0]["options"]["path"] in [target for _, target in mounts]
