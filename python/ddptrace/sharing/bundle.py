"""Makes a small redacted archive of a job's logs, and proves by diagnosing it that it gives the job's verdict."""

from __future__ import annotations

import gzip
import io
import os
import re
import tarfile
import zipfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

from ddptrace.diagnosis import engine
from ddptrace.diagnosis.reports import diagnose
from ddptrace.errors import Error
from ddptrace.inputs import rotation
from ddptrace.inputs.scan import Scan, Source
from ddptrace.jobs.grouping import Job
from ddptrace.model import Report
from ddptrace.outputs import files
from ddptrace.sharing import dumps, redaction, selection
from ddptrace.sharing.stand_ins import StandIns
from ddptrace.wording import phrases
from ddptrace.wording.messages import Messages

MOST_LINES = 2_000_000
"""A bundle is made in memory, and one that is larger is no longer fit to attach to a report."""
JOB_NAME = "bundle"

Packer = Callable[[Mapping[str, bytes]], bytes]


@dataclass(frozen=True)
class Bundle:
    data: bytes
    lines: int
    needs_job_name: bool
    """Whether its files are one job only with `--job`."""


def packer(path: Path) -> Packer:
    if path.name.endswith((".tar.gz", ".tgz")):
        return _tar
    if path.name.endswith(".zip"):
        return _zip
    raise Error(f"{path}: a bundle's name must end in .tar.gz, .tgz or .zip")


def make(reader: engine.Engine, scan: Scan, job: Job, pack: Packer) -> Bundle:
    """Keeps more and more until the verdict is the same, and raises an Error if it never is."""
    found, names = diagnose(scan, job, reader.zone), StandIns()
    redaction.learn_jobs(names, scan, [job], [found])
    names.learn(text for it in job.sources if it.dump for text in dumps.texts(it.dump))
    options = replace(reader.options, job=None, job_from=None, cluster=None, progress=None)
    was_named = bool(reader.options.job or reader.options.job_from)
    logs, tried, problem = [it for it in job.sources if not it.dump], [], ""
    longest_dump = max(
        (len(own.calls) for it in job.sources if it.dump for own in it.dump.groups.values()), default=0
    )
    for extent in selection.EXTENTS:
        spans = {it: selection.spans(it, found.report, extent) for it in logs}
        count = sum(len(span) for own in spans.values() for span in own)
        if count > MOST_LINES:
            problem = f"it would need more than {MOST_LINES:,} lines, which is the limit"
            continue
        if (choice := (spans, min(extent.ends, longest_dump))) in tried:
            continue
        tried.append(choice)
        texts = _read(scan, spans)
        names.learn(line for own in texts.values() for line in own)
        data = pack(_members(job.sources, texts, extent, names))
        wanted = _essentials(redaction.redacted(found.report, names))
        for name in (None, JOB_NAME) if was_named else (None,):
            if not (problem := _difference(data, wanted, replace(options, job=name))):
                return Bundle(data, sum(map(len, texts.values())), needs_job_name=name is not None)
    raise Error(
        f"no bundle was written, since none gave the verdict of job {job.id}: {problem}; "
        "`ddptrace diagnose --redact` gives a report to share instead"
    )


def write(path: Path, bundle: Bundle) -> None:
    """Private like all that quotes logs, since only its maker can tell whether the redaction was enough."""
    with files.written_together(path.parent, "bundle") as staging:
        staged = staging / path.name
        staged.touch(0o600)
        staged.write_bytes(bundle.data)


def _read(scan: Scan, spans: Mapping[Source, Sequence[range]]) -> dict[Source, list[str]]:
    """The core decodes and masks them. One request for all, since an archive is read anew for each."""
    places = [(source.number, line) for source, own in spans.items() for span in own for line in span]
    read = iter(scan.excerpts(places))
    texts: dict[Source, list[str]] = {source: [] for source in spans}
    for source, own in spans.items():
        for span in own:
            lines = [it for it in islice(read, len(span)) if it is not None]
            texts[source] += selection.without_locals(lines, is_from_start=span.start == 1)
    return texts


def _members(
    sources: Sequence[Source], texts: Mapping[Source, list[str]], extent: selection.Extent, names: StandIns
) -> dict[str, bytes]:
    members: dict[str, bytes] = {}
    paths = _paths(sources)
    names.learn(paths)
    for source, path in zip(sources, paths, strict=True):
        name = names.replace(path)
        while name in members:
            name = f"other/{name}"
        if source.dump:
            members[name] = dumps.rewritten(source.dump, extent.ends, names.replace)
        else:
            members[name] = "".join(f"{names.replace(it)}\n" for it in texts[source]).encode()
    return members


def _paths(sources: Sequence[Source]) -> list[str]:
    """Without the folders that all have in common, which say where the site keeps things."""
    paths = [Path(os.path.normpath(it.input.location.decode(errors="replace"))) for it in sources]
    top = os.path.commonpath([it.parent for it in paths])
    # torchrun's folders give the attempt and the local rank, and a stream's give its labels.
    top = re.sub(r"/attempt_\d+(/\d+)?$|/@\w+=.*", "", top) or "/"
    return [f"logs/{rotation.uncompressed(str(it.relative_to(top)))}" for it in paths]


def _essentials(report: Report) -> dict[str, object]:
    verdict, call = report.verdict, report.verdict.collective
    return {
        "cause": verdict.cause,
        "state": report.state,
        "action": verdict.action,
        "culprits": {(it.rank, it.host, it.pid) for it in verdict.culprits},
        "stragglers": {(it.ranks, it.hosts) for it in report.findings if it.kind == "straggler"},
        "position": (call.position, call.seq_num) if call else (None, None),
    }


def _difference(data: bytes, wanted: Mapping[str, object], options: engine.Options) -> str:
    """What is wrong with the archive's verdict, if anything."""
    messages = Messages()
    with TemporaryDirectory() as folder:
        path = Path(folder, "bundle.zip" if data.startswith(b"PK") else "bundle.tar.gz")
        with files.explained(path):
            path.write_bytes(data)
        reports = list(engine.run([path], options, messages))
    if messages.errors or not reports:
        return "the redacted logs could not be read"
    if len(reports) > 1:
        return f"the redacted logs fall into {len(reports):,} jobs (--job NAME makes them one)"
    got = _essentials(reports[0])
    differing = [name for name in wanted if got[name] != wanted[name]]
    return f"the redacted logs differ in the {phrases.listed(differing, 5)}" if differing else ""


def _tar(members: Mapping[str, bytes]) -> bytes:
    """With no owner and no time, so that the same logs give the same bytes."""
    packed = io.BytesIO()
    with (
        gzip.GzipFile(fileobj=packed, mode="wb", mtime=0) as stream,
        tarfile.open(fileobj=stream, mode="w") as tar,
    ):
        for name, data in members.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(data)
            tar.addfile(entry, io.BytesIO(data))
    return packed.getvalue()


def _zip(members: Mapping[str, bytes]) -> bytes:
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, data in members.items():
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
    return packed.getvalue()
