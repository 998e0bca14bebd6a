"""The same rules as the SimPy loop, compiled by Numba. Importing this imports Numba.

It keeps totals for every GPU. Spans would not fit in memory for all, so the programs are run again for those
GPUs whose spans are asked for.

Numba's type inference fails on `:=`, so the compiled functions do without it.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property
from typing import get_args

import numpy as np
from numpy.typing import NDArray

from clustersim.engine.compiled_loop import state
from clustersim.engine.compiled_loop.loading import load_loop
from clustersim.engine.compiled_loop.lowering import Lowered
from clustersim.engine.compiled_loop.state import NONE, Machine, Rows
from clustersim.engine.inputs import Change, Processor, Progress, Rank
from clustersim.engine.record import DeadlockError, Outcome, Record, Span, State, Totals
from clustersim.ops.collectives import Collective
from clustersim.ops.steps import Op, RankProgram, Task

_WORK_AT_ONCE = 4_000_000  # under a tenth of a second, after which Python sees to progress and to Ctrl-C
_LONGER_TICK = 100  # the 64-bit clock holds 4,600 s, past which a run starts again with longer ticks
_SPANS_KEPT_UNASKED = 4_000_000  # if all GPUs have no more than this, running again once serves for all
_STATES: tuple[State, ...] = get_args(State)


def run(
    ranks: Sequence[Rank],
    changes: Sequence[Change] = (),
    watched: Collection[tuple[int, Collective]] = (),
    follows_path: bool = False,
    progress: Progress | None = None,
) -> Outcome:
    """Raises DeadlockError if the programs cannot finish.

    The times of the `watched` transfers, and with `follows_path` the critical path, need no second run.
    """
    tick = 1
    while True:
        lowered = Lowered(ranks, changes, tick)
        if not lowered.overflows and (
            machine := _finish(lowered.machine(watched, (), follows_path), progress)
        ):
            break
        tick *= _LONGER_TICK
    finished = _Finished(lowered, machine)
    finished.require_no_deadlock()
    records = [_Record(finished, index) for index in range(len(ranks))]
    return Outcome("compiled", records, finished.critical_path, finished.wanted.update)


def compile_for_cache() -> None:
    idle = Rank(0, RankProgram((Task("idle", ()),), {}), Processor(lambda _: NotImplemented), {})
    load_loop(Lowered([idle], (), 1).machine((), (), False), in_child=True)


def _finish(machine: Machine, progress: Progress | None = None) -> Machine | None:
    """None if its clock overflowed."""
    advance, clock = load_loop(machine), machine.sharing.clock[0]
    while clock["status"] != state.FINISHED:
        advance(machine, _WORK_AT_ONCE)
        if clock["status"] == state.TOO_LATE:
            return None
        if clock["status"] == state.NEEDS_ROOM:
            for name in "handles", "lates", "nodes":
                if clock[name] + clock["spare"] > len(rows := getattr(machine, name)):
                    larger = np.zeros(2 * len(rows), rows.dtype)
                    larger[: len(rows)] = rows
                    machine = machine._replace(**{name: larger})  # type: ignore[arg-type]
            clock["status"] = state.RUNNING
        if progress:
            progress(int(clock["tasks_done"]), len(machine.task_ends))
    return machine


class _Finished:
    def __init__(self, lowered: Lowered, machine: Machine) -> None:
        self.lowered, self.machine = lowered, machine
        self.wanted: set[int] = set()  # the GPUs whose spans will be asked for
        self._spans: dict[int, Rows] = {}

    def spans_of(self, index: int) -> Rows:
        if index not in self._spans:
            executables = self.lowered.executables
            is_small = sum(each.most_spans for each in executables) <= _SPANS_KEPT_UNASKED
            traced = set(range(len(executables)) if is_small else {index, *self.wanted}) - self._spans.keys()
            machine = self.lowered.machine((), traced, False)
            starts = machine.gpus["span"].copy()
            machine = _finish(machine) or machine
            self._spans |= {each: machine.spans[starts[each] : machine.gpus["span"][each]] for each in traced}
        return self._spans[index]

    def critical_path(self) -> dict[tuple[int, str], int]:
        machine = self.machine
        if not machine.sharing.clock[0]["follows_path"]:
            machine = _finish(self.lowered.machine((), (), True)) or machine
        nodes = machine.nodes[: machine.sharing.clock[0]["nodes"]]
        before, node = (
            nodes["before"].tolist(),
            machine.gpus["path"][machine.task_ends[machine.gpus["task_end"] - 1].argmax()],
        )
        path = []
        while node:
            path.append(node)
            node = before[node]
        chosen = nodes[path]
        where = chosen["gpu"].astype(np.int64) << 32 | chosen["slot"] - state.ON_HOST
        _, first, inverse = np.unique(where, return_index=True, return_inverse=True)
        ticks = np.zeros(len(first), np.int64)
        np.add.at(ticks, inverse, chosen["end"] - nodes["end"][chosen["before"]])
        spent: dict[tuple[int, str], int] = defaultdict(int)
        for (index, slot), total in zip(chosen[["gpu", "slot"]][first].tolist(), ticks.tolist(), strict=True):
            what = (
                "compute"
                if slot == state.ON_GPU
                else "host"
                if slot == state.ON_HOST
                else self._collective(slot).axis
            )
            spent[index, what] += total * self.lowered.tick
        return spent

    def require_no_deadlock(self) -> None:
        machine, ranks = self.machine, self.lowered.ranks
        heads = machine.streams["first"]
        stuck = machine.handles["slot"][heads[heads != NONE]].tolist()
        waits = [(int(machine.slots["gpu"][slot]), self._collective(slot)) for slot in stuck]
        if present := set(waits):
            raise DeadlockError.of(
                [
                    (
                        ranks[index].number,
                        each,
                        [ranks[n].number for n in members if (n, each) not in present],
                    )
                    for index, each in waits
                    for members in [ranks[index].transfers[each].members]
                ]
            )

    @cached_property
    def lates(self) -> list[Rows]:
        """By GPU, who kept it waiting."""
        lates = self.machine.lates[: self.machine.sharing.clock[0]["lates"]]
        lates = lates[np.argsort(lates["slot"])]
        return np.split(lates, np.searchsorted(lates["slot"], self.machine.gpus["slots"][1:]))

    def _collective(self, slot: int) -> Collective:
        index = int(self.machine.slots["gpu"][slot])
        return self.lowered.executables[index].collectives[slot - int(self.machine.gpus["slots"][index])]


class _Record(Record):
    def __init__(self, finished: _Finished, index: int) -> None:
        self._finished, self._index, self._machine = finished, index, finished.machine
        self._gpu, self._tick = finished.machine.gpus[index], finished.lowered.tick
        self._executable = finished.lowered.executables[index]

    @cached_property
    def task_ends(self) -> Sequence[int]:
        last = self._gpu["task_end"]
        return self._ticks(self._machine.task_ends[last - len(self._executable.tasks) : last])

    @cached_property
    def end(self) -> int:
        return int(self._machine.task_ends[self._gpu["task_end"] - 1]) * self._tick

    @property
    def compute_ticks(self) -> int:
        return int(self._busy.sum()) * self._tick

    @cached_property
    def totals(self) -> Totals:
        executable, first = self._executable, int(self._gpu["slots"])
        collectives, slots = (
            executable.collectives,
            self._machine.slots[first : first + len(executable.collectives)],
        )
        columns: list[tuple[State, Iterable[Op | None], Rows, Rows]] = [
            ("compute", self._kernels, executable.kernel_counts, self._busy),
            ("host", [None], np.array([self._gpu["host_spans"]]), np.array([self._gpu["host_ticks"]])),
            ("transfer", collectives, slots["done"], self._machine.rendezvous["ticks"][slots["rendezvous"]]),
            ("exposed", collectives, slots["exposed_spans"], slots["exposed"]),
            ("stage", collectives, slots["stage_spans"], slots["stage"]),
        ]
        totals: dict[tuple[State, Op | None, int | None], Sequence[int]] = {
            (name, op, None): (count, total)
            for name, ops, counts, ticks in columns
            for op, count, total in zip(ops, counts.tolist(), self._ticks(ticks), strict=True)
            if count
        }
        for total, slot, late, count, _ in self._finished.lates[self._index].tolist():
            totals["meeting", collectives[slot - first], late] = count, total * self._tick
        return totals

    def waits_for_peers(self) -> Iterator[tuple[int, bool, int]]:
        lates = self._finished.lates[self._index]
        joins_stages = self._machine.slots["joins_stages"][lates["slot"]].astype(bool)
        return zip(lates["late"].tolist(), joins_stages.tolist(), self._ticks(lates["ticks"]), strict=True)

    def spans(self) -> Iterator[Span]:
        return self._listed(self._finished.spans_of(self._index))

    def stage_waits(self) -> Iterator[Span]:
        spans = self._finished.spans_of(self._index)
        return self._listed(spans[spans["state"] == state.STAGE])

    def _listed(self, spans: Rows) -> Iterator[Span]:
        kernels, collectives, tick = self._kernels, self._executable.collectives, self._tick
        for start, end, kind, op, late in spans.tolist():
            what = kernels[op] if kind == state.COMPUTE else None if kind == state.HOST else collectives[op]
            yield Span(_STATES[kind], what, start * tick, end * tick, None if late == NONE else late)

    def transfers(
        self, wanted: Collection[Collective], repeats: bool
    ) -> dict[Collective, NDArray[np.float64]]:
        found, lowered = {}, self._finished.lowered
        for collective in filter(self._executable.operands.__contains__, wanted):
            slot = lowered.slot_of(self._index, collective)
            if (last := self._machine.rendezvous["watched"][lowered.slots["rendezvous"][slot]]) != NONE:
                times = self._machine.transfers[last - lowered.slot_counts[slot] : last]
            else:
                spans = self._finished.spans_of(self._index)
                spans = spans[(spans["state"] == state.TRANSFER) & (spans["op"] == slot - self._gpu["slots"])]
                times = np.column_stack([spans["start"], spans["end"]])
            found[collective] = times * float(self._tick)
        return found

    @property
    def _kernels(self) -> list[Op]:
        return [self._finished.lowered.kernels[each] for each in self._executable.kernels.tolist()]

    @property
    def _busy(self) -> Rows:
        return self._machine.busy[self._gpu["busy"] : self._gpu["busy"] + len(self._executable.kernels)]

    def _ticks(self, values: Rows) -> list[int]:
        return [each * self._tick for each in values.tolist()]
