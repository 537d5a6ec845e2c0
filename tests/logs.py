"""Builds small logs for tests."""

from pathlib import Path

import ddptrace

A, B, C = ("AllReduce", 1000), ("AllReduce", 2000), ("Broadcast", 30)
STEP = [A, B, C]
# Damage could hide a whole STEP, and then ddptrace rightly holds back a verdict.
LONG_STEP = [*STEP, ("AllReduce", 3000), ("AllReduce", 4000), ("AllReduce", 5000)]


def envelope(rank, host="node-a", pid=None):
    return f"{host}:{pid or 100 + rank}:{pid or 100 + rank} [{rank % 8}] NCCL INFO "


def record(rank, op, count, *, op_count=0, nranks=4, datatype=7, reduction=0, root=0, comm=1, **process):
    return (
        f"{envelope(rank, **process)}{op}: opCount {op_count:x} sendbuff 0x7f0000001000 recvbuff 0x7f0000002000 count {count} "
        f"datatype {datatype} op {reduction} root {root} comm {pointer(rank, comm)} [nranks={nranks}] stream 0x5600"
    )


def pointer(rank, comm):
    return f"{0x5500_0000 + 0x1000 * rank + 0x10 * comm:#x}"


def init(
    rank, *, nranks=4, comm=1, comm_id=0xABC, comm_rank=None, fields=None, stage="Init COMPLETE", **process
):
    fields = f"commId {comm_id:#x}" if fields is None else fields
    own = rank if comm_rank is None else comm_rank
    return f"{envelope(rank, **process)}comm {pointer(rank, comm)} rank {own} nranks {nranks} cudaDev {rank % 8} busId {rank % 8 + 1}b000 {fields} - {stage}"


def calls(sequences, *, counting=False, **options):
    """The ranks' records in lockstep. A call is (op, count) or (op, count, fields); None is a lost line."""
    sequences = sequences if isinstance(sequences, dict) else dict(enumerate(sequences))
    options.setdefault("nranks", len(sequences))
    return [
        record(rank, *own[index][:2], op_count=index * counting, **options | dict(*own[index][2:]))
        for index in range(max(map(len, sequences.values())))
        for rank, own in sequences.items()
        if index < len(own) and own[index]
    ]


def job(*sequences, counting=False, comm_id=0xABC, **options):
    starts = [init(rank, nranks=len(sequences), comm_id=comm_id, **options) for rank in range(len(sequences))]
    return starts + calls(sequences, counting=counting, **options)


def left_loop():
    """Rank 1 leaves the loop, at line 77."""
    return job(LONG_STEP * 6, [*LONG_STEP * 4, ("AllGather", 1)], LONG_STEP * 6)


def write(name, *parts):
    """Each part is a line or a list of lines."""
    lines = [line for part in parts for line in ([part] if isinstance(part, str) else part)]
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes("".join(f"{line}\n" for line in lines).encode())
    return name


def append(name, *parts):
    with Path(name).open("a") as file:
        file.writelines(f"{line}\n" for part in parts for line in ([part] if isinstance(part, str) else part))


def diagnose(*parts):
    (report,) = ddptrace.diagnose(write("job.log", *parts))
    return report


def outcome(*parts):
    verdict = diagnose(*parts).verdict
    return verdict.cause, [culprit.rank for culprit in verdict.culprits]
