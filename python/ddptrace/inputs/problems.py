"""What to make of the files that the core could not read to their end."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ddptrace.inputs.dumps import USUAL_PREFIXES, parse_name
from ddptrace.inputs.files import Input
from ddptrace.wording import phrases
from ddptrace.wording.messages import Messages


def note_ruined_dumps(inputs: Sequence[Input], found: list[dict[str, Any]]) -> None:
    """A rank that is killed as it writes its dump leaves a file that only its name shows to be one."""
    names = [parse_name(it.label) for it in inputs]
    prefixes = {name[0] for name, raw in zip(names, found, strict=True) if name and raw["dump"]}
    for name, raw in zip(names, found, strict=True):
        is_sibling = name and (name[0] in prefixes or name[0].endswith(USUAL_PREFIXES))
        is_readable = not raw["problem"] or raw["problem"]["kind"] == "binary"
        if is_sibling and is_readable and not (raw["dump"] or raw["processes"] or raw["events"]):
            damage = "it is cut short or corrupt" if raw["bytes"] or raw["problem"] else "it is empty"
            raw |= {
                "problem": None,
                "dump": {"damage": damage, "groups": {}, "calls": [], "pending": None, "last": None},
            }


def report(inputs: Sequence[Input], read: Sequence[dict[str, Any]], messages: Messages) -> None:
    skipped, barren = list[Input](), False
    causes = {it: raw["problem"] for it, raw in zip(inputs, read, strict=True) if raw["problem"]}
    exported = {it for it, raw in zip(inputs, read, strict=True) if raw["is_exported"]}
    failures = {(it.path, problem["cause"]) for it, problem in causes.items()}
    for found, problem in causes.items():
        if problem["kind"] in ("binary", "barren") and not found.named:
            skipped.append(found)
            barren |= problem["kind"] == "barren"
        elif not (found.archive and (found.archive.path, problem["cause"]) in failures):
            listed = messages.warnings if problem["kind"] == "truncated" else messages.errors
            listed.append(f"{found.export_label if found in exported else found.label}: {problem['cause']}")
    if skipped:
        what = "binary, or an archive with no log near its start" if barren else "binary, not a log"
        hint = " (a named archive is searched to its end)" * barren
        listed = messages.errors if len(skipped) == len(inputs) else messages.notes
        listed.append(f"{phrases.first_of([it.label for it in skipped])}: {what}; skipped{hint}")
