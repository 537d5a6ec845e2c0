"""What `--k8s` means to `diagnose`."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from ddptrace.diagnosis.engine import Engine
from ddptrace.diagnosis.reports import diagnose
from ddptrace.diagnosis.scheduled import Reading
from ddptrace.errors import Error
from ddptrace.inputs import search
from ddptrace.inputs.files import Input, examine, ordered
from ddptrace.jobs.grouping import Job
from ddptrace.jobs.pod_status import PodStatus
from ddptrace.schedulers import kubectl
from ddptrace.wording import phrases
from ddptrace.wording.messages import Messages

_AT_ONCE = 8


@contextmanager
def read(options: Namespace, engine: Engine, messages: Messages) -> Iterator[list[Reading]]:
    """The job's status and its pods' logs, with any that the user gave. What was fetched is removed on leaving."""
    namespace, name = kubectl.checked(options.k8s)
    if options.job or options.job_from or options.slurm:
        raise Error(
            "Kubernetes says which pods are the job, so --job, --job-from and --slurm cannot go with --k8s"
        )
    with TemporaryDirectory(prefix="ddptrace-") as scratch:
        folder = Path(scratch)
        listings = _listings(namespace, folder, messages)
        listed = _job(engine, listings, namespace, name)
        statuses = [PodStatus.of(it, own.pod) for it, own in listed.names.items() if own.pod]
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            fetched = list(pool.map(lambda it: _log(it, folder), statuses))
        if failures := [it for it in fetched if isinstance(it, str)]:
            messages.warnings.append(f"{phrases.first_of(failures)}; going on without that log")
        logs = [it for it in fetched if isinstance(it, Input)]
        given = search.find(options.paths, messages, siblings=options.siblings)
        own = {it.input.path for it in listed.sources}
        scan = engine.scan(ordered([*listings, *logs, *given]), told := Messages())
        # Only a file that the user gave must be readable.
        labels = tuple(it.label for it in given)
        messages.errors += [it for it in told.errors if it.startswith(labels)]
        others = (*(it for it in told.errors if not it.startswith(labels)), *told.warnings)
        messages.warnings += [it for it in others if not it.startswith("kubectl get")]
        sources = [it for it in scan.sources if it.input.path in own or it.input.file not in listings]
        job = engine.job(sources, listed.id, listed.key)
        yield [Reading(scan, job, diagnose(scan, job, engine.zone))]


def _listings(namespace: str, folder: Path, messages: Messages) -> list[Input]:
    found = []
    for kind in ("pods", "jobs"):
        try:
            kubectl.save_listing(kind, namespace, folder / kind)
        except kubectl.KubectlError as error:
            if kind == "pods":
                raise
            messages.warnings.append(f"{error}; a Job's own deadline will not be seen")
        else:
            found.append(replace(examine(str(folder / kind), named=True), given=f"kubectl get {kind}"))
    return found


def _job(engine: Engine, listings: list[Input], namespace: str, name: str) -> Job:
    """The job of that name, or else the one that has a pod of that name."""
    sources = [it for it in engine.scan(listings, Messages()).sources if it.is_status]
    jobs = engine.group(sources, is_part=True)
    of_pod = [it for it in jobs if any(own.pod and own.pod.name == name for own in it.names.values())]
    if found := [it for it in jobs if it.id == name] or of_pod:
        return found[0]
    others = f"; it has {phrases.listed(sorted(it.id for it in jobs))}" if jobs else ""
    raise Error(f"the namespace {namespace} has no pod of a job called {name}{others}")


def _log(status: PodStatus, folder: Path) -> Input | str | None:
    """A text says why it could not be had."""
    pod, is_previous = status.pod, status.state == "restarted"
    if not pod.name or status.state == "waiting":
        return None
    label = f"pod/{pod.name}/{pod.container}{'.previous' if is_previous else ''}"
    # The status's own labels, so that the log is known to be of the same run.
    path = (
        folder / "logs" / Path(status.source.input.path).relative_to(folder / "pods").with_name("output.log")
    )
    try:
        kubectl.save_log(pod.namespace, pod.name, pod.container, path, is_previous=is_previous)
    except kubectl.KubectlError as error:
        return f"{label}: {error}"
    return replace(examine(str(path), named=True), given=label)
