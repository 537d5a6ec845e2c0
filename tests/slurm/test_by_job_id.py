"""`--slurm` and `requeue` on a real Slurm, whose job ids begin at 1."""

import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

import clusters
import ddptrace
from clusters import TRAIN, ended, submit_as
from conftest import COMMAND
from servers import QUICK, free_port, scrape, serving, until
from snapshot.hanging import need_py_spy
from torch_logs import OOM, traceback

pytestmark = pytest.mark.slow
CRASH = "cat <<'END' >&2\n" + "\n".join(traceback(1, OOM)) + "\nEND\nexit 1"
NOBODY = 65534
PAGE = Path(__file__).parents[2] / "docs/slurm.md"


@pytest.fixture(scope="module")
def slurm():
    with clusters.running(1) as cluster:
        yield cluster


@pytest.fixture
def job_of(cli):
    def diagnose(job):
        done = cli("diagnose", "--slurm", job, "--format", "json")
        assert done.err == ""
        return done.jobs[0] if len(done.jobs) == 1 else done.jobs

    return diagnose


def stored(store, job):
    rows = ddptrace.open(store).jobs.filter(job_id=job).sort("attempt").collect()
    return rows.select("attempt", "state", "cause").rows()


def stores(store, job, expected):
    until(lambda: (Path(store) / "catalog").exists() and stored(store, job) == expected)


def test_logs_are_found_by_their_patterns(slurm, job_of):
    outputs = {
        "slurm-{}.out": [],
        "a b|c-{}.log": ["--job-name=a b|c", "--output=%x-%j.log"],
        "root-{:0>4}-%.batch.0": ["--output=%u-%4j-%%.%s.%t"],
        f"{os.uname().nodename.partition('.')[0]}.{{}}.txt": ["--output=%N.%j.txt"],
    }
    jobs = {name: slurm.submit(CRASH, "--gres=gpu:2", "--nodes=2", *it) for name, it in outputs.items()}
    for name, job in jobs.items():
        found = job_of(ended(slurm, job))
        assert (found["job_id"], found["files"]) == (job, [str(slurm.work / name.format(job))])
        assert (found["verdict"]["cause"], found["gpus"], found["allocation"]["state"]) == (
            "gpu_oom",
            4,
            "FAILED",
        )
        stores(slurm.store, job, [(0, "failed", "gpu_oom")])


def test_an_array_is_a_job_for_each_task(slurm, job_of):
    script = f'[ "$SLURM_ARRAY_TASK_ID" = 2 ] || exit 0\n{CRASH}'
    job = ended(slurm, slurm.submit(script, "--array=1-3", "--output=%A_%a.out", "--error=%A_%a.err"), 3)
    assert {it["job_id"]: it["state"] for it in job_of(job)} == {
        f"{job}_{task}": "failed" if task == 2 else "finished" for task in (1, 2, 3)
    }
    assert len(job_of(f"{job}_2")["files"]) == 2
    stores(slurm.store, f"{job}_3", [(0, "finished", "none")])


def test_a_heterogeneous_job_is_one_job(slurm, job_of):
    job = ended(slurm, slurm.submit(CRASH, "--gres=gpu:1", ":", "--nodes=2", "--gres=gpu:2"), 2)
    for name in (job, f"{job}+1", str(int(job) + 1)):
        found = job_of(name)
        assert (found["job_id"], found["gpus"], found["verdict"]["cause"]) == (job, 5, "gpu_oom")
    stores(slurm.store, job, [(0, "failed", "gpu_oom")])


def test_a_job_with_no_log_counts(slurm):
    job = ended(slurm, slurm.submit("true", "--output=/no/such/folder/x"))
    stores(slurm.store, job, [(0, "failed", "application_error")])
    assert "could not open its log" in ddptrace.open(slurm.store).report(job).verdict.summary


@pytest.mark.parametrize("mode", ["truncate", "append"])
def test_each_run_of_a_requeued_job_is_an_attempt(slurm, job_of, cli, mode):
    job = slurm.submit(f"TOTAL_STEPS=9 srun {TRAIN} hang", f"--open-mode={mode}")
    until(lambda: "step 7" in (slurm.work / f"slurm-{job}.out").read_text())
    assert job_of(job)["state"] == "running"
    slurm.run("scontrol", "requeue", job)
    found, expected = job_of(ended(slurm, job, 2)), [(0, "failed", "scheduler_kill"), (1, "finished", "none")]
    (first,) = found["earlier_attempts"]
    assert (found["progress"]["resumed_from"], bool(first["progress"])) == (5, mode == "append")
    stores(slurm.store, job, expected)
    # The epilog read the first run's log in time.
    assert ddptrace.open(slurm.store).report(job, attempt=0).progress.reached_step == 7
    for _ in range(2):
        assert cli("ingest", "--slurm", job, "--store=store").returncode == 0
        assert stored("store", job) == expected


@pytest.mark.parametrize("order", [1, -1])
def test_a_job_given_by_its_path_and_by_its_id_counts_once(slurm, cli, order):
    job = ended(slurm, slurm.submit("echo hello; exit 4"))
    for given in [[slurm.work / f"slurm-{job}.out"], ["--slurm", job]][::order] * 2:
        assert cli("ingest", *given, "--store=store").returncode == 0
    assert stored("store", job) == [(0, "failed", "application_error")]


def test_a_log_that_a_later_job_overwrote_is_not_the_earlier_ones(slurm, cli):
    jobs = [ended(slurm, slurm.submit(it, "--output=shared.log")) for it in ("sleep 1", CRASH)]
    cli("ingest", "--slurm", *jobs, "--store=store")
    assert [stored("store", it) for it in jobs] == [[(0, "finished", "none")], [(0, "failed", "gpu_oom")]]


def test_root_reads_only_what_is_the_owners(slurm, cli, job_of):
    secret = slurm.folder / "secret"
    secret.write_text("\n".join(traceback(1, "ValueError: the launch code is 1234")))
    secret.chmod(0o600)
    swaps = [f"ln -sf {secret} $log", "rm $log; mkfifo $log", "ln -sf /proc/self/environ $log", "true"]
    forged = f"x\n999|0|root|{secret}\nUserId=root(0) StdOut={secret}"
    port = free_port()
    with serving(port, "--slurm", "--store=live", "--slurm-every=1s", *QUICK):
        script = "log=slurm-$SLURM_JOB_ID.out; {}; sleep 3; " + CRASH
        jobs = [submit_as(slurm, NOBODY, script.format(it), f"--job-name={forged}") for it in swaps]
        *refused, plain = [ended(slurm, it) for it in jobs]
        for store in (slurm.store, "live"):
            stores(store, plain, [(0, "failed", "gpu_oom")])
            for job in refused:
                stores(store, job, [(0, "failed", "application_error")])
            assert not any("launch code" in it.verdict.summary for it in ddptrace.open(store).reports(jobs))
            assert Path(store).stat().st_mode & 0o077 == 0
    for job in refused:
        done = cli("diagnose", "--slurm", job)
        assert (done.returncode, "belongs to the job's owner" in done.err, "launch code" in done.out) == (
            2,
            True,
            False,
        )
    assert job_of(plain)["allocation"]["user"] == "nobody"
    # A later ingest by path reads a stored job's other files too, and no less carefully.
    log = slurm.work / f"slurm-{plain}.out"
    log.unlink()
    os.link(secret, log)
    (slurm.work / f"slurm-{plain}.err").write_text("goodbye\n")
    cli("ingest", log.with_suffix(".err"), "--no-siblings", f"--store={slurm.store}")
    assert not ddptrace.open(slurm.store).events.collect()["text"].str.contains("launch code").any()


@pytest.mark.parametrize("daemon", ["slurmctld", "slurmdbd"])
def test_either_daemon_is_enough(slurm, cli, daemon):
    (slurm.work / "job.sbatch").write_text(
        f"#!/bin/bash\n#SBATCH -J train\n#SBATCH -o '%x %j.log'\n{CRASH}\n"
    )
    job = ended(slurm, slurm.run("sbatch", "--parsable", "job.sbatch", "-o", "results"))
    stores(slurm.store, job, [(0, "failed", "gpu_oom")])
    # The accounting learns a short job's name, folder and command up to five seconds after its end.
    until(lambda: slurm.run("sacct", "-nXP", "-oWorkDir", "-j", job))
    slurm.stop_daemon(daemon)
    try:
        done = cli("diagnose", "--slurm", job, "--format", "json")
    finally:
        slurm.start_daemon(daemon)
    assert (done.jobs[0]["files"], done.jobs[0]["allocation"]["state"]) == (
        [f"{slurm.work}/train {job}.log"],
        "FAILED",
    )
    assert "going on without it" in done.err


def test_the_collector_goes_on_while_slurm_is_down_and_after_a_kill(slurm):
    port, job = free_port(), slurm.submit(f"srun {TRAIN} hang")
    arguments = port, "--slurm", "--store=live", "--slurm-every=1s", "--stall-after=4s", *QUICK
    with serving(*arguments) as collector:
        until(
            lambda: (
                scrape(port)("job_state", job_id=job, state="stalled")
                and scrape(port)("job_allocated", job_id=job)
            )
        )
        slurm.stop_daemon("slurmctld")
        try:
            with (slurm.work / f"slurm-{job}.out").open("a") as log:
                log.writelines(f"{it}\n" for it in traceback(1, OOM))
            until(lambda: scrape(port)("incidents_total") and scrape(port)("errors_total", stage="slurm"))
            assert not scrape(port)("job_allocated")
            collector.kill()
        finally:
            slurm.start_daemon("slurmctld")
    with serving(*arguments):
        slurm.run("scancel", job)
        until(lambda: ddptrace.open("live").report(job).allocation.state == "CANCELLED")
        assert (scrape(port)("incidents_total"), stored("live", job)) == (1, [(0, "failed", "gpu_oom")])


def test_the_collector_sees_a_hang_in_a_log_with_no_times(slurm):
    port = free_port()
    with serving(port, "--slurm", "--store=live", "--slurm-every=1s", "--stall-after=4s", *QUICK):
        job = slurm.submit(
            'for step in $(seq 9); do echo "step $step loss 2.$step"; sleep 1; done; sleep 999'
        )
        until(lambda: scrape(port)("job_state", job_id=job, state="stalled"))
        time.sleep(2)
        slurm.run("scancel", job)
        stores("live", job, [(0, "failed", "stall")])


def test_as_an_epilog_of_the_nodes_it_works_on_the_first_and_waits_for_nothing(slurm):
    job = ended(slurm, slurm.submit(CRASH, "--nodelist=n[2-3]"))
    own = {"SLURM_JOB_ID": job, "SLURM_NODELIST": "n[2-3]", "SLURM_CONF": os.environ["SLURM_CONF"]}
    for node in ("n3", "n2"):
        variables = own | {
            "SLURMD_NODENAME": node,
            "DDPTRACE_COMMAND": COMMAND,
            "DDPTRACE_STORE": str(Path(node).resolve()),
        }
        subprocess.run(
            [*slurm.enter, clusters.EXAMPLES.parent / "deploy/slurm/epilog.sh"],
            env=variables,
            check=True,
            executable=shutil.which("nsenter"),
        )
    stores("n2", job, [(0, "failed", "gpu_oom")])
    assert not Path("n3").exists()


def log_of(slurm, job):
    return (slurm.work / f"slurm-{job}.out").read_text()


def test_requeue_acts_on_the_verdict(slurm):
    def submit(fate, command="ddptrace requeue --act", *options):
        script = f"trap : TERM\necho on $SLURMD_NODENAME\nsrun -K {TRAIN} {fate}\n{command}"
        return slurm.submit(script, "--open-mode=append", "--comment=mine", *options)

    no_further = "ddptrace requeue --act --max-attempts=9"
    jobs = {
        "resumed": (
            submit("gpu-fault", "ddptrace requeue --act", "--exclude=n1"),
            ["REQUEUED", "COMPLETED"],
            "has finished",
        ),
        "told": (submit("gpu-fault", "ddptrace requeue"), ["FAILED"], "with --act: scontrol requeue"),
        "bug": (submit("exception", "ddptrace requeue --act", "--ntasks=2"), ["FAILED"], "would not mend"),
        "capped": (
            submit("gpu-fault", "ddptrace requeue --act --max-attempts=1"),
            ["FAILED"],
            "--max-attempts is 1",
        ),
        "stuck": (submit("unsaved-always", no_further), ["REQUEUED", "REQUEUED", "FAILED"], "got no further"),
        "saved once": (
            submit("gpu-fault-always", no_further),
            ["REQUEUED", "REQUEUED", "FAILED"],
            "got no further",
        ),
        "required": (
            submit("gpu-fault", "ddptrace requeue --act", "--nodelist=n3"),
            ["FAILED"],
            "asks for n3",
        ),
        "too few": (submit("gpu-fault", "ddptrace requeue --act", "--nodes=4"), ["FAILED"], "too few nodes"),
        "silent": (
            slurm.submit("(exit 3); ddptrace requeue --act --status $?", "--time=2"),
            ["FAILED"],
            "does not show why",
        ),
        "only an exit": (
            slurm.submit(
                "srun -K sh -c 'sleep $((9 - 8 * SLURM_PROCID)); exit 1'; ddptrace requeue --act",
                "--ntasks=2",
            ),
            ["FAILED"],
            "nothing shows that",
        ),
        "stopped early": (
            slurm.submit(f"TOTAL_STEPS=90 timeout 5 {TRAIN}; ddptrace requeue --act --status 0", "--time=2"),
            ["COMPLETED"],
            "has finished",
        ),
        "step cancelled": (
            slurm.submit(f"srun {TRAIN} & sleep 5; scancel $SLURM_JOB_ID.0; wait; ddptrace requeue --act"),
            ["FAILED"],
            "is not requeued",
        ),
        "pinned": (submit("gpu-fault", "ddptrace requeue --act", "--no-requeue"), ["FAILED"], "--no-requeue"),
    }
    tasks = submit(
        '$([ "$SLURM_ARRAY_TASK_ID" = 2 ] && echo gpu-fault)', "ddptrace requeue --act", "--array=1-2"
    )
    for name, (job, states, words) in jobs.items():
        assert (slurm.states(ended(slurm, job, len(states))), words in log_of(slurm, job)) == (
            states,
            True,
        ), name
    resumed = jobs["resumed"][0]
    bad, good = re.findall(r"^on (n\d)", log_of(slurm, resumed), re.MULTILINE)
    excluded, comment = slurm.run("squeue", "-h", "--states=all", "-j", resumed, "-o%x %k").split(" ", 1)
    assert (good in ("n1", bad), set(slurm.run("scontrol", "show", "hostnames", excluded).split())) == (
        False,
        {"n1", bad},
    )
    assert comment.startswith("mine ")
    ended(slurm, tasks, 3)
    assert [slurm.states(f"{tasks}_{it}") for it in (1, 2)] == [["COMPLETED"], ["REQUEUED", "COMPLETED"]]


def test_requeue_at_a_time_limit_and_after_a_lost_node(slurm):
    steps = 'export TOTAL_STEPS=$([ -z "$SLURM_RESTART_COUNT" ] && echo 900 || echo $(($(cat ckpt-$SLURM_JOB_ID) + 4)))'
    end, options = "trap '' TERM; ddptrace requeue --act", ["--time=1", "--open-mode=append", "--nodelist=n1"]
    killed = slurm.submit(f"trap : TERM; {steps}; srun {TRAIN} healthy; {end}", *options)
    warned = slurm.submit(
        f"trap : TERM USR1; {steps}; srun {TRAIN} healthy & wait; {end}", "--signal=B:USR1@20", *options
    )
    nan = slurm.submit(f"trap : TERM; {steps}; srun {TRAIN} nan; {end}", *options)
    idle = slurm.submit(f"trap : TERM; sleep 900; {end}", *options)
    lost = slurm.submit(
        f"trap : TERM; {steps}; srun {TRAIN} healthy; {end}",
        "--no-kill",
        "--nodes=2",
        "--exclude=n1",
        "--open-mode=append",
    )
    until((slurm.work / f"ckpt-{lost}").exists)
    node = slurm.run("scontrol", "show", "hostnames", slurm.run("squeue", "-h", "-o%N", "-j", lost)).split()[
        1
    ]
    slurm.run("scontrol", "update", f"NodeName={node}", "State=DOWN", "Reason=test")
    try:
        for job in (warned, killed, lost):
            # A job that lost a node is recorded as resized, and then perhaps not as requeued.
            *_, before, last = slurm.states(ended(slurm, job, 2))
            assert (before in ("REQUEUED", "RESIZING"), last) == (True, "COMPLETED")
            assert "Resumed from" in log_of(slurm, job)
    finally:
        slurm.run("scontrol", "update", f"NodeName={node}", "State=RESUME")
    assert f"is requeued without {node}" in log_of(slurm, lost)
    for job, words in ((nan, "stopped learning"), (idle, "shows no training")):
        assert (slurm.states(ended(slurm, job)), words in log_of(slurm, job)) == (["TIMEOUT"], True)


def test_snapshot_runs_on_each_node_as_the_owner(slurm):
    """The owner cannot enter root's folders, so this Python is copied to where it can."""
    need_py_spy()
    home = slurm.folder / "python"
    ignored = shutil.ignore_patterns("test", "site-packages", "__pycache__", "*.a")
    shutil.copytree(
        sys.base_prefix, home, ignore=ignored, symlinks=True
    ) if sys.base_prefix != "/usr" else None
    python = home / "bin/python3" if home.exists() else Path("/usr/bin/python3")
    shutil.copytree(Path(ddptrace.__file__).parent, slurm.folder / "packages/ddptrace")
    shutil.copy(Path(sys.executable).with_name("py-spy"), slurm.folder / "bin")
    (slurm.work / "hang.py").write_text(
        "import os, time\ndef read_shard(): time.sleep(300)\ndef all_reduce(): time.sleep(300)\nprint('up', flush=True)\n"
        "read_shard() if os.environ['SLURM_PROCID'] == '2' else all_reduce()\n"
    )
    job = submit_as(slurm, NOBODY, "srun /usr/bin/python3 hang.py", "--nodes=2", "--ntasks=4")
    until(lambda: log_of(slurm, job).count("up") == 4)
    command = [
        *slurm.enter,
        python,
        "-m",
        "ddptrace",
        "snapshot",
        "--slurm",
        job,
        "--interval=1",
        "--out=dumps",
    ]
    done = subprocess.run(
        command,
        env=os.environ | {"PYTHONPATH": str(slurm.folder / "packages")},
        capture_output=True,
        text=True,
    )
    steps = slurm.run("sacct", "-nP", "-j", job, "-oJobName,NNodes")
    slurm.run("scancel", job)
    assert "ddptrace|2" in steps.split(), done.stderr
    assert len(list(Path("dumps").iterdir())) == 4, done.stderr
    assert re.search(r"[Rr]ank 2.*read_shard", done.stdout, re.DOTALL), done.stdout
