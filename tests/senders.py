"""Requests as a shipper sends them over OTLP."""

import gzip
import http.client
import json
from contextlib import closing, contextmanager

from google.protobuf.json_format import ParseDict
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest

from servers import QUICK, free_port, serving

JSON, PROTOBUF = "application/json", "application/x-protobuf"


def attributes(values):
    return [{"key": key, "value": {"stringValue": it}} for key, it in values.items()]


def request(records, **labels):
    """The records are of one stream."""
    first = records[0]
    own = (
        {"log.file.path": first.file}
        if first.file
        else {"k8s.namespace.name": "ml", "k8s.pod.name": first.pod}
    )
    listed = [{"timeUnixNano": str(it.nanos), "body": {"stringValue": it.text}} for it in records]
    return {
        "resourceLogs": [
            {"resource": {"attributes": attributes(own | labels)}, "scopeLogs": [{"logRecords": listed}]}
        ]
    }


def encoded(message, kind=PROTOBUF):
    if kind == JSON:
        return json.dumps(message).encode()
    return ParseDict(message, ExportLogsServiceRequest()).SerializeToString()


def post(port, body, kind=PROTOBUF, *, path="/v1/logs", method="POST", context=None, **headers):
    headers = {"Content-Type": kind} | {key.replace("_", "-"): it for key, it in headers.items()}
    connection = (
        http.client.HTTPSConnection("127.0.0.1", port, timeout=30, context=context)
        if context
        else http.client.HTTPConnection("127.0.0.1", port, timeout=30)
    )
    with closing(connection):
        connection.request(method, path, body, headers)
        answer = connection.getresponse()
        return answer.status, answer.read(), answer.headers


def send(port, message, kind=PROTOBUF):
    assert post(port, gzip.compress(encoded(message, kind), 1), kind, Content_Encoding="gzip")[0] == 200


@contextmanager
def receiving(*arguments, **options):
    """The port of its metrics, that of its receiver, and its process."""
    metrics, port = free_port(), free_port()
    with serving(
        metrics, f"--otlp=127.0.0.1:{port}", "--store=store", *QUICK, *arguments, **options
    ) as process:
        yield metrics, port, process
