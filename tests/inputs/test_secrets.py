"""No secret is shown, stored or saved. `rust/core/src/secrets.rs` has the table of forms."""

from pathlib import Path

import polars as pl
import pytest

import ddptrace
from logs import STEP, calls, job, write
from torch_logs import OOM, PEER_CLOSED, info, traceback

SECRET = "Zq7" * 12
KEY = ["-----BEGIN RSA PRIVATE KEY-----", *["Zq7A" * 16] * 5, "Zq7AZq7=", "-----END RSA PRIVATE KEY-----"]
FORMS = [
    f"hf_{SECRET}",
    f"ghp_{SECRET}",
    f"sk-{SECRET}",
    f"\x1b[32mhf_{SECRET}\x1b[0m",
    f"token=\x1b[1m{SECRET}\x1b[0m",
    f"WANDB_API_KEY={SECRET}",
    f"AWS_SECRET_ACCESS_KEY={SECRET}",
    f"wandb_api_key ....... {SECRET}",
    f"wandb login {SECRET}",
    f"Invalid token: {SECRET}",
    f"Server=db;UID=me;PWD={SECRET};Encrypt=yes",
    f"Authorization: Bearer {SECRET}",
    f"https://user:{SECRET}@hub.example/model",
    f"https://hub.example/model?X-Amz-Signature={SECRET}&part=1",
    f"{{'password': '{SECRET}'}}",
    f"{{'api_key': b'{SECRET}'}}",
    f"['train.py', '--hub_token', '{SECRET}']",
    f"train.py --api-key {SECRET}",
    "\n".join(KEY),
    "\\n".join(KEY),
]


def everything_written(folder):
    files = [it for it in Path(folder).rglob("*") if it.is_file()]
    is_table = lambda path: path.read_bytes().startswith(b"PAR1")  # noqa: E731
    return repr([pl.read_parquet(it).rows() if is_table(it) else it.read_bytes() for it in files])


@pytest.mark.parametrize("text", FORMS, ids=lambda text: repr(text.replace(SECRET, "")[:30]))
def test_a_secret_is_neither_reported_nor_stored(text):
    log = write("job.log", text.split("\n"), traceback(1, f"ValueError: refused {text}"), text.split("\n"))
    (report,) = ddptrace.diagnose(log)
    shown = repr(report) + report._repr_html_()
    assert ("[masked]" in shown, "Zq7" in shown) == (True, False)
    ddptrace.ingest(log, "store")
    assert "Zq7" not in everything_written("store")


@pytest.mark.parametrize("form", ["text", "json"])
def test_a_secret_is_not_printed(cli, form):
    settings = [
        info(host, f"NCCL_PLUGIN_TOKEN set by environment to {SECRET}{host[-1]}")
        for host in ("node-a", "node-b")
    ]
    log = write(
        "job.log",
        settings,
        traceback(1, f"ValueError: refused hf_{SECRET}"),
        traceback(0, f"{PEER_CLOSED} token={SECRET}"),
    )
    done = cli("diagnose", log, "--format", form)
    assert ("[masked]" in done.out, "Zq7" in done.out + done.err) == (True, False)


@pytest.mark.parametrize(
    "text",
    [
        "pad_token_id=128001",
        "max_tokens=1048576",
        "unexpected token: <endoftext>",
        "the key 'decoder.weight'",
        "commit 4f1c9a0be27d4c8813aa90f3d2c6b7e1509d8c3f, commId 0x8f2a77c01b3e9d44",
        "PWD=/scratch/me/run12",
    ],
)
def test_what_is_no_secret_stays(text):
    assert text in ddptrace.diagnose(write("job.log", traceback(1, f"ValueError: {text}")))[0].verdict.summary


def test_the_checkpoint_holds_none_and_the_collector_still_resumes(live):
    lines = [line for it in FORMS for line in it.split("\n")]
    live.settings = type(live.settings)(["logs"], "store", checkpoint_every=0)
    live.poll()
    live.write("slurm-1.out", lines, job(STEP, STEP), lines, traceback(1, f"{OOM} token={SECRET}")[:-1])
    live.write("slurm-2.out", lines, job(STEP, STEP, comm_id=2), traceback(0, f"ValueError: token={SECRET}"))
    live.write(
        "slurm-3.log", b"2026-01-05T10:00:00Z stdout F start\n2026-01-05T10:00:00Z stdout P token=Zq7Zq7Zq7\n"
    )
    live.poll()
    assert "Zq7" not in everything_written("store")
    live.kill()
    live.write("slurm-1.out", traceback(1, OOM)[-1:], calls([STEP, STEP]))
    Path("logs/slurm-2.out").unlink()
    now = live.settle()
    assert (now("collectives_total"), now("incidents_total")) == (18, 2)
    assert now.labels("incidents_total", "cause") == [("application_error",), ("gpu_oom",)]
    assert "Zq7" not in everything_written("store")


def test_a_secret_that_the_saved_text_begins_in_is_not_kept(live):
    live.settings = type(live.settings)(["logs"], "store", checkpoint_every=0)
    live.write("slurm-1.out", ["x" * 99] * 200, f"password={SECRET}", b"y" * (65536 - 20) + b"\n")
    live.poll()
    assert "Zq7" not in everything_written("store")
