"""docs/slurm.md and the demo, on a Slurm that knows nothing of ddptrace."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import clusters
import ddptrace
from clusters import TRAIN, ended
from conftest import COMMAND, program
from servers import free_port, scrape, until
from snapshot.hanging import group, need_py_spy

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/slurm.md").read_text()


def test_every_command_on_the_page():
    need_py_spy()
    with clusters.running(4242, has_epilog=False) as slurm:
        set_up, daily, alerts, submit, look = (
            it.replace("/etc/slurm", str(slurm.folder)).replace("/shared/ddptrace", str(slurm.store))
            for it in re.findall(r"^```sh\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE)
        )
        port = free_port()
        variables = os.environ | {"DDPTRACE_STORE": str(slurm.store), "DDPTRACE_LISTEN": f"127.0.0.1:{port}"}

        def run(block, folder=slurm.work):
            done = subprocess.run(
                ["bash", "-ec", block], cwd=folder, env=variables, capture_output=True, text=True
            )
            return done.returncode, done.stdout + done.stderr

        # This Slurm does not run under systemd.
        set_up, restart = set_up.rstrip().rsplit("\n", 1)
        assert (run(set_up, ROOT), restart) == ((0, ""), "systemctl restart slurmctld")
        slurm.stop_daemon("slurmctld")
        slurm.start_daemon("slurmctld")
        # It loses a GPU, and after the requeue it waits where a snapshot can find it.
        waits = f'[ -z "$SLURM_RESTART_COUNT" ] || exec {sys.executable} -c "import time; time.sleep(300)"'
        fails = f'exec {TRAIN} $([ "$SLURM_PROCID" = 1 ] && echo gpu-fault)'
        (slurm.work / "train.sh").write_text(f"#!/bin/bash\n{waits}\n{fails}\n")
        (slurm.work / "train.sh").chmod(0o755)
        assert run(submit) == (0, "Submitted batch job 4242\n")
        until(lambda: slurm.states("4242") == ["REQUEUED", "RUNNING"], 120)
        until(lambda: (slurm.store / "catalog").exists() and ddptrace.open(slurm.store).jobs.collect().height)
        assert ddptrace.open(slurm.store).report("4242").verdict.exclude_hosts == ("n2",)
        assert run(daily)[0] == 0
        with group(["bash", "-ec", f"{alerts}\nwait"], cwd=slurm.work, env=variables):
            until(lambda: scrape(port)("job_allocated", job_id="4242") and scrape(port)("job_gpus") == 16)
        assert (slurm.work / "monitoring/prometheus/ddptrace-alerts.yml").exists()
        diagnosed, dumped, listed = (run(it) for it in look.splitlines())
        assert (diagnosed[0], "RUNNING, 16 GPUs on n[" in diagnosed[1]) == (0, True), diagnosed[1]
        assert (dumped[0] < 2, len(list(slurm.work.glob("snapshot-4242-*/stacks-*")))) == (True, 2), dumped[1]
        assert (listed[0], "gpu_fault" in listed[1]) == (0, True)


def test_the_epilog_under_a_slurm_user_that_is_not_root():
    program("sudo")
    with clusters.running(1, has_epilog=False) as slurm:
        job, script = ended(slurm, slurm.submit("exit 3")), slurm.folder / "ddptrace-epilog.sh"
        shutil.copy(ROOT / "deploy/slurm/epilog.sh", script)
        settings = f"DDPTRACE_COMMAND={COMMAND}\nDDPTRACE_STORE={slurm.store}\nSLURM_CONF={slurm.folder}/slurm.conf\n"
        script.with_suffix(".conf").write_text(settings)
        (rule,) = re.findall(r"^slurm ALL=.*", PAGE, re.MULTILINE)
        Path("sudoers").mkdir()
        Path("sudoers/ddptrace").write_text(f"{rule.replace('/etc/slurm', str(slurm.folder))}\n")
        Path("sudoers/ddptrace").chmod(0o440)
        as_slurm = f"mount --bind sudoers /etc/sudoers.d && exec setpriv --reuid=slurm --regid=slurm --init-groups {script}"
        subprocess.run(
            [*slurm.enter, "unshare", "--mount", "sh", "-c", as_slurm],
            env=os.environ | {"SLURM_JOB_ID": job},
            check=True,
        )
        until(lambda: (slurm.store / "catalog").exists() and ddptrace.open(slurm.store).jobs.collect().height)
        assert ddptrace.open(slurm.store).report(job).allocation.exit_code == 3


def test_the_demo():
    clusters.need_slurm()
    done = subprocess.run(
        [sys.executable, "-m", "examples.live_slurm"], cwd=ROOT, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    for words in ("job 3 is requeued without n", "job 2 is not requeued", "gpu_fault", 'state="stalled"'):
        assert words in done.stdout
