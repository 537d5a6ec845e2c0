"""Reports as text: one screen, with the answer first."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import takewhile

from ddptrace.catalogue.causes import CAUSES
from ddptrace.model import Comparison, Evidence, Report
from ddptrace.report import progress
from ddptrace.report.terminal import Screen, columns, inert, shorten
from ddptrace.wording import phrases

OWNERS = {"code": "the job's code", "set-up": "the job's set-up", "infrastructure": "the cluster"}
_LABEL = 10
_MOST_FRAMES = 4
_SHORTEST_QUOTE = 70
_BOLD, _DIM, _RED, _GREEN = "1", "2", "1;31", "1;32"


def title(report: Report) -> str:
    return report.state if report.state in ("cancelled", "stalled") else CAUSES[report.verdict.cause].title


def job(report: Report, screen: Screen, more: Sequence[tuple[str, str]] = ()) -> str:
    """`more` are further labelled lines."""
    verdict = report.verdict
    attempt = f", attempt {report.attempt}" if report.attempt else ""
    doubt = f": {verdict.doubt}" if verdict.doubt else ""
    heading = "  ".join(
        [
            screen.paint(inert(f"job {report.job_id}{attempt}"), _BOLD),
            screen.paint(
                title(report),
                {"failed": _RED, "stalled": _RED, "cancelled": _BOLD}.get(
                    report.state, _BOLD if report.findings else _GREEN
                ),
            ),
            inert(f"({verdict.confidence} confidence{doubt})"),
        ]
    )
    paragraphs = [
        [heading],
        [screen.paint(line, _BOLD) for line in screen.wrap(verdict.summary)],
        _comparison(verdict.comparison, screen) if verdict.comparison else [],
        screen.wrap(" ".join(verdict.explanation)),
        [
            f"{screen.paint(f'{label * (index == 0):{_LABEL}}', _DIM)}{line}"
            for label, lines in [
                *_details(report, screen),
                *((name, screen.wrap(it, _LABEL)) for name, it in more),
            ]
            for index, line in enumerate(lines)
        ],
    ]
    return "\n\n".join("\n".join(lines) for lines in paragraphs if lines)


def hypotheses(report: Report, screen: Screen) -> str:
    """What each rule proposed, and why all but one lost."""
    if not report.hypotheses:
        is_old = report.verdict.cause != "none"
        return "It was stored without its hypotheses." if is_old else "No rule found anything to propose."
    folder, paragraphs = _shared_folder(report.files), []
    for it in report.hypotheses:
        title = f"{CAUSES[it.cause].title}  (rule {it.rule}; directness: {it.directness})"
        lines = [
            *screen.wrap(it.summary, _LABEL),
            *_quotes([it.evidence] if it.evidence else [], folder, screen),
        ]
        lines += screen.wrap(it.lost or "", _LABEL)
        heading = screen.paint(f"{'lost' if it.lost else 'chosen':{_LABEL}}{title}", _BOLD)
        paragraphs.append("\n".join([heading, *(" " * _LABEL + line for line in lines)]))
    return "\n\n".join(paragraphs)


def _comparison(comparison: Comparison, screen: Screen) -> list[str]:
    header, *rows = columns([comparison.header, *comparison.rows], gap=3)
    body = [
        screen.paint(f" > {row}", _RED) if index == comparison.marked else f"   {row}"
        for index, row in enumerate(rows)
    ]
    return [screen.paint(f"   {header}", _DIM), *body]


def _details(report: Report, screen: Screen) -> Iterator[tuple[str, list[str]]]:
    verdict = report.verdict
    folder = _shared_folder(report.files)
    yield from ((name, screen.wrap(words, _LABEL)) for name, words in progress.facts(report))
    yield from ((name, [line]) for name, line in progress.sparklines(report, screen.width - _LABEL))
    yield "evidence", _quotes(verdict.evidence, folder, screen)
    yield "stack", [shorten(inert(frame), screen.width - _LABEL) for frame in verdict.stack[:_MOST_FRAMES]]
    yield "effects", _quotes(verdict.effects, folder, screen)
    yield "owner", [OWNERS[verdict.owner]] if verdict.owner else []
    # An option to paste stands on a line of its own.
    advice = (
        [verdict.advice[0], " ".join(verdict.advice[1:])]
        if verdict.exclude_hosts
        else [" ".join(verdict.advice)]
    )
    words, _, setting = advice[0].partition(" `affinity: ")
    pasted = [inert(f"affinity: {setting.removesuffix('`')}")] if setting else []
    yield (
        "fix" if verdict.action == "fix" else "next",
        [
            *screen.wrap(words, _LABEL),
            *pasted,
            *(line for part in advice[1:] for line in screen.wrap(part, _LABEL)),
        ],
    )
    for finding in report.findings:
        yield "note", [*screen.wrap(finding.summary, _LABEL), *_quotes(finding.evidence[:2], folder, screen)]
    yield "earlier", _earlier(report.earlier_attempts, screen)
    yield "read", screen.wrap(coverage(report), _LABEL)


def _shared_folder(files: Sequence[str]) -> str:
    first, last = min(files, default=""), max(files, default="")
    shared = "".join(a for a, _ in takewhile(lambda pair: pair[0] == pair[1], zip(first, last, strict=False)))
    return shared[: shared.rfind("/") + 1]


def _quotes(evidence: Sequence[Evidence], folder: str, screen: Screen) -> list[str]:
    width = screen.width - _LABEL
    heads = columns(
        [
            (f"{it.path.removeprefix(folder)}{f':{it.line}' if it.line else ''}", it.who or "")
            for it in evidence
        ]
    )
    quotes = [inert(it.gist or it.text) for it in evidence]
    indent = max(map(len, heads), default=0) + 2
    if all(indent + min(len(quote), _SHORTEST_QUOTE) <= width for quote in quotes):
        return [shorten(f"{head:{indent}}{quote}", width) for head, quote in zip(heads, quotes, strict=True)]
    return [
        line
        for head, quote in zip(heads, quotes, strict=True)
        for line in (head, shorten(f"  {quote}", width))
    ]


def _earlier(attempts: Sequence[Report], screen: Screen) -> list[str]:
    failed = [it for it in attempts if it.state == "failed"]
    lines = [f"attempt {it.attempt}: {title(it)}. {it.verdict.summary}" for it in failed[-3:]]
    if unlisted := len(attempts) - len(lines):
        rest = (
            f", {len(failed) - len(lines):,} of them failed"
            if len(failed) > len(lines)
            else " with no failure seen"
        )
        lines.append(phrases.counted(unlisted, "other attempt" if lines else "attempt") + rest)
    return [shorten(inert(line), screen.width - _LABEL) for line in lines]


def coverage(report: Report) -> str:
    if not report.files:
        return "no log"
    coverage, folder = report.coverage, _shared_folder(report.files)
    files = (
        report.files[0]
        if len(report.files) == 1
        else f"{len(report.files):,} files{f' in {folder}' * bool(folder)}"
    )
    ranks = phrases.counted(coverage.ranks_seen, "rank")
    if coverage.ranks_expected not in (None, coverage.ranks_seen):
        ranks = f"{coverage.ranks_seen:,} of {coverage.ranks_expected:,} ranks"
    parts = [ranks] if coverage.ranks_seen else []
    parts += (
        [phrases.counted(report.collectives, "collective")]
        if report.collectives
        else ["no per-collective lines"]
    )
    parts += [phrases.counted(coverage.torn_lines, "torn line")] if coverage.torn_lines else []
    return f"{'standard input' if files == '-' else files}: {', '.join(parts)}"
