"""The options that every command shares, and the way from paths to jobs and their reports."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from importlib import import_module
from threading import Thread
from typing import TYPE_CHECKING

from ddptrace import _core
from ddptrace.catalogue import Catalogue, SiteFile, built_in, read_site_files
from ddptrace.inputs import owners, search, timestamps
from ddptrace.inputs.files import STDIN, Input, ordered
from ddptrace.inputs.scan import Fingerprint, Mark, Scan, Source
from ddptrace.inputs.series import Series
from ddptrace.jobs import grouping, names
from ddptrace.jobs.grouping import Job
from ddptrace.wording import phrases
from ddptrace.wording.messages import Messages, Progress

if TYPE_CHECKING:
    from ddptrace.model import Report

_MOST_THREADS = 1024


@dataclass(frozen=True)
class Options:
    job: str | None = None
    threads: int | None = None
    job_from: str | None = None
    siblings: bool = True
    signatures: Sequence[str | os.PathLike[str]] = ()
    progress: Progress | None = None
    cluster: str | None = None
    timezone: str | None = None


class Engine:
    """Options that have been checked, and what they set up."""

    def __init__(self, options: Options, site: Sequence[SiteFile] | None = None) -> None:
        """`site` stands in for the files of signatures that `options` names."""
        if options.threads is not None and not 1 <= options.threads <= _MOST_THREADS:
            raise _core.Error(f"the number of threads must be from 1 to {_MOST_THREADS}")
        self.options = options
        self.zone = timestamps.zone(options.timezone)
        self.runner = _core.Runner(threads=options.threads, progress=options.progress)
        self.site = read_site_files(options.signatures) if site is None else site
        self.catalogue = Catalogue(self.site) if self.site else built_in()
        try:
            self._job_from = None if options.job_from is None else re.compile(options.job_from)
        except re.error as error:
            raise _core.Error(f"{options.job_from!r} is not a regular expression: {error}") from None

    def scan(self, found: Sequence[Input], messages: Messages, known: Iterable[Mark] = ()) -> Scan:
        """`known` are the texts that a pipe may begin with."""
        texts: list[Input] = []

        def arrange(read: list[tuple[int, str]]) -> list[int]:
            """An archive's members are read in its order, but count in that of their names."""
            own = [found[file].member(member) if member else found[file] for file, member in read]
            # Of members with one name, the last is the newest.
            numbers = {it.path: number for number, it in enumerate(own)}
            messages.warnings += [
                f"{it.label}: the archive holds it more than once, and only the last was read"
                for number, it in enumerate(own)
                if numbers[it.path] != number
            ]
            has_members = any(it.archive for it in own)
            texts.extend(ordered(own[it] for it in numbers.values()) if has_members else own)
            return [numbers[it.path] for it in texts] if has_members else list(range(len(own)))

        files = [
            (None if it.path == STDIN else it.path, it.named, owners.credentials(it.owner)) for it in found
        ]
        core = _core.Scan(self.runner, files, self.catalogue.core, arrange=arrange, known=set(known))
        return Scan(core, texts, self.runner, self.catalogue, messages)

    def jobs(self, sources: Sequence[Source], messages: Messages, *, is_part: bool = False) -> list[Job]:
        """With `is_part`, there are more logs than these."""
        sources = _without_data(
            _without_reports(sources, messages, is_part=is_part), messages, is_part=is_part
        )
        jobs = self.group(sources, is_part=is_part)
        if copies := [it.input.label for job in jobs for it in job.copies if it.mark[0]]:
            messages.notes.append(f"{phrases.first_of(copies)}: a copy of another log; not counted again")
        used = {it.cited_as for job in jobs for it in job.sources}
        if not is_part and (unused := sorted({it.cited_as for it in sources if it.is_status} - used)):
            messages.warnings.append(
                f"{phrases.first_of(unused)}: not used, since no log names any of its pods; "
                "name each log for its pod, or list only the job's pods"
            )
        return _without_empty(jobs, messages, is_part=is_part)

    def group(self, sources: Sequence[Source], *, is_part: bool) -> list[Job]:
        name, cluster = self.options.job or None, self.options.cluster or ""
        return grouping.group(sources, name, self._job_from, cluster, is_part=is_part)

    def job(self, sources: Sequence[Source], job_id: str, key: str) -> Job:
        """Sources that are already known to be one job."""
        if not sources:
            return Job(job_id, key, [], {})
        (job,) = grouping.group(sources, job_id, self._job_from, "", is_part=True)
        return replace(job, key=key)

    def name(self, found: Input) -> names.Name:
        """What the path alone says."""
        return names.parse(
            Source(0, found, 0, 0, [], [], Series(), Fingerprint(), False, None), self._job_from
        )

    def clues(self, source: Source) -> list[Hashable]:
        """While these stay the same for every source, so do the jobs."""
        counts = (
            len(source.processes),
            sum(len(it.comm_ids) for it in source.processes),
            source.is_telling,
        )
        name = names.parse(source, self._job_from)
        return [counts, source.input.path, *grouping.clues(source, name), *grouping.offers(source, name)]


def _without_reports(sources: Sequence[Source], messages: Messages, *, is_part: bool) -> list[Source]:
    reports = [it for it in sources if it.fingerprint.is_own_output]
    if reports:
        is_asked_for = len(reports) == len(sources) and not is_part
        (messages.errors if is_asked_for else messages.notes).append(
            f"{phrases.first_of([it.input.label for it in reports])}: ddptrace's own output, not a log; skipped"
        )
    return [it for it in sources if not it.fingerprint.is_own_output]


def _without_data(sources: Sequence[Source], messages: Messages, *, is_part: bool) -> list[Source]:
    """An empty result, an API's error, or records of a form that is not known would pass for a healthy log."""
    data = {it for it in sources if it.fingerprint.is_bare_json and not (it.is_telling or it.series.steps)}
    is_all = len(data) == len(sources) and not is_part
    if refused := [it.input.label for it in sources if it in data and (it.input.named or is_all)]:
        messages.errors.append(
            f"{phrases.first_of(refused)}: JSON that holds no log, or none in a form that is known"
        )
    return [it for it in sources if it not in data]


def _without_empty(jobs: Sequence[Job], messages: Messages, *, is_part: bool) -> list[Job]:
    """To say of an empty log that it shows no failure would pass for good news."""
    written = [job for job in jobs if not all(it.fingerprint.is_blank and not it.dump for it in job.sources)]
    kept = {job.key for job in written}
    if empty := [it.input.label for job in jobs if job.key not in kept for it in job.sources]:
        where = "standard input" if empty == [STDIN] else phrases.first_of(empty)
        (messages.warnings if written or is_part else messages.errors).append(
            f"{where}: empty, so there is nothing to diagnose"
        )
    return written


def read(
    paths: Iterable[str | os.PathLike[str]], options: Options, messages: Messages
) -> tuple[Engine, Scan, list[Job]]:
    engine = Engine(options)
    scan = engine.scan(search.find(paths, messages, siblings=options.siblings), messages)
    return engine, scan, engine.jobs(scan.sources, messages)


def run(paths: Iterable[str | os.PathLike[str]], options: Options, messages: Messages) -> Iterator[Report]:
    # The rules take as long to load as half a gigabyte takes to read, so they are loaded meanwhile.
    with _meanwhile(_load_rules):
        engine, scan, jobs = read(paths, options, messages)
    from ddptrace.diagnosis.reports import diagnose

    for job in jobs:
        yield diagnose(scan, job, engine.zone).report


def _load_rules() -> None:
    import_module("ddptrace.diagnosis.reports")
    import_module("ddptrace.diagnosis.rules").by_name()


@contextmanager
def _meanwhile(work: Callable[[], None]) -> Iterator[None]:
    thread = Thread(target=work)
    thread.start()
    try:
        yield
    finally:
        thread.join()
