"""The ways in which people save, paste, ship and pack a log."""

import bz2
import codecs
import gzip
import io
import json
import lzma
import tarfile
import zipfile
from pathlib import Path


def each_line(change):
    return lambda data: b"".join(change(line) + b"\n" for line in data.removesuffix(b"\n").split(b"\n"))


def pasted(margin):
    def paste(data):
        before = b"Hi, my job dies after an hour. Could it be the hardware?\n\n"
        after = b"\nLast week the same code ran well.\nThanks!\n"
        return (
            before
            + each_line(lambda line: margin + line)(b"```text\n" + data.removesuffix(b"\n") + b"\n```")
            + after
        )

    return paste


def shipped(record):
    def ship(data):
        lines = data.decode(errors="replace").removesuffix("\n").split("\n")
        return "".join(
            json.dumps(record(line, 1_767_000_000 + n)) + "\n" for n, line in enumerate(lines)
        ).encode()

    return ship


def wrapped_records(form):
    return lambda data: each_line(lambda line: form % line)(shipped(lambda line, _: {"log": line})(data))


def utf16(mark, encoding):
    return lambda data: mark + data.decode(errors="replace").replace("\n", "\r\n").encode(encoding)


def with_holes(data):
    lines = data.splitlines(keepends=True)
    return b"\0" * 5000 + b"".join(b"\0" * 70 * (n == 3) + line for n, line in enumerate(lines)) + b"\0" * 300


TEXTS = {
    "byte-order mark": lambda data: codecs.BOM_UTF8 + data,
    "utf-16": utf16(codecs.BOM_UTF16_LE, "utf-16-le"),
    "utf-16, big-endian": utf16(codecs.BOM_UTF16_BE, "utf-16-be"),
    "crlf": lambda data: data.replace(b"\n", b"\r\n"),
    "cr": lambda data: data.replace(b"\n", b"\r"),
    "trailing spaces": each_line(lambda line: line + b"  \t "),
    "padded to a width": each_line(lambda line: line.ljust(300)),
    "no final newline": lambda data: data.rstrip(b"\n"),
    "nul runs": with_holes,
    "fenced": pasted(b""),
    "indented": pasted(b"    "),
    "indented by two": pasted(b"  "),
    "indented by a tab": pasted(b"\t"),
    "quoted": pasted(b"> "),
    "quoted twice": pasted(b"> > "),
    "docker": shipped(
        lambda line, _: {"log": line + "\n", "stream": "stderr", "time": "2026-01-05T10:00:00Z"}
    ),
    "fluent bit": shipped(lambda line, time: {"date": time, "stream": "stdout", "log": line}),
    "vector": shipped(lambda line, _: {"file": "/logs/a", "host": "shipper-1", "message": line}),
    "loki": shipped(lambda line, _: {"labels": {"job": "slurm"}, "line": line}),
    "journald": shipped(lambda line, time: {"__REALTIME_TIMESTAMP": str(time), "MESSAGE": line}),
    "elastic": shipped(lambda line, time: {"_source": {"@timestamp": time, "message": line}}),
    "quoted without a space": pasted(b">"),
    "fixed spaces": lambda data: data.replace(b"  ", "\u00a0 ".encode()),
    "compose": each_line(lambda line: b"trainer-1  | " + line),
    "logs insights": shipped(lambda line, time: {"@timestamp": time, "@message": line}),
    "datadog": shipped(lambda line, _: {"id": "a", "content": {"service": "train", "message": line}}),
    "journald, as numbers": shipped(lambda line, _: {"MESSAGE": list(line.encode())}),
    "cri in loki": shipped(lambda line, _: {"line": f"2026-01-05T10:00:00Z stderr F {line}"}),
    "docker in loki": shipped(lambda line, _: {"line": json.dumps({"log": line + "\n", "stream": "stderr"})}),
    "fluentd's file": wrapped_records(b"2026-01-05T10:00:00+00:00\tkube.train\t%b"),
    "fluent bit's file": wrapped_records(b"kube.train: [1767000000.5, %b]"),
    "an export after a banner": lambda data: b"Exported\nby the console\n" + TEXTS["loki"](data + b"\n" * 3),
}
COMPRESSIONS = {
    "gz": gzip.compress,
    "xz": lambda data: lzma.compress(data, preset=0),
    "bz2": bz2.compress,
}


def tar(members, mode="w", **options):
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode=mode, **options) as archive:
        for name, content in members.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return data.getvalue()


def zipped(members, method=zipfile.ZIP_DEFLATED):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", method) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return data.getvalue()


def files_of(folder):
    """In reverse, since an archive's order must not matter."""
    paths = sorted((it for it in Path(folder).rglob("*") if it.is_file()), reverse=True)
    return {str(path.relative_to(Path(folder).parent)): path.read_bytes() for path in paths}


def essence(report):
    verdict = report.verdict
    return (
        report.state,
        report.collectives,
        verdict.cause,
        verdict.culprits,
        verdict.action,
        verdict.collective,
    )
