"""Lays priced programs out as the arrays of state.py. Ranks that share a program share its code."""

from collections.abc import Collection, Sequence
from itertools import accumulate, chain
from typing import Any, NamedTuple, TypeVar

import numpy as np

from clustersim.engine.compiled_loop import state
from clustersim.engine.compiled_loop.state import NONE, OPERAND_SHIFT, Machine, Rows, Sharing
from clustersim.engine.inputs import Change, Processor, Rank, Transfer
from clustersim.engine.record import TICKS_PER_SECOND
from clustersim.ops.collectives import Collective
from clustersim.ops.hashing import mix
from clustersim.ops.kernels import Kernel, Opaque
from clustersim.ops.steps import Allocate, Block, RankProgram, Start, Steps, Sync, Wait
from clustersim.spec.limits import require_memory

_Op = TypeVar("_Op")

_SPANS_PER_KERNEL, _SPANS_PER_LAUNCH = 2, 5  # at most: the host's delay too, and a rendezvous and two waits
_BYTES_PER_LOAD = 120  # while they are sorted
_ISLANDS_FROM = 384  # GPUs. The state of fewer stays in the processor's cache anyway
_RARE = 0.05  # of a GPU's launches
_FIRST_POOL = 2**12


class Executable(NamedTuple):
    """One program's code, whose operands count from its own kernels and collectives."""

    code: Rows
    tasks: Rows
    kernels: Rows  # by their numbers in `Assembler`
    kernel_counts: Rows
    collectives: list[Collective]
    operands: dict[Collective, int]  # their places in that list
    collective_counts: Rows

    @property
    def most_spans(self) -> int:
        return int(
            _SPANS_PER_KERNEL * self.kernel_counts.sum() + _SPANS_PER_LAUNCH * self.collective_counts.sum()
        )


class Assembler:
    """Shared steps and blocks are read once, however many programs have them."""

    def __init__(self) -> None:
        self.kernels: dict[Kernel | Opaque, int] = {}
        self._collectives: dict[Collective, int] = {}
        self._listed: list[Collective] = []
        self._routines: list[Rows] = []
        self._calls: list[list[int]] = []  # the routines that each one calls
        self._numbers: dict[int, int] = {}  # by the id of steps or of a block

    def assemble(self, program: RankProgram, origin: int) -> Executable:
        """`origin` is where its code will begin."""
        known = self._numbers.get
        called = [
            known(id(steps)) or self._routine(steps, steps, state.END_TASK) for _, steps, _ in program.tasks
        ]
        outer = dict.fromkeys(called)
        used = np.array(sorted({*outer, *chain.from_iterable(self._calls[each - 1] for each in outer)}))
        routines = [self._routines[each - 1] for each in used.tolist()]
        lengths = np.fromiter(map(len, routines), int, len(routines))
        starts, code = origin + np.cumsum(lengths) - lengths, np.concatenate(routines)
        kinds, operands = code & (1 << OPERAND_SHIFT) - 1, code >> OPERAND_SHIFT

        tasks, calls = np.searchsorted(used, called), np.flatnonzero(kinds == state.CALL)
        callees, repeats = np.searchsorted(used, operands[calls]), np.bincount(tasks, minlength=len(used))
        repeats = repeats + np.bincount(callees, repeats.repeat(lengths)[calls], len(used))
        counts, operands[calls] = repeats.repeat(lengths), starts[callees]

        is_kernel, is_launch = kinds == state.KERNEL, kinds == state.LAUNCH
        kernels, operands[is_kernel] = np.unique(operands[is_kernel], return_inverse=True)
        is_collective = (kinds >= state.LAUNCH) & (kinds <= state.WAIT)
        collectives, operands[is_collective] = np.unique(operands[is_collective], return_inverse=True)
        listed = [self._listed[each] for each in collectives.tolist()]
        return Executable(
            (operands << OPERAND_SHIFT | kinds).astype(np.int32),
            starts[tasks].astype(np.int32),
            kernels,
            np.bincount(operands[is_kernel], counts[is_kernel]).astype(np.int64),
            listed,
            {collective: operand for operand, collective in enumerate(listed)},
            np.bincount(operands[is_launch], counts[is_launch], len(collectives)).astype(np.int64),
        )

    def _routine(self, owner: object, steps: Steps, ending: int) -> int:
        """Its number, from 1."""
        code: list[int] = []
        calls, kernels = [], self.kernels
        for step in steps:
            if isinstance(step, Allocate):
                continue
            if isinstance(step, tuple):
                code.append(kernels.setdefault(step, len(kernels)) << OPERAND_SHIFT | state.KERNEL)
            elif isinstance(step, Start):
                code.append(self._collective(step.collective) | state.LAUNCH)
            elif isinstance(step, Wait):
                code += [self._collective(each) | state.AWAIT for each in step.collectives]
                code[-1] += state.WAIT - state.AWAIT
            elif isinstance(step, Block):
                calls.append(self._numbers.get(id(step)) or self._routine(step, step.steps, state.RETURN))
                code.append(calls[-1] << OPERAND_SHIFT | state.CALL)
            elif isinstance(step, Sync):
                code += [state.DRAIN] * step.device + [state.SYNC]
        self._routines.append(np.array([*code, ending]))
        self._calls.append(calls)
        self._numbers[id(owner)] = len(self._routines)
        return len(self._routines)

    def _collective(self, collective: Collective) -> int:
        if (number := self._collectives.setdefault(collective, len(self._listed))) == len(self._listed):
            self._listed.append(collective)
        return number << OPERAND_SHIFT


class Lowered:
    """All that stays the same however often the programs are run."""

    def __init__(self, ranks: Sequence[Rank], changes: Sequence[Change], tick: int) -> None:
        """`tick` is the length of this loop's ticks, in those of the results."""
        self.ranks, self.tick = ranks, tick
        assembler, origin, built = Assembler(), 0, dict[RankProgram, Executable]()
        for program in dict.fromkeys(rank.program for rank in ranks):
            built[program] = assembler.assemble(program, origin)
            origin += len(built[program].code)
        self.kernels, self.executables = list(assembler.kernels), [built[rank.program] for rank in ranks]
        self._code = np.concatenate([each.code for each in built.values()])
        self._tasks = np.concatenate([each.tasks for each in built.values()])
        self._horizons = np.minimum(
            [*self._ticks([each.seconds for each in changes]), state.LATEST], state.LATEST
        )
        self._pauses = self._ticks([pause for rank in ranks for pause in rank.pauses]).reshape(-1, 2)
        intervals = [ranks, *(change.ranks for change in changes)]
        self._speeds = np.array([[rank.speed for rank in each] for each in intervals], float)
        self._lay_out_gpus(built)
        self._lay_out_transfers(intervals)
        self._lay_out_islands()
        costs = (self._kernels["ticks"], self._kernels["host_after"], self._pauses)
        self.overflows = any(each.max(initial=0) >= state.LATEST // 4 for each in costs)

    def machine(
        self, watched: Collection[tuple[int, Collective]], traced: Collection[int], follows_path: bool
    ) -> Machine:
        """Ready to run, and to keep the times of `watched` transfers and the spans of `traced` GPUs."""
        gpus, rendezvous, count = self.gpus.copy(), self._rendezvous.copy(), len(self.gpus)
        room = np.array(
            [each.most_spans if index in traced else 0 for index, each in enumerate(self.executables)]
        )
        gpus["span"] = np.where(room > 0, np.cumsum(room) - room, NONE)
        slots = [self.slot_of(index, collective) for index, collective in watched]
        times = np.zeros(len(rendezvous), np.int64)
        times[self.slots["rendezvous"][slots]] = self.slot_counts[slots]
        rendezvous["watched"] = np.where(times > 0, np.cumsum(times) - times, NONE)
        tasks = int((gpus["last_task"] - gpus["task"]).sum())
        require_memory(
            8 * tasks + 16 * times.sum() + state.SPAN.itemsize * room.sum(),
            f"the times of {tasks:,} tasks on {count:,} unlike GPUs"
            + f", and all spans of {len(traced):,}," * bool(traced),
        )

        activities = _rows(count + len(rendezvous), state.ACTIVITY, limit=1)
        activities["first_load"][:count], activities["island"] = np.arange(count), self._island_of
        clock = _rows(
            1,
            state.CLOCK,
            horizon=self._horizons[0],
            ready=count,
            follows_path=follows_path,
            nodes=1,
            island=NONE,
        )
        clock["spare"], clock["free_handle"], clock["free_node"] = 2 * count + 8, NONE, NONE
        pool = _FIRST_POOL + 4 * count
        nodes = _rows(pool, state.PATH_NODE)
        nodes[0] = (0, NONE, count + 1, NONE, NONE)  # where every path begins

        def indices(length: int) -> Rows:
            return np.full(length, NONE, np.int32)

        sharing = Sharing(
            clock=clock,
            events=_rows(2 * len(activities), state.EVENT),
            places=indices(len(activities)),
            activities=activities,
            loads=self._loads.copy(),
            resources=_rows(self._resources, state.RESOURCE, first_user=NONE),
            changed=indices(len(activities)),
            solving=indices(len(activities)),
            overloaded=indices(self._resources),
            edges=np.zeros(len(self._loads), np.int32),
        )
        ready = indices(len(activities))
        ready[:count] = np.arange(count)[::-1]
        return Machine(
            sharing,
            self._code,
            self._tasks,
            self._kernels,
            self._launches,
            self._horizons,
            self._speeds,
            self._prices,
            self._pauses,
            self._members,
            self._inhabitants,
            gpus,
            self._islands.copy(),
            self.slots.copy(),
            _rows(self._streams, state.STREAM, first=NONE),
            rendezvous,
            ready,
            handles=_rows(pool, state.HANDLE),
            task_ends=np.zeros(tasks, np.int64),
            busy=np.zeros(sum(len(each.kernels) for each in self.executables), np.int64),
            buckets=indices(self.slots["buckets"].sum()),
            lates=_rows(pool, state.LATE),
            nodes=nodes,
            spans=_rows(room.sum(), state.SPAN),
            transfers=np.zeros((times.sum(), 2), np.int64),
        )

    def slot_of(self, index: int, collective: Collective) -> int:
        return int(self.gpus["slots"][index]) + self.executables[index].operands[collective]

    def _ticks(self, seconds: Any) -> Rows:
        ticks = np.rint(np.array(seconds, float) * (TICKS_PER_SECOND / self.tick))
        return np.asarray(np.minimum(ticks, state.LATEST), np.int64)

    def _lay_out_gpus(self, built: dict[RankProgram, Executable]) -> None:
        ranks, executables = self.ranks, self.executables
        kinds = list(dict.fromkeys((rank.program, rank.processor) for rank in ranks))
        costs = {
            processor: self._kernel_costs(processor)
            for _, processor in dict.fromkeys((0, p) for _, p in kinds)
        }
        kernels = [costs[processor][built[program].kernels] for program, processor in kinds]
        launches = [self._launch_costs(program, built[program], processor) for program, processor in kinds]
        self._kernels, self._launches = _joined(kernels), _joined(launches)
        numbers = {kind: number for number, kind in enumerate(kinds)}
        kind_of = [numbers[rank.program, rank.processor] for rank in ranks]
        first_task = dict(
            zip(built, accumulate((len(each.tasks) for each in built.values()), initial=0), strict=False)
        )

        gpus = self.gpus = _rows(
            len(ranks), state.GPU, speed=self._speeds[0], free_sms=1, holds=NONE, stage_holds=NONE
        )
        gpus["most_reserved"] = [rank.processor.most_reserved for rank in ranks]
        gpus["kernels"], gpus["launches"] = (
            _offsets(list(map(len, each)))[kind_of] for each in (kernels, launches)
        )
        gpus["task"], tasks = (
            [first_task[rank.program] for rank in ranks],
            [len(each.tasks) for each in executables],
        )
        gpus["last_task"], gpus["task_end"], gpus["next"] = (
            gpus["task"] + tasks,
            _offsets(tasks),
            self._tasks[gpus["task"]],
        )
        pauses = [len(rank.pauses) for rank in ranks]
        gpus["pause"], gpus["last_pause"] = _offsets(pauses), np.cumsum(pauses)
        gpus["busy"] = _offsets([len(each.kernels) for each in executables])
        slots = [len(each.collectives) for each in executables]
        streams = np.array([each["stream"].max(initial=NONE) + 1 for each in launches])[kind_of]
        gpus["slots"], gpus["streams"], self._streams = _offsets(slots), _offsets(streams), int(streams.sum())

        own = _joined([launches[kind] for kind in kind_of])
        self.slots = _rows(len(own), state.SLOT, gpu=np.arange(len(ranks)).repeat(slots))
        self.slots["stream"], self.slots["joins_stages"] = (
            own["stream"] + gpus["streams"].repeat(slots),
            own["joins_stages"],
        )
        self.slot_counts = np.concatenate([each.collective_counts for each in executables])

    def _kernel_costs(self, processor: Processor) -> Rows:
        rows = _rows(len(self.kernels), state.KERNEL_COST)
        costs = [
            (cost.seconds, *processor.issue(each), cost.sms, cost.memory)
            for each in self.kernels
            for cost in [processor.cost(each)]
        ]
        for name, column in zip(rows.dtype.names or (), np.array(costs).reshape(-1, 5).T, strict=True):
            rows[name] = column if name in ("sms", "memory") else self._ticks(column)
        return rows

    def _launch_costs(self, program: RankProgram, executable: Executable, processor: Processor) -> Rows:
        streams = {
            name: n for n, name in enumerate(dict.fromkeys(each.stream for each in program.collectives))
        }
        return _rows(
            len(executable.collectives),
            state.LAUNCH_COST,
            host_before=self._ticks([sum(processor.issue(each)) for each in executable.collectives]),
            stream=[streams[each.stream] for each in executable.collectives],
            joins_stages=[each.joins_stages for each in executable.collectives],
        )

    def _lay_out_transfers(self, intervals: Sequence[Sequence[Rank]]) -> None:
        def by_slot(ranks: Sequence[Rank]) -> list[Transfer]:
            pairs = zip(ranks, self.executables, strict=True)
            return [
                transfer
                for rank, each in pairs
                for transfer in map(rank.transfers.__getitem__, each.collectives)
            ]

        of_slot = by_slot(intervals[0])
        identities = np.fromiter(map(id, of_slot), np.int64, len(of_slot))
        # Numbered in order of their first slots, so that a GPU's lie together, and every run is the same.
        _, first, inverse = np.unique(identities, return_index=True, return_inverse=True)
        self.slots["rendezvous"], first = np.argsort(np.argsort(first))[inverse], np.sort(first)
        transfers = [
            [each[slot] for slot in first.tolist()] for each in (of_slot, *map(by_slot, intervals[1:]))
        ]
        self._members = np.argsort(self.slots["rendezvous"], kind="stable").astype(np.int32)
        present = np.bincount(self.slots["rendezvous"], minlength=len(first))
        self._rendezvous = _rows(
            len(first),
            state.RENDEZVOUS,
            sms=[each.sms for each in transfers[0]],
            size=[len(each.members) for each in transfers[0]],
            first_member=_offsets(present),
            last_member=np.cumsum(present),
        )
        buckets = np.clip(self.slot_counts, 1, present[self.slots["rendezvous"]])
        self.slots["first_bucket"], self.slots["buckets"] = _offsets(buckets), buckets
        self._lay_out_loads(list(chain(*transfers)), np.tile(present, len(intervals)), len(intervals))

    def _lay_out_loads(self, transfers: list[Transfer], present: Rows, intervals: int) -> None:
        """The first resources are the GPUs' memories, and the first loads those of their kernels."""
        gpus = len(self.ranks)
        patterns = {
            key: np.reshape(links, (-1, 2))
            for key, links in {id(t.links): t.links for t in transfers}.items()
        }
        links = [patterns[id(each.links)] for each in transfers]
        memory = np.array([each.memory for each in transfers], float)
        on_links, in_memory = np.fromiter(map(len, links), int, len(links)), present * (memory > 0)
        require_memory(
            _BYTES_PER_LOAD * (on_links + in_memory).sum(),
            f"the routes of {len(transfers):,} unlike transfers",
        )

        rows, owners = np.concatenate([np.zeros((0, 2)), *links]), np.arange(len(transfers))
        user, shares = (
            owners.repeat(on_links),
            rows[:, 1] * np.repeat([each.scale for each in transfers], on_links),
        )
        # Transfers of the same members on one stream are never under way together.
        first_members = self._members[self._rendezvous["first_member"]]
        groups: dict[tuple[int, ...], int] = {}
        queues = np.array([groups.setdefault(each.members, len(groups)) for each in transfers], np.int64)
        queues = queues * self._streams + np.tile(self.slots["stream"][first_members], intervals)
        kept, link = _contended(rows[:, 0].astype(np.int64), user, queues[user], shares)

        members = np.tile(self.slots["gpu"][self._members], intervals)[(memory > 0).repeat(present)]
        user = np.concatenate([user[kept], owners.repeat(in_memory)])
        order, counts = np.argsort(user, kind="stable"), np.bincount(user, minlength=len(transfers))
        loads = self._loads = _rows(gpus + len(user), state.LOAD)
        loads["resource"][:gpus] = loads["activity"][:gpus] = np.arange(gpus)
        loads["activity"][gpus:] = gpus + np.tile(np.arange(len(self._rendezvous)), intervals).repeat(counts)
        loads["resource"][gpus:] = np.concatenate([gpus + link, members])[order]
        loads["share"][gpus:] = np.concatenate([shares[kept], memory.repeat(in_memory)])[order]
        self._resources, starts = int(loads["resource"].max()) + 1, gpus + _offsets(counts)
        ticks = np.rint(np.array([each.seconds for each in transfers]) * (TICKS_PER_SECOND / self.tick))
        prices = _rows(len(transfers), state.PRICE, ticks=ticks, first_load=starts, last_load=starts + counts)
        self._prices = prices.reshape(intervals, len(self._rendezvous))

    def _lay_out_islands(self) -> None:
        """GPUs that only rare collectives join to the rest, as gradient reductions join a job's pipelines."""
        gpus, slots, transfers = len(self.ranks), self.slots, len(self._rendezvous)
        self._island_of = np.full(gpus + transfers, NONE)
        if gpus >= _ISLANDS_FROM:
            from scipy.sparse import coo_array, csgraph  # type: ignore[import-untyped]

            on_stream, on_gpu = (
                np.bincount(slots[key], self.slot_counts)[slots[key]] for key in ("stream", "gpu")
            )
            is_send = np.array(
                [each.kind == "send_recv" for own in self.executables for each in own.collectives], bool
            )
            is_local = np.ones(gpus + transfers, bool)
            is_local[gpus + slots["rendezvous"][(on_stream <= _RARE * on_gpu) & ~is_send]] = False

            # A graph of the activities and then the resources, of which the first are the GPUs' memories.
            members = gpus + slots["rendezvous"], slots["gpu"]
            loads = self._loads["activity"], len(is_local) + self._loads["resource"]
            activity, other = (np.concatenate(ends) for ends in zip(members, loads, strict=True))
            local, size = is_local[activity], len(is_local) + self._resources
            graph = coo_array((np.ones(local.sum(), bool), (activity[local], other[local])), (size, size))
            island = csgraph.connected_components(graph, directed=False)[1].astype(np.int64)
            # An island must know of every transfer that loads its links, by having a member in it.
            known, touched = (island[ends[1]] * size + ends[0] for ends in (members, loads))
            intruded = np.setdiff1d(touched[~is_local[loads[0]]], known) // size
            is_island = np.isin(island, np.setdiff1d(island[:gpus], intruded))[: len(is_local)]
            if len(np.unique(island[:gpus])) > 1:
                self._island_of[is_island] = np.unique(
                    island[: len(is_local)][is_island], return_inverse=True
                )[1]
            slots["crosses"] = ~is_local[gpus + slots["rendezvous"]] & (self._island_of[slots["gpu"]] != NONE)
        sizes = np.bincount(self._island_of[self._island_of != NONE])
        self._inhabitants = np.argsort(self._island_of, kind="stable")[len(self._island_of) - sizes.sum() :]
        self._islands = _rows(len(sizes), state.ISLAND, first=_offsets(sizes), last=np.cumsum(sizes))


def _contended(link: Rows, user: Rows, queue: Rows, share: Rows) -> tuple[Rows, Rows]:
    """Which loads are on links that could be overloaded, and those links, renumbered.

    Of links that all their users load alike, such as the two on either side of a NIC, one is enough.
    """
    links, queues = int(link.max(initial=0)) + 1, np.unique(queue, return_inverse=True)[1]
    pairs, pair = np.unique(queues * links + link, return_inverse=True)
    most = np.zeros(len(pairs))
    np.maximum.at(most, pair, share)
    signatures = np.zeros(links, np.uint64)
    np.add.at(signatures, link, mix(mix(user.astype(np.uint64)) ^ share.view(np.uint64)))
    is_needed = np.zeros(links, bool)
    is_needed[np.unique(signatures, return_index=True)[1]] = True
    is_needed &= np.bincount(pairs % links, most, links) > state.FULL
    return is_needed[link], (np.cumsum(is_needed) - 1)[link[is_needed[link]]]


def _rows(length: int, kind: np.dtype[np.void], **columns: Any) -> Rows:
    rows = np.zeros(length, kind)
    for name, values in columns.items():
        rows[name] = values
    return rows


def _joined(parts: list[Rows]) -> Rows:
    """As bytes, which is far quicker than having NumPy compare the parts' fields."""
    return np.concatenate([part.view(np.uint8) for part in parts]).view(parts[0].dtype)


def _offsets(lengths: Any) -> Rows:
    return np.asarray(np.cumsum(lengths) - lengths, np.int64)
