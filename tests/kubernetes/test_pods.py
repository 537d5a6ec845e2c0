"""Pods are jobs, and their status is evidence."""

import json
from pathlib import Path

import pytest
import yaml

import ddptrace
from exports import FORMS, records
from logs import write
from pods import at, disrupted, ended, kubelet_log, listing, pod, running
from torch_logs import ECC, OOM, PEER_CLOSED, steps, traceback

VICTIM = [*steps(8), *traceback(0, PEER_CLOSED)]


def only(*paths):
    (report,) = ddptrace.diagnose(paths)
    return report


def blamed(report):
    return report.verdict.cause, [it.host for it in report.verdict.culprits]


@pytest.mark.parametrize(
    "names",
    [
        ["llm-0-bcdfg", "llm-1-x2x4z"],
        ["llm-node-0-0-bcdfg", "llm-node-0-1-x2x4z"],
        ["llm-master-0", "llm-worker-0"],
        ["llm-launcher-bcdfg", "llm-worker-1"],
        ["llm-raycluster-qq7qq-head-bcdfg", "llm-raycluster-qq7qq-small-group-worker-x2x4z"],
        ["llm", "llm-1"],
        ["llm-bcdfg", "llm-x2x4z"],
    ],
)
def test_the_names_of_pods_give_their_job(names):
    kubelet_log(names[0], VICTIM)
    kubelet_log(names[1], traceback(1, OOM))
    kubelet_log(names[1], ["error: envoy has failed"], container="istio-proxy")
    kubelet_log(names[1], steps(3), namespace="other")
    kubelet_log("llm-two-0-bcdfg", steps(3))
    reports = ddptrace.diagnose("pods")
    assert [(it.job_id, it.attempt, *blamed(it)) for it in reports if it.verdict.cause != "none"] == [
        ("llm", 0, "gpu_oom", [names[1]])
    ]
    assert sorted(len(it.files) for it in reports) == [1, 1, 2]


@pytest.mark.parametrize(
    ("labels", "job"),
    [
        ({"batch.kubernetes.io/job-name": "a"}, "a"),
        ({"batch.kubernetes.io/job-name": "a-node-0", "jobset.sigs.k8s.io/jobset-name": "a"}, "a"),
        ({"job-name": "a-launcher", "training.kubeflow.org/job-name": "a"}, "a"),
        ({"volcano.sh/job-name": "a"}, "a"),
        ({"ray.io/cluster": "a-raycluster-x2x4z"}, "a"),
        ({"leaderworkerset.sigs.k8s.io/name": "a", "leaderworkerset.sigs.k8s.io/group-index": "2"}, "a-2"),
    ],
)
def test_labels_outrank_names(labels, job):
    def sent(name, lines):
        about = {"pod_name": name, "host": f"node-of-{name}", "labels": labels}
        return [json.dumps({"log": it.text, "time": it.time(), "kubernetes": about}) for it in records(lines)]

    report = only(write("shipped.jsonl", sent("one", VICTIM), sent("two", traceback(1, OOM))))
    assert (report.job_id, blamed(report)) == (job, ("gpu_oom", ["node-of-two"]))


def test_files_that_are_named_for_pods_are_one_job():
    write("llm-master-0.log", VICTIM)
    write("llm-worker-0.log", traceback(1, OOM))
    assert (only(".").job_id, blamed(only("."))) == ("llm", ("gpu_oom", ["llm-worker-0"]))


@pytest.mark.parametrize("second", [("llm-1-x2x4z", 1), ("llm-1-qq7qq", 0)], ids=["restarted", "replaced"])
def test_a_restart_or_a_replacement_is_an_attempt(second):
    kubelet_log("llm-0-bcdfg", VICTIM[:4], suffix=".20260105-100001")
    kubelet_log("llm-0-bcdfg", VICTIM[:2], suffix=".20260105-100001.tmp")
    kubelet_log("llm-0-bcdfg", VICTIM[4:], start=2)
    kubelet_log("llm-1-x2x4z", traceback(1, OOM), top="elsewhere")
    kubelet_log("llm-2-bcdfg", traceback(2, PEER_CLOSED))
    kubelet_log("llm-0-bcdfg", steps(20), restarts=1, start=100)
    kubelet_log(second[0], steps(20), restarts=second[1], start=100)
    report = only("pods", "elsewhere")
    assert (report.attempt, report.verdict.cause, len(report.files)) == (1, "none", 6)
    assert [(it.verdict.cause, len(it.files)) for it in report.earlier_attempts] == [("gpu_oom", 4)]


def test_the_node_is_excluded_in_a_form_for_a_manifest(cli):
    kubelet_log("llm-master-0", VICTIM)
    kubelet_log("llm-worker-0", traceback(1, ECC))
    unplaced = only("pods").verdict
    assert (unplaced.exclude_hosts, "node of the pod llm-worker-0" in unplaced.advice[0]) == ((), True)
    listing(
        pod("llm-master-0", "a", ended(1)),
        pod("llm-worker-0", "b.example", ended(1)),
        pod("x", "c", running(), job="x"),
    )
    report = only("pods", "pods.json")
    assert (blamed(report), report.verdict.exclude_hosts, report.gpus) == (
        ("gpu_fault", ["b.example"]),
        ("b.example",),
        16,
    )
    affinity = yaml.safe_load(report.verdict.advice[0].split("`")[1])["affinity"]["nodeAffinity"]
    assert affinity["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"] == [
        {"matchFields": [{"key": "metadata.name", "operator": "NotIn", "values": ["b.example"]}]}
    ]
    row = (
        ddptrace.ingest(["pods", "pods.json"], "store")
        .jobs.select("hosts", "blamed_hosts", "gpus")
        .collect()
        .rows()
    )
    assert row == [(["a", "b.example"], ["b.example"], 16)]
    (line,) = [it for it in cli("diagnose", "pods", "pods.json").out.splitlines() if "affinity" in it]
    assert yaml.safe_load(line)["affinity"] == {"nodeAffinity": affinity}
    shown = cli("diagnose", "pods", "pods.json", "--html=page.html", "--redact", "--format=json").out
    assert not any(it in shown + Path("page.html").read_text() for it in ("b.example", "hush", "--exclude"))


@pytest.mark.parametrize(
    ("state", "status", "expected", "action"),
    [
        (ended(137, "OOMKilled"), {}, ("host_oom", ["b"]), "fix"),
        (
            ended(137),
            {"reason": "Evicted", "message": "The node was low on resource: memory."},
            ("host_oom", ["b"]),
            "fix",
        ),
        (
            ended(137),
            {"reason": "Evicted", "message": "usage exceeds the limit"},
            ("storage_failure", []),
            "fix",
        ),
        (ended(143), disrupted("PreemptionByScheduler"), ("scheduler_kill", []), "requeue"),
        (ended(143), disrupted("EvictionByEvictionAPI"), ("scheduler_kill", []), "requeue"),
        (running(), disrupted("DeletionByTaintManager"), ("scheduler_kill", ["b"]), "exclude"),
    ],
)
def test_the_status_explains_a_log_that_just_stops(state, status, expected, action):
    kubelet_log("llm-master-0", VICTIM)
    kubelet_log("llm-worker-0", steps(8))
    listing(pod("llm-master-0", "a", ended(1)), pod("llm-worker-0", "b", state, **status))
    report = only("pods", "pods.json")
    assert (report.state, blamed(report), report.verdict.action) == ("failed", expected, action)
    cited = report.verdict.evidence[0]
    assert (cited.path, "pod=llm-worker-0" in cited.text) == ("pods.json", True)
    assert '"llm-worker-0"' in "".join(
        Path("pods.json").read_text().splitlines()[cited.line : cited.line + 5]
    )


def test_an_error_in_the_log_outranks_what_followed_from_it():
    kubelet_log("llm-master-0", traceback(0, OOM))
    listing(pod("llm-master-0", "a", ended(1)), pod("llm-worker-0", "b", ended(137, "OOMKilled")))
    assert blamed(only("pods", "pods.json")) == ("gpu_oom", ["a"])


@pytest.mark.parametrize(
    ("item", "expected"),
    [
        (pod("llm-0", "a", ended(0, "Completed")), ("finished", "none")),
        (pod("llm-0", "a", running()), ("unknown", "none")),
        (pod("llm-0", "a", ended(137)), ("failed", "process_killed")),
        (pod("llm-0", "a", ended(2)), ("failed", "application_error")),
        (pod("llm-0", "a", {"waiting": {}}, phase="Failed"), ("failed", "application_error")),
        (pod("llm-0", "a", ended(143), reason="DeadlineExceeded"), ("failed", "scheduler_kill")),
        (pod("llm-0", "a", {"waiting": {"reason": "ImagePullBackOff"}}), ("failed", "application_error")),
        (
            pod(
                "llm-0",
                "a",
                {"waiting": {"reason": "CrashLoopBackOff"}},
                last=ended(137, "OOMKilled"),
                restarts=3,
            ),
            ("failed", "host_oom"),
        ),
        (
            {
                "kind": "Job",
                "metadata": {"name": "llm", "namespace": "ml"},
                "status": {
                    "conditions": [
                        {
                            "type": "Failed",
                            "status": "True",
                            "reason": "DeadlineExceeded",
                            "lastTransitionTime": at(9),
                        }
                    ]
                },
            },
            ("failed", "scheduler_kill"),
        ),
    ],
)
def test_a_job_with_no_log_still_counts(item, expected):
    report = only(listing(item))
    assert (report.job_id, report.state, report.verdict.cause) == ("llm", *expected)
    assert ddptrace.ingest("pods.json", "store").jobs.select("state", "cause").collect().rows() == [expected]


@pytest.mark.parametrize("has_earlier_log", [False, True])
def test_the_run_before_a_restart_keeps_its_own_end(has_earlier_log):
    if has_earlier_log:
        kubelet_log("llm-0", steps(8))
    kubelet_log("llm-0", steps(9), restarts=1, start=70)
    listing(pod("llm-0", "a", running(70), last=ended(137, "OOMKilled"), restarts=1))
    report = only("pods", "pods.json")
    assert [it.verdict.cause for it in (*report.earlier_attempts, report)] == ["host_oom", "none"]
    for _ in range(2):
        store = ddptrace.ingest(["pods", "pods.json"], "store", force=True)
    assert store.jobs.sort("attempt").collect()["cause"].to_list() == ["host_oom", "none"]


def test_kubectls_prefixes_meet_the_status():
    def prefixed(name, lines):
        return [f"[pod/{name}/main] {it.time()} {it.text}" for it in records(lines)]

    write("all.txt", prefixed("llm-worker-0", traceback(1, ECC)), prefixed("llm-master-0", VICTIM))
    listing(pod("llm-master-0", "a", ended(1)), pod("llm-worker-0", "b", ended(1)))
    report = only("all.txt", "pods.json")
    assert (report.job_id, blamed(report), report.verdict.exclude_hosts) == (
        "llm",
        ("gpu_fault", ["b"]),
        ("b",),
    )


def test_a_helpers_errors_and_restarts_are_not_the_jobs():
    kubelet_log("llm-0", traceback(None, "OSError: no socket"), container="uploader")
    kubelet_log("llm-0", ["started"], container="uploader", restarts=1, start=30)
    kubelet_log("llm-0", steps(9))
    assert (only("pods").attempt, only("pods").verdict.cause) == (0, "none")


def test_a_pod_that_lives_on_past_anothers_restart_is_of_the_later_attempt():
    kubelet_log("llm-worker-0", traceback(None, "socket.gaierror: no such name"))
    kubelet_log("llm-worker-0", [*steps(8), *traceback(1, PEER_CLOSED)], restarts=1, start=10)
    path = kubelet_log("llm-master-0", [*steps(8), *traceback(0)], start=200)
    path.write_text(f"{at(0)} stdout F starting\n{path.read_text()}")
    assert (only("pods").attempt, blamed(only("pods"))) == (1, ("application_error", ["llm-master-0"]))


@pytest.mark.parametrize(("lines", "cause"), [(steps(8), "host_oom"), (traceback(1, OOM), "gpu_oom")])
def test_a_victims_restart_does_not_hide_the_failure(lines, cause):
    kubelet_log("llm-0", lines)
    kubelet_log("llm-1", VICTIM)
    kubelet_log("llm-1", ["waiting for peers"], restarts=1, start=70)
    listing(
        pod("llm-0", "a", ended(137, "OOMKilled")), pod("llm-1", "b", running(70), last=ended(1), restarts=1)
    )
    assert blamed(only("pods", "pods.json")) == (cause, ["a"])
    assert only("pods").state == "failed"


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (
            ended(137, "OOMKilled", end=9),
            pod("llm-1", "b", ended(1, end=12), **disrupted("DeletionByPodGC")),
            ("host_oom", ["a"]),
        ),
        (ended(139, end=9), pod("llm-1", "b", ended(137, "OOMKilled", end=900)), ("process_killed", [])),
        (
            ended(0, end=9),
            pod("llm-1", "b", ended(0, end=9), **disrupted("EvictionByEvictionAPI")),
            ("none", []),
        ),
    ],
)
def test_what_befell_a_pod_later_is_no_cause(first, second, expected):
    assert blamed(only(listing(pod("llm-0", "a", first), second))) == expected


def test_a_log_that_names_no_pod_takes_the_only_status():
    write("train.log", steps(8))
    assert only("train.log", listing(pod("llm-0", "a", ended(137, "OOMKilled")))).verdict.cause == "host_oom"
    with pytest.warns(ddptrace.InputWarning, match="pods.json: not used"):
        only("train.log", listing(pod("llm-0", "a", ended(1)), pod("x", "a", ended(1), job="x")))


@pytest.mark.parametrize("is_export", [False, True])
def test_a_status_that_comes_later_joins_the_stored_job(is_export):
    if is_export:
        write("logs/export.json", FORMS["loki"](records(VICTIM, pod="llm-master-0")))
    else:
        kubelet_log("llm-master-0", VICTIM, top="logs/pods")
    ddptrace.ingest("logs", "store")
    listing(
        pod("llm-master-0", "a", ended(1)),
        pod("llm-worker-0", "b", ended(137, "OOMKilled")),
        name="logs/pods.json",
    )
    assert ddptrace.ingest("logs", "store").jobs.select("job_id", "cause").collect().rows() == [
        ("llm", "host_oom")
    ]


def test_a_previous_log_is_an_earlier_attempt_and_a_cronjobs_runs_are_jobs():
    write("llm-0-x2x4z.previous.log", traceback(1, OOM))
    write("llm-0-x2x4z.log", steps(9))
    assert [it.verdict.cause for it in only(".").earlier_attempts] == ["gpu_oom"]
    for minute in (29001440, 29002880):
        kubelet_log(f"nightly-{minute}-x2x4z", steps(3))
    assert len(ddptrace.diagnose("pods")) == 2


def prefixed(**logs):
    own = (f"[pod/llm-{name}-0/main] {it.time()} {it.text}" for name, lines in logs.items() for it in lines)
    return write("job.log", list(own))


def test_a_prefixed_log_of_nothing_but_steps_finds_its_status_among_other_jobs():
    status = listing(
        pod("llm-master-0", "a", ended(137, "OOMKilled")), pod("vit-0", "b", ended(0), job="vit")
    )
    assert blamed(only(prefixed(master=records(steps(8))), status)) == ("host_oom", ["a"])


@pytest.mark.parametrize(
    ("master", "worker"),
    [
        (
            (running(75), ended(1, end=62)),
            ({"waiting": {"reason": "CrashLoopBackOff"}}, ended(137, "OOMKilled")),
        ),
        ((ended(134, end=660), None), (running(75), ended(137, "OOMKilled"))),
    ],
)
def test_a_run_with_no_log_is_of_the_attempt_that_failed_beside_it(master, worker):
    pods = [
        pod(f"llm-{name}-0", node, state, last=last, restarts=int("running" in state))
        for name, node, (state, last) in (("master", "a", master), ("worker", "b", worker))
    ]
    log = write(
        "job.log",
        ["[pod/llm-master-0/main] waiting for peers"],
        [f"[pod/llm-worker-0/main] {it}" for it in steps(8)],
    )
    report = only(log, listing(*pods))
    assert (report.attempt, *blamed(report)) == (0, "host_oom", ["b"])


@pytest.mark.parametrize("is_status_first", [True, False])
def test_the_collector_stores_a_job_once_with_its_status(live, is_status_first):
    def save_status():
        pods = pod("llm-master-0", "a", ended(1, end=62)), pod("llm-worker-0", "b", ended(137, "OOMKilled"))
        listing(*pods, name="logs/pods.json")

    def save_logs():
        kubelet_log("llm-master-0", VICTIM, top="logs/pods")
        kubelet_log("llm-worker-0", steps(8), top="logs/pods")

    live.poll()
    for save in [save_status, save_logs][:: 1 if is_status_first else -1]:
        save()
        live.settle()
        live.wait()
    live.settle()
    assert live.wait()("unreadable_files") == 0
    assert ddptrace.open("store").jobs.select("job_id", "cause").collect().rows() == [("llm", "host_oom")]
