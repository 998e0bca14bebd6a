"""Runs orders with no clock, to find out whether they can finish."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

from clustersim.plan.schedules.dataflow import Slot, microbatch_chains
from clustersim.plan.schedules.orders import Order
from clustersim.spec.actions import Action, parts
from clustersim.spec.errors import InputError

_WAITS_SHOWN = 8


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
