"""Leaves out the containers that only help, whose errors and restarts are not the job's."""

from __future__ import annotations

from collections import defaultdict

from ddptrace.inputs.scan import Source
from ddptrace.jobs.names import Name
from ddptrace.jobs.pod_names import Pod
from ddptrace.jobs.pod_status import PodStatus
from ddptrace.wording.patterns import lazy

_SIDECAR = lazy(r"(istio|linkerd)-(proxy|init)|fluent-?(bit|d)|.*-exporter")


def without_helpers(parsed: dict[Source, Name]) -> dict[Source, Name]:
    """A helper shows no training, in a pod where another container does."""
    pods, trainers = {source: it.pod for source, it in parsed.items() if it.pod}, defaultdict(set)
    for source, pod in pods.items():
        if pod.container and _trains(source, pod):
            trainers[pod.name].add(pod.container)

    def helps(pod: Pod) -> bool:
        is_other = pod.container and pod.container not in trainers[pod.name]
        return bool(is_other and (trainers[pod.name] or _SIDECAR.fullmatch(pod.container)))

    return {source: it for source, it in parsed.items() if not (it.pod and helps(it.pod))}


def _trains(source: Source, pod: Pod) -> bool:
    if source.is_status:
        # While it waits, an init container's failure is the job's.
        status = PodStatus.of(source, pod)
        return bool(status.gpus and status.started_at)
    has_ranks = any(it.origin.rank is not None or it.is_a("torchrun") for it in source.events)
    return bool(source.processes or source.series.steps or has_ranks)
