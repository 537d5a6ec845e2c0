"""Logs in which every rank of a wide job prints the same errors, and one is to blame."""

from __future__ import annotations

import random
from collections.abc import Iterator
from pathlib import Path

from benchmarks.workloads import Truth

_PER_HOST = 8
_LAYERS = [
    ("nn/modules/module.py", "_wrapped_call_impl", "return self._call_impl(*args, **kwargs)"),
    ("nn/modules/module.py", "_call_impl", "return forward_call(*args, **kwargs)"),
    ("distributed/fsdp/_runtime_utils.py", "_pre_forward", "unshard_fn(state, handle)"),
    ("distributed/distributed_c10d.py", "all_reduce", "work = group.allreduce([tensor], opts)"),
]
LOST_PEER = (
    "torch.distributed.DistBackendError: NCCL error in: ProcessGroupNCCL.cpp:3356, remote process exited or there "
    "was a network error, NCCL version 2.27.5"
)


def traceback(rank: int, lines: int, exception: str) -> Iterator[str]:
    yield f"[rank{rank}]: Traceback (most recent call last):\n"
    yield f'[rank{rank}]:   File "/job/train.py", line 88, in <module>\n'
    yield f"[rank{rank}]:     loss = model(batch)\n"
    for depth in range(lines // 2 - 2):
        file, function, code = _LAYERS[depth % len(_LAYERS)]
        path = f"/opt/venv/lib/python3.11/site-packages/torch/{file}"
        yield f'[rank{rank}]:   File "{path}", line {1700 + 11 * depth}, in {function}\n'
        yield f"[rank{rank}]:     {code}\n"
    yield f"[rank{rank}]: {exception}\n"


def _host(rank: int) -> str:
    return f"gpu-{rank // _PER_HOST:05}"


def _address(rank: int) -> str:
    return f"10.1.{rank // _PER_HOST // 256}.{rank // _PER_HOST % 256}"


def _write(folder: Path, ranks: int, printed: Iterator[list[str]], files: int) -> None:
    """The ranks of a host print at once, so their lines are mixed."""
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(files):
        with (folder / (f"slurm-4242.{number}.out" if files > 1 else "slurm-4242.out")).open("w") as file:
            for _ in range(ranks // files // _PER_HOST):
                own = [next(printed) for _ in range(_PER_HOST)]
                file.writelines(line for lines in zip(*own, strict=True) for line in lines)


def warnings(folder: Path, ranks: int, *, files: int = 1) -> Truth:
    """One host's link goes down. Each rank warns of that host, and of queues to its neighbours that were flushed."""
    pick, down = random.Random(1), ranks // 3

    def printed(rank: int) -> list[str]:
        pid = 4000 + rank % _PER_HOST
        writer = f"{_host(rank)}:{pid}:{pid + 90} [{rank % _PER_HOST}]"
        lines = [f"{writer} NCCL INFO Bootstrap: Using ib0:{_address(rank)}<0>\n"]
        for number in range(64):
            is_first = number % 8 == 0 and _host(rank) != _host(down)
            peer, status = (down, 12) if is_first else ((rank + _PER_HOST * (1 + number)) % ranks, 5)
            lines.append(
                f"{writer} transport/net_ib.cc:2453 NCCL WARN NET/IB: Got completion from peer {_address(peer)}"
                f"<{pick.randrange(32768, 61000)}> with status={status} opcode={pick.choice((0, 129))} "
                f"len={pick.randrange(1 << 20)} vendor err {129 if is_first else 249} (Recv) hca mlx5_{number % 8}\n"
            )
        return [*lines, *traceback(rank, 12, LOST_PEER)]

    _write(folder, ranks, map(printed, range(ranks)), files)
    return {"cause": "network_fault", "rank": None, "host": _host(down), "position": None}


def tracebacks(folder: Path, ranks: int, *, files: int = 1) -> Truth:
    """One rank runs out of memory, and each of the others loses it."""
    odd, own = ranks // 3, "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB."
    printed = (list(traceback(it, 60, own if it == odd else LOST_PEER)) for it in range(ranks))
    _write(folder, ranks, printed, files)
    return {"cause": "gpu_oom", "rank": odd, "position": None}
