"""ddptrace replaces only what it wrote, does not read its own reports back, and writes in private."""

import grp
import os
import stat
import subprocess
from pathlib import Path

import pytest

import ddptrace
from conftest import program
from logs import STEP, job, write
from stores import attempts, ingest
from torch_logs import OOM, traceback

CRASH = [*job(STEP, STEP), *traceback(1, OOM)]


def tree(top="."):
    return {it: it.read_bytes() if it.is_file() else None for it in Path(top).rglob("*")}


def modes(top):
    return {stat.S_IMODE(it.stat().st_mode) for it in [Path(top), *Path(top).rglob("*")]}


@pytest.mark.parametrize("other", ["staging/imagenet/0.jpg", "jobs/a.txt", "slurm-2.out", "format.json"])
def test_a_folder_that_holds_other_things_is_no_store(cli, other):
    write(f"data/{other}", '{"format_version": 1}')
    write("slurm-1.out", CRASH)
    before = tree()
    done = cli("ingest", "slurm-1.out", "--store=data")
    assert (done.returncode, "error: data" in done.err, tree()) == (2, True, before)


def test_a_new_volume_can_be_a_store():
    Path("store/lost+found").mkdir(parents=True)
    assert len(attempts(ingest(write("slurm-1.out", CRASH)))) == 1


def test_what_someone_puts_into_a_store_stays(cli):
    ingest(write("slurm-1.out", job(STEP, STEP)))
    guests = [
        write(f"store/{it}", "mine") for it in ("staging/imagenet/0.jpg", "jobs/notes.txt", "segments/a.jobs")
    ]
    ingest(write("slurm-1.out", CRASH))
    assert cli("compact", "--store=store", "--purge").returncode == 0
    assert [Path(it).read_text() for it in guests] == ["mine\n"] * 3


@pytest.mark.parametrize("command", ["diagnose --html", "ingest --html", "ingest --textfile"])
def test_a_forgotten_name_overwrites_no_log(cli, command):
    logs = [write(f"logs/slurm-{number}.out", traceback(number)) for number in (1, 2, 3)]
    before = tree()
    done = cli(*command.split(), *logs)
    assert (done.returncode, f"{logs[0]}: not replaced" in done.err, tree()) == (2, True, before)


@pytest.mark.parametrize(
    ("command", "written"),
    [
        ("diagnose slurm-1.out --html page.html", "page.html"),
        ("ingest slurm-1.out --textfile ddptrace.prom", "ddptrace.prom"),
        ("ingest slurm-1.out --report-dir pages", "pages/index.html"),
        ("ingest slurm-1.out --force --report-dir pages", "pages/????????????????.html"),
        ("dashboards out", "out/prometheus/ddptrace-alerts.yml"),
        ("simulate out", "out/slurm-4242.gpu-0001.out"),
        ("simulate out --fleet 2", "out/sacct.txt"),
    ],
)
def test_its_own_file_is_replaced_until_it_is_edited(cli, command, written):
    write("slurm-1.out", CRASH)
    assert {cli(*command.split()).returncode for _ in range(2)} <= {0, 1}
    (path,) = Path().glob(written)
    path.write_bytes(edited := b"# mine\n" + path.read_bytes())
    done = cli(*command.split())
    assert (done.returncode, f"{path}: not replaced" in done.err, path.read_bytes()) == (2, True, edited)


def test_a_simulation_replaces_an_earlier_one_but_no_log(cli):
    assert cli("simulate", ".").returncode == 0
    try:
        os.getxattr("slurm-4242.gpu-0000.out", "user.ddptrace")
    except OSError:
        pytest.skip("this file system has no extended attributes")
    assert cli("simulate", ".", "--fault=skip").returncode == 0
    write("slurm-4242.err", CRASH)
    before = tree()
    assert (cli("simulate", ".", "--fault=absent").returncode, tree()) == (2, before)


def test_a_file_is_replaced_only_for_its_own_purpose(cli):
    cli("ingest", write("slurm-1.out", CRASH), "--report-dir=pages")
    assert cli("diagnose", "slurm-1.out", "--html=pages/index.html").returncode == 2


def test_a_page_can_go_to_standard_output(cli):
    assert "<!doctype html>" in cli("diagnose", write("slurm-1.out", CRASH), "--html=/dev/stdout").out


def test_its_own_reports_are_no_jobs(cli):
    write("logs/slurm-1.out", CRASH)
    write("logs/slurm-2.out", traceback(0))
    for _ in range(2):
        assert cli("ingest", "logs", "--report-dir=logs/pages", "--textfile=logs/metrics.log").returncode == 0
    commands = [
        *(f"diagnose logs/slurm-1.out --format={it}" for it in ("text", "markdown", "json")),
        *("diagnose logs", "diagnose logs --format=markdown", "show 1", "fleet", "fleet --format=json"),
        *("jobs --format=csv", "jobs --format=json", "ingest logs/slurm-1.out"),
    ]
    for number, command in enumerate(commands):
        done = cli(*command.split())
        write(f"saved/report{number}.log", (done.out + done.err).splitlines())
    assert [it.job_id for it in ddptrace.diagnose(["logs", "saved"])] == ["1", "2"]
    done = cli("diagnose", "saved/report1.log")
    assert (done.returncode, "ddptrace's own output" in done.err) == (2, True)


def test_a_log_that_begins_with_a_report_is_still_a_log(cli):
    report = cli("diagnose", write("slurm-1.out", job(STEP, STEP))).out.splitlines()
    assert ddptrace.diagnose(write("slurm-2.out", report, traceback(1, OOM)))[0].verdict.cause == "gpu_oom"


def test_pages_among_the_logs_are_no_incidents(live):
    live.settings = type(live.settings)(["logs"], "store", report_dir=Path("logs/pages"))
    live.poll()
    live.write("slurm-1.out", CRASH)
    assert [live.settle()("incidents_total") for _ in range(4)][-1] == 1
    assert len(attempts(ddptrace.open("store"))) == 1
    assert len(list(Path("logs/pages").iterdir())) == 2


def test_what_quotes_a_log_is_private(cli, live):
    cli(
        "ingest",
        write("slurm-1.out", CRASH),
        "--report-dir=pages",
        "--html=page.html",
        "--textfile=m.prom",
        umask=0,
    )
    Path("state").mkdir(0o755)
    live.settings = type(live.settings)(["logs"], "store", state=Path("state"))
    live.write("slurm-2.out", CRASH)
    live.settle()
    assert modes("ddptrace-store") | modes("store") | modes("pages") | modes("page.html") == {0o700, 0o600}
    assert {stat.S_IMODE(it.stat().st_mode) for it in Path("state").iterdir()} == {0o600}
    assert modes("m.prom") == {0o666}, "it holds no log text, and node_exporter must read it"


@pytest.mark.parametrize("folder", ["ddptrace-store", "pages"])
def test_sharing_says_who_sees_what_and_covers_later_jobs(cli, folder):
    def readable():
        names = ("catalog", "segments", "jobs", "events") if "store" in folder else ("",)
        return {mode for name in names for mode in modes(Path(folder, name))}

    cli("ingest", write("slurm-1.out", CRASH), "--report-dir=pages")
    assert "Only its owner" in cli("share", folder).out
    group = grp.getgrgid(os.getgid()).gr_name
    assert f"Every member of group {group} can read" in cli("share", folder, "--group", group).out
    cli("ingest", write("slurm-2.out", traceback(0)), "--report-dir=pages")
    assert readable() == {0o750, 0o640}
    assert "Every user can read" in cli("share", folder, "--everyone").out
    assert (readable(), modes("ddptrace-store/staging")) == ({0o755, 0o644}, {0o700})
    cli("share", folder, "--nobody")
    assert modes(folder) == {0o700, 0o600}


def test_sharing_opens_nothing_else_and_says_so(cli):
    Path("mine").mkdir(0o700)
    cli("ingest", write("mine/slurm-1.out", CRASH), "--report-dir=mine")
    assert "mine is closed to them" in cli("share", "mine", "--everyone").err
    assert stat.S_IMODE(Path("mine").stat().st_mode) == 0o700


def test_only_its_own_folders_are_shared(cli):
    write("logs/slurm-1.out", CRASH)
    assert cli("share", "logs", "--everyone").returncode == 2


@pytest.mark.skipif(os.getuid() != 0, reason="only root can become another user")
def test_another_user_reads_a_store_only_once_it_is_shared(cli):
    def read_as_nobody():
        command = [program("setpriv"), "--reuid=65534", "--regid=65534", "--clear-groups", "sh", "-c"]
        return subprocess.run([*command, "cat store/jobs/2*"], capture_output=True).returncode == 0

    Path().chmod(0o755)
    ingest(write("slurm-1.out", CRASH))
    assert not read_as_nobody()
    cli("share", "store", "--group=65534")
    ingest(write("slurm-2.out", traceback(0)))
    assert read_as_nobody()


@pytest.mark.skipif(os.getuid() != 0, reason="only root can write into another user's store")
def test_what_root_adds_to_a_store_is_its_owners():
    ingest(write("slurm-1.out", job(STEP, STEP)))
    subprocess.run(["chown", "-R", "65534", "store"], check=True)
    ingest(write("slurm-1.out", CRASH))
    assert {it.stat().st_uid for it in Path("store").rglob("*")} == {65534}
