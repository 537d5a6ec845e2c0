"""Says which rank of a multi-GPU job went wrong first, how, and what to do.

>>> reports = ddptrace.diagnose(["logs/"])
>>> reports[0].verdict.cause
'collective_mismatch'

What docs/python.md shows is public, and nothing else. Every submodule is internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from ddptrace._core import __version__
from ddptrace.errors import Error, InputWarning

if TYPE_CHECKING:
    from ddptrace.api import compare, diagnose, ingest
    from ddptrace.api import open as open
    from ddptrace.fleet.reader import Store
    from ddptrace.model import (
        Allocation,
        Collective,
        Comparison,
        Coverage,
        Culprit,
        Evidence,
        Finding,
        Progress,
        Report,
        TimeSpent,
        Verdict,
        WeighedHypothesis,
    )
    from ddptrace.wording.terms import Action, Cause, Confidence, Owner, State

# Without `open`, so that a star import leaves Python's own alone.
__all__ = [
    "Action",
    "Allocation",
    "Cause",
    "Collective",
    "Comparison",
    "Confidence",
    "Coverage",
    "Culprit",
    "Error",
    "Evidence",
    "Finding",
    "InputWarning",
    "Owner",
    "Progress",
    "Report",
    "State",
    "Store",
    "TimeSpent",
    "Verdict",
    "WeighedHypothesis",
    "__version__",
    "compare",
    "diagnose",
    "ingest",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """The command begins to read before it has loaded the rest, and `diagnose` does without polars."""
        if name not in (*__all__, "open"):
            raise AttributeError(f"module 'ddptrace' has no attribute {name!r}")
        homes = ["fleet.reader"] if name == "Store" else ["model", "wording.terms"]
        modules = [import_module(f"ddptrace.{it}") for it in ("api", *homes)]
        return next(getattr(it, name) for it in modules if hasattr(it, name))

    def __dir__() -> list[str]:
        return [*__all__, "open"]
