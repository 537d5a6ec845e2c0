"""Builds and runs the libFuzzer targets. Coverage needs no nightly compiler, and safe Rust no sanitizer."""

from __future__ import annotations

import os
import subprocess
from pathlib import Path

from fuzz import seeds

TARGETS = {
    "lines": seeds.logs,
    "wrappers": seeds.wrapped,
    "dump": seeds.dumps,
    "scans": seeds.scans,
    "exports": seeds.exports,
    "requests": seeds.requests,
}
# Exports are read by the same program, from other seeds.
_PROGRAMS = {"exports": "wrappers"}
_FLAGS = (
    "--cfg fuzzing -Cpasses=sancov-module -Cllvm-args=-sanitizer-coverage-level=4"
    " -Cllvm-args=-sanitizer-coverage-inline-8bit-counters -Cllvm-args=-sanitizer-coverage-pc-table"
    " -Cllvm-args=-sanitizer-coverage-trace-compares"
)


def run(name: str, seconds: int, folder: Path) -> bool:
    """A finding is left in `folder`, and the target's program reproduces it when given its path."""
    host = subprocess.check_output(["rustc", "--print", "host-tuple"], text=True).strip()
    built, program = folder.parent / "target", _PROGRAMS.get(name, name)
    build = [
        "cargo",
        "build",
        "--release",
        "--locked",
        "--target",
        host,
        "--target-dir",
        str(built.absolute()),
    ]
    subprocess.run(
        [*build, "--bin", program],
        cwd=Path(__file__).parent,
        env=os.environ | {"RUSTFLAGS": _FLAGS},
        check=True,
    )
    (corpus := folder / "corpus").mkdir(exist_ok=True)
    for number, seed in enumerate(TARGETS[name]()):
        (corpus / f"seed-{number}").write_bytes(seed)
    limits = [f"-max_total_time={seconds}", "-max_len=12000", "-timeout=30", "-rss_limit_mb=2048"]
    command = [str(built / host / "release" / program), str(corpus), *limits, f"-artifact_prefix={folder}/"]
    return subprocess.run(command, env=os.environ | {"RAYON_NUM_THREADS": "1"}).returncode == 0
