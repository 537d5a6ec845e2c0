"""Which of several collectors takes a job. Each decides by a file's path alone, so that none reads another's logs."""

from __future__ import annotations

import re
import zlib
from typing import NamedTuple

from ddptrace.errors import Error
from ddptrace.jobs import attachments
from ddptrace.jobs.names import Name, is_likely_id

_OF_A_HOST = re.compile(r"(?i)(node|host|rank|worker|gpu|nid)[-_]?\d+$")


class Shard(NamedTuple):
    number: int = 0
    total: int = 1

    @staticmethod
    def parse(text: str) -> Shard:
        match = re.fullmatch(r"(\d{1,6})/(\d{1,6})", text)
        if not match or int(match[1]) >= int(match[2]):
            raise Error(f"{text!r} is not a shard; of three collectors, they are 0/3, 1/3 and 2/3")
        return Shard(int(match[1]), int(match[2]))

    def takes(self, job: str) -> bool:
        return zlib.crc32(job.encode(errors="replace")) % self.total == self.number

    def folder(self, usual: str) -> str:
        """Of its state. With another total it has other jobs, and starts afresh."""
        return usual if self.total == 1 else f"{usual}/{self.number}-of-{self.total}"


def job_of(name: Name) -> str:
    """The same for all of a job's files, as far as paths show. It may be the same for several jobs too."""
    if name.job_id and name.basis == "given":
        return name.job_id
    if pod := name.pod:
        # A name does not show where its job's ends, but all of one job's begin with the same word.
        return f"{pod.namespace}/{pod.likely_job.partition('-')[0]}"
    # A job may have a folder for each host, and hosts' names differ only in their numbers.
    folder = name.folder.parent if _OF_A_HOST.search(name.folder.name) else name.folder
    in_folder = [it for it in attachments.ids_in(Name(folder, "", "", None, None)) if it[0] != "0"]
    own = name.job_id if name.job_id and not name.has_small_id else None
    place = f"{folder.parent}/{re.sub('[0-9]', '', folder.name)}"
    return own or next(filter(is_likely_id, reversed(in_folder)), place)
