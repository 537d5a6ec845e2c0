"""Valid inputs for each target to start from."""

from __future__ import annotations

import bz2
import gzip
import io
import json
import lzma
import pickle
import tarfile
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path

from ddptrace import _core
from ddptrace.catalogue import built_in
from ddptrace.simulate import simulate

_PREFIXES = [
    "",
    " 3: [default1]:[rank9]: ",
    "[1,3]<stderr>:",
    "(Worker pid=5, ip=10.0.0.2) ",
    "> node-1: ",
    "[pod/a/b] ",
]
_TRACEBACK = """\
Traceback (most recent call last):
  File "/w/train.py", line 12, in main
    step()
ValueError: no
Root Cause (first observed failure):
[0]:
  host      : node-a
  rank      : 1 (local_rank: 1)
  exitcode  : -9 (pid: 40001)
"""


def logs() -> Iterator[bytes]:
    for fault in ("none", "op", "skip"):
        with tempfile.TemporaryDirectory() as folder:
            truth = simulate(folder, ranks=2, steps=4, fault=fault, layout="single")
            lines = Path(truth.files[0]).read_bytes().splitlines(keepends=True)
        yield b"".join(lines[:24] + lines[-24:])
    examples = [f"{it.example}\n" for it in built_in().signatures]
    for number in range(0, len(examples), 4):
        prefix = _PREFIXES[number // 4 % len(_PREFIXES)]
        lines = [it.encode() for it in examples[number : number + 4] + _TRACEBACK.splitlines(keepends=True)]
        yield b"".join(prefix.encode() + line for line in lines)


def dumps() -> Iterator[bytes]:
    def entry(seq: int, name: str) -> dict[str, object]:
        return {
            "profiling_name": name,
            "process_group": ("0", "default_pg"),
            "pg_id": 0,
            "collective_seq_id": seq,
            "p2p_seq_id": 1,
            "state": "completed" if seq < 3 else "scheduled",
            "time_created_ns": 10**18,
            "input_sizes": [[4, 2]],
            "output_sizes": [[16]],
            "input_dtypes": ["Float"],
            "frames": [{"filename": "train.py", "name": "main", "line": 3}],
        }

    names = ["nccl:all_reduce", "nccl:coalesced", "nccl:send 0->1", "gloo:all_gather"]
    dump = {
        "version": "2.4",
        "pg_config": {"0": {"desc": "default_pg", "ranks": "[0, 1, 2, 4]"}},
        "pg_status": {"0": {"last_enqueued_collective": 4}},
        "entries": [entry(seq, name) for seq, name in enumerate(names, 1)],
    }
    yield from (json.dumps(dump).encode(), pickle.dumps(dump, 2), pickle.dumps(dump, 4))


def wrapped() -> Iterator[bytes]:
    for text in [it[-1500:] for it in logs()][1:9]:
        lines = text.decode(errors="replace").splitlines()
        yield from (text, text.replace(b"\n", b"\r"), "\n".join(lines).encode("utf-16"))
        yield from (gzip.compress(text), bz2.compress(text), lzma.compress(text, preset=0))
        yield "".join(
            f"2026-01-05T10:00:00Z stderr {'PF'[n % 2]} {it}\n" for n, it in enumerate(lines)
        ).encode()
        for record in (
            {"stream": "stderr", "logtag": "P"},
            {"kubernetes": {"pod_name": "a"}},
            {"host": "a", "date": 1},
        ):
            yield "".join(json.dumps({"log": f"{it}\n", **record}) + "\n" for it in lines).encode()
        tar, zipped = io.BytesIO(), io.BytesIO()
        with zipfile.ZipFile(zipped, "w") as inner:
            inner.writestr("logs/job.err", text, zipfile.ZIP_DEFLATED)
            inner.writestr("job.out", text[:200])
        with tarfile.open(fileobj=tar, mode="w") as outer:
            for name, content in (("long/" * 30 + "job.err", text), ("more.zip", zipped.getvalue())):
                entry = tarfile.TarInfo(name)
                entry.size = len(content)
                outer.addfile(entry, io.BytesIO(content))
        yield from (zipped.getvalue(), tar.getvalue().rstrip(b"\0") + bytes(1024))


def exports() -> Iterator[bytes]:
    rows = [(f"2026-01-05T10:00:0{9 - n}Z", it) for n, it in enumerate(reversed(_TRACEBACK.splitlines()))]
    labels = {"pod": "a-0", "filename": "/var/log/pods/ml_a-0_1/main/0.log"}
    state = {"terminated": {"exitCode": 137, "reason": "OOMKilled", "finishedAt": rows[0][0]}}
    pod = {
        "metadata": {"name": "a-0", "labels": {"ray.io/cluster": "a-bcdfg"}},
        "spec": {"containers": [{"name": "m", "resources": {"limits": {"a/gpu": "8"}}}]},
        "status": {
            "containerStatuses": [{"name": "m", "state": state, "lastState": state, "restartCount": 1}]
        },
    }
    documents: list[object] = [
        {"data": {"result": [{"stream": labels, "values": [["1767607200000000000", it] for _, it in rows]}]}},
        {
            "hits": {
                "total": 99,
                "hits": [{"_source": {"@timestamp": at, "message": it, **labels}} for at, it in rows],
            }
        },
        {"items": [pod]},
    ]
    yield from (json.dumps(it, indent=1).encode() for it in documents)
    for heading, form in (
        ("", '{at} {{pod="a-0"}} {text}'),
        ("Line limit: 9\n\n", "1767607200000\t{at}\t{text}"),
        ("@timestamp,@message,pod\n", "{at},{quoted},a-0"),
        ("", '{{"timestamp":"{at}","line":{quoted},"labels":{{"job":"a"}}}}'),
        ("", "{text}"),
    ):
        lines = [form.format(at=at, text=it, quoted=json.dumps(it)) for at, it in rows]
        yield (heading + "\n".join(lines)).encode()


def requests() -> Iterator[bytes]:
    def field(number: int, content: bytes) -> bytes:
        return bytes([number << 3 | 2, len(content)]) + content

    def request(times: range) -> bytes:
        named = [{"key": "k8s.pod.name", "value": {"stringValue": "a-0"}}]
        records = [
            {"timeUnixNano": str(it), "body": {"stringValue": "a\nb"}, "attributes": named} for it in times
        ]
        return json.dumps({"resourceLogs": [{"scopeLogs": [{"logRecords": records}]}]}).encode()

    attribute = field(6, field(1, b"file") + field(2, field(1, b"/a/b")))
    message = field(
        1, field(2, field(2, b"\x09" + bytes(range(8)) + field(5, field(1, b"text")) + attribute))
    )
    yield from (
        message,
        gzip.compress(message),
        b"\xff".join(map(request, (range(5, 9), range(1, 4), range(3, 7)))),
    )


def scans() -> Iterator[bytes]:
    for text in list(logs())[:6]:
        tail = _core.Tail(built_in().core)
        tail.feed(text[-2500:])
        # Without its checksum.
        yield tail.save()[8:]
