"""Zero-bubble orders, which split each backward and fill idle time with the weight gradients.

ZB-H1 is from arXiv:2401.10241 and ZB-V from arXiv:2405.15362. The interleaved and V orders are PyTorch's.
"""

from collections import deque

from clustersim.plan.schedules.interleaved import Interleaving
from clustersim.plan.schedules.orders import Lane, Order, alternate, wrong_microbatch_count
from clustersim.spec.actions import Action
from clustersim.spec.job import Job


def zb_h1(job: Job) -> list[Order]:
    ranks = job.workload.parallel.pipeline
    shape = Interleaving(ranks, 1, job.microbatches, job.microbatches)
    return [_with_late_weights(shape, rank) for rank in range(ranks)]


def zb_interleaved(job: Job) -> list[Order]:
    ranks, microbatches = job.workload.parallel.pipeline, job.microbatches
    rounds = max(1, microbatches // ranks)
    if microbatches % rounds:
        rule = f"zb_interleaved runs them in {rounds} rounds (microbatches // pipeline ranks) of equal size"
        raise wrong_microbatch_count(job, rule, rounds * ranks, (rounds + 1) * ranks)
    shape = Interleaving(ranks, len(job.stages) // ranks, microbatches, microbatches // rounds)
    return [_with_late_weights(shape, rank) for rank in range(ranks)]


def _with_late_weights(shape: Interleaving, rank: int) -> Order:
    """1F1B on input gradients. Rank r holds back r weight gradients, and so as much memory as rank 0."""
    warmup = shape.before_last_chunk + shape.ranks - rank - 1
    order: Order = []
    owed: deque[Action] = deque()
    for entry in alternate(shape.passes(rank, "F"), shape.passes(rank, "I"), warmup):
        order.append(entry)
        if isinstance(entry, Action) and entry.kind == "I":
            owed.append(Action(entry.stage, "W", entry.microbatch))
            if len(owed) > rank:
                order.append(owed.popleft())
    return [*order, *owed]


def zbv(job: Job) -> list[Order]:
    ranks, microbatches = job.workload.parallel.pipeline, job.microbatches
    # The pattern needs enough microbatches to fill the V. With fewer, the missing ones' slots stay empty.
    padded = max(microbatches, 2 * ranks - 1)
    return [
        [action for action in _v_order(rank, ranks, padded) if action.microbatch < microbatches]
        for rank in range(ranks)
    ]


def _v_order(rank: int, ranks: int, microbatches: int) -> list[Action]:
    down, up = Lane(rank), Lane(2 * ranks - 1 - rank)
    to_turn = ranks - rank  # ranks from this one to the foot of the V

    order = [down.forward() for _ in range(2 * to_turn - 1)]
    for _ in range(rank):
        order += up.forward(), down.forward()
    for _ in range(to_turn):
        order += up.forward(), up.input_gradient(), up.weight_gradient()

    while up.forwards < microbatches:
        if down.forwards < microbatches:
            order.append(down.forward())
        order += down.input_gradient(), down.weight_gradient()
        order += up.forward(), up.input_gradient(), up.weight_gradient()

    for _ in range(rank):
        order += down.input_gradient(), up.input_gradient()
    for _ in range(to_turn):
        order += down.input_gradient(), down.weight_gradient()
    for lane in (up, down):
        order += [lane.weight_gradient() for _ in range(rank)]
    return order
