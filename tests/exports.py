"""Logs as each store exports them."""

import csv
import io
import json
from datetime import datetime, timezone
from itertools import groupby
from typing import NamedTuple

START = 1_767_607_200 * 10**9


class Record(NamedTuple):
    nanos: int
    text: str
    pod: str = "train-worker-0"
    file: str = ""

    def time(self, places=9, separator="T", zone="Z"):
        whole = datetime.fromtimestamp(self.nanos // 10**9, timezone.utc).strftime(
            f"%Y-%m-%d{separator}%H:%M:%S"
        )
        return whole + f".{self.nanos % 10**9:09}"[: places and places + 1] + zone

    @property
    def labels(self):
        return {"filename": self.file} if self.file else {"namespace": "ml", "pod": self.pod}


def records(lines, start=START, **labels):
    """Three lines share each time."""
    return [Record(start + number // 3 * 1_000_001, line, **labels) for number, line in enumerate(lines)]


def merged(*streams):
    return sorted((it for own in streams for it in own), key=lambda it: it.nanos)


def _lines(lines):
    return "".join(f"{it}\n" for it in lines)


def _table(header, rows, **options):
    out = io.StringIO()
    csv.writer(out, **options).writerows([header, *rows])
    return out.getvalue()


def _logcli(it):
    labels = ", ".join(f'{key}="{value}"' for key, value in it.labels.items())
    return f"{it.time(0)} {{{labels}}}   {it.text.strip()}"


def _loki(own, **options):
    def key(it):
        return it.pod, it.file

    streams = [list(it) for _, it in groupby(sorted(own, key=key), key)]
    result = [
        {"stream": it[0].labels, "values": [[str(e.nanos), e.text] for e in it[::-1]]} for it in streams
    ]
    return json.dumps({"status": "success", "data": {"resultType": "streams", "result": result}}, **options)


def _event(it):
    stream = it.file or f"{it.pod}_ml_main-{'ab' * 32}.log"
    return {"logStreamName": stream, "timestamp": it.nanos // 10**6, "message": it.text}


def _enriched(it):
    labels = {"kubernetes": {"pod_name": it.pod}} if not it.file else {"kubernetes": {}, "file": it.file}
    return json.dumps({"time": it.time(), "stream": "stderr", "_p": "F", "log": it.text, **labels})


def _cells(it):
    cells = {"@timestamp": it.time(3, " ", ""), "@message": it.text, **it.labels}
    return [{"field": key, "value": value} for key, value in cells.items()]


def _entry(it):
    labels = (
        {"labels": it.labels}
        if it.file
        else {"resource": {"labels": {"pod_name": it.pod, "namespace_name": "ml"}}}
    )
    return {"insertId": "x", **labels, "textPayload": it.text, "timestamp": it.time()}


def _hit(it):
    labels = {"log": {"file": {"path": it.file}}} if it.file else {"kubernetes": {"pod": {"name": it.pod}}}
    return {"_id": "x", "_source": {"@timestamp": it.time(3), "message": it.text, **labels}}


def _journal(it):
    text = it.text if it.text.isprintable() else list(it.text.encode())
    return json.dumps({"__REALTIME_TIMESTAMP": str(it.nanos // 1000), "_HOSTNAME": "login", "MESSAGE": text})


def _journal_line(it):
    return f"{it.time(0, zone='+0000')} login python[77]: {it.text}"


LABELLED = {
    "logcli": lambda own: _lines(map(_logcli, own[::-1])),
    "logcli-forward": lambda own: _lines(map(_logcli, own)),
    "logcli-jsonl": lambda own: _lines(
        json.dumps({"labels": it.labels, "line": it.text, "timestamp": it.time()}) for it in own[::-1]
    ),
    "shipper-jsonl": lambda own: _lines(
        json.dumps({**it.labels, "message": it.text, "time": it.time()}) for it in own
    ),
    "loki": _loki,
    "loki-indented": lambda own: _loki(own, indent=2),
    "grafana-json": lambda own: json.dumps(
        [{"line": it.text, "timestamp": str(it.nanos), "fields": it.labels} for it in own[::-1]]
    ),
    "grafana-csv": lambda own: (
        "\ufeff"
        + _table(
            ["labels", "Time", "Line", "tsNs"],
            ([json.dumps(it.labels), it.time(0, " ", ""), it.text, it.nanos] for it in own[::-1]),
        )
    ),
    "cloudwatch": lambda own: json.dumps({"events": [*map(_event, own)], "searchedLogStreams": []}, indent=4),
    "container-insights": lambda own: _table(
        ["@timestamp", "@message"], ([it.time(3, " ", ""), _enriched(it)] for it in own[::-1])
    ),
    "insights-json": lambda own: json.dumps(
        {"results": [*map(_cells, own[::-1])], "status": "Complete"}, indent=4
    ),
    "gcloud": lambda own: json.dumps([*map(_entry, own[::-1])], indent=2),
    "elasticsearch": lambda own: json.dumps(
        {"took": 3, "hits": {"total": {"value": len(own)}, "hits": [*map(_hit, own[::-1])]}}, indent=1
    ),
}
BARE = {
    "grafana-txt": lambda own: (
        'Common labels: {"app":"x"}\nLine limit: 5000\n\n\n'
        + _lines(f"{it.nanos // 10**6}\t{it.time(3)}\t{it.text}" for it in own[::-1])
    ),
    "insights": lambda own: _table(
        ["@timestamp", "@message"], ([it.time(3, " ", ""), it.text] for it in own[::-1]), lineterminator="\n"
    ),
    "journal": lambda own: _lines(map(_journal_line, own)),
    "journal-reversed": lambda own: _lines(map(_journal_line, own[::-1])),
    "journal-json": lambda own: _lines(map(_journal, own)),
    "journal-json-reversed": lambda own: _lines(map(_journal, own[::-1])),
    "raw-reversed": lambda own: _lines(it.text for it in own[::-1]),
}
FORMS = LABELLED | BARE


def gist(report):
    verdict = report.verdict
    return report.state, verdict.cause, {it.rank for it in verdict.culprits} - {None}, report.collectives
