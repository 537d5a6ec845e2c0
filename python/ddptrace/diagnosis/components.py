"""An error that no signature knows often names a component and a way of failing, and those give its cause."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import NamedTuple

from ddptrace.catalogue.causes import CAUSES
from ddptrace.inputs.scan import Event
from ddptrace.model import Cause, Verdict

_DEVICE = r"(?:CUDA|HIP|ROCm|XPU|NPU|TPU|GPU|XLA|HBM|cuBLAS|cuDNN)"
_TRANSPORT = r"(?:[NRHX]CCL|NVSHMEM|UC[XC]|MPI|Gloo|libfabric|OFI|EFA|InfiniBand|RDMA|ibv)"


class _Reading(NamedTuple):
    component: str
    mode: str
    cause: Cause
    blames_writer: bool


_NO_MEMORY = r"out.of.memory|\bOOM\b|RESOURCE_EXHAUSTED|failed to allocate"
_TIMEOUT = r"timed.out|(?<![-\w])time.?out\b"
_READINGS = (
    # Whoever waits for a peer, or loses one, is a victim.
    _Reading(_TRANSPORT, _TIMEOUT, "collective_timeout", blames_writer=False),
    _Reading(_TRANSPORT, r"connection (?:reset|closed|lost)|broken pipe", "peer_lost", blames_writer=False),
    _Reading(
        _TRANSPORT,
        r"unreachable|no route|retr\w+ (?:count\w* )?exceeded",
        "network_fault",
        blames_writer=False,
    ),
    _Reading(
        _TRANSPORT, r"init\w* (?:failed|error)|(?:failed|unable) to init", "init_failure", blames_writer=True
    ),
    _Reading(r"\w*CPUAllocator|pinned|host memory", _NO_MEMORY, "host_oom", blames_writer=True),
    _Reading(_DEVICE, _NO_MEMORY, "gpu_oom", blames_writer=True),
)
_WAITING = rf"(?i){_TIMEOUT}|TimeoutError|deadline|heartbeat|another (?:task|rank|worker)|\bpeer\b"


def speaks_of_others(event: Event) -> bool:
    """Whether the error may be a victim's, since it is about a wait or about another process."""
    return bool(re.search(_WAITING, _message(event)))


def _message(event: Event) -> str:
    return event.fields.get("first") or event.fields.get("message", "")


def sharpened(found: Verdict, event: Event) -> Verdict:
    message = _message(event)
    for component, mode, cause, blames_writer in _READINGS:
        # A component may run on into a name, as in XlaRuntimeError, but not into a word, as in "hipster".
        if re.search(rf"(?<![A-Za-z])(?i:{component})(?![a-z])", message) and re.search(
            mode, message, re.IGNORECASE
        ):
            entry = CAUSES[cause]
            return replace(
                found,
                cause=cause,
                confidence="low" if found.confidence == "low" else "medium",
                doubt="the cause is read from the error's words",
                culprits=found.culprits if blames_writer else (),
                action=entry.action,
                owner=entry.owner,
                advice=(entry.advice,),
            )
    return found
