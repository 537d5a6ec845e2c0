"""The columns of each table, with their meaning. docs/reference/tables.md is generated from this file."""

from __future__ import annotations

from dataclasses import dataclass

import polars as pl

_TEXT, _INT, _LONG = pl.String(), pl.Int32(), pl.Int64()
_REAL = pl.Float64()
_TIME = pl.Datetime("us", "UTC")


@dataclass(frozen=True)
class Table:
    purpose: str
    columns: dict[str, tuple[pl.DataType, str]]

    @property
    def schema(self) -> pl.Schema:
        return pl.Schema({name: dtype for name, (dtype, _) in self.columns.items()})


KEY: dict[str, tuple[pl.DataType, str]] = {
    "job_id": (_TEXT, "What people call the job."),
    "job_key": (_TEXT, "Unique: a hash of the cluster, the id and of where the logs were found."),
    "attempt": (_INT, "Counts a job's runs from 0."),
}
_WHO: dict[str, tuple[pl.DataType, str]] = {
    "rank": (_INT, "The job-wide rank."),
    "host": (_TEXT, "Cut at its first dot, unless it is an address."),
    "pid": (_LONG, "As seen inside the container."),
}
_WHERE: dict[str, tuple[pl.DataType, str]] = {
    "file": (_TEXT, "The path as given or found."),
    "line": (_LONG, "Counts `\\n` from 1."),
}

TABLES = {
    "collectives": Table(
        "A row per NCCL record, Send and Recv included.",
        {
            **KEY,
            **_WHO,
            "communicator": (_TEXT, "Joins to `communicators`. Null where membership is unknown."),
            "communicator_rank": (_INT, "The rank within the communicator."),
            "nranks": (_INT, "The communicator's size."),
            "position": (
                _LONG,
                "The index since Init among the communicator's non-empty collectives, or among the Sends or "
                "Recvs with one peer. Null without an Init line, and after a loss of unknown size.",
            ),
            "op_count": (_LONG, "NCCL's opCount, in decimal. Often 0 for ever."),
            "op": (_TEXT, "`AllReduce`, `Send` and so on."),
            "count": (_LONG, "Elements, as NCCL printed them."),
            "datatype": (
                _TEXT,
                "`float32` and so on. NCCL 2.7 to 2.21 print AllGather and Broadcast as `int8`.",
            ),
            "bytes": (_LONG, "`count` times the size of the type."),
            "reduction": (
                _TEXT,
                "`sum`, `prod`, `max`, `min`, `avg` or `premulsum`, for operations that reduce.",
            ),
            "root": (_INT, "Within the communicator, for operations that have one."),
            "peer": (_INT, "Within the communicator, for Send and Recv."),
            **_WHERE,
            "time": (_TIME, "When its host enqueued it, if its line gives that to the millisecond."),
        },
    ),
    "ranks": Table(
        "A row per rank that the logs show.",
        {
            **KEY,
            **_WHO,
            "local_rank": (_INT, "The launcher's number for the rank on its host."),
            "device": (_INT, "The CUDA device, numbered after `CUDA_VISIBLE_DEVICES`."),
            "bus_id": (_TEXT, "The GPU's PCI address, as in `0000:3b:00.0`."),
            "exit_code": (_INT, "Negative for a signal."),
            "nccl_version": (_TEXT, "As in `2.27.5`."),
            "network": (_TEXT, "NCCL's transport between hosts, such as `IB` or `Socket`."),
            "collectives": (_LONG, "Its rows in `collectives`."),
            "culprit": (pl.Boolean(), "Whether the verdict names it."),
            "outcome": (pl.String(), "finished, failed, killed, cancelled, waiting, silent or unknown."),
            "worker": (_TEXT, "A server's or Ray's name for the process."),
        },
    ),
    "communicators": Table(
        "A row per communicator.",
        {
            **KEY,
            "communicator": (
                _TEXT,
                "The commId, a path of splits from one, or `inferred-N`. Unique in an attempt.",
            ),
            "identity": (_TEXT, "How its members were joined: `comm_id`, `lineage`, `order` or `content`."),
            "nranks": (_INT, "Its size."),
            "ranks_seen": (_INT, "How many members the logs show."),
            "ranks": (pl.List(_INT), "Their job-wide ranks, where known."),
            "collectives": (_LONG, "Its rows in `collectives`."),
            "fewest_calls": (_LONG, "The non-empty collectives logged by the member that logged fewest."),
            "most_calls": (_LONG, "The same for the member that logged most."),
            "diverged": (pl.Boolean(), "Whether its members are shown to disagree."),
        },
    ),
    "steps": Table(
        "A row per logged training step of each attempt, once however many ranks print it.",
        {
            **KEY,
            "step": (_LONG, "As the log prints it. Null for a loss that no step can be found for."),
            "epoch": (_LONG, "Where the line gives one."),
            "time": (_TIME, "Its line's, or an estimate from a progress bar's elapsed time."),
            "loss": (_REAL, "The training loss, as the first line of the step gives it. It may be NaN."),
            "seconds": (
                _REAL,
                "For one step, whatever the logging interval: as printed, or else as measured.",
            ),
            "learning_rate": (_REAL, "Where it is printed, as are the next three."),
            "grad_norm": (_REAL, "The gradient's norm."),
            "tokens_per_second": (_REAL, "A trainer may mean one GPU's or the whole job's."),
            "samples_per_second": (_REAL, "The same for samples."),
            **_WHERE,
        },
    ),
    "durations": Table(
        "A row per rank, communicator, operation and size, from NCCL Inspector or Flight Recorder.",
        {
            **KEY,
            **_WHO,
            "communicator": (_TEXT, "Inspector's hash, or PyTorch's name for the group."),
            "nranks": (_INT, "The communicator's size."),
            "op": (_TEXT, "`AllReduce` and so on."),
            "bytes": (_LONG, "The message's size, rounded down to its three leading bits."),
            "calls": (_LONG, "How many such calls were recorded. Inspector records a sample."),
            "seconds": (
                _REAL,
                "The geometric mean of their durations, which include waiting for other ranks.",
            ),
            "bus_bandwidth": (_REAL, "The same for Inspector's bus bandwidth, in GB/s."),
        },
    ),
    "events": Table(
        "A row per line that matches a signature, with its repeats folded in.",
        {
            **KEY,
            **_WHO,
            "signature": (_TEXT, "The signature's id."),
            "role": (_TEXT, "`cause`, `echo`, `harmless` or `fact`."),
            "cause": (_TEXT, "The cause that the signature points to."),
            "count": (_LONG, "How often it was printed."),
            "time": (_TIME, "Of the first occurrence, if its line gives one."),
            "text": (_TEXT, "The first occurrence, with secrets masked."),
            **_WHERE,
            "last_line": (_LONG, "The line of the last occurrence."),
        },
    ),
    "findings": Table(
        "A row for the verdict of a failed attempt, and one for each further finding.",
        {
            **KEY,
            "kind": (_TEXT, "The verdict's cause, or the kind of finding."),
            "is_verdict": (pl.Boolean(), "Whether it is the attempt's verdict."),
            "summary": (_TEXT, "One sentence."),
            "ranks": (pl.List(_INT), "The ranks that it names."),
            "hosts": (pl.List(_TEXT), "The hosts that it names."),
            **_WHERE,
        },
    ),
    "jobs": Table(
        "A row per attempt.",
        {
            **KEY,
            "state": (_TEXT, "`finished`, `failed`, `cancelled` (by a person) or `unknown`."),
            "cause": (_TEXT, "`none` if no failure is visible."),
            "confidence": (_TEXT, "`high`, `medium` or `low`."),
            "summary": (_TEXT, "The verdict in one sentence."),
            "owner": (_TEXT, "`code`, `set-up` or `infrastructure`."),
            "action": (_TEXT, "`none`, `fix`, `requeue`, `exclude` or `investigate`."),
            "culprit_ranks": (pl.List(_INT), "The culprits' ranks, where known."),
            "culprit_hosts": (
                pl.List(_TEXT),
                "Their hosts, which need not be at fault.",
            ),
            "exclude_hosts": (pl.List(_TEXT), "Hosts to leave out of the next run."),
            "blamed_hosts": (pl.List(_TEXT), "The same, and those that the log gives only an address for."),
            "hosts": (pl.List(_TEXT), "The hosts that the logs show."),
            "ranks_seen": (_INT, "Ranks that the logs show."),
            "ranks_expected": (_INT, "The job's size, if the logs give it."),
            "collectives": (_LONG, "This attempt's rows in `collectives`."),
            "torn_lines": (_LONG, "In the attempt's files."),
            "files": (pl.List(_TEXT), "The files that this attempt wrote to."),
            "ingested_at": (_TIME, "When the attempt was first stored."),
            "report": (_TEXT, "The attempt's entry in the JSON output."),
            "detail": (_TEXT, "What `show --html` draws, in a form of its own."),
            "cluster": (_TEXT, "From `--cluster`."),
            "name": (_TEXT, "What the log's name says besides the id, or Slurm's name for the job."),
            "user": (_TEXT, "From `--slurm` or `--sacct`."),
            "gpus": (_INT, "The job's size, if its logs state it. Slurm's count replaces it."),
            "started_at": (_TIME, "The first time at the head of its logs."),
            "last_progress_at": (_TIME, "Its last step or call, or when it entered the call that timed out."),
            "ended_at": (_TIME, "The last time in its logs. For a failure, null if that is a step's."),
            "time": (_TIME, "The last known of those three, or else when its logs last changed. Never null."),
            "lost_gpu_hours": (pl.Float64(), "`gpus` x (`ended_at` - `last_progress_at`), for a failure."),
            "unexplained": (
                _TEXT,
                "The error that the verdict or a note rests on, if no signature knows it.",
            ),
            "last_step": (_LONG, "The furthest step that it reached."),
            "last_checkpoint": (_LONG, "The step of the checkpoint to resume from."),
            "seconds_per_step": (_REAL, "The median."),
            "kept_seconds": (_REAL, "In steps whose work was kept. Null if the log does not show what was."),
            "redone_seconds": (_REAL, "In steps whose work was lost. Null likewise."),
            "start_up_seconds": (
                _REAL,
                "Before its first step, and since the last attempt unless it was queued.",
            ),
            "checkpoints_seconds": (_REAL, "In saving checkpoints."),
            "hanging_seconds": (_REAL, "From the last progress of a failed attempt to its end."),
            "unknown_seconds": (_REAL, "The rest. These six add up to the attempt's time."),
        },
    ),
}
SUMMARY_TABLES = tuple(name for name in TABLES if name != "collectives")
"""The tables that share one segment, and that every stored job has its rows in."""
SMALL_TABLES = tuple(name for name in SUMMARY_TABLES if name != "steps")
"""Those that do not grow with the length of a log."""
