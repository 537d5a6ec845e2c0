"""`make demo-slurm`: a few jobs on a real Slurm, under the collector, the epilog and `ddptrace requeue`."""

from __future__ import annotations

import shutil
import signal
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

from examples import slurm_cluster

_JOBS = {
    "healthy": "healthy",
    "has-a-bug": "exception",
    "loses-a-gpu": "gpu-fault",
    "hangs": "hang",
}


def show(cluster: slurm_cluster.Cluster, *command: str) -> None:
    print(f"\n$ {' '.join(command)}", flush=True)
    environment = cluster.environment | {"DDPTRACE_STORE": str(cluster.store)}
    subprocess.run(command, env=environment, cwd=cluster.work, check=False)


def play(cluster: slurm_cluster.Cluster) -> None:
    shutil.copy(Path(__file__).with_name("toy_training.sh"), cluster.work)
    ids = {}
    for name, fate in _JOBS.items():
        script = f"trap : TERM\nsrun --kill-on-bad-exit ./toy_training.sh {fate}\nddptrace requeue --act"
        ids[name] = cluster.submit(
            script, f"--job-name={name}", "--ntasks=2", "--nodes=1", "--gres=gpu:2", "--open-mode=append"
        )
        print(f"job {ids[name]}: {name}", flush=True)
    slurm_cluster.until(lambda: cluster.run("squeue", "--noheader", "--format=%j") == "hangs", 180)
    show(cluster, "grep", "-h", "^ddptrace requeue", *(f"slurm-{it}.out" for it in ids.values()))
    show(cluster, "ddptrace", "diagnose", "--slurm", ids["loses-a-gpu"])
    time.sleep(3)
    show(cluster, "ddptrace", "jobs")


def main() -> None:
    if reason := slurm_cluster.why_not():
        sys.exit(f"This demo cannot run: {reason}.")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    print("Starting Slurm, in a network of its own. This takes about a minute and a half in all.", flush=True)
    with slurm_cluster.running() as cluster:
        options = [
            f"--store={cluster.store}",
            "--listen=127.0.0.1:0",
            "--slurm-every=2s",
            "--stall-after=15s",
        ]
        command = ["ddptrace", "serve", "--slurm", "--settle=2s", *options]
        with subprocess.Popen(
            command, env=cluster.environment, stderr=subprocess.PIPE, text=True
        ) as collector:
            try:
                address = collector.stderr.readline().split()[-1] if collector.stderr else ""
                play(cluster)
                print(f"\nThe job that hangs, in {address}:")
                with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(address) as answer:
                    lines = answer.read().decode().splitlines()
                print(
                    *(it for it in lines if it.startswith("ddptrace_job_") and 'job_id="4"' in it), sep="\n"
                )
            finally:
                collector.terminate()


if __name__ == "__main__":
    main()
