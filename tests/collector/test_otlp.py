"""`serve --otlp` as a process, with real senders."""

import gzip
import json
import random
import ssl
import time
from pathlib import Path

import pytest
from opentelemetry.exporter.otlp.proto.http.log_exporter import OTLPLogExporter
from opentelemetry.sdk.logs import LoggerProvider
from opentelemetry.sdk.logs.export import BatchLogRecordProcessor
from opentelemetry.sdk.resources import Resource

import ddptrace
import logs
from conftest import program
from exports import records
from senders import JSON, PROTOBUF, encoded, post, receiving, request, send
from servers import certificate, running, scrape, until
from torch_logs import ECC, OOM, PEER_CLOSED, steps, traceback

SHIPPERS = Path(__file__).parents[2] / "deploy/shippers"
TOKEN = "0123456789abcdef"
MISMATCH = logs.job(*[logs.STEP * 20] * 3, [*logs.STEP * 19, logs.B], counting=True)


def verdicts(metrics):
    return scrape(metrics).labels("job_verdict", "job_id", "cause", "host")


def test_each_request_gets_the_status_that_the_specification_gives():
    Path("token").write_text(f"{TOKEN}\n")
    cert, key = certificate(Path())
    secured = {"context": ssl.create_default_context(cafile=cert), "Authorization": f"Bearer {TOKEN}"}
    options = ["--otlp-token-file=token", f"--otlp-cert={cert}", f"--otlp-key={key}", "--otlp-max-streams=1"]
    one, two = (encoded(request(records(steps(60), pod=it))) for it in "ab")
    with receiving(*options, "--spool-size=8K") as (metrics, port, _):

        def answer(*arguments, **chosen):
            return post(port, *arguments, **secured | chosen)

        assert [answer(b"")[:2], answer(b"{}", JSON)[:2], answer(iter([one[:9], one[9:]]))[:2]] == [
            (200, b""),
            (200, b"{}"),
            (200, b""),
        ]
        refused = [
            answer(one, Authorization="Bearer wrong"),
            answer(one, path="/v1/traces"),
            answer(None, method="GET"),
            answer(one, "text/plain"),
            answer(one, Content_Encoding="br"),
            answer(one[:-5]),
            answer(one, Content_Encoding="gzip"),
            answer(b'{"resource_logs": []}', JSON),
            answer(bytes(33 << 20)),
            answer(gzip.compress(bytes(200 << 20), 1), Content_Encoding="gzip"),
            answer(b"\x0a\x00" * 3_000_000),
            answer(two),
            answer(encoded(request(records(steps(200), pod="a")))),
        ]
        assert [it[0] for it in refused] == [401, 404, 405, 415, 415, 400, 400, 400, 413, 413, 413, 429, 503]
        assert all(int(it[2]["Retry-After"]) > 0 for it in refused[-2:])
        assert (refused[-1][1], "lowerCamelCase" in json.loads(refused[7][1])["message"]) == (
            b"\x12\x11the spool is full",
            True,
        )
        until(lambda: scrape(metrics)("otlp_requests_total", status="503") == 1)
        assert scrape(metrics)("otlp_records_total") == 60


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--otlp=0.0.0.0:0"], "give --otlp-token-file"),
        (["--otlp=:0"], "give --otlp-token-file"),
        (["--otlp=127.0.0.1:0", "--otlp-token-file=short"], "at least 16"),
        (["--otlp=127.0.0.1:0", "--otlp-cert=short"], "cannot be used for TLS"),
        (["--otlp=127.0.0.1:0", "--spool-size=lots"], "not a size"),
        (["logs", "--shard=2/2"], "not a shard"),
    ],
)
def test_it_does_not_start_unsafely(cli, options, words):
    Path("short").write_text("x")
    done = cli("serve", "--listen=127.0.0.1:0", *options)
    assert (done.returncode, words in done.err) == (2, True)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_duplicates_reordering_and_kills_give_the_verdicts_and_counts_of_diagnose(seed):
    chance, now = random.Random(seed), time.time_ns()
    healthy = logs.job(*[logs.LONG_STEP * 20] * 4, comm_id=0xDEF, host="node-b")
    streams = {f"bad-{n}": [it for it in MISMATCH if logs.envelope(n) in it] for n in range(4)}
    streams |= {f"well-{n}": [it for it in healthy if logs.envelope(n, "node-b") in it] for n in range(4)}
    streams |= {"oom-0": [*steps(40), *traceback(0, PEER_CLOSED)], "oom-1": [*steps(40), *traceback(1, OOM)]}
    clean = [
        ddptrace.diagnose(
            [logs.write(f"{pod}.log", it) for pod, it in streams.items() if job in pod], job=job
        )[0]
        for job in ("bad", "oom", "well")
    ]
    sent = [
        (own[at].nanos + chance.randrange(25 * 10**6), request(own[at : at + 9]))
        for own in (records(lines, now, pod=pod) for pod, lines in streams.items())
        for at in range(0, len(own), 9)
        for _ in range(chance.choice([1, 1, 2]))
    ]
    sent = [it for _, it in sorted(sent, key=lambda it: it[0])]
    for part in range(4):
        with receiving("--checkpoint-every=0.3s", "--settle=8s") as (_, port, process):
            for message in sent[part * len(sent) // 4 : (part + 1) * len(sent) // 4]:
                send(port, message, chance.choice([JSON, PROTOBUF]))
            time.sleep(chance.choice([0, 1.8]))
            process.kill()
    with receiving() as (metrics, _, _):
        until(
            lambda: (
                scrape(metrics)("incidents_total") >= 2 and ddptrace.open("store").jobs.collect().height >= 2
            )
        )
        found = scrape(metrics)
    failed = [(it.job_id, it.verdict.cause) for it in clean[:2]]
    assert found.labels("job_verdict", "job_id", "cause") == failed
    assert (found("incidents_total"), found("collectives_total")) == (2, sum(it.collectives for it in clean))
    assert ddptrace.open("store").jobs.sort("job_id").select("job_id", "cause").collect().rows() == failed


@pytest.mark.slow
def test_a_batch_that_comes_after_its_job_was_stored_is_the_same_attempt():
    own = records([*steps(30), *traceback(1, ECC)], time.time_ns())
    with receiving() as (metrics, port, _):
        for batch in (own[:9], own[18:]):
            send(port, request(batch, **{"k8s.node.name": "b"}))
        until(lambda: scrape(metrics)("incidents_total") and ddptrace.open("store").jobs.collect().height)
        send(port, request(own[9:18], **{"k8s.node.name": "b"}))
        until(lambda: scrape(metrics)("otlp_late_lines_total") == 9)
        until(lambda: ddptrace.open("store").steps.collect().height == 30)
        assert (verdicts(metrics), scrape(metrics)("incidents_total")) == ([("train", "gpu_fault", "b")], 1)
    assert ddptrace.open("store").jobs.collect().height == 1
    cited = ddptrace.diagnose("store/collector/spool")[0].verdict.evidence[0]
    assert ECC in Path(cited.file).read_text().splitlines()[cited.line - 1]


@pytest.mark.slow
def test_a_long_stream_goes_on_in_a_new_piece():
    now = time.time_ns()
    sent = [request(records([*steps(3, 3 * n), *["x" * 100_000] * 200], now + n * 10**9)) for n in range(8)]
    with receiving() as (metrics, port, _):
        for message in sent:
            send(port, message)
            time.sleep(0.5)
        send(port, sent[2])
        send(port, request(records(traceback(0, OOM), now + 9 * 10**9)))
        assert until(lambda: verdicts(metrics)) == [("train", "gpu_oom", "train-worker-0")]
        assert (scrape(metrics)("followed_files"), scrape(metrics)("otlp_repeated_lines_total")) == (2, 203)


@pytest.mark.slow
def test_opentelemetrys_own_exporter():
    with receiving() as (metrics, port, _):
        labels = {"k8s.pod.name": "llm-worker-3", "k8s.node.name": "b", "k8s.namespace.name": "ml"}
        provider = LoggerProvider(Resource(labels), shutdown_on_exit=False)
        exporter = OTLPLogExporter(f"http://127.0.0.1:{port}/v1/logs")
        provider.add_log_record_processor(BatchLogRecordProcessor(exporter, max_export_batch_size=4))
        for line in [*steps(9), *traceback(3, ECC)]:
            provider.get_logger("train").emit(body=line)
        provider.shutdown()
        assert until(lambda: verdicts(metrics)) == [("llm", "gpu_fault", "b")]


@pytest.mark.slow
def test_syslog_ng_following_a_file():
    lines, here = [*MISMATCH, 'a "quoted" \\ line\twith é'], Path.cwd()
    Path("logs").mkdir()
    logs.write("logs/slurm-4242.out", lines[:50])
    Path("token").write_text(TOKEN)
    with receiving("--otlp-token-file=token") as (metrics, port, _):
        text = (SHIPPERS / "syslog-ng.conf").read_text().replace("ddptrace:4318", f"127.0.0.1:{port}")
        Path("own.conf").write_text(text.replace('"/logs"', f'"{here}/logs"'))
        state = [f"--{name}={here}/{name}" for name in ("persist-file", "pidfile", "control")]
        command = [program("syslog-ng"), "--foreground", "--no-caps", f"--cfgfile={here}/own.conf", *state]
        with running(*command, env={"DDPTRACE_TOKEN": TOKEN}):
            until(lambda: scrape(metrics)("otlp_records_total") == 50)
            logs.append("logs/slurm-4242.out", lines[50:])
            until(lambda: scrape(metrics)("otlp_records_total") == len(lines))
            assert until(lambda: verdicts(metrics)) == [("4242", "collective_mismatch", "node-a")]
    (path,) = Path("store/collector/spool").rglob("slurm-4242.out.*")
    assert [it.split(" ", 3)[3] for it in path.read_text().splitlines()] == lines
