"""The fixed words of a verdict."""

from typing import Literal

Cause = Literal[
    "collective_mismatch",
    "p2p_mismatch",
    "rank_absent",
    "deadlock",
    "collective_timeout",
    "stall",
    "config_mismatch",
    "dataloader_failure",
    "fd_exhaustion",
    "shm_exhaustion",
    "gpu_oom",
    "host_oom",
    "gpu_fault",
    "cuda_error",
    "network_fault",
    "rendezvous_failure",
    "init_failure",
    "application_error",
    "storage_failure",
    "process_killed",
    "scheduler_kill",
    "peer_lost",
    "none",
]
Confidence = Literal["high", "medium", "low"]
Action = Literal["none", "fix", "requeue", "exclude", "investigate"]
State = Literal["finished", "failed", "cancelled", "running", "stalled", "unknown"]
Owner = Literal["code", "set-up", "infrastructure"]
