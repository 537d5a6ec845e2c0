"""Who is which rank: joins NCCL's processes, PyTorch's prefixes and the launchers' reports."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence

from ddptrace.inputs.alignment import Alignment, Divergence, Group, Member
from ddptrace.inputs.scan import Event, GpuBinding, Process
from ddptrace.jobs.identity import IdentityHints, Rank, by_file_names, is_address, unlisted
from ddptrace.jobs.runs import Attempt
from ddptrace.jobs.sets import Sets
from ddptrace.wording import phrases

_MERGED = (
    "rank",
    "host",
    "pid",
    "device",
    "local_rank",
    "task",
    "bus_id",
    "exit_code",
    "alias",
    "stopped",
    "launched",
    "worker",
)


# A line with one of these may be about another process than its writer.
_ABOUT_OTHERS = {"host", "pid", "rank", "local_rank", "tasks", "code", "worker"}


class Roster:
    def __init__(self, attempt: Attempt, *, has_subgroups: bool) -> None:
        self._hints = IdentityHints(attempt, has_subgroups=has_subgroups)
        said: dict[Event, Rank] = {}
        crowds: dict[int, list[Rank]] = {}
        for run in attempt.runs:
            # Most of a large job's events are NCCL's settings, several from each process.
            known: dict[Hashable, Rank] = {}
            for event in (*run.events, *run.errors):
                if event.crowd and id(origins := event.crowd.origins) not in crowds:
                    crowds[id(origins)] = [self._hints.of_writer(it, run) for it in origins]
                if (
                    event.origin.pid is None
                    or event.signature.role == "cause"
                    or event.fields.keys() & _ABOUT_OTHERS
                ):
                    said[event] = self._hints.of(event, run)
                elif event.origin in known:
                    said[event] = known[event.origin]
                else:
                    said[event] = known[event.origin] = self._hints.of(event, run)
        bound = {process: _bound(process) for process in attempt.processes if not process.phantom}
        gpus = {
            hint: gpu for process, own in bound.items() for hint, gpu in zip(own, process.gpus, strict=False)
        }
        self.expected = max((gpu.nranks for gpu in gpus.values()), default=None)
        crowded = [hint for own in crowds.values() for hint in own]
        hints = [*dict.fromkeys(said.values()), *crowded]
        _number_by_init_lines(gpus, hints)

        files = by_file_names(attempt) if any(hint.task is not None for hint in hints) else ()
        processes = [hint for own in bound.values() for hint in own]
        merged = _merge([*processes, *hints, *unlisted(attempt.events, said, crowded), *files])
        self._by_event = {event: merged[hint] for event, hint in said.items()}
        self._by_crowd = {key: [merged[hint] for hint in own] for key, own in crowds.items()}
        self._by_process = {process.id: [merged[hint] for hint in own] for process, own in bound.items()}
        everyone = list(dict.fromkeys(merged.values()))
        self._number_by_tasks(everyone)
        # A process that drives several GPUs is those ranks, and not one more.
        drivers = {(it.host, it.pid) for it in everyone if it.device is not None}
        self.ranks = [
            it
            for it in everyone
            if it.rank is not None
            or (it.pid is not None and (it.device is not None or (it.host, it.pid) not in drivers))
        ]
        self._by_number = {it.rank: it for it in self.ranks if it.rank is not None}
        if self.expected is not None and self.expected <= max(
            len(set(map(merged.get, processes))) - 1, *self._by_number, 0
        ):
            self.expected = None
        # Ranks that only PyTorch's lines show may be processes that only NCCL's do.
        self.seen = max(len(self._by_number), sum(it.pid is not None for it in self.ranks))
        self._sharing = Counter((it.host, it.pid) for it in self.ranks)

    @staticmethod
    def _number_by_tasks(everyone: list[Rank]) -> None:
        """srun's task numbers are ranks once some other line has borne that out."""
        if any(it.task and it.task == it.rank for it in everyone):
            taken = {it.rank for it in everyone}
            for it in everyone:
                if it.rank is None and it.task not in taken:
                    it.rank = it.task

    def of_event(self, event: Event) -> Rank:
        """Whom the event is about, as far as that is known."""
        return self._by_event[event]

    def all_of(self, event: Event) -> list[Rank]:
        """The same, with each rank of its crowd."""
        return [self._by_event[event], *(self._by_crowd[id(event.crowd.origins)] if event.crowd else ())]

    def each(self, events: Iterable[Event]) -> Iterator[Event]:
        """With each rank of a crowd on its own, which is slow in a storm."""
        for event in events:
            if event.crowd:
                self._by_event.update(zip(event.crowd.each(), self.all_of(event), strict=True))
            yield from event.crowd.each() if event.crowd else [event]

    def of_member(self, member: Member) -> Rank | None:
        """None for records whose writer is unknown."""
        own = self._by_process.get(member.process, [])
        return own[0] if len(own) == 1 else next((rank for rank in own if rank.device == member.device), None)

    def of_group(self, alignment: Alignment, group: Group) -> list[Rank]:
        found = (self.of_member(alignment.members[member]) for member, _ in group.members)
        return list(dict.fromkeys(filter(None, found)))

    def suspects(self, alignment: Alignment, divergence: Divergence) -> list[Rank]:
        return [rank for it in divergence.groups if it.suspect for rank in self.of_group(alignment, it)]

    def numbered(self, number: int) -> Rank:
        return self._by_number.get(number) or Rank(number)

    def host(self, name: str) -> str | None:
        """The host behind a name or an address."""
        return self._hints.host(name)

    def name(self, ranks: Iterable[Rank]) -> str:
        """The ranks in words, by number where the log gives or implies it."""
        chosen = dict.fromkeys(ranks)
        numbers = {rank.rank for rank in chosen if rank.rank is not None}
        unknown = [rank for rank in chosen if rank.rank is None]
        if (
            unknown
            and len(self.ranks) == self.expected
            and all(it.rank is not None or it in chosen for it in self.ranks)
        ):
            return phrases.ranks(numbers | (set(range(self.expected)) - self._by_number.keys()))
        parts = [phrases.ranks(numbers)] if numbers else []
        if len(unknown) == 1:
            parts.append(self._describe(unknown[0]))
        elif unknown:
            parts.append(f"{len(unknown):,} {'other ' * bool(parts)}processes")
        return " and ".join(parts) or "a process"

    def whereabouts(self, ranks: Sequence[Rank]) -> str:
        """The ranks in words, with their hosts."""
        hosts, name = sorted({rank.host for rank in ranks if rank.host}), self.name(ranks)
        return (
            f"{name} ({phrases.listed(hosts, 3)})" if hosts and not name.endswith(f" on {hosts[0]}") else name
        )

    def _describe(self, rank: Rank) -> str:
        if rank.pid is not None:
            is_shared = self._sharing[rank.host, rank.pid] > 1 and rank.device is not None
            who = f"device {rank.device} of pid {rank.pid}" if is_shared else f"pid {rank.pid}"
            who = f"{rank.worker} ({who})" if rank.worker else who
        elif rank.worker:
            who = f"worker {rank.worker}"
        elif rank.local_rank is not None:
            who = f"local rank {rank.local_rank}"
        else:
            who = "a process" if rank.task is None else f"task {rank.task}"
        return f"{who} on {rank.host}" if rank.host else who


def _bound(process: Process) -> list[Rank]:
    gpus = [Rank(None, process.host, process.pid, gpu.device, bus_id=gpu.bus_id) for gpu in process.gpus]
    return gpus or [Rank(None, process.host, process.pid)]


def _number_by_init_lines(gpus: dict[Rank, GpuBinding], said: Iterable[Rank]) -> None:
    """A communicator's ranks are the job's only if it spans every known process, and no launcher disagrees."""
    ranked = {(it.host, it.pid, it.device): gpu for it, gpu in gpus.items() if gpu.rank is not None}
    sizes = {gpu.nranks for gpu in ranked.values()}
    if len(sizes) != 1 or len({(it.host, it.pid, it.device) for it in gpus}) > max(sizes):
        return
    numbered = [hint for hint in said if hint.rank is not None]
    stated: dict[tuple[str | None, int | None], int | None] = {
        (hint.host, hint.pid): hint.rank for hint in numbered if hint.pid
    }
    agrees = all(stated.get(key[:2], gpu.rank) == gpu.rank for key, gpu in ranked.items())
    spans = all((hint.rank or 0) < max(sizes) for hint in numbered)
    if agrees and spans and len({gpu.rank for gpu in ranked.values()}) == len(ranked):
        for hint, gpu in gpus.items():
            hint.rank = gpu.rank


def _merge(hints: list[Rank]) -> dict[Rank, Rank]:
    """In a storm most hints are a number that nothing else mentions, and those need no joining."""
    mentions = Counter([*(it.rank for it in hints), *(it.task for it in hints if it.task != it.rank)])

    def may_join(hint: Rank) -> bool:
        others = hint.pid, hint.local_rank, hint.task, hint.worker, hint.alias
        return mentions[hint.rank] > 1 or others != (None, None, None, None, None)

    joined = _join(list(filter(may_join, hints)))
    return {hint: joined.get(hint, hint) for hint in hints}


def _join(hints: list[Rank]) -> dict[Rank, Rank]:
    sets: Sets[Rank, int] = Sets({hint: (hint.rank, hint.pid, hint.device) for hint in hints})
    sets.join_by((hint, (hint.host, hint.pid, hint.device)) for hint in hints if hint.host and hint.pid)
    sets.join_by((hint, hint.rank) for hint in hints if hint.rank is not None)
    keys: list[Callable[[Rank], Hashable]] = [
        lambda hint: hint.pid and hint.host and (hint.host, hint.pid),
        lambda hint: hint.pid and hint.node and (hint.node, hint.pid),
        lambda hint: hint.pid,
        lambda hint: hint.local_rank is not None and (hint.node, hint.local_rank),
        lambda hint: hint.task is not None and (hint.task,),
        lambda hint: hint.pid is None and hint.worker and (hint.node, hint.worker),
    ]
    for key in keys:
        sets.join_by(_unambiguous(hints, key, sets))
    if any(hint.task and hint.task == hint.rank for hint in hints):
        sets.join_by((hint, number) for hint in hints for number in {hint.rank, hint.task} - {None})
    merged = {}
    for first, *others in sets.groups():
        for other in others:
            for field in _MERGED:
                if getattr(first, field) is None or getattr(first, field) is False:
                    setattr(first, field, getattr(other, field))
        names = [it.host for it in (first, *others) if it.host and not is_address(it.host)] if others else []
        first.host = names[0] if names else first.host or first.alias
        merged.update(dict.fromkeys([first, *others], first))
    return merged


def _unambiguous(
    hints: list[Rank], key: Callable[[Rank], Hashable], sets: Sets[Rank, int]
) -> Iterator[tuple[Rank, Hashable]]:
    """Pids and local ranks repeat across hosts, so such a key joins hints only if none of them disagree."""
    sharing = defaultdict(list)
    for hint in hints:
        if value := key(hint):
            sharing[value].append(hint)
    for value, found in sharing.items():
        roots = {sets.root(hint) for hint in found}
        if len(roots) > 1:
            columns = [
                *zip(*map(sets.values, roots), strict=True),
                [it.host for it in found if it.host and not is_address(it.host)],
            ]
            if all(len(set(column) - {None}) <= 1 for column in columns):
                yield from ((hint, value) for hint in found)
