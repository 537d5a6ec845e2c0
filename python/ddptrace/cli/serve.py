"""`ddptrace serve`."""

from __future__ import annotations

import gc
import os
import re
import shlex
import shutil
import signal
import threading
import time
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from ddptrace.cli import arguments, console
from ddptrace.diagnosis.engine import Engine
from ddptrace.errors import Error
from ddptrace.inputs import timestamps
from ddptrace.inputs.files import STDIN

if TYPE_CHECKING:
    from ddptrace.collector.loop import Collector
    from ddptrace.collector.settings import Otlp, Settings

_STALE_SECONDS = 300
# A poll that hangs on a mount must not keep the collector from stopping.
_STOP_SECONDS = 20
_DURATIONS = {
    "poll": ("2s", "how often to read the logs"),
    "settle": ("10s", "how long a verdict stands before it is counted and stored"),
    "stall_after": ("5m", "the shortest pause in a job's progress that is a stall"),
    "pause_up_to": ("30m", "the same after the log has announced a checkpoint, an evaluation or a compile"),
    "forget_after": ("1h", "how long a silent job is still shown"),
    "checkpoint_every": ("1m", "how often to save where each file has been read to"),
    "slurm_every": ("30s", "how often to ask Slurm, with --slurm"),
}


def add_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("paths", nargs="*", metavar="PATH", help="a file, a folder or a quoted pattern; none need exist yet")
    add("--slurm", action="store_true", help="follow whatever Slurm is running, in place of paths")
    add(
        "--shard",
        default="0/1",
        metavar="I/N",
        help="be collector I, from 0, of N that share the jobs and a store",
    )
    add("--listen", default="127.0.0.1:9642", metavar="HOST:PORT", help="default: %(default)s")
    arguments.add_store_option(parser)
    add("--state", type=Path, metavar="DIR", help="for checkpoints; default: collector/ in the store")
    for name, (default, about) in _DURATIONS.items():
        add(
            f"--{name.replace('_', '-')}",
            default=default,
            metavar="TIME",
            help=f"{about}; default: {default}",
        )
    _add_otlp_options(parser)
    arguments.add_metric_options(parser)
    arguments.add_report_option(parser)
    arguments.add_job_options(parser)
    for name, default in vars(parser.parse_args([])).items():
        if value := os.environ.get(f"DDPTRACE_{name.upper()}"):
            parser.set_defaults(**{name: _from_environment(value, default)})


def _add_otlp_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--otlp", metavar="HOST:PORT", help="also receive logs over OTLP/HTTP there; PATH is then optional")
    add("--otlp-token-file", type=Path, metavar="FILE", help="holds the bearer token that senders must give")
    add("--otlp-no-token", action="store_true", help="accept anyone's logs, even beyond loopback")
    add("--otlp-cert", type=Path, metavar="FILE", help="serve TLS with this PEM certificate")
    add("--otlp-key", type=Path, metavar="FILE", help="its private key, unless that is in the same file")
    add("--otlp-job-attribute", metavar="KEY", help="the attribute that names a record's job")
    add("--otlp-max-streams", type=int, default=20_000, metavar="N", help="default: %(default)s")
    add(
        "--spool-size",
        default="10G",
        metavar="SIZE",
        help="the most that received logs may take; default: 10G",
    )
    add("--spool-keep", default="3d", metavar="TIME", help="how long they are kept; default: 3d")


def _otlp(options: Namespace) -> Otlp:
    from ddptrace.collector.settings import Otlp

    if not (size := re.fullmatch(r"(\d{1,6})([KMGT])i?B?", options.spool_size)):
        raise Error(f"{options.spool_size!r} is not a size; write it as in 500M or 10G")
    keep = timestamps.duration(options.spool_keep).total_seconds()
    if min(int(size[1]), keep, options.otlp_max_streams) <= 0:
        raise Error("--spool-size, --spool-keep and --otlp-max-streams must be more than 0")
    if options.otlp_key and not options.otlp_cert:
        raise Error("--otlp-key needs --otlp-cert")
    return Otlp(
        options.otlp,
        options.otlp_token_file,
        options.otlp_no_token,
        options.otlp_cert,
        options.otlp_key,
        options.otlp_job_attribute,
        options.otlp_max_streams,
        int(size[1]) << 10 * (1 + "KMGT".index(size[2])),
        keep,
    )


def _from_environment(value: str, default: object) -> object:
    if isinstance(default, bool):
        return value.lower() not in ("0", "false", "no", "off")
    # argparse converts a default that is text.
    return shlex.split(value) if isinstance(default, list) else value


def serve(options: Namespace) -> int:
    """Follow logs as they grow, serve Prometheus metrics, and store each job.

    Each option can also come from the environment, as in DDPTRACE_STALL_AFTER=10m
    or DDPTRACE_PATHS='/logs/*.err'. Exits with 0 on SIGTERM.

    Examples:
      ddptrace serve '/logs/*.err'
      ddptrace serve --slurm
      ddptrace serve --otlp 127.0.0.1:4318
      ddptrace serve /logs/ --stall-after 10m --report-dir pages
    """
    # The collector makes garbage for weeks.
    gc.set_threshold(50_000)
    stopping = threading.Event()

    def stop(*_: object) -> None:
        stopping.set()
        timer = threading.Timer(_STOP_SECONDS, os._exit, [0])
        timer.daemon = True
        timer.start()

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, stop)
    _run(options, stopping)
    # A backfill may be under way, and the store is safe to leave at any moment.
    os._exit(0)


def _collector(options: Namespace, engine: Engine, settings: Settings) -> Collector:
    from ddptrace.collector.by_paths import PathCollector
    from ddptrace.collector.by_slurm import SlurmCollector

    if options.otlp:
        from ddptrace.collector.by_otlp import OtlpCollector

        return OtlpCollector(engine, settings, _otlp(options), console.complain)
    return (SlurmCollector if options.slurm else PathCollector)(engine, settings, console.complain)


def _run(options: Namespace, stopping: threading.Event) -> None:
    from ddptrace.collector.settings import Settings
    from ddptrace.collector.shards import Shard
    from ddptrace.metrics.exposition import Exposition
    from ddptrace.metrics.server import Server

    if options.slurm and (options.paths or options.job or options.job_from or options.otlp):
        raise Error("--slurm finds the jobs and their logs, so it takes no PATH, --job, --job-from or --otlp")
    if options.slurm and not shutil.which("squeue"):
        raise Error("--slurm needs Slurm's commands, and squeue is not on the PATH")
    if not (options.slurm or options.otlp or options.paths) or STDIN in options.paths:
        raise Error(
            "give --slurm, --otlp, or the files, folders or patterns to follow; standard input cannot be followed"
        )
    times = {name: timestamps.duration(getattr(options, name)).total_seconds() for name in _DURATIONS}
    if min(times["poll"], times["slurm_every"]) <= 0 or times["forget_after"] <= times["stall_after"]:
        raise Error(
            "--poll and --slurm-every must be more than 0, and --forget-after longer than --stall-after"
        )
    settings = Settings(
        options.paths,
        options.store,
        options.state,
        options.report_dir,
        **times,
        shard=Shard.parse(options.shard),
    )
    exposition, engine = (
        Exposition(options.host_label, options.max_jobs, options.report_url),
        Engine(arguments.engine_options(options)),
    )
    server = Server(options.listen, max(_STALE_SECONDS, 10 * settings.poll))
    collector = _collector(options, engine, settings)
    server.start()
    console.complain(
        "note", f"serving http://{options.listen.rpartition(':')[0]}:{server.server_address[1]}/metrics"
    )
    while not stopping.is_set():
        began = time.monotonic()
        server.publish(exposition.render(collector.poll(time.time())))
        stopping.wait(0 if collector.is_behind else began + settings.poll - time.monotonic())
    collector.close()
