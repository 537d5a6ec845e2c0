"""The values that Slurm prints, and how its records make runs. Both its commands and saved files have them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from ddptrace.model import Allocation
from ddptrace.wording import phrases


def state(text: str) -> str | None:
    """Without who cancelled it. sacct cuts `OUT_OF_MEMORY` short where its column is narrow."""
    word = re.match(r"[A-Z_]*", text.upper())
    return "OUT_OF_MEMORY" if text.startswith("OUT_OF_ME") else (word and word[0]) or None


def gpus(resources: str) -> int | None:
    # The total comes with the count of each type, or the types come alone.
    counts = re.findall(r"gres/gpu=(\d{1,7})", resources) or re.findall(
        r"gpu(?::[^=,:]+)?[=:](\d{1,7})\b", resources
    )
    return sum(map(int, counts)) or None


def nodes(text: str) -> str:
    return "" if text in ("None assigned", "None", "(null)", "n/a") else text


def exit_status(text: str) -> tuple[int | None, int | None]:
    """The code and the signal. A spreadsheet may have made a time of `2:0`."""
    match = re.fullmatch(r"(\d{1,3}):(\d{1,3})(?::00)?", text)
    return (int(match[1]), int(match[2]) or None) if match else (None, None)


def leader(job_id: str) -> str:
    """The components of a heterogeneous job are `7+0` and `7+1`."""
    return job_id.partition("+")[0]


def runs(components: Sequence[Iterable[Allocation]]) -> list[Allocation]:
    """Takes the records of each component, oldest first. The components start together, and the first has the log."""
    first, *others = [without_resizings(it) for it in components]
    for back, run in enumerate(reversed(first), 1):
        if rest := [own[-back] for own in others if back <= len(own)]:
            parts = [run, *rest]
            first[-back] = replace(
                run,
                gpus=sum(it.gpus or 0 for it in parts) or None,
                nodes=_joined(it.nodes for it in parts),
                failed_nodes=_joined(it.failed_nodes for it in parts),
                state=next(
                    (it.state for it in rest if it.state in ("NODE_FAIL", "OUT_OF_MEMORY")), run.state
                ),
            )
    return first


def _joined(lists: Iterable[str]) -> str:
    return phrases.host_list(host for it in lists for host in phrases.hosts(it))


def without_resizings(records: Iterable[Allocation]) -> list[Allocation]:
    """A job that loses a node and goes on gets a new record."""
    found: list[Allocation] = []
    for record in records:
        if found and found[-1].state == "RESIZING":
            before = found.pop()
            record = replace(record, started_at=before.started_at, gpus=before.gpus, nodes=before.nodes)
        found.append(record)
    return found
