"""Packed sequences: the documents of each microbatch, which replica runs it, and its attention kernels.

Only attention depends on where documents end. So a microbatch's steps are those of an unpacked one, with
less of each attention kernel's scores visible.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import cache, cached_property
from typing import Any, Literal, TypeGuard

import numpy as np
from numpy.typing import NDArray

from clustersim.ops.kernels import Attention, Kernel, Opaque, Roofline, Scores
from clustersim.ops.steps import Block, Steps
from clustersim.spec.constants import constant
from clustersim.spec.job import Job
from clustersim.spec.limits import require_memory

Floats = NDArray[np.float64]
Indices = NDArray[np.int64]
# As `batch.balance` says; as drawn; or with every microbatch at the step's mean, which no data loader can do.
Deal = Literal["asked", "drawn", "even"]

_LEVELS = constant(
    "layers",
    32,
    "microbatches' attention is rounded to the means of {} equal ranges, from the lightest to the heaviest",
    when=lambda w: w.batch.lengths,
)
_LAYER_PASSES, _FEWEST_REPLICAS = constant(
    "layers",
    (65_536, 4),
    "past {:,} layers x microbatches in a step, some replicas ({} or more) stand for all, with the heaviest "
    "microbatches",
    when=lambda w: w.batch.lengths,
)
_DOCUMENTS_STREAM = 2  # moves no result but as a seed does: it keeps these draws apart from others
_BYTES_PER_DOCUMENT = 80  # moves no result: it is this process's memory


class Packing:
    """A step's microbatches. They depend on the seed, the global batch and its microbatch size alone."""

    def __init__(self, job: Job, seed: int, deal: Deal = "asked") -> None:
        self._job, batch = job, job.workload.batch
        self._lengths, starts = _draw(job, seed)
        self._microbatch = starts // (batch.sequence * batch.micro)
        self._shares = cache(self._find_shares)
        self.attention_share = float(self._shares(None, False).mean())  # of the sequences' squares

        model, self._costs = job.workload.model, np.zeros(job.replicas * job.microbatches)
        windows = Counter(
            window for window, letters in zip(model.windows(), model.blocks(), strict=True) if "*" in letters
        )
        for window, layers in windows.items():
            mask = window, bool(model.attention_chunk)
            self._costs += layers * _scores(np.array(batch.sequence), *mask) * self._shares(*mask)
        edges = np.linspace(self._costs.min(), self._costs.max(), 2 if deal == "even" else _LEVELS + 1)
        self._level_of = np.unique(np.digitize(self._costs, edges[1:-1]), return_inverse=True)[1]
        self.levels = int(self._level_of.max()) + 1
        self.can_balance = min(self.levels, job.replicas, job.microbatches) > 1
        self.is_balanced = self.can_balance and batch.balance and deal == "asked"
        self._kernel, self._blocks = cache(self._find_kernel), cache(self._find_block)
        self._places = cache(_places_of_attention)

    @cached_property
    def dealt(self) -> Indices:
        """The numbers of each replica's microbatches, in the order that it runs them."""
        replicas = self._job.replicas
        if not self.is_balanced:
            return np.arange(len(self._costs)).reshape(-1, replicas).T
        # Like ones run at the same time. Of each such round, the heaviest goes to the least loaded replica.
        rounds, loads = np.argsort(-self._costs, kind="stable").reshape(-1, replicas), np.zeros(replicas)
        for each in rounds:
            each[np.argsort(loads, kind="stable")] = each.copy()
            loads += self._costs[each]
        # Light rounds come first and last, where a pipeline fills and drains.
        return np.concatenate([rounds[::2][::-1], rounds[1::2]]).T

    @cached_property
    def patterns(self) -> tuple[list[list[int]], Indices]:
        """The distinct rows of microbatches' levels, and which of them each replica runs."""
        job, model = self._job, self._job.workload.model
        levels = self._level_of[self.dealt]
        most = max(_FEWEST_REPLICAS, _LAYER_PASSES // ((model.layers + model.mtp_layers) * job.microbatches))
        if job.replicas > most:
            levels = _stand_ins(levels, self._costs[self.dealt], _in_lockstep(job), most)
        rows, row_of = np.unique(levels, axis=0, return_inverse=True)
        return rows.tolist(), row_of.ravel()

    def steps(self, unpacked: Steps, forward: int, backward: int) -> Steps:
        """A pass of microbatches of these levels, which differ only where two passes are merged."""
        return tuple(
            [self._blocks(each, forward, backward) if type(each) is Block else each for each in unpacked]
        )

    def variants(self, kernel: Kernel | Opaque) -> Iterable[Kernel | Opaque]:
        """All that an unpacked kernel can become, whatever the number of replicas."""
        return [self._kernel(kernel, level) for level in range(self.levels)] if _attends(kernel) else [kernel]

    def _find_block(self, block: Block, forward: int, backward: int) -> Block:
        if not (places := self._places(block)):
            return block
        steps = list(block.steps)
        for place, kernel in places:
            steps[place] = self._kernel(kernel, backward if kernel.backward or kernel.recomputed else forward)
        return block.with_kernels(tuple(steps))

    def _find_kernel(self, kernel: Attention | Roofline, level: int) -> Attention | Roofline:
        """Context parallelism splits each document as it would a sequence, so its pieces shrink alike."""
        scores = (kernel.scores or Scores())._replace(packed=True)
        share = float(self._shares(scores.window, scores.chunked)[self._level_of == level].mean())
        if share == 1:
            return kernel
        if isinstance(kernel, Attention):
            return kernel._replace(visible=kernel.visible * share, scores=scores)
        return kernel._replace(
            flops=kernel.flops * share, bytes=kernel.bytes - (1 - share) * scores.bytes, scores=scores
        )

    def _find_shares(self, window: int | None, chunked: bool) -> Floats:
        """Each microbatch's scores, over those of an unpacked one."""
        batch = self._job.workload.batch
        scores = np.bincount(self._microbatch, _scores(self._lengths, window, chunked))
        shares: Floats = scores / (batch.micro * _scores(np.array(batch.sequence), window, chunked))
        return shares


def packing_for(job: Job, seed: int, deal: Deal = "asked") -> Packing | None:
    return Packing(job, seed, deal) if job.workload.batch.lengths else None


def mean_kernels(counts: Iterable[tuple[object, int]]) -> dict[Kernel, Kernel]:
    """For each packed kernel among these, the mean of all that came from the same unpacked one."""
    alike: dict[Kernel, Counter[Attention | Roofline]] = defaultdict(Counter)
    for kernel, count in counts:
        if _attends(kernel) and kernel.scores and kernel.scores.packed:
            blank: dict[str, Any] = dict.fromkeys(_scaled(kernel))
            alike[kernel._replace(**blank)][kernel] += count
    means: dict[Kernel, Kernel] = {}
    for own in alike.values():
        first = next(iter(own))
        mean: dict[str, Any] = {
            name: sum(getattr(each, name) * n for each, n in own.items()) / own.total()
            for name in _scaled(first)
        }
        means |= dict.fromkeys(own, first._replace(**mean))
    return means


def _scaled(kernel: Attention | Roofline) -> tuple[str, ...]:
    return ("visible",) if isinstance(kernel, Attention) else ("flops", "bytes")


def _attends(step: object) -> TypeGuard[Attention | Roofline]:
    return isinstance(step, Attention | Roofline) and step.scores is not None


def _places_of_attention(block: Block) -> list[tuple[int, Attention | Roofline]]:
    return [(place, step) for place, step in enumerate(block.steps) if _attends(step)]


def _draw(job: Job, seed: int) -> tuple[Indices, Indices]:
    """Each document's length and first token. They lie end to end, and are cut where a sequence ends."""
    batch, random = job.workload.batch, np.random.default_rng([seed, _DOCUMENTS_STREAM])
    lengths, tokens = np.array(batch.lengths), job.global_batch * batch.sequence
    expected = int(tokens / lengths.mean()) + 1
    require_memory(_BYTES_PER_DOCUMENT * expected, f"a step of {expected:,} documents", "lower batch.total")
    drawn = random.choice(lengths, expected)
    while drawn.sum() < tokens:
        drawn = np.concatenate([drawn, random.choice(lengths, len(drawn) // 4 + 1)])
    ends = np.cumsum(drawn)
    cuts = np.union1d(ends[ends < tokens], np.arange(0, tokens + 1, batch.sequence))
    return np.diff(cuts), cuts[:-1]


def _scores(lengths: Indices, window: int | None, chunked: bool) -> Floats:
    """The area under a causal mask. Chunks begin anew with each document."""
    if window and chunked:
        return np.asarray((lengths // window * window**2 + (lengths % window) ** 2) / 2)
    seen = np.minimum(lengths, window or lengths)
    return np.asarray(seen * (lengths - seen / 2))


def _in_lockstep(job: Job) -> int:
    """How many neighbouring replicas wait for each other in every layer."""
    workload = job.workload
    if workload.data_parallel.zero > 1:
        return job.replicas
    one_replica = workload.parallel.tensor * workload.parallel.context
    experts = workload.parallel.expert * workload.expert_tensor if workload.model.moe else 1
    return int(np.lcm(one_replica, experts)) // one_replica


def _stand_ins(levels: Indices, costs: Floats, together: int, most: int) -> Indices:
    """The same table with at most `most` distinct rows, so that a large job still folds.

    A group in lockstep goes at the pace of its heaviest microbatch, and the step at that of its slowest
    group. Both are kept.
    """
    shape = -1, together, levels.shape[1]
    levels, costs = levels.reshape(shape), costs.reshape(shape)
    members = max(n for n in range(1, min(together, _FEWEST_REPLICAS, most // 2) + 1) if together % n == 0)
    kept, (group, turn) = levels[:, :members].copy(), np.indices(levels[:, 0].shape)
    kept[group, costs.argmax(axis=1) % members, turn] = levels.max(axis=1)

    slowest_first = np.argsort(-costs.max(axis=1).sum(axis=1), kind="stable")
    others = min(most // members, len(levels)) - 1
    for like in np.array_split(slowest_first[1:], others) if others else ():
        kept[like] = kept[like[len(like) // 2]]
    return np.tile(kept, (1, together // members, 1)).reshape(-1, levels.shape[2])
