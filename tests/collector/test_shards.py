"""Several collectors take whole jobs and write one store."""

import pytest

import ddptrace
from ddptrace.collector.shards import Shard, job_of
from ddptrace.diagnosis.engine import Engine, Options
from ddptrace.inputs.files import Input
from live import Live
from pods import kubelet_log
from torch_logs import OOM, PEER_CLOSED, steps, traceback


def test_shards_add_up_to_one_collector():
    shards = [Live(shard=Shard(number, 3)) for number in range(3)]
    for it in shards:
        it.poll()
    for job in range(4201, 4213):
        shards[0].write(f"slurm-{job}.out", steps(job - 4190))
        shards[0].write(f"slurm-{job}.err", traceback(1, f"{OOM} {job}"))
        kubelet_log(f"job{job}-master-0", traceback(0, PEER_CLOSED), top="logs")
        kubelet_log(f"job{job}-worker-0", traceback(1, OOM), top="logs")
    found = [it.settle() for it in shards]
    for it in shards:
        it.kill()
    counts = [it("incidents_total", cause="gpu_oom") for it in found]
    assert (sum(counts), sum(it("incidents_total") for it in found), min(counts) > 0) == (24, 24, True)
    jobs = ddptrace.open("store").jobs.collect()
    assert (jobs.height, jobs["job_id"].n_unique(), set(jobs["files"].list.len())) == (24, 24, {2})


@pytest.mark.parametrize("hosts", ["node{}", "gpu-12{}3", "hgx-00{}3", "ip-10-0-{}-17"])
def test_a_folder_for_each_host_goes_to_one_shard(hosts):
    engine = Engine(Options())
    for job in ("logs", "logs/4242"):
        names = [engine.name(Input(f"{job}/{hosts.format(it)}/train.log", named=False)) for it in range(9)]
        assert len(set(map(job_of, names))) == 1
