"""A real Slurm on this machine, for `make demo-slurm` and the tests. It needs root and Debian's packages.

Slurm's daemons listen on every address, so they run in a network namespace that has only loopback. The commands in
`Cluster.environment`'s PATH enter that namespace.
"""

from __future__ import annotations

import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

PACKAGES = "slurmctld slurmd slurmdbd slurm-client munge mariadb-server iproute2"
NODES = ("n1", "n2", "n3", "n4")
_CLIENTS = ("sacct", "sacctmgr", "sbatch", "scancel", "scontrol", "sinfo", "squeue", "srun")
_PROGRAMS = ("slurmctld", "slurmd", "slurmdbd", "munged", "mariadbd", "ip", "unshare", "nsenter", *_CLIENTS)
_PATH = "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_EPILOG = Path(__file__).resolve().parents[1] / "deploy/slurm/epilog.sh"
_SETTINGS = """\
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.sock,cred_expire=10
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool/%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/%n.pid
FirstJobId={first_id}
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
ReturnToService=0
KillWait=10
MessageTimeout=5
SchedulerParameters=sched_interval=1,batch_sched_delay=0,bf_interval=1
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=127.0.0.1
AccountingStoragePass={folder}/munge.sock
AccountingStorageTRES=gres/gpu
GresTypes=gpu
NodeName=n[1-4] NodeHostname={host} NodeAddr=127.0.0.1 Port=[17001-17004] CPUs=32 Gres=gpu:16
PartitionName=main Nodes=ALL Default=YES
"""
_ACCOUNTING = """\
AuthInfo=socket={folder}/munge.sock
DbdHost=localhost
SlurmUser=root
PidFile={folder}/slurmdbd.pid
StorageType=accounting_storage/mysql
StorageHost=127.0.0.1
StorageUser=root
"""


def why_not() -> str | None:
    """What keeps the cluster from running here."""
    if missing := [it for it in _PROGRAMS if not shutil.which(it, path=_PATH)]:
        return f"{missing[0]} is not installed; Debian has it in: {PACKAGES}"
    return None if os.geteuid() == 0 else "only root can start Slurm"


def until(condition: Callable[[], object], seconds: float = 90) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds:.0f} s for Slurm")
        time.sleep(0.3)


class Cluster:
    """Four nodes of 16 GPUs each, with accounting, and an epilog that stores each job in `store`."""

    def __init__(self, folder: Path, first_id: int, *, has_epilog: bool) -> None:
        self.folder, self.store, self.work = folder, folder / "store", folder / "work"
        self._daemons: dict[str, subprocess.Popen[bytes]] = {}
        self._inside = {"PATH": _PATH, "SLURM_CONF": str(folder / "slurm.conf")}
        own = Path(sys.executable).parent
        self.environment = os.environ | self._inside | {"PATH": f"{folder}/bin:{own}:{_PATH}"}
        self.enter: list[str] = []
        """Put before a command, this runs it in the cluster's network."""
        for name in ("state", "spool", "bin", "work", "store"):
            (folder / name).mkdir()
        folder.chmod(0o755)
        self.work.chmod(0o1777)
        for number in range(16):
            (folder / f"gpu{number}").symlink_to(os.devnull)
        values = {"folder": folder, "host": socket.gethostname().partition(".")[0], "first_id": first_id}
        epilog = f"EpilogSlurmctld={shutil.copy(_EPILOG, folder)}\n" if has_epilog else ""
        self._write("slurm.conf", _SETTINGS.format(**values) + epilog, 0o644)
        self._write("gres.conf", f"Name=gpu File={folder}/gpu[0-15]\n", 0o644)
        self._write("slurmdbd.conf", _ACCOUNTING.format(**values), 0o600)
        self._write("munge.key", os.urandom(64).hex(), 0o600)
        settings = (
            f"DDPTRACE_COMMAND={own}/ddptrace DDPTRACE_STORE={self.store} SLURM_CONF={folder}/slurm.conf"
        )
        self._write("epilog.conf", f"{settings}\n", 0o644)

    def _write(self, name: str, text: str, mode: int) -> None:
        (self.folder / name).write_text(text)
        (self.folder / name).chmod(mode)

    def start(self) -> None:
        folder, ready = self.folder, self.folder / "network"
        # Without a second address, getaddrinfo() fails in Slurm's daemons.
        loopback = (
            f"ip link set lo up && ip addr add 127.0.0.2/8 dev lo && touch {ready} && exec sleep infinity"
        )
        self._spawn("network", "unshare", "--net", "sh", "-c", loopback)
        until(ready.exists, 10)
        self.enter = ["nsenter", f"--net=/proc/{self._daemons['network'].pid}/ns/net"]
        for name in _CLIENTS:
            # A job is in the namespace already, and only root could enter it.
            real = shutil.which(name, path=_PATH)
            enter = (
                f'[ -n "$SLURM_JOB_ID" ] || [ "$(id -u)" != 0 ] || exec {" ".join(self.enter)} {real} "$@"'
            )
            self._write(f"bin/{name}", f'#!/bin/sh\n{enter}\nexec {real} "$@"\n', 0o755)
        files = [f"--{it}-file={folder}/munge.{it}" for it in ("key", "pid", "seed", "log")]
        self._spawn("munged", "munged", "--foreground", "--force", f"--socket={folder}/munge.sock", *files)
        database = [
            "--no-defaults",
            f"--datadir={folder}/database",
            f"--tmpdir={folder}",
            "--user=root",
            "--innodb-log-file-size=8M",
        ]
        subprocess.run(["mariadb-install-db", *database], env=self._inside, capture_output=True, check=True)
        own = [f"--socket={folder}/database.sock", "--bind-address=127.0.0.1", "--skip-grant-tables"]
        self._spawn("mariadbd", "mariadbd", *database, *own, "--innodb-flush-log-at-trx-commit=0")
        until((folder / "database.sock").exists)
        self.start_daemon("slurmdbd")
        self.start_daemon("slurmctld")
        for node in NODES:
            self._spawn(node, "slurmd", "-D", "-N", node)
        until(lambda: self.run("sinfo", "-hN", "-o%T").split() == ["idle"] * len(NODES))

    def start_daemon(self, name: str) -> None:
        self._spawn(name, name, "-D")
        until(lambda: self._answers(["sacctmgr", "list", "cluster"] if name == "slurmdbd" else ["sinfo"]))

    def stop_daemon(self, name: str) -> None:
        daemon = self._daemons.pop(name)
        daemon.terminate()
        with suppress(subprocess.TimeoutExpired):
            daemon.wait(15)
        daemon.kill()
        daemon.wait()

    def stop(self) -> None:
        if "slurmctld" in self._daemons:
            with suppress(subprocess.CalledProcessError, TimeoutError):
                self.run("scancel", "--partition=main")
                until(lambda: not self.run("squeue", "-h"), 30)
        for name in reversed(list(self._daemons)):
            self.stop_daemon(name)

    def _spawn(self, name: str, *command: str) -> None:
        with (self.folder / f"{name}.log").open("ab") as log:
            self._daemons[name] = subprocess.Popen(
                [*self.enter, *command], env=self._inside, stdout=log, stderr=log, start_new_session=True
            )

    def _answers(self, command: list[str]) -> bool:
        return subprocess.run(command, env=self.environment, capture_output=True).returncode == 0

    def run(self, *command: str, script: str | None = None) -> str:
        done = subprocess.run(
            command,
            input=script,
            env=self.environment,
            cwd=self.work,
            capture_output=True,
            text=True,
            check=True,
        )
        return done.stdout.strip()

    def submit(self, script: str, *options: str) -> str:
        """Returns the job's id."""
        return self.run("sbatch", "--parsable", *options, script=f"#!/bin/bash\n{script}\n")

    def states(self, job: str) -> list[str]:
        """One for each of the job's runs, as the accounting has them."""
        return [it.split()[0] for it in self.run("sacct", "-nXDP", "-oState", "-j", job).splitlines()]


@contextmanager
def running(first_id: int = 1, *, has_epilog: bool = True) -> Iterator[Cluster]:
    with tempfile.TemporaryDirectory(prefix="slurm-", ignore_cleanup_errors=True) as name:
        cluster = Cluster(Path(name), first_id, has_epilog=has_epilog)
        try:
            cluster.start()
            yield cluster
        finally:
            cluster.stop()
