"""How many tokens each expert-parallel rank gets in each MoE layer, after drops, padding and replicas."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from clustersim.spec.constants import constant
from clustersim.spec.model import MixtureOfExperts
from clustersim.spec.training import Routing
from clustersim.spec.workload import Workload

Floats = NDArray[np.float64]

_BALANCED_ENOUGH = constant(
    "layers", 1.01, "experts are copied down to {} times the mean load", when=lambda w: w.experts.replicas
)


@dataclass(frozen=True)
class LayerRouting:
    """Every rank routes its tokens in these same proportions."""

    sent: int  # rows that leave each rank, counting a token once for each of its experts
    shares: tuple[float, ...] | None  # of those, what each rank gets; None if all get the same
    dropped: float  # the share of routed tokens that no expert sees
    copies_held: tuple[int, ...]  # by rank, replicas of others' experts
    copies_lent: tuple[int, ...]  # by rank, replicas of its own experts

    def received(self, rank: int) -> int:
        """Rows that reach `rank` from one expert-parallel group."""
        return round(self.sent * len(self.shares) * self.shares[rank]) if self.shares else self.sent

    @cached_property
    def most_received(self) -> int:
        return self.received(int(np.argmax(self.shares or [0])))


def route_tokens(workload: Workload, seed: int) -> dict[int, LayerRouting]:
    """The routing of each MoE layer, by its number."""
    if (moe := workload.model.moe) is None:
        return {}
    layers = [layer for layer, sparse in enumerate(workload.model.moe_layers()) if sparse]
    if workload.routing == Routing():
        return dict.fromkeys(layers, _serve(workload, moe, _popularity(workload, moe, 0, (seed, 0))))
    return {
        layer: _serve(workload, moe, _popularity(workload, moe, row, (seed, layer)))
        for row, layer in enumerate(layers)
    }


def _popularity(workload: Workload, moe: MixtureOfExperts, row: int, seed: tuple[int, int]) -> Floats:
    """Each expert's share of the router's choices."""
    routing, ranks = workload.routing, workload.parallel.expert
    ceiling = 1 / moe.top_k  # a token chooses an expert at most once
    if routing.counts is not None:
        counts: Floats = np.array(routing.counts[row % len(routing.counts)])
        return counts / float(counts.sum())
    shares = np.full(moe.experts, 1 / moe.experts)
    if routing.skew:
        weights = np.random.default_rng(seed).lognormal(sigma=routing.skew, size=moe.experts)
        capped = np.zeros(moe.experts, dtype=bool)
        shares = weights / weights.sum()
        while (over := shares > ceiling * (1 + 1e-9)).any():
            capped |= over
            rest = (1 - ceiling * capped.sum()) / (weights[~capped].sum() or 1)
            shares = np.where(capped, ceiling, weights * rest)
    elif routing.imbalance > 1:
        local = moe.experts // ranks
        first = int(np.random.default_rng(seed).integers(ranks)) * local
        shares *= (ranks - routing.imbalance) / (ranks - 1)
        # The excess goes to one hot expert, and to its neighbours only once every token chooses that one.
        excess = (routing.imbalance - 1) / ranks
        room = ceiling - 1 / moe.experts
        shares[first : first + local] = 1 / moe.experts + np.clip(excess - room * np.arange(local), 0, room)
    return shares


def _serve(workload: Workload, moe: MixtureOfExperts, popularity: Floats) -> LayerRouting:
    experts, ranks = workload.experts, workload.parallel.expert
    choices = workload.local_tokens * moe.top_k
    rows = popularity * choices
    dropped = 0.0
    if experts.capacity_factor:
        capacity = math.ceil(choices / moe.experts * experts.capacity_factor)
        dropped = float(np.maximum(rows - capacity, 0).sum()) / choices
        rows = (
            np.full(moe.experts, float(capacity)) if experts.pad_to_capacity else np.minimum(rows, capacity)
        )
    loads, held, lent = _replicate(rows.reshape(ranks, -1), experts.replicas)
    even = np.ptp(loads) <= 1e-9 * loads.max()
    shares = None if even else tuple((loads / loads.sum()).tolist())
    return LayerRouting(max(1, round(loads.sum())), shares, dropped, held, lent)


def _replicate(rows: Floats, slots: int) -> tuple[Floats, tuple[int, ...], tuple[int, ...]]:
    """Copy the busiest rank's hottest expert to the idlest rank with a free slot, while that helps."""
    loads = rows.sum(axis=1)
    held, lent = np.zeros(len(loads), int), np.zeros(len(loads), int)
    while (held < slots).any() and loads.max() > _BALANCED_ENOUGH * loads.mean():
        hot, cold = loads.argmax(), np.where(held < slots, loads, np.inf).argmin()
        expert = rows[hot].argmax()
        moved = min(rows[hot, expert], (loads[hot] - loads[cold]) / 2)
        if moved <= (_BALANCED_ENOUGH - 1) / 2 * loads.mean():
            break
        rows[hot, expert] -= moved
        loads[hot] -= moved
        loads[cold] += moved
        held[cold] += 1
        lent[hot] += 1
    return loads, tuple(held.tolist()), tuple(lent.tolist())
