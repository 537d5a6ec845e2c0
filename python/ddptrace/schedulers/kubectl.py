"""Asks Kubernetes through the user's own kubectl and context. It only ever reads."""

from __future__ import annotations

import re
import subprocess
from pathlib import Path

from ddptrace.errors import Error

_NAME = r"[a-z0-9][a-z0-9.-]{0,252}"
_LISTING_SECONDS = 60
_LOG_SECONDS = 600


class KubectlError(Error):
    pass


def checked(given: str) -> tuple[str, str]:
    if not (match := re.fullmatch(f"({_NAME})/({_NAME})", given)):
        raise Error(f"{given!r} is not a namespace and a job's name; write it as in ml/train-7b")
    return match[1], match[2]


def save_listing(kind: str, namespace: str, path: Path) -> None:
    _run(["get", kind, f"--namespace={namespace}", "--output=json"], path, _LISTING_SECONDS)


def save_log(namespace: str, pod: str, container: str, path: Path, *, is_previous: bool) -> None:
    options = [f"--namespace={namespace}", f"--container={container}", "--timestamps"]
    _run(["logs", f"pod/{pod}", *options, *(["--previous"] if is_previous else [])], path, _LOG_SECONDS)


def _run(arguments: list[str], path: Path, seconds: float) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with path.open("wb") as out:
            done = subprocess.run(
                ["kubectl", *arguments],
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=subprocess.PIPE,
                timeout=seconds,
            )
    except subprocess.TimeoutExpired:
        raise KubectlError(f"kubectl {arguments[0]}: no end in {seconds:.0f} s") from None
    except FileNotFoundError:
        raise KubectlError("--k8s needs kubectl, and it is not on the PATH") from None
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise KubectlError(f"kubectl {arguments[0]}: {said or 'it failed'}")
