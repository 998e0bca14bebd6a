"""Muon: which GPU updates which matrix, the buckets that follow, and the Newton-Schulz iteration.

After Megatron-LM's optimizer/emerging_optimizers.py and layer_wise_optimizer.py. With ZeRO-1 it is
layer-wise: whole matrices are dealt to the data-parallel ranks.
"""

import heapq
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from clustersim.model.groups import Group, on_group
from clustersim.model.tape import Parameter
from clustersim.ops.collectives import Collective
from clustersim.ops.kernels import Elementwise, Gemm
from clustersim.ops.steps import Allocate, Steps, blocking
from clustersim.plan.chunk import Chunk
from clustersim.plan.sharding import Bucket, Buckets, Sharding
from clustersim.spec.constants import constant
from clustersim.spec.workload import Workload

SAVED_BYTES = constant(
    "optimizer",
    4,
    "Muon keeps {} bytes an element less than Adam",
    "it has no second moment",
    lambda w: w.optimizer.kind == "muon",
)
_PASSES, _CALLS = constant(
    "optimizer",
    (18, 9),
    "Muon is a roofline, with no published timing; beside its GEMMs a matrix takes {} passes in {} kernels",
    when=lambda w: w.optimizer.kind == "muon",
)
_COPIES = constant(
    "memory",
    2,
    "Newton-Schulz holds {} copies each of a matrix in fp32, of it in bf16, and of its Gram matrix",
    when=lambda w: w.optimizer.kind == "muon",
)
_FILLED = constant(
    "optimizer",
    0.9,
    "every rank works and holds as much as Muon's busiest owner; a padded bucket grows until its largest "
    "matrix leaves it {:.0%} full",
    "Megatron-LM 0.19, layer_wise_optimizer.py",
    lambda w: w.optimizer.kind == "muon" and w.data_parallel.zero,
)


class Owned(NamedTuple):
    """What the busiest GPU updates."""

    matrices: list[Parameter]
    others: int  # elements that are left to Adam
    padding: int = 0  # elements that its buffers of weights and gradients gain

    @property
    def elements(self) -> int:
        return self.others + _elements(self.matrices)


def is_matrix(parameter: Parameter) -> bool:
    """Muon takes every 2-D weight but the word embedding and the head."""
    is_two_dimensional = parameter.is_gemm_weight or parameter.name == "positions"
    return is_two_dimensional and parameter.role not in ("embedding", "head")


def owned(sharding: Sharding, chunks: Sequence[Chunk]) -> Owned:
    parameters = [parameter for chunk in chunks for parameter in chunk.parameters]
    if _layout(sharding) == "padded":
        buckets = [
            b for chunk in chunks for _, b in _Padded(chunk, sharding, _elements(parameters)).of_matrices
        ]
        held = []
        for expert in (False, True):
            shards = [_shards(b.parameters, sharding.shards(b)) for b in buckets if b.expert == expert]
            held += _busiest([each for shard in own for each in shard] for own in zip(*shards, strict=True))
        padding = sum(_padding(bucket, sharding) for bucket in buckets)
        return Owned(held, sharding.shard_elements(p for p in parameters if not is_matrix(p)), padding)

    held = []
    for bucket in sharding.split(parameters):
        # Sorted by size and dealt back and forth, Adam's tensors too.
        ordered, ranks = sorted(_singly(bucket.parameters), key=lambda p: p.elements), sharding.shards(bucket)
        held += _busiest(
            ordered[rank :: 2 * ranks] + ordered[2 * ranks - 1 - rank :: 2 * ranks] for rank in range(ranks)
        )
    return Owned([p for p in held if is_matrix(p)], _elements(p for p in held if not is_matrix(p)))


def buckets_for(chunk: Chunk, sharding: Sharding, rank_elements: int) -> Buckets:
    match _layout(sharding):
        case "padded":
            return _Padded(chunk, sharding, rank_elements)
        case "compact":
            return Buckets(chunk, _Compact(sharding), rank_elements)
    return Buckets(chunk, sharding, rank_elements)


def _layout(sharding: Sharding) -> str | None:
    optimizer, is_sharded = (
        sharding.workload.optimizer,
        sharding.data.zero and max(sharding.replicas.values()) > 1,
    )
    return optimizer.muon_layout if optimizer.kind == "muon" and is_sharded else None


class _Compact(Sharding):
    """Owners' shares are unequal, so gradients cannot be scattered, and every rank gets them all."""

    def __init__(self, sharding: Sharding) -> None:
        vars(self).update(vars(sharding))

    def reduction(self, bucket: Bucket) -> tuple[Collective, ...]:
        size = bucket.elements * self.gradient_width
        return (on_group("gradients", "all_reduce", self._group(bucket), size),) * (self.shards(bucket) > 1)


class _Padded(Buckets):
    """Matrices have buffers of their own, whose buckets are padded so that no shard ends within a matrix."""

    def __init__(self, chunk: Chunk, sharding: Sharding, rank_elements: int) -> None:
        modules = (
            each._replace(parameters=tuple(p for p in each.parameters if not is_matrix(p)))
            for each in chunk.modules
        )
        super().__init__(Chunk(chunk.stage, tuple(modules), chunk.units), sharding, rank_elements)
        self.of_matrices: list[tuple[int, Bucket]] = []
        for expert in (False, True):
            held: list[Parameter] = []
            elements = largest = 0
            mine = [
                (place, matrix)
                for place, module in enumerate(chunk.modules)
                for matrix in _singly(module.parameters)
                if is_matrix(matrix) and sharding.is_expert(matrix) == expert
            ]
            while mine:
                place, matrix = mine.pop()
                held.append(matrix)
                elements, largest = elements + matrix.elements, max(largest, matrix.elements)
                if elements >= max(self.size, int(_FILLED * sharding.replicas[expert] * largest)) or not mine:
                    self.of_matrices.append((place, Bucket(tuple(held), expert)))
                    held, elements, largest = [], 0, 0
        for place, bucket in self.of_matrices:
            padding = bucket.parameters[0]._replace(name="padding", shape=(1, _padding(bucket, sharding)))
            self.filled.append((place, Bucket((*bucket.parameters, padding), bucket.expert)))
        self.filled.sort(key=lambda entry: -entry[0])


def _shards(matrices: Iterable[Parameter], ranks: int) -> list[list[Parameter]]:
    """The largest first, each to the emptiest shard."""
    shards: list[list[Parameter]] = [[] for _ in range(ranks)]
    loads = [(0, rank) for rank in range(ranks)]
    for matrix in sorted(matrices, key=lambda each: -each.elements):
        load, rank = loads[0]
        shards[rank].append(matrix)
        heapq.heapreplace(loads, (load + matrix.elements, rank))
    return shards


def _padding(bucket: Bucket, sharding: Sharding) -> int:
    ranks = sharding.shards(bucket)
    return ranks * _elements(_busiest(_shards(bucket.parameters, ranks))) - bucket.elements


def _busiest(shares: Iterable[list[Parameter]]) -> list[Parameter]:
    return max(shares, key=_elements, default=[])


def _singly(parameters: Iterable[Parameter]) -> list[Parameter]:
    """Each expert's weight is a tensor of its own."""
    return [one for each in parameters for one in [each._replace(copies=1)] * each.copies]


def _elements(parameters: Iterable[Parameter]) -> int:
    return sum(parameter.elements for parameter in parameters)


def orthogonalise(workload: Workload, matrices: Sequence[Parameter]) -> Steps:
    """The update of these matrices, one after another."""
    steps = {
        matrix: tuple(step for part in _parts(workload, matrix) for step in _newton_schulz(workload, part))
        for matrix in set(matrices)
    }
    return tuple(step for matrix in matrices for step in steps[matrix])


def _parts(workload: Workload, matrix: Parameter) -> list[Parameter]:
    """Queries, any gate, keys and values are orthogonalised apart."""
    model, ways, (rows, columns) = workload.model, workload.parallel.tensor, matrix.shape
    if matrix.name != "QKV":
        return [matrix]
    keys, queries = (max(1, heads * model.head_size // ways) for heads in (model.kv_head_count, model.heads))
    sizes = [queries] * ((rows - 2 * keys) // queries) + [keys, keys]
    return [matrix._replace(shape=(size, columns)) for size in sizes]


def _newton_schulz(workload: Workload, matrix: Parameter) -> Steps:
    """On X of x by y, each step is A = X X', B = b A + c A A and X = a X + B X: 4 x x y + 2 x x x FLOPs."""
    optimizer = workload.optimizer
    ways = {"none": 1, "tensor": workload.parallel.tensor, "expert": workload.expert_tensor}[matrix.split]
    mode = optimizer.muon_tensor_mode if ways > 1 else "blockwise"
    group: Group = "expert_tp" if matrix.split == "expert" else "tp"
    cut, whole = matrix.shape[matrix.split_axis], matrix.shape[1 - matrix.split_axis]
    if mode == "distributed":  # each rank sums over its part of the side that is cut, even the shorter
        x, y = whole, cut
    else:
        x, y = sorted((whole, cut * ways if mode == "duplicated" else cut))

    gram = Gemm("Newton-Schulz Gram matrix", x, x, y, "bf16", "bf16", issued_by="kernel")
    square = Gemm(
        "Newton-Schulz polynomial", x, x, x, "bf16", "bf16", "NN", accumulate=True, issued_by="kernel"
    )
    product = Gemm(
        "Newton-Schulz product", x, y, x, "bf16", "bf16", "NN", accumulate=True, issued_by="kernel"
    )
    copies = Allocate("Newton-Schulz matrices", "transients", _COPIES * ((4 + 2) * x * y + 2 * x * x))
    steps: Steps = (copies, Elementwise("muon update", _PASSES * 4 * matrix.elements, _CALLS))
    if mode == "duplicated":
        steps += blocking(on_group("momentum", "all_gather", group, 4 * x * y))
    if mode == "distributed":
        steps += blocking(on_group("momentum norm", "all_reduce", group, 4))
        summed = blocking(on_group("Gram matrix", "all_reduce", group, 2 * x * x))
        steps += (gram, *summed, square, product) * optimizer.muon_steps
    else:
        steps += tuple(each._replace(calls=optimizer.muon_steps) for each in (gram, square, product))
    return (*steps, copies.freed())
