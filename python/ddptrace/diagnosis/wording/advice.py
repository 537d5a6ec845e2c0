"""Advice that comes from the evidence: the vendor's own tools, the stack's own flags, and the numbers in the line."""

from __future__ import annotations

import re
from typing import NamedTuple

from ddptrace.inputs.scan import Event
from ddptrace.timeline.attempt_log import AttemptLog
from ddptrace.wording.terms import Cause

_ROCM = r"\bHIP\b|\bhip[A-Z]|ROCm|rocm|RCCL|HSA_|amdgpu|rocBLAS|MIOpen|miopen"
# What stands for each of NVIDIA's tools and variables on ROCm.
_ON_ROCM = {
    "CUDA_LAUNCH_BLOCKING=1": "AMD_SERIALIZE_KERNEL=3",
    "`dmesg | grep Xid`, `dcgmi diag`": "`dmesg | grep amdgpu`, `amd-smi metric --ecc`",
    "an Xid in `dmesg`": "amdgpu's lines in `dmesg`",
    "`nvidia-smi`, the fabric manager and": "`amd-smi`, the access to /dev/kfd and",
    "nvidia-smi": "amd-smi",
    "CUDA_VISIBLE_DEVICES": "ROCR_VISIBLE_DEVICES",
    # ROCm reads this name too.
    "PYTORCH_CUDA_ALLOC_CONF": "PYTORCH_CUDA_ALLOC_CONF",
    "TORCH_CUDA_ARCH_LIST": "PYTORCH_ROCM_ARCH",
    " and NCCL_NVLS_ENABLE=0 narrow": " narrows",
    "CUDA and NCCL": "ROCm and RCCL",
    "CUDA": "HIP",
}


class _Stack(NamedTuple):
    sign: str
    less_memory: str


_STACKS = (
    _Stack(
        r"[/.]sglang[/.]|SGLang|^[DTPE]P\d|torch_memory_saver",
        "Lower SGLang's --mem-fraction-static, --chunked-prefill-size or --max-running-requests.",
    ),
    _Stack(
        r"[/.]vllm[/.]|VllmWorker|EngineCore|Worker_[DTPE]P",
        "Lower vLLM's --gpu-memory-utilization, --max-num-seqs or --max-model-len, or raise --tensor-parallel-size.",
    ),
    _Stack(
        r"tensorrt_llm|TRT-LLM|TensorRT-LLM",
        "Lower TensorRT-LLM's free_gpu_memory_fraction, max_batch_size or max_num_tokens.",
    ),
    _Stack(
        r"[/.]jax[/.]|jaxlib|JaxRuntimeError|XlaRuntimeError",
        "Lower the batch size, shard more, or use jax.checkpoint. "
        "XLA_CLIENT_MEM_FRACTION sets JAX's share of the GPU.",
    ),
    _Stack(r"ggml_|llama_", "Offload fewer layers with --n-gpu-layers, or lower --ctx-size."),
)
_LESS_MEMORY = "Lower the batch size or sequence length, or use activation checkpointing or more sharding."
_SIZE = r"([\d.]+) ?([KMGT]iB|bytes)"
_UNITS = {"bytes": 2**-30, "KiB": 2**-20, "MiB": 2**-10, "GiB": 1, "TiB": 2**10}
# Less than this share of the GPU is not worth a change of the allocator's settings.
_WORTH_RECLAIMING = 0.05


def for_vendor(log: AttemptLog, event: Event, advice: str) -> str:
    """Only for the built-in signatures' advice, which is written for NVIDIA's GPUs."""
    if not any(re.search(_ROCM, it.text) for it in [event, *log.find("version")[:1]]):
        return advice
    return re.sub("|".join(map(re.escape, _ON_ROCM)), lambda it: _ON_ROCM[it[0]], advice)


def from_the_line(cause: Cause, event: Event, traceback: Event | None) -> tuple[str, str | None]:
    """What the line adds to the cause, and the advice that follows from that, if any."""
    if cause == "gpu_oom":
        frames = traceback.fields if traceback else {}
        signs = [event.origin.worker or "", event.text, frames.get("innermost", ""), frames.get("entry", "")]
        own = (it.less_memory for it in _STACKS if any(re.search(it.sign, sign) for sign in signs))
        return _memory(event.text, next(own, _LESS_MEMORY))
    if cause == "storage_failure":
        path = event.fields.get("path") or next(
            iter(re.findall(r"(?<![\w.])/[\w.@+-]+/[\w./@+=-]*[\w/]", event.text)), ""
        )
        is_code = path.endswith((".py", ".cc", ".cpp"))
        return f"The path is {path}." if path and not is_code else "The line does not give the path.", None
    return "", None


def _memory(text: str, less_memory: str) -> tuple[str, str]:
    def size(*patterns: str) -> float | None:
        found = next(filter(None, (re.search(it.format(_SIZE), text) for it in patterns)), None)
        is_number = found and re.fullmatch(r"\d+\.?\d*", found[1])
        return float(found[1]) * _UNITS[found[2]] if found and is_number else None

    asked, total = size("[Tt]ried to allocate {}"), size("total capac\\w+ of {}", "{} total capacity")
    free, used = size("{} is free", "{} free"), size("{} is allocated by PyTorch", "{} already allocated")
    reserved, unused = size("{} reserved in total"), size("{} is reserved by PyTorch but unallocated")
    if asked is None or total is None or free is None or used is None:
        return "", less_memory
    unused = max((reserved or 0) - used, 0) if unused is None else unused
    facts = f"It asked for {_gib(asked)} with {_gib(free)} of {_gib(total)} free"
    if asked > total:
        return (
            f"{facts}, which no setting can make fit.",
            "Find the tensor that is this large, and split it or correct its shape.",
        )
    if (others := total - free - used - unused) > total / 2:
        advice = (
            "Other processes hold it, and `nvidia-smi` shows which. Check that each rank uses its own GPU."
        )
        return f"{facts}, and PyTorch does not hold {_gib(others)} of the rest.", advice
    if unused + free >= asked and unused >= _WORTH_RECLAIMING * total:
        advice = "Set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True."
        return f"{facts} and {_gib(unused)} reserved but unused, so the memory is fragmented.", advice
    return f"{facts}, and its own tensors hold {_gib(used)}.", less_memory


def _gib(size: float) -> str:
    return f"{size:,.1f} GiB" if size >= 1 else f"{size * 1024:.0f} MiB"
