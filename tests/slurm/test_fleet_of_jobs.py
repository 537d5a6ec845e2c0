"""Every way for a job to end, on a real Slurm, under the collector, the epilog, Prometheus and Alertmanager."""

import json
import threading
import time
from collections import defaultdict
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

import clusters
import ddptrace
from clusters import TRAIN
from conftest import program
from servers import free_port, running, scrape, serving, until

RULES = Path(__file__).parents[2] / "deploy/prometheus/alerts.yml"
ON_N1 = ["--nodelist=n1", "--gres=gpu:1"]
FOR_EVER = f"TOTAL_STEPS=9000 srun {TRAIN}"
JOBS = {
    "healthy": (f"srun {TRAIN} healthy", *ON_N1),
    "exception": (f"srun -K {TRAIN} exception; ddptrace requeue --act", "--ntasks=2", *ON_N1),
    "hang": (f"srun {TRAIN} hang", "--nodelist=n1", "--gres=gpu:4"),
    "hang until the limit": (
        f"trap : TERM; srun {TRAIN} hang; trap '' TERM; ddptrace requeue --act",
        "--time=4",
        *ON_N1,
    ),
    "limit while training": (f"{FOR_EVER} healthy", "--time=1", *ON_N1),
    "scancel": (f"trap : TERM; {FOR_EVER} healthy; trap '' TERM; ddptrace requeue --act", *ON_N1),
    "node down": (f"TOTAL_STEPS=40 srun {TRAIN} healthy", "--nodes=2", "--exclude=n1", "--gres=gpu:8"),
    "requeue": (f"TOTAL_STEPS=40 srun {TRAIN} healthy", *ON_N1),
    "nan": (f"TOTAL_STEPS=225 srun {TRAIN} nan", *ON_N1),
    "long checkpoint": (f"srun {TRAIN} checkpoint 60", *ON_N1),
    "long evaluation": (f"srun {TRAIN} evaluation 60", *ON_N1),
    "long compile": (f"srun {TRAIN} compile 60", *ON_N1),
    "stuck checkpoint": (f"srun {TRAIN} checkpoint 170", *ON_N1),
}
FINISHED, STOPPED = ("finished", "none", "none"), ("failed", "scheduler_kill", "requeue")
STALLED = ("failed", "stall", "investigate")
EXPECTED = {
    "healthy": ([FINISHED], set()),
    "exception": ([("failed", "application_error", "fix")], {"JobFailed"}),
    "hang": ([STALLED], {"JobStalled", "JobFailed"}),
    "hang until the limit": ([STALLED], {"JobStalled", "JobFailed"}),
    "limit while training": ([STOPPED], set()),
    "scancel": ([("cancelled", "scheduler_kill", "none")], set()),
    "node down": ([("failed", "scheduler_kill", "exclude"), FINISHED], {"HostFault"}),
    "requeue": ([STOPPED, FINISHED], set()),
    "nan": ([FINISHED], {"LossNotFinite"}),
    "long checkpoint": ([FINISHED], set()),
    "long evaluation": ([FINISHED], set()),
    "long compile": ([FINISHED], set()),
    "stuck checkpoint": ([FINISHED], {"JobStalled"}),
}


@contextmanager
def paging(collector_port):
    """Yields what a pager has received: for each job, its alerts by name."""
    received = defaultdict(dict)

    class Pager(BaseHTTPRequestHandler):
        def do_POST(self):
            for alert in json.loads(self.rfile.read(int(self.headers["Content-Length"])))["alerts"]:
                received[alert["labels"].get("job_id")][
                    alert["labels"]["alertname"].removeprefix("Ddptrace")
                ] = alert
            self.send_response(200)
            self.end_headers()

    with ExitStack() as stack:
        pager, manager = stack.enter_context(HTTPServer(("127.0.0.1", 0), Pager)), f"127.0.0.1:{free_port()}"
        threading.Thread(target=pager.serve_forever, daemon=True).start()
        stack.callback(pager.shutdown)
        hook = {"url": f"http://127.0.0.1:{pager.server_port}/", "send_resolved": False}
        route = {"receiver": "pager", "group_by": ["..."], "group_wait": "0s"}
        Path("manager.yml").write_text(
            json.dumps({"route": route, "receivers": [{"name": "pager", "webhook_configs": [hook]}]})
        )
        settings = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [str(RULES)],
            "scrape_configs": [
                {"job_name": "ddptrace", "static_configs": [{"targets": [f"127.0.0.1:{collector_port}"]}]}
            ],
            "alerting": {"alertmanagers": [{"static_configs": [{"targets": [manager]}]}]},
        }
        Path("prometheus.yml").write_text(json.dumps(settings))
        own = ["--config.file=manager.yml", "--storage.path=manager", "--cluster.listen-address="]
        stack.enter_context(
            running(program("prometheus-alertmanager"), *own, f"--web.listen-address={manager}")
        )
        own = ["--config.file=prometheus.yml", "--storage.tsdb.path=series"]
        stack.enter_context(
            running(program("prometheus"), *own, f"--web.listen-address=127.0.0.1:{free_port()}")
        )
        yield received


def outcomes(store, ids):
    rows = ddptrace.open(store).jobs.sort("attempt").collect()
    return {
        name: rows.filter(job_id=it).select("state", "cause", "action").rows() for name, it in ids.items()
    }


@pytest.mark.slow
def test_each_job_gets_its_verdict_its_cost_and_its_alert():
    port = free_port()
    options = [
        "--slurm",
        "--store=store",
        "--poll=0.5s",
        "--settle=2s",
        "--slurm-every=2s",
        "--stall-after=20s",
    ]
    with (
        clusters.running(4_200_001) as slurm,
        serving(port, *options, "--pause-up-to=100s"),
        paging(port) as paged,
    ):
        ids = {name: slurm.submit(*job, "--output=%x-%j.log") for name, job in JOBS.items()}
        assert {len(it) for it in ids.values()} == {7}
        until(
            lambda: all(
                (slurm.work / f"ckpt-{ids[it]}").exists() for it in ("node down", "requeue", "scancel")
            ),
            90,
        )
        time.sleep(3)
        lost = slurm.run(
            "scontrol", "show", "hostnames", slurm.run("squeue", "-h", "-o%N", "-j", ids["node down"])
        ).split()[1]
        slurm.run("scontrol", "update", f"NodeName={lost}", "State=DOWN", "Reason=test")
        slurm.run("scontrol", "requeue", ids["requeue"])
        slurm.run("scancel", ids["scancel"])
        until(lambda: slurm.states(ids["hang until the limit"]) == ["TIMEOUT"], 400)
        slurm.run("scancel", ids["hang"])
        until(lambda: not slurm.run("squeue", "-h"), 120)

        expected = {name: it[0] for name, it in EXPECTED.items()}
        alerts = lambda: {name: set(paged[it]) for name, it in ids.items()}  # noqa: E731
        for look, wanted in [
            (lambda: outcomes(slurm.store, ids), expected),
            (lambda: outcomes("store", ids), expected),
            (alerts, {name: it[1] for name, it in EXPECTED.items()}),
        ]:
            deadline = time.monotonic() + 60
            while look() != wanted and time.monotonic() < deadline:
                time.sleep(1)
            assert look() == wanted
        metrics = scrape(port)
        assert (metrics("incidents_total"), metrics("errors_total"), set(paged) - set(ids.values())) == (
            6,
            0,
            set(),
        )

        for store in map(ddptrace.open, (slurm.store, "store")):
            assert [it.rank for it in store.report(ids["exception"]).verdict.culprits] == [1]
            resumed = store.report(ids["node down"])
            assert resumed.earlier_attempts[0].verdict.exclude_hosts == (lost,)
            assert (resumed.gpus, resumed.progress.resumed_from >= 5, lost in resumed.allocation.nodes) == (
                16,
                True,
                False,
            )
            assert "nan_loss" in [it.kind for it in store.report(ids["nan"]).findings]
            costs = {name: store.attempts(it).collect().row(0, named=True) for name, it in ids.items()}
            for name, gpus in (("hang", 4), ("hang until the limit", 1)):
                ran = (costs[name]["ended_at"] - costs[name]["started_at"]).total_seconds()
                assert costs[name]["lost_gpu_hours"] * 3600 / gpus == pytest.approx(ran - 15, abs=10)
            for name in ("exception", "limit while training", "node down"):
                assert (costs[name]["lost_gpu_hours"] or 0) * 3600 / costs[name]["gpus"] < 10
            assert {costs[it]["lost_gpu_hours"] for it in ("healthy", "scancel", "long checkpoint")} == {None}

        stalled = paged[ids["hang"]]["JobStalled"]
        assert stalled["labels"]["severity"] == "warning"
        assert stalled["annotations"]["summary"].endswith("after step 7, with 4 GPUs idle")
        assert (
            "its last checkpoint"
            in paged[ids["stuck checkpoint"]]["JobStalled"]["annotations"]["description"]
        )
        assert paged[ids["node down"]]["HostFault"]["labels"]["host"] == lost
        assert [slurm.states(ids[it]) for it in ("exception", "scancel")] == [["FAILED"], ["CANCELLED"]]
