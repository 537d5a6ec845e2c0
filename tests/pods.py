"""Pods as kubectl lists them, and their logs as a kubelet keeps them."""

import hashlib
import json
import uuid
from pathlib import Path

from exports import START, Record, records


def uid(name):
    return str(uuid.UUID(bytes=hashlib.sha256(name.encode()).digest()[:16]))


def at(seconds):
    return Record(START + seconds * 10**9, "").time(0)


def ended(code, reason="Error", start=0, end=60):
    return {"terminated": {"exitCode": code, "reason": reason, "startedAt": at(start), "finishedAt": at(end)}}


def running(start=0):
    return {"running": {"startedAt": at(start)}}


def disrupted(reason):
    condition = {"type": "DisruptionTarget", "status": "True", "reason": reason, "lastTransitionTime": at(50)}
    return {"conditions": [condition]}


def pod(name, node, state, *, job="llm", last=None, restarts=0, **status):
    container = {"name": "main", "image": "train", "resources": {"limits": {"nvidia.com/gpu": "8"}}}
    own = {"name": "main", "restartCount": restarts, "state": state, "lastState": last or {}}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": name,
            "namespace": "ml",
            "uid": uid(name),
            "labels": {"training.kubeflow.org/job-name": job},
        },
        "spec": {"nodeName": node, "containers": [container | {"env": [{"name": "KEY", "value": "hush"}]}]},
        "status": {"containerStatuses": [own | {"image": "train", "imageID": "", "ready": False}], **status},
    }


def listing(*items, name="pods.json"):
    Path(name).write_text(json.dumps({"apiVersion": "v1", "items": items, "kind": "List"}, indent=4))
    return name


def kubelet_log(name, lines, *, restarts=0, start=0, top="pods", container="main", namespace="ml", suffix=""):
    path = Path(top, f"{namespace}_{name}_{uid(name)}", container, f"{restarts}.log{suffix}")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(
        "".join(f"{it.time()} stderr F {it.text}\n" for it in records(lines, START + start * 10**9))
    )
    return path
