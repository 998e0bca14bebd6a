"""Schedules in PyTorch's CSV form: reading and checking a user's own, and writing any as rows."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise, product

from clustersim.plan.schedules.entries import Schedule
from clustersim.plan.schedules.orders import Order, Slot, microbatch_chains
from clustersim.spec.actions import Action, Overlapped, parse_row, parts
from clustersim.spec.errors import InputError, require
from clustersim.spec.job import Job

_KEY = "pipeline.actions"
_WAITS_SHOWN = 8  # moves no result


def schedule_rows(schedule: Schedule) -> list[list[str]]:
    """Each rank's passes, spelt as `pipeline.actions` takes them."""
    return [
        [str(entry) for entry in rank if isinstance(entry, Action | Overlapped)] for rank in schedule.ranks
    ]


def custom_orders(job: Job) -> list[Order]:
    orders = [list(parse_row(row)) for row in job.workload.pipeline.actions or ()]
    actions = [[action for entry in order for action in parts(entry)] for order in orders]
    _check_microbatch_count(actions, job)
    _check_placement(actions)
    _check_passes(actions, len(job.stages), job.microbatches)
    require_no_deadlock(orders, len(job.stages), job.microbatches)
    return orders


def _check_microbatch_count(actions: Sequence[list[Action]], job: Job) -> None:
    named = {action.microbatch for row in actions for action in row}
    count = len(named)
    require(
        max(named) == count - 1,
        _KEY,
        f"names microbatch {max(named)} but not {min(set(range(count + 1)) - named)}; "
        "number them from 0 without gaps",
    )
    require(
        count == job.microbatches,
        _KEY,
        f"its microbatch count is {count}, but batch.total {job.global_batch} makes {job.microbatches}; "
        f"set batch.total to {count * job.global_batch // job.microbatches}",
    )


def _check_placement(actions: Sequence[list[Action]]) -> None:
    holders: defaultdict[int, list[int]] = defaultdict(list)
    for rank, row in enumerate(actions):
        require(row, _KEY, f"rank {rank} has no passes; give it a stage, or remove its row")
        for stage in {action.stage for action in row}:
            holders[stage].append(rank)
    for stage, ranks in sorted(holders.items()):
        require(
            ranks[1:] in ([], [len(actions) - 1 - ranks[0]]),
            _KEY,
            f"stage {stage} is on ranks {' and '.join(map(str, ranks))}; keep it on one, or as in DualPipe "
            f"on a rank r and its mirror, {len(actions) - 1} - r",
        )


def _check_passes(actions: Sequence[list[Action]], stages: int, microbatches: int) -> None:
    kinds: defaultdict[tuple[int, int], list[str]] = defaultdict(list)
    homes: dict[tuple[int, int], int] = {}
    for rank, row in enumerate(actions):
        for action in row:
            work = action.stage, action.microbatch
            if homes.setdefault(work, rank) != rank:
                first = f"{action.stage}{kinds[work][0]}{action.microbatch}"
                raise InputError(
                    _KEY,
                    f"{action} is on rank {rank}, but {first} is on rank {homes[work]}; "
                    "keep a microbatch's passes through a stage on one rank",
                )
            kinds[work].append(action.kind)
    for stage, microbatch in product(range(stages), range(microbatches)):
        found = kinds[stage, microbatch]
        if found not in (["F", "B"], ["F", "I", "W"]):
            f, b, i, w = (f"{stage}{kind}{microbatch}" for kind in "FBIW")
            listed = ", ".join(f"{stage}{kind}{microbatch}" for kind in found[:6]) or "no passes"
            raise InputError(
                _KEY,
                f"stage {stage} has {listed} for microbatch {microbatch}; "
                f"it needs {f} then {b}, or {f} then {i} then {w}",
            )


def require_no_deadlock(orders: Sequence[Order], stages: int, microbatches: int) -> None:
    producers: dict[Action, Slot] = {
        consumer.action: producer
        for chain in microbatch_chains(orders, stages, microbatches)
        for producer, consumer in pairwise(chain)
    }
    done = [0] * len(orders)
    stuck: dict[int, Slot] = {}
    sleepers: defaultdict[tuple[int, int], list[int]] = defaultdict(list)  # by the rank and position awaited

    def missing_input(rank: int) -> Slot | None:
        for action in parts(orders[rank][done[rank]]):
            if (producer := producers.get(action)) and producer.position >= done[producer.rank]:
                return producer
        return None

    awake = list(range(len(orders)))
    while awake:
        rank = awake.pop()
        stuck.pop(rank, None)
        while done[rank] < len(orders[rank]):
            if producer := missing_input(rank):
                stuck[rank] = producer
                sleepers[producer.rank, producer.position].append(rank)
                break
            awake += sleepers.pop((rank, done[rank]), ())
            done[rank] += 1
    if stuck:
        waits = [
            f"rank {rank} waits at {orders[rank][done[rank]]} "
            f"for {stuck[rank].action} on rank {stuck[rank].rank}"
            for rank in _cycle(stuck)
        ]
        if len(waits) > _WAITS_SHOWN:
            waits[_WAITS_SHOWN - 1 : -1] = ["and so on"]
        raise InputError(
            "pipeline.actions", f"deadlocks: {', '.join(waits)}; move one of the awaited passes earlier"
        )


def _cycle(stuck: dict[int, Slot]) -> list[int]:
    """Ranks that wait for one another. The other stuck ranks are only waiting for these."""
    path: list[int] = []
    rank = min(stuck)
    while rank not in path:
        path.append(rank)
        rank = stuck[rank].rank
    return path[path.index(rank) :]
