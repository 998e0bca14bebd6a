"""DeepSeek's DualPipe (arXiv:2412.19437), and DualPipeV, which is one half of it folded into a V."""

from collections import deque

from clustersim.plan.schedules.orders import Lane, Order, wrong_microbatch_count
from clustersim.spec.actions import Overlapped
from clustersim.spec.job import Job


def dualpipe(job: Job) -> list[Order]:
    """Half of the microbatches enter at each end, so every stage sits on two ranks."""
    ranks, microbatches = job.workload.parallel.pipeline, job.microbatches
    if microbatches % 2 or microbatches < 2 * ranks:
        rule = f"dualpipe needs an even number, and at least twice the {ranks} pipeline ranks"
        raise wrong_microbatch_count(job, rule, max(microbatches + microbatches % 2, 2 * ranks))
    each_way = microbatches // 2

    def order(rank: int) -> Order:
        mirror = ranks - 1 - rank
        rightward, leftward = Lane(rank), Lane(mirror, first_microbatch=each_way)
        near, far = (rightward, leftward) if rank < mirror else (leftward, rightward)
        return _eight_phases(near, far, min(rank, mirror), ranks // 2, each_way)

    return [order(rank) for rank in range(ranks)]


def dualpipev(job: Job) -> list[Order]:
    ranks, microbatches = job.workload.parallel.pipeline, job.microbatches
    if microbatches < 2 * ranks:
        raise wrong_microbatch_count(
            job, f"dualpipev needs at least twice the {ranks} pipeline ranks", 2 * ranks
        )
    return [
        _eight_phases(Lane(rank), Lane(2 * ranks - 1 - rank), rank, ranks, microbatches)
        for rank in range(ranks)
    ]


def _eight_phases(near: Lane, far: Lane, depth: int, half: int, per_lane: int) -> Order:
    """The order of a rank that is `depth` ranks in from the end of a half of `half` ranks.

    `near` is the earlier of its two stages and `far` the later: 0 and 1 in DeepSeek's names for the phases.
    """
    outer, inner = depth + 1, half - depth - 1
    order: Order = []

    # 1: nF0
    order += [near.forward() for _ in range(2 * inner)]
    # 2: nF0F1
    for _ in range(outer):
        order += near.forward(), far.forward()
    # 3: nB1W1F1
    for _ in range(inner):
        order += far.input_gradient(), far.weight_gradient(), far.forward()
    # 4: nF0B1F1B0, the steady phase
    for step in range(per_lane - 2 * half + outer):
        pair = Overlapped(near.forward(), far.backward())
        # The innermost rank's first gradient is still on its way, so the forward goes ahead without it.
        order += pair if step == inner == 0 else [pair]
        order.append(Overlapped(far.forward(), near.backward()))
    # 5: nB1F1B0
    for _ in range(inner):
        order += far.backward(), Overlapped(far.forward(), near.backward())
    # 6: nB1B0, of which the second half puts off its weight gradients
    lanes = [far, near] * outer
    order += [lane.backward() for lane in lanes[:outer]]
    order += [lane.input_gradient() for lane in lanes[outer:]]
    owing = deque(lanes[outer:])
    # 7: nWB0
    for _ in range(inner):
        order += owing.popleft().weight_gradient(), near.input_gradient()
        owing.append(near)
    # 8: nW
    return order + [lane.weight_gradient() for lane in owing]
