"""How to requeue a job without some hosts."""

from __future__ import annotations

import json
import shlex
from collections.abc import Sequence

from ddptrace.wording import phrases


def option(hosts: Sequence[str]) -> str:
    return f"--exclude={shlex.quote(phrases.host_list(hosts))}"


def advice(hosts: Sequence[str], addresses: Sequence[str]) -> str:
    if hosts:
        return f"Requeue with {option(hosts)}"
    if addresses:
        return f"Requeue without the node at {phrases.listed(addresses)}; the log does not give its name."
    return "Requeue; the log does not name a host to leave out."


def for_manifest(nodes: Sequence[str]) -> str:
    """Entries of one term must all hold, and one on a node's name can have only one value."""
    entries = ", ".join(
        f"{{key: metadata.name, operator: NotIn, values: [{json.dumps(it)}]}}" for it in nodes
    )
    terms = f"{{nodeSelectorTerms: [{{matchFields: [{entries}]}}]}}"
    affinity = f"affinity: {{nodeAffinity: {{requiredDuringSchedulingIgnoredDuringExecution: {terms}}}}}"
    return f"Run it again with this in each pod's spec: `{affinity}`"
