"""Under TORCH_DISTRIBUTED_DEBUG=DETAIL each rank names its call and one that differs. The rare one is odd."""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import replace

from ddptrace.diagnosis.case import Case, doubting, verdict
from ddptrace.diagnosis.waits import nccl_name
from ddptrace.inputs.scan import Event
from ddptrace.model import Collective, Verdict
from ddptrace.wording import phrases


def compare(case: Case, events: list[Event]) -> Verdict | None:
    calls: dict[int, str] = {}
    # What a rank says of itself is surer than what it heard from another.
    for rank_field, call_field in (("other_rank", "other_call"), ("rank", "call")):
        calls |= {
            number: it.fields[call_field] for it in events if (number := it.number(rank_field)) is not None
        }
    camps = defaultdict(list)
    for number, call in sorted(calls.items()):
        camps[_describe(call)].append(number)
    if len(camps) < 2:
        return None
    (usual, most), *others = sorted(camps.items(), key=lambda camp: -len(camp[1]))
    odd = [number for _, numbers in others for number in numbers]
    # The numbers are within the group, which is known to be the whole job only if they equal the job-wide ones.
    is_job_wide = all(it.origin.rank in (None, it.number("rank")) for it in events)
    stated = {(it.number("rank"), it.origin.rank) for it in events}
    job_wide = {number: number for number in calls} if is_job_wide else dict(stated)
    is_placed = is_job_wide or (len(job_wide) == len(stated) and None not in map(job_wide.get, odd))
    is_named = len(most) > len(odd) and 2 * len(most) >= max(calls) + 1 and is_placed
    summary = (
        f"{phrases.ranks(others[0][1])} called {others[0][0]} where {phrases.ranks(most)} called {usual}"
    )
    summary = phrases.capitalised(summary + ("." if is_job_wide else ", counting ranks within their group."))
    cited = sorted(events, key=lambda it: it.number("rank") not in odd)
    culprits = [case.roster.numbered(job_wide[number] or 0) for number in odd if is_named]
    found = verdict(
        "collective_mismatch", "high" if is_named else "medium", summary, case.cite_some(cited)[:2], culprits
    )
    seq, op = (
        re.search(r"SequenceNumber=(\d{1,18})", calls[most[0]]),
        re.search(r"OpType=([A-Z_]+)", calls[most[0]]),
    )
    found = replace(
        found,
        collective=Collective(op=nccl_name(op[1]) if op else None, seq_num=int(seq[1]) if seq else None),
    )
    return doubting(found, None if is_named else "too few ranks show their call to tell which is odd")


def _describe(call: str) -> str:
    fields = dict(
        re.findall(
            r"(SequenceNumber|OpType|TensorShape|TensorDtypes)=(\d+|\[[^\]]*\]|[A-Z][A-Za-z_\d]*)", call
        )
    )
    words = [
        nccl_name(fields.get("OpType", "a collective")),
        fields.get("TensorShape"),
        fields.get("TensorDtypes"),
    ]
    number = f"as call {fields['SequenceNumber']}" if "SequenceNumber" in fields else None
    return " ".join(filter(None, [*words, number]))
