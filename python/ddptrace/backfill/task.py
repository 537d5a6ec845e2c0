"""What runs on a worker."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import timedelta

from ddptrace._core import Error, __version__
from ddptrace.diagnosis.engine import Engine, Options
from ddptrace.inputs import timestamps
from ddptrace.inputs.files import Input, resolved
from ddptrace.store import layout
from ddptrace.store.ingest import Ingest, Outcome
from ddptrace.store.writer import Writer
from ddptrace.wording.messages import Messages

OTHER_ZONE = "is in another time zone than this machine; give the logs' zone with --timezone"


@dataclass(frozen=True)
class Order:
    """The same for every task of a run. Its paths are absolute."""

    version: str
    offsets: list[timedelta | None]
    store: str
    options: Options
    force: bool
    collectives: bool
    is_part: bool


Result = tuple[Outcome, Messages] | BaseException


class WorkUnit:
    """Dask would search a plain list, item by item, for tasks of its own."""

    def __init__(self, files: list[Input]) -> None:
        self.files = [it.absolute() for it in files]


def run(order: Order, unit: WorkUnit) -> tuple[Outcome, Messages]:
    """Safe to run twice, as Dask does when a worker dies."""
    # A worker may have joined after the others were checked.
    if order.version != __version__:
        raise Error(f"a worker runs ddptrace {__version__}, not {order.version}")
    if order.options.timezone is None and order.offsets != timestamps.local_offsets():
        raise Error(f"a worker {OTHER_ZONE}")
    layout.check_format(layout.locate(order.store))
    resolved.cache_clear()
    messages = Messages()
    ingest = Ingest(
        Engine(order.options), Writer(order.store), messages, force=order.force, collectives=order.collectives
    )
    return ingest.run([it.refreshed() for it in unit.files], is_part=order.is_part), messages
