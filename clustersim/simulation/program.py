"""`Program` and `run_program`: any work and transfers, written call by call."""

import operator
import reprlib
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import NamedTuple

import numpy as np

from clustersim.engine.inputs import Progress
from clustersim.engine.run import Engine
from clustersim.formats import load_topology
from clustersim.hardware.network import Indices, Network
from clustersim.hardware.placement import place
from clustersim.ops.collectives import Collective, Communicator, CommunicatorName, Kind
from clustersim.ops.kernels import Opaque
from clustersim.ops.steps import Programs, RankProgram, Start, Sync, Task, Wait
from clustersim.result.timeline import Timeline
from clustersim.simulation.run import Options, collector_paused, run_programs
from clustersim.simulation.simulate import DEFAULT_TOPOLOGY
from clustersim.spec import limits
from clustersim.spec.errors import InputError, check_seed, did_you_mean, require
from clustersim.spec.faults import Faults
from clustersim.spec.limits import require_memory
from clustersim.spec.topology import Topology

_COLLECTIVES: dict[str, Kind] = {
    kind: kind for kind in ("all_reduce", "all_gather", "reduce_scatter", "broadcast", "all_to_all")
}
_USUAL_MEMORY_SHARE = 0.25  # assumed: a kernel that is bound by compute, as a large GEMM is
_BYTES_PER_CALL = 32  # of this process: its number, its task, its code and its end
_FINISH = Task("finish", (Sync(device=True),))


class _Transfer(NamedTuple):
    """A collective or a send, before its group has been given a communicator."""

    kind: Kind
    group: int
    bytes: float
    name: str
    stream: str


class _Wait(NamedTuple):
    transfers: tuple[_Transfer, ...]  # of one stream, oldest first


class _Stream(NamedTuple):
    started: list[_Transfer]
    awaited: Indices  # how many of those each member has waited for


@dataclass(eq=False)
class Handle:
    """A transfer that has been started. `Program.wait` takes it."""

    _program: "Program" = field(repr=False)
    _transfer: _Transfer
    _stream: _Stream = field(repr=False)
    _number: int  # on its stream, from 1
    _waited: set[int] | None = field(default_factory=set, repr=False)  # ranks; None once all have


class Program:
    """What each of `ranks` GPUs does. Every call appends to the programs of the ranks that it names.

    A rank or several may be named. Times are in seconds, and sizes in bytes.
    """

    def __init__(self, ranks: int, name: str = "program") -> None:
        is_whole = isinstance(ranks, int | np.integer) and not isinstance(ranks, bool)
        require(
            is_whole and 1 <= ranks <= limits.GPUS,
            "Program",
            f"ranks must be from 1 to {limits.GPUS}, not {ranks!r}",
        )
        self.ranks, self.name = int(ranks), str(name)
        self._groups: list[tuple[int, ...]] = []
        self._numbers: dict[object, int] = {}  # of groups, by their ranks or by a range of them
        self._calls: list[tuple[int, Opaque | _Transfer | _Wait]] = []  # each with its group
        self._streams: dict[tuple[int, bool, str], _Stream] = {}  # by group, whether it sends, and name

    def compute(
        self,
        ranks: int | Iterable[int],
        seconds: float,
        name: str = "compute",
        *,
        sms: float = 1.0,
        memory: float = _USUAL_MEMORY_SHARE,
    ) -> None:
        """A kernel that takes `seconds` when alone on a healthy GPU, and then uses these shares of its SMs
        and of its memory bandwidth. Transfers beside it take some of both."""
        kernel = Opaque(
            str(name),
            _number("compute", "seconds", seconds, limits.KERNEL_SECONDS),
            _number("compute", "sms", sms, 1),
            _number("compute", "memory", memory, 1),
        )
        self._calls.append((self._group("compute", ranks), kernel))

    def collective(
        self, kind: str, ranks: Iterable[int], bytes: float, name: str | None = None, *, stream: str = ""
    ) -> Handle:
        """Start a collective behind the compute appended so far. `bytes` means what size means in nccl-tests.

        Those of the same ranks and `stream` run one after another, as on one NCCL communicator.
        """
        if not (isinstance(kind, str) and kind in _COLLECTIVES):
            raise InputError(
                "collective", f"{kind!r} is no collective; {did_you_mean(str(kind), _COLLECTIVES)}"
            )
        group = self._group("collective", ranks)
        size, most = (
            len(self._groups[group]),
            limits.ALL_TO_ALL_RANKS if kind == "all_to_all" else limits.GPUS,
        )
        require(size <= most, "collective", f"{kind} takes at most {most:,} ranks, not {size:,}")
        return self._start("collective", _COLLECTIVES[kind], group, bytes, name or kind, stream)

    def send(self, source: int, target: int, bytes: float, name: str = "send") -> Handle:
        """Start a send and its receive. Data moves once both ranks have come to them."""
        return self._start(
            "send", "send_recv", self._group("send", (source, target), ordered=True), bytes, name, ""
        )

    def wait(self, handle: Handle, ranks: int | Iterable[int] | None = None) -> None:
        """Hold the compute of the transfer's ranks, or only of `ranks`, until the transfer is done."""
        if not isinstance(handle, Handle):
            raise InputError("wait", f"takes what collective or send returned, not {reprlib.repr(handle)}")
        transfer = handle._transfer
        require(handle._program is self, "wait", f"{transfer.name!r} was started by another program")
        members = self._groups[transfer.group]
        group = transfer.group if ranks is None else self._group("wait", ranks)
        waiting = self._groups[group]
        if ranks is not None and (outside := set(waiting).difference(members)):
            raise InputError("wait", f"rank {min(outside)} takes no part in {transfer.name!r}")
        if (
            twice := waiting
            if handle._waited is None
            else handle._waited and handle._waited.intersection(waiting)
        ):
            raise InputError("wait", f"rank {min(twice)} has already waited for {transfer.name!r}")
        handle._waited = None if len(waiting) == len(members) else {*(handle._waited or ()), *waiting}

        # A stream runs in order, so to wait for one start is to wait for those before it.
        started, awaited = handle._stream
        places = slice(None) if group == transfer.group else np.isin(members, waiting)
        before = awaited[places].copy()
        awaited[places] = np.maximum(before, handle._number)
        if (before == before[0]).all():
            alike = [(group, int(before[0]))]
        else:
            among = np.array(members)[places]
            alike = [
                (self._group("wait", among[before == n].tolist()), n) for n in np.unique(before).tolist()
            ]
        self._calls += [
            (who, _Wait(tuple(started[n : handle._number]))) for who, n in alike if n < handle._number
        ]

    def _start(self, call: str, kind: Kind, group: int, size: float, name: str, stream: str) -> Handle:
        transfer = _Transfer(
            kind, group, _number(call, "bytes", size, limits.TRANSFER_BYTES), str(name), str(stream)
        )
        self._calls.append((group, transfer))
        if (key := (group, kind == "send_recv", transfer.stream)) not in self._streams:
            self._streams[key] = _Stream([], np.zeros(len(self._groups[group]), np.int64))
        self._streams[key].started.append(transfer)
        return Handle(self, transfer, self._streams[key], len(self._streams[key].started))

    def _group(self, call: str, ranks: int | Iterable[int], ordered: bool = False) -> int:
        if isinstance(ranks, range):
            if ranks in self._numbers:
                return self._numbers[ranks]
            require(not ranks[self.ranks :], call, f"{ranks} has more than the program's {self.ranks} ranks")
        try:
            given = tuple(ranks) if isinstance(ranks, Iterable) else (ranks,)
            if len(given) > 2 and not ordered and given in self._numbers:
                return self._numbers[given]
            if bool in map(type, given):
                raise TypeError
            members = tuple((list if ordered else sorted)(map(operator.index, given)))
        except TypeError:
            raise InputError(call, f"ranks are whole numbers, which {reprlib.repr(ranks)} is not") from None
        if members not in self._numbers:
            require(members, call, "names no rank")
            for rank in min(members), max(members):
                require(0 <= rank < self.ranks, call, f"there is no rank {rank}; use 0 to {self.ranks - 1}")
            require(len(set(members)) == len(members), call, f"names a rank twice in {reprlib.repr(given)}")
            self._numbers[members] = len(self._groups)
            self._groups.append(members)
        if isinstance(ranks, range):
            self._numbers[ranks] = self._numbers[members]
        return self._numbers[members]


def _number(call: str, name: str, value: object, most: float) -> float:
    if isinstance(value, bool) or not isinstance(value, float | int | Real) or not 0 <= value <= most:  # type: ignore[operator]
        raise InputError(call, f"{name} must be a number from 0 to {most:g}, not {reprlib.repr(value)}")
    return float(value)


@collector_paused()
def run_program(
    program: Program,
    topology: Topology | None = None,
    faults: Faults | None = None,
    *,
    host: bool = False,
    seed: int = 0,
    fold: bool = True,
    engine: Engine = "auto",
    progress: Progress | None = None,
) -> Timeline:
    """Run a program on a cluster, with its ranks placed as the topology says.

    With `host`, launching each kernel and transfer costs what the topology's host takes for that. The other
    arguments are those of `simulate`.
    """
    topology = topology or load_topology(DEFAULT_TOPOLOGY)
    for given, kind in ((program, Program), (topology, Topology), (faults or Faults(), Faults)):
        require(isinstance(given, kind), "run_program", f"takes a {kind.__name__}, not {reprlib.repr(given)}")
    require(program._calls, "run_program", "the program is empty; add compute, a collective or a send")
    check_seed(seed)
    gpu_of_rank = place(topology, np.arange(program.ranks), seed)
    programs = _lower(program, Network(topology, int(gpu_of_rank.max()) + 1, seed), gpu_of_rank)
    timeline = run_programs(
        programs, topology, gpu_of_rank, faults or Faults(), Options(seed, fold, host, progress, engine)
    )
    unordered = ["placement.order has no effect: a program has no parallel axes"] * bool(
        topology.placement.order
    )
    shares = {call.memory for _, call in program._calls if isinstance(call, Opaque)}
    usual = [
        f"kernels: by default one uses all SMs and {_USUAL_MEMORY_SHARE:.0%} of memory bandwidth (assumed)"
    ]
    assumptions = (*usual * (_USUAL_MEMORY_SHARE in shares), *timeline.assumptions)
    return replace(
        timeline,
        assumptions=assumptions,
        name=program.name,
        warnings=(*topology.warnings, *unordered, *timeline.warnings),
    )


def _lower(program: Program, network: Network, gpu_of_rank: Indices) -> Programs:
    """Ranks that make the same calls, each within its own groups, get the very same program, and can fold."""
    groups = program._groups
    names, communicators = _communicators(program, network, gpu_of_rank)

    def collective(transfer: _Transfer) -> Collective:
        kind, group, size, name, stream = transfer
        label, peers = names[group, kind == "send_recv"]
        stream = " ".join(filter(None, [label, *map(str, peers), stream]))
        return Collective(
            name,
            kind,
            label,
            size,
            peers,
            stream=stream,
            axis=kind,
            joins_stages=kind == "send_recv",
            seconds=None if len(groups[group]) > 1 else 0.0,
        )

    def task(call: Opaque | _Transfer | _Wait) -> Task:
        if isinstance(call, Opaque):
            return Task(call.name, (call,), call.name)
        if isinstance(call, _Transfer):
            return Task(f"start {call.name}", (Start(collective(call)),))
        return Task(f"wait for {call.transfers[-1].name}", (Wait(tuple(map(collective, call.transfers))),))

    tasks: dict[Task, int] = {}
    number_of = {
        call: tasks.setdefault(task(call), len(tasks)) for call in dict.fromkeys(c for _, c in program._calls)
    }
    task_of_call = np.array([number_of[call] for _, call in program._calls])
    table = np.fromiter(tasks, object, len(tasks))

    calls_of: dict[int, list[int]] = defaultdict(list)
    for position, (group, _) in enumerate(program._calls):
        calls_of[group].append(position)
    positions = {group: np.array(calls) for group, calls in calls_of.items()}
    groups_of: list[list[int]] = [[] for _ in range(program.ranks)]
    for group in positions:
        for rank in groups[group]:
            groups_of[rank].append(group)

    distinct: dict[bytes, int] = {}
    of_groups: dict[tuple[int, ...], int] = {}
    unlike = dict.fromkeys(map(tuple, groups_of))
    calls = sum(len(positions[group]) for own in unlike for group in own)
    require_memory(
        _BYTES_PER_CALL * calls, f"{calls:,} calls of unlike ranks", "make fewer, or more ranks alike"
    )
    for own in unlike:
        made = np.sort(
            np.concatenate([np.zeros(0, int), *(positions[group] for group in own)]), kind="stable"
        )
        of_groups[own] = distinct.setdefault(task_of_call[made].tobytes(), len(distinct))
    listed = [(*table[np.frombuffer(numbers, task_of_call.dtype)], _FINISH) for numbers in distinct]
    of_rank = np.array([of_groups[tuple(own)] for own in groups_of])
    return Programs([RankProgram(each, communicators) for each in listed], of_rank)


def _communicators(
    program: Program, network: Network, gpu_of_rank: Indices
) -> tuple[dict[tuple[int, bool], CommunicatorName], dict[CommunicatorName, Communicator]]:
    """Packs like groups that are disjoint into one communicator, first fit. Sends have their own."""
    used = list(dict.fromkeys(key[:2] for key in program._streams))
    ends = [(members[0], members[-1]) for group, _ in used for members in [program._groups[group]]]
    latencies = network.latencies(*gpu_of_rank[np.array(ends).T]).tolist() if used else []
    taken: dict[object, dict[int, int]] = defaultdict(lambda: defaultdict(int))  # by rank, a bit for each
    numbers: dict[object, int] = {}
    names: dict[tuple[int, bool], CommunicatorName] = {}
    rows: dict[CommunicatorName, list[tuple[int, ...]]] = defaultdict(list)
    for (group, sends), latency in zip(used, latencies, strict=True):
        members = program._groups[group]
        alike, busy = (sends, len(members), round(latency, 12)), 0
        for rank in members:
            busy |= taken[alike][rank]
        first_free = ~busy & (busy + 1)
        for rank in members:
            taken[alike][rank] |= first_free
        number = numbers.setdefault((alike, first_free), len(numbers))
        names[group, sends] = "sends" if sends else f"{len(members)} ranks #{number}", (number,) * sends
        rows[names[group, sends]].append(members)
    return names, {name: Communicator(name[0], np.array(groups)) for name, groups in rows.items()}
