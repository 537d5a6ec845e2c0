"""The docs say what the product does."""

import json
import re
import runpy
import shlex
import subprocess
from datetime import datetime, timedelta
from pathlib import Path

import pytest

import ddptrace
from conftest import COMMAND
from ddptrace.catalogue import built_in
from ddptrace.cli.commands import parser
from ddptrace.diagnosis import resolver, rules
from ddptrace.simulate import simulate
from diagnosis.test_dumps import IDLE, WAITS, dump
from diagnosis.test_ras import DEAD, HEAD
from exports import FORMS, records
from logs import write
from pods import ended, pod
from saved import files_of, tar
from servers import running
from test_public import subcommands
from torch_logs import timeouts

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.fixture
def _demo():
    simulate("build/demo", fault="leave-loop", fault_rank=5, steps=300)


def test_generated_pages_are_fresh():
    for path, text in runpy.run_path(str(ROOT / "docs/generate.py"))["pages"]().items():
        assert path.read_text() == text, "run `make docs`"


@pytest.mark.usefixtures("_demo")
def test_the_readme_shows_what_the_demo_prints(cli):
    assert cli("diagnose", "build/demo").out == blocks(PAGES[0], "text")[0]


def test_the_manual_shows_what_diagnose_prints(cli):
    simulate("logs", fault="absent", fault_rank=5)
    assert cli("diagnose", "logs/").out == blocks(ROOT / "docs/diagnose.md", "text")[0]


def trained(steps, *, pace=10, nan_from=None):
    """A job of 100 steps that takes 80 seconds to start, and saves at every 25th."""
    start = datetime(2026, 1, 5, 10)
    lines = [f"{start} INFO world_size: 64"]
    for step in range(1, steps + 1):
        now = start + timedelta(seconds=80 + pace * step)
        loss = "nan" if nan_from and step >= nan_from else round(2 + 60 / (10 + step), 3)
        lines.append(f"{now} INFO step {step}/100 | loss {loss}")
        if step % 25 == 0:
            lines.append(f"{now} INFO Saved checkpoint to ckpt/step-{step}")
    return lines


def test_the_manual_shows_what_a_stall_prints(cli):
    limit = "slurmstepd: error: *** JOB 4242 ON gpu-01 CANCELLED AT 2026-01-05T10:56:20 DUE TO TIME LIMIT ***"
    shown = blocks(ROOT / "docs/training.md", "text")[0].removesuffix("...\n")
    assert cli("diagnose", write("slurm-4242.err", trained(60), limit)).out.startswith(shown)


def test_the_manual_shows_what_compare_prints(cli):
    def banner(torch, *more):
        said = ["NCCL version 2.27.3+cuda12.6", *more]
        return [f"PyTorch version: {torch}", *(f"gpu-01:41:41 [0] NCCL INFO {it}" for it in said)]

    sockets = banner("2.8.0", "NCCL_IB_DISABLE set by environment to 1.", "Using network Socket")
    good = write("slurm-4241.err", banner("2.7.1", "Using network IB"), trained(100))
    bad = write("slurm-4242.err", sockets, trained(100, pace=30, nan_from=54))
    assert cli("compare", good, bad).out == blocks(ROOT / "docs/training.md", "text")[1]


@pytest.mark.usefixtures("_demo")
@pytest.mark.parametrize(
    "code", [code for page in PAGES for code in blocks(page, "python")], ids=lambda _: "example"
)
def test_python_examples_run(code, capsys):
    exec(code, {})
    assert capsys.readouterr().out


def commands(text):
    """Each use of ddptrace, with its absolute paths brought into the working folder."""
    found = re.findall(r"(?:^ *|\| |; |\$\(|bin/)ddptrace (.*?)(?:\)\".*| +#.*)?$", text, re.MULTILINE)
    return [re.sub(r"(?<=[ '])/(?=\w)", "./", it) for it in found]


SCRIPTS = {page.name: commands("".join(blocks(page, "sh"))) for page in PAGES if page.name != "slurm.md"} | {
    "--help": [it for own in [parser(), *subcommands().values()] for it in commands(own.epilog)]
}


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.slow] if len(lines) > 8 else [])
        for name, lines in SCRIPTS.items()
        if lines
    ],
)
def test_commands_run(name, monkeypatch):
    monkeypatch.setenv("DDPTRACE_LISTEN", "127.0.0.1:0")
    for folder in (".", "logs"):
        write(f"{folder}/slurm-4242.err", timeouts([0, 2, 3], 9))
        write(f"{folder}/slurm-4242.out", "step 1")
    write("slurm-4241.err", trained(100))
    dump(WAITS, IDLE, WAITS, WAITS, folder="tmp", name="nccl_trace_rank_{}")
    Path("logs.tar.gz").write_bytes(tar(files_of("logs"), "w:gz"))
    write("ras.txt", HEAD, DEAD)
    write("pods.json", json.dumps(pod("train-0", "a", ended(1))))
    write("export.jsonl", FORMS["logcli-jsonl"](records(timeouts([0, 2, 3], 9))))
    write("site.toml", blocks(ROOT / "docs/signatures.md", "toml"))
    ddptrace.ingest("logs")
    for line in SCRIPTS[name]:
        if re.search("--scheduler|--slurm|--k8s|--otlp|s3://|^snapshot|^requeue", line):
            # These have tests of their own, with servers or running jobs.
            assert parser().parse_args(shlex.split(line)).run
            continue
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        with running("bash", "-c", f'exec "$0" {line}', COMMAND, text=True, **pipes) as process:
            if line.startswith("serve"):
                assert "serving http://" in process.stderr.readline(), line
                process.terminate()
            errors = process.communicate(Path("slurm-4242.err").read_text(), timeout=120)[1]
        # A slow job has not failed.
        has_failed = line.startswith("diagnose") and name != "stragglers.md"
        assert process.returncode == has_failed, (line, errors)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", it).lower().replace(" ", "-") for it in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_the_example_signature_gives_a_verdict():
    entry, _ = blocks(ROOT / "docs/signatures.md", "toml")
    Path("site.toml").write_text(entry)
    Path("job.err").write_text(entry.split("example = ")[1])
    found = ddptrace.diagnose("job.err", signatures=["site.toml"])[0].verdict
    assert (found.owner, found.action) == ("infrastructure", "requeue")


def test_the_example_format_gives_steps():
    _, entry = blocks(ROOT / "docs/signatures.md", "toml")
    log = write("job.out", [f"[rank0]: @{step} L=2.31 T=480" for step in range(1, 121)])
    assert ddptrace.diagnose(log)[0].progress is None
    found = ddptrace.diagnose(log, signatures=[write("site.toml", entry)])[0].progress
    assert (found.last_step, found.last_loss, found.seconds_per_step) == (120, 2.31, 0.48)


def test_the_manual_shows_what_a_check_of_signatures_prints(cli):
    page = ROOT / "docs/signatures.md"
    entry, _ = blocks(page, "toml")
    write("site.toml", entry)
    write("logs/slurm-4242.err", "step 1", entry.split("example = ")[1].strip("'\n"))
    assert cli("signatures", "check", "site.toml", "logs/").out == blocks(page, "text")[0]


def test_the_example_rule_gives_a_verdict(monkeypatch):
    page = ROOT / "docs/maintainers/rules.md"
    write("more/extra/vocabularies.py", blocks(page, "py"))
    monkeypatch.setattr(rules, "__path__", [*rules.__path__, str(Path("more").resolve())])
    monkeypatch.setattr(rules, "by_name", rules.by_name.__wrapped__)
    loaded = [f"[rank{rank}]: Loaded a vocabulary of {800 if rank == 2 else 900} tokens" for rank in range(4)]
    log, site = write("job.err", loaded, timeouts(range(4))), write("site.toml", blocks(page, "toml"))
    found = ddptrace.diagnose(log, signatures=[site])[0].verdict
    assert (found.cause, [it.rank for it in found.culprits]) == ("config_mismatch", [2])


def test_the_order_of_causes_is_the_resolvers():
    (shown,) = blocks(ROOT / "docs/maintainers/rules.md", "text")
    assert tuple(re.findall(r"\w+", shown)) == resolver._CHAIN


def test_every_kind_of_event_is_described():
    described = set(re.findall(r"`(\w+)`", (ROOT / "docs/maintainers/rules.md").read_text()))
    assert {kind for it in built_in().signatures for kind in it.kinds} <= described
