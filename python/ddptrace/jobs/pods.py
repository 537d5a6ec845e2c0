"""Which pods are one job."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace

from ddptrace.inputs.scan import Source, origins
from ddptrace.jobs import containers, pod_names
from ddptrace.jobs.names import Name
from ddptrace.jobs.pod_names import Pod


def settle(parsed: dict[Source, Name]) -> dict[Source, Name]:
    """Gives each pod what any source knows of it, and a job."""
    known = defaultdict(list)
    for pod in (it.pod for it in parsed.values() if it.pod):
        known[pod.name].append(pod)
    if not known:
        return parsed
    heads = {name.partition("-head")[0]: pod_names.job_of(name) for name in known if "-head" in name}
    leaders = {job for name in known if (job := pod_names.job_of(name)) in known}

    def settled(pod: Pod) -> Pod:
        for field in ("namespace", "job", "node"):
            values = {getattr(it, field) for it in known[pod.name] if it.may_be(pod)} - {""}
            pod = replace(pod, **{field: values.pop()}) if len(values) == 1 else pod
        if pod.job:
            return pod
        # A Ray worker's name begins with its cluster's, and a leader's workers are named after it.
        clusters = [it for it in heads if pod.name.startswith(f"{it}-") and pod.slot.endswith("-worker")]
        job = heads[max(clusters, key=len)] if clusters else pod_names.job_of(pod.name)
        job = pod.name if pod.name in leaders or (job is None and not pod.group) else job
        return replace(pod, job=job or pod.group, is_job_guessed=True)

    found = {
        source: name.pod or (Pod(name.stem, home=name.folder) if name.stem in known else None)
        for source, name in parsed.items()
    }
    return {
        source: replace(name, pod=settled(own)) if (own := found[source]) else name
        for source, name in containers.without_helpers(parsed).items()
    }


def key(pod: Pod) -> Hashable:
    return "pods", pod.home, pod.namespace, pod.group if pod.is_job_guessed else "", pod.job


def links(parsed: dict[Source, Name]) -> Iterator[tuple[Source, Hashable]]:
    """A job's pods, and a pod's status with any log that names the pod."""
    yield from ((source, key(it.pod)) for source, it in parsed.items() if it.pod)
    statuses = defaultdict(list)
    for source, name in parsed.items():
        if name.pod and source.is_status:
            for known_as in {name.pod.name, name.pod.slot}:
                statuses[known_as].append((source, name.pod))
    for source, name in parsed.items() if statuses else ():
        for known_as in [name.pod.name] if name.pod else mentioned(source):
            for status, pod in statuses.get(known_as, ()):
                if not name.pod or name.pod.may_be(pod):
                    yield from ((it, status) for it in (source, status))


def prefixed(source: Source) -> set[str]:
    """The pods that `kubectl logs --prefix` names in it."""
    labels = {*source.labels, *(it.label for it in origins(source.events))}
    return {it.removeprefix("pod/") for it in labels if it and it.startswith("pod/")}


def mentioned(source: Source) -> set[str]:
    return prefixed(source) | {it.host for it in source.processes}


def without_strangers(groups: list[list[Source]], parsed: dict[Source, Name]) -> list[list[Source]]:
    """A namespace's list of pods holds other jobs than the one whose logs it came with."""
    logged = [own for own in groups if not all(it.is_status for it in own)]
    is_unnamed = len(logged) == 1 and not any(parsed[it].pod or parsed[it].job_id for it in logged[0])
    if is_unnamed and len(groups) == 2:
        # As after `kubectl logs POD > train.log`.
        return [sorted((it for own in groups for it in own), key=lambda it: it.number)]
    return logged or groups


def named(names: Sequence[Name]) -> Pod | None:
    """The pod that says best what the job is called."""
    pods = [it.pod for it in names if it.pod and it.pod.job]
    return min(pods, key=lambda it: (it.is_job_guessed, len(it.job), it.job, str(it.home)), default=None)
