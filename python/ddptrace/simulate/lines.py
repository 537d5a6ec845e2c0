"""The lines of a small data-parallel job under Slurm and torchrun, with times."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from ddptrace.wording.terms import Cause

GPUS_PER_HOST = 8
TIMEOUT_SECONDS = 600
CALLS_PER_STEP = 2
_ERRORS: dict[Cause, str] = {
    "gpu_fault": "RuntimeError: CUDA error: uncorrectable ECC error encountered",
    "gpu_oom": "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB.",
    "application_error": "KeyError: 'input_ids'",
    "dataloader_failure": "RuntimeError: DataLoader worker (pid(s) 5150) exited unexpectedly",
}


@dataclass(frozen=True)
class Job:
    id: int
    hosts: tuple[str, ...]

    @property
    def ranks(self) -> range:
        return range(len(self.hosts) * GPUS_PER_HOST)

    def host(self, rank: int) -> str:
        return self.hosts[rank // GPUS_PER_HOST]

    def _nccl(self, rank: int) -> str:
        pid = 10_000 + (self.id * 131 + rank) % 4_000_000
        return f"{self.host(rank)}:{pid}:{pid} [{rank % GPUS_PER_HOST}] "

    def _comm(self, rank: int) -> str:
        return f"comm {0x55D0_0000_0000 + rank * 0x1000:#x}"

    def start(self, time: datetime, ranks: range | None = None) -> Iterator[str]:
        yield f"{_stamp(time)} INFO starting on {len(self.hosts)} hosts"
        for rank in ranks or self.ranks:
            device = rank % GPUS_PER_HOST
            yield (
                f"{self._nccl(rank)}NCCL INFO {self._comm(rank)} rank {rank} nranks {len(self.ranks)} cudaDev {device} "
                f"busId {device + 1}b000 commId {self.id * 0x9E3779B97F4A7C15 % 2**64:#x} - Init COMPLETE"
            )

    def step(
        self, number: int, time: datetime, *, odd: int | None = None, absent: int | None = None
    ) -> Iterator[str]:
        """The `odd` rank reduces a tensor of another size, and the `absent` one calls nothing."""
        for call, count in enumerate((6_553_600, 1)):
            for rank in (it for it in self.ranks if it != absent):
                yield (
                    f"{self._nccl(rank)}NCCL INFO AllReduce: opCount {CALLS_PER_STEP * number + call:x} "
                    f"sendbuff 0x7f3a00000000 recvbuff 0x7f3a00000000 count {count // (2 if rank == odd else 1) or 1} "
                    f"datatype 7 op 0 root 0 {self._comm(rank)} [nranks={len(self.ranks)}] stream 0x55e000000000"
                )
        if odd is absent is None:
            yield f"{_stamp(time)} INFO step {number} loss {2 / (1 + number) ** 0.1:.4f}"

    def timeouts(self, step: int, time: datetime, absent: int | None = None) -> Iterator[str]:
        for rank in (it for it in self.ranks if it != absent):
            yield (
                f"[rank{rank}]:[E{time.month}{time:%d %H:%M:%S.%f} ProcessGroupNCCL.cpp:632] [Rank {rank}] Watchdog "
                f"caught collective operation timeout: WorkNCCL(SeqNum={CALLS_PER_STEP * step + 1}, OpType=ALLREDUCE, "
                f"Timeout(ms)={TIMEOUT_SECONDS}000) ran for {TIMEOUT_SECONDS}042 milliseconds before timing out."
            )

    def crash(self, cause: Cause, rank: int, time: datetime) -> Iterator[str]:
        if cause == "network_fault":
            yield f"{self._nccl(rank)}transport/net_ib.cc:210 NCCL WARN NET/IB : mlx5_0:1 Got async event : port error"
        else:
            yield f"[rank{rank}]: Traceback (most recent call last):"
            yield f'[rank{rank}]:   File "/job/train.py", line 88, in <module>'
            yield f"[rank{rank}]: {_ERRORS[cause]}"
        yield (
            f"E{time:%m%d %H:%M:%S.%f} 900 torch/distributed/elastic/multiprocessing/api.py:874] failed (exitcode: 1) "
            f"local_rank: {rank % GPUS_PER_HOST} (pid: {self._nccl(rank).split(':')[1]}) of binary: /usr/bin/python3"
        )

    def time_limit(self, time: datetime) -> Iterator[str]:
        yield (
            f"slurmstepd: error: *** JOB {self.id} ON {self.hosts[0]} CANCELLED AT {time:%Y-%m-%dT%H:%M:%S} "
            "DUE TO TIME LIMIT ***"
        )

    def finish(self, time: datetime) -> Iterator[str]:
        yield f"{_stamp(time)} INFO Training completed"


def _stamp(time: datetime) -> str:
    return f"{time:%Y-%m-%d %H:%M:%S},000"
