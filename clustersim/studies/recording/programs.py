"""Runs a recording on the engine.

An engine's rank has one stream that computes, and a trace may have many, and a host that waits for any of
them. So each lane of a worker becomes a rank of its own on the worker's GPU, and a dependency between lanes
an empty send. The main lane also holds the SMs of the others' transfers, so that its kernels contend as in
any program.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from typing import NamedTuple

import numpy as np

from clustersim.engine.record import TICKS_PER_SECOND, DeadlockError
from clustersim.formats import load_topology
from clustersim.formats.profiles import Rows
from clustersim.hardware.placement import place
from clustersim.ops.collectives import Collective, Communicator, CommunicatorName
from clustersim.ops.kernels import Opaque
from clustersim.ops.steps import Programs, RankProgram, Start, Step, Steps, Sync, Task, blocking
from clustersim.result.timeline import Timeline
from clustersim.simulation.run import Options, collector_paused, run_programs
from clustersim.simulation.simulate import DEFAULT_TOPOLOGY
from clustersim.spec import limits
from clustersim.spec.errors import InputError
from clustersim.spec.faults import Faults
from clustersim.spec.topology import Topology
from clustersim.studies.recording.from_profiles import MOST_HELD
from clustersim.studies.recording.recording import HOST, MAIN, NONE, Recording, Transfer, numbered

_BITS = 14  # that durations keep, so that kernels share tasks. None moves by more than 0.003%
_FAITHFUL = 0.03
_AWAIT, _HOLD, _MEET, _RUN, _RELEASE, _SIGNAL = range(6)  # the order of an operation's tasks
_FIRST = -1  # a place before every operation


class Rerun(NamedTuple):
    """Times for each row of the recording."""

    launched: Rows  # when all that it follows had ended
    starts: Rows  # for a transfer, when its last member had come
    ends: Rows
    step_time_s: float
    timeline: Timeline  # of lanes, and so good only for what it says of links


def can_price(transfer: Transfer) -> bool:
    most = limits.ALL_TO_ALL_RANKS if transfer.kind == "all_to_all" else limits.GPUS
    return bool(transfer.kind and transfer.bytes and 1 < len(transfer.ranks) <= most)


@collector_paused()
def rerun(
    recording: Recording, seconds: Rows, topology: Topology | None = None, size_scale: float = 1.0
) -> Rerun:
    """With each operation at this cost, or on a topology, with every transfer of known size priced there."""
    cluster = topology or load_topology(DEFAULT_TOPOLOGY)
    library = cluster.collectives.model_copy(update={"max_sms": MOST_HELD * cluster.device.sms})
    if topology:
        gpus = place(topology, np.arange(recording.world_size), 0)
    else:  # no link is used, so any GPUs will do
        gpus = np.zeros(recording.world_size, np.int64)
    lowering = _Lowering(recording, seconds, cluster.device.sms, size_scale if topology else None)
    programs, ranks, places = lowering.programs()
    try:
        timeline = run_programs(
            programs,
            cluster.model_copy(update={"collectives": library}),
            gpus[ranks],
            Faults(),
            Options(fold=False, host=False),
        )
    except DeadlockError:
        problem = (
            "its ranks' transfers cannot be put in one order; are these traces of one job, and of the "
            "same steps?"
        )
        raise InputError("", problem, recording.name) from None
    ticks = (np.array([0, *record.task_ends], float) for record in timeline.internals.outcome.records)
    times = np.concatenate(list(ticks)) / TICKS_PER_SECOND
    launched, ends = times[places + np.array([0, 1])].T
    transfer, began = recording.ops["transfer"], np.zeros(len(recording.transfers) + 1)
    np.maximum.at(began, transfer, launched)
    starts = np.where(transfer == NONE, launched, began[transfer])
    gaps = recording.gap_s * (recording.ops["lane"] != HOST)
    return Rerun(
        launched + gaps, np.minimum(starts + gaps, ends), ends, recording.step_time_s(ends), timeline
    )


def poor_replay(recording: Recording, replayed_s: float) -> Iterator[str]:
    if abs(error := replayed_s / recording.measured_step_time_s - 1) > _FAITHFUL:
        yield (
            f"unchanged, the replay is {error:+.1%} off the measured step, so the traces hide some "
            "work or some waiting; other figures may be as far off"
        )


class _Lowering:
    def __init__(self, recording: Recording, seconds: Rows, sms: int, size_scale: float | None) -> None:
        """Without `size_scale`, no transfer is priced."""
        self.recording, self.ops, self.size_scale = recording, recording.ops, size_scale
        self.lanes = int(self.ops["lane"].max()) + 1
        self.rank_of_op = self.ops["worker"].astype(np.int64) * self.lanes + self.ops["lane"]
        # The job's rank that each of the engine's belongs to. Untraced members of groups are added later.
        self.ranks = [worker.rank for worker in recording.workers for _ in range(self.lanes)]
        self.communicators: dict[CommunicatorName, Communicator] = {}
        self._tasks: dict[Steps, int] = {}
        self._placed: list[Rows] = []  # a rank, a row, the order within that row, and a task

        is_priced = self._meet()
        self._run(np.where(is_priced, 0, seconds) + recording.gap_s * (self.ops["lane"] != HOST))
        self._signal()
        self._hold(sms)

    def programs(self) -> tuple[Programs, Rows, Rows]:
        """With the job's rank for each; and for each row, where its first and last tasks are in a list of all
        ranks' tasks, which has one more place before each rank's."""
        everyone = np.arange(len(self.ranks))
        self._add(everyone, len(self.ops), _RUN, self._task(Sync(device=True)))
        rank, row, order, task = np.concatenate(self._placed, axis=1)
        ordered = np.lexsort((order, row, rank))
        tasks = np.fromiter((Task("", steps) for steps in self._tasks), object, len(self._tasks))[
            task[ordered]
        ]
        listed = np.split(tasks, np.searchsorted(rank[ordered], everyone[1:]))
        programs = [RankProgram(tuple(own), self.communicators) for own in listed]

        row, order, place = row[ordered], order[ordered], np.arange(len(ordered)) + rank[ordered]
        places, is_op = np.zeros((len(self.ops), 2), np.int64), (row >= 0) & (row < len(self.ops))
        runs, meets = (is_op & (order == each) for each in (_RUN, _MEET))
        places[row[runs]] = place[runs, np.newaxis]
        places[row[meets], 0] = place[meets]
        return Programs(programs, everyone), np.array(self.ranks), places

    def _task(self, *steps: Step) -> int:
        return self._tasks.setdefault(steps, len(self._tasks))

    def _add(self, ranks: Rows, rows: Rows | int, order: int, tasks: Rows | int) -> None:
        self._placed.append(np.array(np.broadcast_arrays(ranks, rows, order, tasks), np.int64))

    def _communicator(self, key: Hashable, groups: Callable[[], Rows]) -> Collective:
        """An empty transfer on it, with a stream of its own."""
        if (name := (label := str(key), ())) not in self.communicators:
            self.communicators[name] = Communicator("traced", groups())
        return Collective("", "send_recv", label, 0, stream=label, seconds=0.0)

    def _between(self, first: int, second: int, purpose: str = "") -> Collective:
        """Between two lanes of every worker."""
        firsts = np.arange(len(self.recording.workers)) * self.lanes
        return self._communicator((first, second, purpose), lambda: firsts[:, np.newaxis] + [first, second])

    def _run(self, seconds: Rows) -> None:
        fraction, exponent = np.frexp(seconds)
        rounded = np.ldexp(np.round(fraction * 2**_BITS), exponent - _BITS)
        needs = self.ops["sms"] * (self.ops["lane"] == MAIN)
        kinds = numbered(rounded, needs)
        first = np.unique(kinds, return_index=True)[1]
        kernels = zip(rounded[first].tolist(), needs[first].tolist(), strict=True)
        tasks = np.array([self._task(Opaque("", length, sms, 0.0)) for length, sms in kernels])
        self._add(self.rank_of_op, np.arange(len(self.ops)), _RUN, tasks[kinds])

    def _meet(self) -> Rows:
        """Members wait for one another, and then each takes its own time. Gives the rows that are priced."""
        rows = np.flatnonzero(self.ops["transfer"] != NONE)
        members: dict[int, list[int]] = defaultdict(list)
        for number, rank in zip(
            self.ops["transfer"][rows].tolist(), self.rank_of_op[rows].tolist(), strict=True
        ):
            members[number].append(rank)
        tasks, is_priced = (
            np.full(len(self.recording.transfers), NONE),
            np.zeros(len(self.recording.transfers) + 1, bool),
        )
        known: dict[tuple[Transfer, tuple[int, ...]], int] = {}
        stand_ins: dict[str, list[int]] = defaultdict(list)
        for number, ranks in members.items():
            transfer = self.recording.transfers[number]
            is_priced[number] = self.size_scale is not None and can_price(transfer)
            if is_priced[number]:
                collective = self._priced(transfer, tuple(ranks))
                tasks[number] = self._task(*blocking(collective))
                stand_ins[collective.group].append(self._task(Start(collective)))
            elif len(ranks) > 1:
                if (key := (transfer._replace(bytes=0, shares=None), tuple(ranks))) not in known:
                    known[key] = self._task(*blocking(self._communicator(key[1], lambda: np.array([ranks]))))  # noqa: B023
                tasks[number] = known[key]
        # An untraced member is always ready.
        for label, starts in stand_ins.items():
            group = self.communicators[label, ()].groups[0]
            absent = group[group >= len(self.recording.workers) * self.lanes]
            self._add(absent.repeat(len(starts)), _FIRST, _MEET, np.tile(starts, len(absent)))
        rows = rows[tasks[self.ops["transfer"][rows]] != NONE]
        self._add(self.rank_of_op[rows], rows, _MEET, tasks[self.ops["transfer"][rows]])
        return np.asarray(is_priced[self.ops["transfer"]])

    def _priced(self, transfer: Transfer, traced: tuple[int, ...]) -> Collective:
        def group() -> Rows:
            lanes = {self.ranks[lane]: lane for lane in traced}
            absent = [rank for rank in transfer.ranks if rank not in lanes]
            lanes |= {rank: number for number, rank in enumerate(absent, len(self.ranks))}
            self.ranks += absent
            return np.array([[lanes[rank] for rank in transfer.ranks]])

        return self._communicator((hash(transfer.ranks), traced), group)._replace(
            kind=transfer.kind or "send_recv",
            bytes=transfer.bytes * (self.size_scale or 0),
            shares=transfer.shares,
            combine=transfer.combine,
            seconds=None,
        )

    def _signal(self) -> None:
        """The sends between two lanes are taken in order, so one that an earlier one implies is dropped."""
        before, after = self.recording.follows.T
        pair = self.rank_of_op[before] * self.lanes + self.ops["lane"][after]
        order = np.lexsort((-before, after, pair))
        before, after, reach = before[order], after[order], (pair * len(self.ops) + before)[order]
        is_new = reach > np.r_[-1, np.maximum.accumulate(reach)[:-1]]
        before, after = before[is_new], after[is_new]
        lanes = self.ops["lane"][before] * self.lanes + self.ops["lane"][after]
        for both in np.unique(lanes).tolist():
            signal, sent, awaited = (
                self._between(*divmod(both, self.lanes)),
                before[lanes == both],
                after[lanes == both],
            )
            self._add(self.rank_of_op[sent], sent, _SIGNAL, self._task(Start(signal)))
            self._add(self.rank_of_op[awaited], awaited, _AWAIT, self._task(*blocking(signal)))

    def _hold(self, sms: int) -> None:
        """A stream of the main lane waits for each transfer to be launched, and then holds SMs until it
        ends."""
        rows = np.flatnonzero((self.ops["lane"] != MAIN) & (self.ops["sms"] > 0))
        kinds = numbered(self.ops["lane"][rows], self.ops["sms"][rows])
        tasks = []
        for lane, share in self.ops[["lane", "sms"]][rows[np.unique(kinds, return_index=True)[1]]].tolist():
            launched = self._between(MAIN, lane, "SMs")
            ended = launched._replace(sms=share * sms)
            tasks.append(
                [
                    self._task(*own)
                    for own in ([Start(launched)], [Start(ended)], [Start(launched), Start(ended)])
                ]
            )
        if tasks:
            launches, ends, both = np.array(tasks)[kinds].T
            self._add(self.rank_of_op[rows], rows, _HOLD, launches)
            self._add(self.rank_of_op[rows], rows, _RELEASE, ends)
            self._add(self.rank_of_op[rows] - self.ops["lane"][rows], _FIRST, _HOLD, both)
