"""Reports as pages that need no network. Jinja escapes every value, and the page's policy allows one script."""

from __future__ import annotations

import base64
import hashlib
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from ddptrace.catalogue.causes import CAUSES
from ddptrace.model import Report
from ddptrace.outputs.page_data import Detail, HostGroup
from ddptrace.report import picture, plots, progress, text
from ddptrace.report.terminal import inert
from ddptrace.wording import exclusion, phrases

_TEMPLATES = Path(__file__).with_name("templates")


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: inert(value) if type(value) is str else value,
    )
    style, script = ((_TEMPLATES / name).read_text(encoding="utf-8") for name in ("page.css", "page.js"))
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    environment.globals |= {
        "style": Markup(style),
        "script": Markup(script),
        "digest": digest,
        "phrases": phrases,
    }
    return environment


def page(report: Report, facts: Sequence[tuple[str, str]] = ()) -> str:
    """`facts` are further labelled lines."""
    detail, verdict = report.detail or Detail(), report.verdict
    option = exclusion.option(verdict.exclude_hosts)
    return (
        _environment()
        .get_template("incident.html")
        .render(
            report=report,
            verdict=verdict,
            title=text.title(report),
            owner=text.OWNERS.get(verdict.owner or ""),
            culprit=_culprit(report),
            exclude_option=option if option in "".join(verdict.advice[:1]) else None,
            detail=detail,
            grid=picture.grid(report, detail),
            plots=plots.plots(report),
            frame=plots,
            came=list(progress.facts(report)),
            spent=[(name, progress.PARTS[name], it) for name, it in progress.time_spent(report).items()],
            map=picture.rank_map(detail),
            excerpts={(it.file, it.line): it.lines for it in detail.excerpts},
            hosts=_host_table(detail.hosts),
            facts=[("read", text.coverage(report)), *(fact for fact in facts if fact[1])],
            bands=[[band.role, band.op, band.spans] for band in detail.bands],
        )
    )


def index(rows: Sequence[Mapping[str, Any]]) -> str:
    """`rows` are those of `jobs`."""
    return _environment().get_template("index.html").render(rows=rows, causes=CAUSES)


def framed(report: Report) -> str:
    """For a notebook, whose own page the styles must not reach."""
    frame = Markup(
        '<iframe sandbox="allow-scripts" title="Job" style="width:100%;height:720px;border:0" srcdoc="{}"></iframe>'
    )
    return str(frame.format(page(report)))


def _culprit(report: Report) -> tuple[str, str] | None:
    """Who, and where."""
    culprits = report.verdict.culprits
    ranks = [it.rank for it in culprits if it.rank is not None]
    hosts = phrases.listed(sorted({it.host for it in culprits if it.host}), 3)
    only = culprits[0] if len(culprits) == 1 else None
    more = (
        [
            f"pid\u00a0{only.pid}" * (only.pid is not None),
            f"GPU\u00a0{only.device}" * (only.device is not None),
        ]
        if only
        else []
    )
    who, *where = [it for it in (phrases.ranks(ranks) * bool(ranks), hosts, *more) if it] or [""]
    return (who, ", ".join(where)) if who else None


def _host_table(
    groups: Sequence[HostGroup],
) -> tuple[list[str], list[tuple[HostGroup, list[tuple[str, bool]]]]]:
    """The version, the transport and the settings that differ. A value is marked unless most hosts have it."""
    values = [dict(group.values) for group in groups]
    names = sorted({name for own in values for name in own}, key=lambda it: (it.startswith("NCCL_"), it))
    names = [it for it in names if not it.startswith("NCCL_") or len({own.get(it) for own in values}) > 1][:8]
    usual = {}
    for name in names:
        counts = Counter[str | None]()
        for group, own in zip(groups, values, strict=True):
            counts[own.get(name)] += group.size
        usual[name] = counts.most_common(1)[0][0]
    cells = [
        [(own.get(name, "not printed"), own.get(name) != usual[name]) for name in names] for own in values
    ]
    return names, list(zip(groups, cells, strict=True))
