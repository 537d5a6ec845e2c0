"""What can be checked of deploy/ without Slurm, systemd, Kubernetes or Docker."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest
import yaml

from ddptrace.cli import _parse
from logs import write
from servers import until

DEPLOY = Path(__file__).parents[1] / "deploy"


def epilog(**variables):
    chosen = {"SLURM_JOB_ID": "7", "DDPTRACE_STORE": str(Path("store").resolve())} | variables
    done = subprocess.run([DEPLOY / "slurm/epilog.sh"], env=chosen, capture_output=True, timeout=20)
    return done.returncode, done.stdout + done.stderr


@pytest.mark.skipif(os.getuid() != 0, reason="any other user's epilog goes through sudo")
def test_the_epilog_passes_the_job_on_and_does_not_wait():
    spy = Path(
        write("spy", "#!/bin/sh", 'echo "$@" > "$0.said"', 'while [ -e "$0" ]; do sleep 0.1; done')
    ).resolve()
    spy.chmod(0o755)
    task = {"SLURM_ARRAY_JOB_ID": "7", "SLURM_ARRAY_TASK_ID": "2"}
    try:
        assert epilog(DDPTRACE_COMMAND=str(spy), DDPTRACE_CLUSTER="east", **task) == (0, b"")
        assert until(Path("spy.said").read_text) == "ingest --slurm 7_2 --threads=2 --cluster=east\n"
    finally:
        spy.unlink()


@pytest.mark.parametrize(
    "broken", [{"DDPTRACE_COMMAND": "/missing"}, {"SLURM_JOB_ID": ""}, {"SLURM_JOB_ID": "7; x"}]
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


def test_the_unit_for_slurm_gives_options_that_serve_takes(monkeypatch):
    for name, value in re.findall(
        r"(DDPTRACE_\w+)=(\S+)", (DEPLOY / "systemd/ddptrace-slurm.service").read_text()
    ):
        monkeypatch.setenv(name, value)
    assert (_parse(["serve"]).slurm, _parse(["serve"]).paths) == (True, [])


def test_compose_mounts_files_that_exist():
    services = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"].values()
    mounts = [it.split(":")[:2] for service in services for it in service["volumes"] if it.startswith(".")]
    assert [source for source, _ in mounts if not (DEPLOY / source).exists()] == []
    provider = (DEPLOY.parent / "dashboards/grafana/provisioning/dashboards/ddptrace.yaml").read_text()
    assert yaml.safe_load(provider)["providers"][0]["options"]["path"] in [target for _, target in mounts]
