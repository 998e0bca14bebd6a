"""Pipeline schedules as data: an order of passes per rank, then the transfers and collectives around them."""

from collections.abc import Callable

from clustersim.plan.schedules.custom import custom_orders
from clustersim.plan.schedules.dualpipe import dualpipe, dualpipev
from clustersim.plan.schedules.entries import Entry, ReduceGradients, Schedule
from clustersim.plan.schedules.interleaved import add_gathers, add_reductions, interleaved_ranks
from clustersim.plan.schedules.orders import Order, gpipe, one_f_one_b
from clustersim.plan.schedules.ring_transfers import add_ring_transfers
from clustersim.plan.schedules.transfers import add_blocking_transfers, add_overlapped_transfers
from clustersim.plan.schedules.zero_bubble import zb_h1, zb_interleaved, zbv
from clustersim.spec.job import Job
from clustersim.spec.training import ScheduleName

# A new schedule needs only its orders, listed here.
_ALWAYS_OVERLAPPED: dict[ScheduleName, Callable[[Job], list[Order]]] = {
    "zb_h1": zb_h1,
    "zb_interleaved": zb_interleaved,
    "zbv": zbv,
    "dualpipe": dualpipe,
    "dualpipev": dualpipev,
    "custom": custom_orders,
}


def build_schedule(job: Job) -> Schedule:
    pipeline = job.workload.pipeline
    if pipeline.schedule in _ALWAYS_OVERLAPPED:
        overlap = True
        orders = _ALWAYS_OVERLAPPED[pipeline.schedule](job)
        ranks = add_overlapped_transfers(orders, len(job.stages), job.microbatches)
    elif len(job.stages) > job.workload.parallel.pipeline:
        overlap = pipeline.overlap is not False
        ranks = _interleaved(job, overlap)
    else:
        overlap = pipeline.overlap is True
        ranks = _gpipe(job, overlap) if pipeline.schedule == "gpipe" else _plain_1f1b(job, overlap)
    return Schedule(tuple(map(tuple, ranks)), synchronises=not overlap)


def _gpipe(job: Job, overlap: bool) -> list[list[Entry]]:
    ranks = job.workload.parallel.pipeline
    orders = [gpipe(rank, job.microbatches) for rank in range(ranks)]
    if overlap:
        return add_overlapped_transfers(orders, ranks, job.microbatches)
    return [add_blocking_transfers(order, rank, ranks, fuse=False) for rank, order in enumerate(orders)]


def _plain_1f1b(job: Job, overlap: bool) -> list[list[Entry]]:
    ranks, microbatches = job.workload.parallel.pipeline, job.microbatches
    combined = job.workload.overlap.experts
    orders = [one_f_one_b(rank, ranks, microbatches, combined=combined) for rank in range(ranks)]
    if overlap:
        entries = add_overlapped_transfers(orders, ranks, microbatches)
    else:
        # A rank whose warm-up takes every microbatch has no steady phase, which is where Megatron fuses.
        entries = [
            add_blocking_transfers(order, rank, ranks, fuse=ranks - rank <= microbatches)
            for rank, order in enumerate(orders)
        ]
    if _launches_reductions(job):
        # Later ranks finish early and reduce in the drain. Rank 0 can only do so within its last backward.
        for rank in range(1, ranks):
            entries[rank].append(ReduceGradients(rank))
    return entries


def _interleaved(job: Job, overlap: bool) -> list[list[Entry]]:
    ring, overlap_warmup = interleaved_ranks(job), job.workload.pipeline.overlap_warmup
    ranks = []
    for rank, passes in enumerate(ring):
        entries = add_ring_transfers(ring, rank, overlap=overlap, overlap_warmup=overlap_warmup)
        if _launches_gathers(job):
            entries = add_gathers(entries, passes, rank)
        if _launches_reductions(job):
            entries = add_reductions(entries, passes, rank)
        ranks.append(entries)
    return ranks


def _launches_gathers(job: Job) -> bool:
    data = job.workload.data_parallel
    return data.overlap_param_gather and data.align_param_gather and data.zero < 2


def _launches_reductions(job: Job) -> bool:
    data = job.workload.data_parallel
    return data.overlap_grad_reduce and data.align_grad_reduce and data.zero < 2
