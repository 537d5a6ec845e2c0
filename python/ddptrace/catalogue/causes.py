"""What each cause means and what to do. Verdicts, `ddptrace explain` and docs/reference/causes.md all read this."""

from __future__ import annotations

from typing import NamedTuple

from ddptrace.wording.terms import Action, Cause, Owner

LOG_COLLECTIVES = (
    "To log every collective, set NCCL_DEBUG=INFO NCCL_DEBUG_SUBSYS=INIT,COLL,ENV,NET,BOOTSTRAP,DESTROY "
    "NCCL_DEBUG_FILE=nccl.%h.%p.log (about 200 bytes per call and rank)."
)
LOG_WAITS = "For less output, TORCH_NCCL_DESYNC_DEBUG=1 makes the next timeout name the late rank."
LOG_CRASHES = "Next time, set PYTHONFAULTHANDLER=1 PYTHONUNBUFFERED=1 and keep every node's stderr."


class Entry(NamedTuple):
    title: str
    meaning: str
    signs: str
    owner: Owner | None
    action: Action
    advice: str


CAUSES: dict[Cause, Entry] = {
    "collective_mismatch": Entry(
        "collective mismatch",
        "Ranks disagree on a collective: its operation, size, type, reduction or root.",
        "NCCL's per-collective lines differ; or watchdog lines or fingerprints of one group differ at one "
        "sequence number; or NCCL or gloo received a message of the wrong size.",
        "code",
        "fix",
        "Make every rank call the same collectives, in the same order, with the same shapes. Unequal numbers "
        "of batches are the usual reason. A longer timeout will not help.",
    ),
    "p2p_mismatch": Entry(
        "Send/Recv mismatch",
        "A Send and the Recv that it meets have different sizes.",
        "NCCL's per-collective lines, with Init lines to tell who is whose peer.",
        "code",
        "fix",
        "Make both ends agree on the tensor's shape and type, and on the order of their transfers. With "
        "variable lengths, send the shape first.",
    ),
    "rank_absent": Entry(
        "rank absent",
        "The others wait in a collective that some rank never entered, and the log does not show why.",
        "Every rank but a few reports a timeout, and the output of those few is among the logs; or a dump "
        "signal, a desync report, a monitored barrier or NCCL's own lines show who is behind.",
        "code",
        "investigate",
        "Look for work or an exit that depends on the rank, such as saving, evaluation or early stopping, and "
        "for a stuck data loader. `py-spy dump` on the hung process shows where it is.",
    ),
    "deadlock": Entry(
        "deadlock",
        "Ranks wait for each other in a cycle of communicators.",
        "Timeouts in two or more groups, each of which lacks a member that waits in the next.",
        "code",
        "fix",
        "Call the collectives of different groups in one order on every rank. A longer timeout will not help.",
    ),
    "collective_timeout": Entry(
        "collective timeout",
        "A collective, or a wait for workers, timed out, with no evidence of who or why.",
        "Timeouts of PyTorch, JAX, DeepEP or an inference server that fit none of the other causes.",
        None,
        "investigate",
        "If it recurs at the same step, suspect the code or the data; if on the same host, that host.",
    ),
    "stall": Entry(
        "stall",
        "Progress stopped long before the job was ended, and nothing says where.",
        "A time limit, a signal or a person ended the job after a silence far longer than its own pace and pauses.",
        None,
        "investigate",
        "A requeue or a longer time limit will not help. While it hangs, `py-spy dump` on each rank shows where "
        "it is. A shorter timeout in init_process_group makes the next hang end sooner, and name its collective.",
    ),
    "config_mismatch": Entry(
        "configuration mismatch",
        "Ranks differ in NCCL version, settings or transport.",
        "NCCL says so; or hosts print different versions, settings or networks, and the job then hangs or "
        "fails to connect.",
        "set-up",
        "fix",
        "Run the same image and the same NCCL_* variables on every host.",
    ),
    "dataloader_failure": Entry(
        "data loader failure",
        "A DataLoader worker died, timed out or raised an exception.",
        "PyTorch's DataLoader errors, with nothing more specific.",
        "code",
        "fix",
        "Rerun with num_workers=0 to see the real error in the main process.",
    ),
    "fd_exhaustion": Entry(
        "out of file descriptors",
        "A process ran out of file descriptors.",
        "`Too many open files`, or `received 0 items of ancdata`.",
        "set-up",
        "fix",
        "Raise `ulimit -n`. If it takes many epochs, descriptors leak: try persistent_workers=False, and copy "
        "the tensors that you keep from a batch.",
    ),
    "shm_exhaustion": Entry(
        "out of shared memory",
        "/dev/shm is full or too small.",
        "NCCL's or the DataLoader's shared memory errors, or a bus error.",
        "set-up",
        "fix",
        "Enlarge /dev/shm: --shm-size in Docker, or an emptyDir with medium Memory in Kubernetes.",
    ),
    "gpu_oom": Entry(
        "GPU out of memory",
        "A GPU ran out of memory.",
        "An allocation error from PyTorch, NCCL, cuBLAS or another CUDA library.",
        "code",
        "fix",
        "Use less of the GPU's memory. The verdict says how, by the program and the numbers in its message.",
    ),
    "host_oom": Entry(
        "host out of memory",
        "A host, or the job's share of it, ran out of memory.",
        "The kernel, Slurm, Kubernetes or Ray says so, or an allocation fails. SIGKILL alone does not prove it.",
        "set-up",
        "fix",
        "Ask the scheduler for more memory, or hold less data in RAM (fewer DataLoader workers, no copy of "
        "the dataset per rank).",
    ),
    "gpu_fault": Entry(
        "GPU fault",
        "A GPU or its NVLink failed.",
        "An uncorrectable ECC or NVLink error, or an Xid that means hardware.",
        "infrastructure",
        "exclude",
        "Have the host drained and its GPUs checked (`dmesg | grep Xid`, `dcgmi diag`).",
    ),
    "cuda_error": Entry(
        "GPU call failed",
        "The program made a call to the GPU or a kernel fail, under CUDA or ROCm.",
        "An illegal access, a device-side assertion, or another CUDA error that is not hardware or memory.",
        "code",
        "fix",
        "Rerun with CUDA_LAUNCH_BLOCKING=1, since the error is reported later than the call that caused it.",
    ),
    "network_fault": Entry(
        "network fault",
        "A link, an adapter or a route failed.",
        "InfiniBand, libfabric or socket errors, with no death of a rank to explain them. A host is named if "
        "its own port failed, if several hosts accuse it, or if it alone fails to reach several.",
        "infrastructure",
        "exclude",
        "Have the adapter, its cable and its switch port checked.",
    ),
    "rendezvous_failure": Entry(
        "rendezvous failure",
        "The ranks never met.",
        "torchrun's or the store's errors before any collective.",
        "set-up",
        "fix",
        "Check that every node started, with the same --nnodes and --rdzv-id, and can reach the endpoint's port.",
    ),
    "init_failure": Entry(
        "set-up failure",
        "NCCL, gloo or CUDA could not set up.",
        "Errors about interfaces, drivers, devices or locked memory.",
        "set-up",
        "fix",
        "Rerun with NCCL_DEBUG=INFO: the first WARN line gives the reason.",
    ),
    "application_error": Entry(
        "application error",
        "An error that no other cause covers ended the program or its script.",
        "An uncaught traceback, a failed check, an error of the shell or of the arguments, or an exit with a "
        "code that nothing provoked.",
        "code",
        "fix",
        "Fix the error shown.",
    ),
    "storage_failure": Entry(
        "storage failure",
        "A disk or a quota is full, a file system failed, or a checkpoint cannot be written or read.",
        "The system's words for those errors, Lustre's eviction, or PyTorch's and safetensors' errors about a file.",
        "set-up",
        "fix",
        "Check the space, the quota and the mount of the path.",
    ),
    "process_killed": Entry(
        "process killed",
        "A signal ended a rank or the launcher, and nothing more specific is known.",
        "An exit by signal that the launcher did not send, or a crash in native code.",
        None,
        "investigate",
        "SIGKILL usually comes from the out-of-memory killer: check `dmesg -T` on that host, or `sacct -o MaxRSS`.",
    ),
    "scheduler_kill": Entry(
        "ended by the scheduler",
        "A time limit, a preemption, a requeue or a node failure ended the job.",
        "The scheduler's own message, with no failure before it.",
        "infrastructure",
        "requeue",
        "Requeue, and resume from the last checkpoint.",
    ),
    "peer_lost": Entry(
        "peer lost",
        "These logs hold only echoes of a death that they do not show.",
        "Closed connections and aborted communicators, and nothing else.",
        None,
        "investigate",
        "Give ddptrace the logs of every node: the cause is in one that is missing.",
    ),
    "none": Entry(
        "no failure seen",
        "No failure is visible. That does not prove that the job succeeded.",
        "Warnings, and errors that the job outlived, do not count as failures.",
        None,
        "none",
        "Nothing to do.",
    ),
}
