"""An error that no signature knows often names a component and a way of failing, and those give its cause."""

from __future__ import annotations

import re
from typing import NamedTuple

from ddptrace.inputs.scan import Event
from ddptrace.wording.terms import Cause

_DEVICE = r"CUDA|HIP|ROCm|XPU|NPU|TPU|GPU|XLA|HBM|cuBLAS|cuDNN|cuSOLVER|cuFFT|rocBLAS|MIOpen|Triton"
_TRANSPORT = r"[NRHX]CCL|NVSHMEM|UC[XC]|MPI|Gloo|libfabric|OFI|EFA|InfiniBand|RDMA|ibv|mlx5"
_STORAGE = r"Lustre|NFS|GPFS|BeeGFS|Ceph"
_NO_MEMORY = (
    r"out.of.memory|\bOOM\b|RESOURCE_EXHAUSTED|(?:failed|unable) to allocate"
    r"|(?:not enough|insufficient) memory"
)
_TIMEOUT = r"timed.out|(?<![-\w])time.?out\b|TimeoutError"
_WAITING = rf"(?i){_TIMEOUT}|deadline|heartbeat|another (?:task|rank|worker)|\bpeer\b"


class _Reading(NamedTuple):
    component: str
    mode: str
    cause: Cause


_READINGS = (
    _Reading(
        r"rendezvous|TCPStore|c10d|init_process_group",
        rf"{_TIMEOUT}|refused|(?:failed|unable) to connect",
        "rendezvous_failure",
    ),
    _Reading(
        rf"{_TRANSPORT}|shm_broadcast|barrier|collective|all.?reduce|all.?gather",
        _TIMEOUT,
        "collective_timeout",
    ),
    _Reading(_TRANSPORT, r"connection (?:reset|closed|lost)|broken pipe", "peer_lost"),
    _Reading(_TRANSPORT, r"unreachable|no route|retr\w+ (?:count\w* )?exceeded", "network_fault"),
    _Reading(r"\w*CPUAllocator|pinned|host memory", _NO_MEMORY, "host_oom"),
    _Reading(_DEVICE, _NO_MEMORY, "gpu_oom"),
    _Reading(
        rf"{_TRANSPORT}|{_DEVICE}",
        r"init\w* (?:failed|error)|failed lazily at init|(?:failed|unable) to init",
        "init_failure",
    ),
    _Reading(
        _DEVICE,
        r"illegal (?:memory|address|instruction)|launch fail|failed to launch|kernel fail|execution.failed",
        "cuda_error",
    ),
    _Reading(_STORAGE, r"I/O error|evict|not responding|stale", "storage_failure"),
)


def reading(event: Event) -> Cause | None:
    message = _message(event)
    # A bare TimeoutError says nothing, but its frames do.
    places = ("entry", "first_raised", "innermost") if ": " not in message else ()
    frames = " ".join(event.fields.get(it, "") for it in places)
    for component, mode, cause in _READINGS:
        # A component may run on into a name, as in XlaRuntimeError, but not into a word, as in "hipster".
        named = rf"(?<![A-Za-z])(?i:{component})(?![a-z])"
        if re.search(mode, message, re.IGNORECASE) and re.search(named, f"{message} {frames}"):
            return cause
    return None


def speaks_of_others(event: Event) -> bool:
    """Whether the error may be a victim's, since it is about a wait or about another process."""
    return bool(re.search(_WAITING, _message(event)))


def _message(event: Event) -> str:
    return event.fields.get("first") or event.fields.get("message", "")
