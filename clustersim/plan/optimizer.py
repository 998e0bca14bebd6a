"""The end of a step, once gradients are reduced: the last exchanges, the norm and the update."""

from collections.abc import Sequence

from clustersim.model.groups import Group, on_group
from clustersim.model.tape import Parameter
from clustersim.ops.kernels import Elementwise
from clustersim.ops.steps import Allocate, Steps, Sync, blocking
from clustersim.plan import muon
from clustersim.plan.chunk import Chunk
from clustersim.plan.grid import Grid
from clustersim.plan.sharding import Sharding
from clustersim.spec.constants import constant
from clustersim.spec.number_formats import DTYPE_BYTES
from clustersim.spec.workload import Workload

_TENSORS_PER_LAUNCH = constant("optimizer", 32, "a multi-tensor kernel takes {} tensors")
_WIDENED_SHARE = constant(
    "optimizer",
    1 / 8,
    "{:.1%} of narrow moments are in fp32 at once",
    when=lambda w: w.optimizer.precision_aware,
)


def state_bytes_per_element(workload: Workload) -> int:
    """Master weight and moments. Muon's matrices take `muon.SAVED_BYTES` less."""
    optimizer, precision = workload.optimizer, workload.precision
    if not optimizer.precision_aware:
        return (0 if precision.dtype == "fp32" else 4) + (4 if optimizer.kind == "sgd" else 8)
    master = 2 if precision.master_is_remainder or optimizer.master_dtype == "fp16" else 4
    return master + DTYPE_BYTES[optimizer.first_moment_dtype] + DTYPE_BYTES[optimizer.second_moment_dtype]


def even_state_bytes(sharding: Sharding, parameters: Sequence[Parameter]) -> int:
    """On each GPU, if all have equal shares."""
    workload = sharding.workload
    elements = round(sharding.shard_elements(parameters) * (1 - workload.offload.optimizer))
    matrices = filter(muon.is_matrix, parameters) if workload.optimizer.kind == "muon" else ()
    return elements * state_bytes_per_element(workload) - muon.SAVED_BYTES * sharding.shard_elements(matrices)


def uneven_state(sharding: Sharding, chunks: Sequence[Chunk]) -> list[Allocate]:
    """What the busiest owner of Muon's matrices holds beyond an equal share."""
    workload = sharding.workload
    if workload.optimizer.kind != "muon":
        return []
    own = muon.owned(sharding, chunks)
    state = own.elements * state_bytes_per_element(workload) - muon.SAVED_BYTES * (own.elements - own.others)
    even = even_state_bytes(sharding, [parameter for chunk in chunks for parameter in chunk.parameters])
    return [
        Allocate("optimizer state", "optimizer", max(0, state - even)),
        Allocate("padding of weights", "weights", own.padding * DTYPE_BYTES[workload.precision.dtype]),
        Allocate("padding of gradients", "gradients", own.padding * sharding.gradient_width),
    ]


def share_gradients(
    sharding: Sharding,
    parameters: Sequence[Parameter],
    embedding_ranks: tuple[int, ...],
    mirror: tuple[int, ...],
) -> Steps:
    """Sum the gradients of weights that other ranks than the data-parallel ones also hold."""
    workload, width = sharding.workload, sharding.gradient_width
    exchanges = []
    replicated = sum(p.elements for p in parameters if p.split == "none")
    if workload.sequence_parallel and replicated:
        exchanges.append(on_group("replicated gradients", "all_reduce", "tp", replicated * width))
    if mirror:
        size = sharding.shard_elements(parameters) * width
        exchanges.append(on_group("mirrored gradients", "all_reduce", "pp", size, peers=mirror))
    if len(embedding_ranks) > 1:
        exchanges += [
            on_group("embedding gradients", "all_reduce", "pp", each.elements * width, peers=embedding_ranks)
            for each in parameters
            if each.role == "embedding"
        ]
    routers = sum(parameter.role == "router" for parameter in parameters)
    if (moe := workload.model.moe) and moe.expert_bias and sharding.replicas[False] > 1 and routers:
        exchanges.append(on_group("expert counts", "all_reduce", "dp_cp", 4 * moe.experts * routers))
    return tuple(step for exchange in exchanges for step in blocking(exchange))


def update(sharding: Sharding, grid: Grid, chunks: Sequence[Chunk]) -> Steps:
    workload, parameters = sharding.workload, [each for chunk in chunks for each in chunk.parameters]
    optimizer, precision = workload.optimizer, workload.precision
    is_muon = optimizer.kind == "muon"
    own = muon.owned(sharding, chunks) if is_muon else muon.Owned([], sharding.shard_elements(parameters))
    elements, gradient = own.elements, sharding.gradient_width
    state, weight = state_bytes_per_element(workload), DTYPE_BYTES[precision.dtype]
    total = sum(parameter.elements for parameter in parameters) or 1
    tensors = max(1, sum(parameter.copies for parameter in parameters) * elements // total)
    launches = -(-tensors // _TENSORS_PER_LAUNCH)
    steps: Steps = ()
    temporaries = []

    if gradient < 4 and not optimizer.precision_aware:
        temporaries.append(Allocate("gradients in fp32", "gradients", 4 * elements))
        steps += (temporaries[-1], Elementwise("gradient cast", (gradient + 4) * elements, tensors))
        gradient = 4
    everyone: Group = "world" if workload.data_parallel.zero else "model"
    if precision.dtype == "fp16":
        steps += (Elementwise("gradient unscaling", 2 * gradient * elements, launches),)
        steps += agree(grid, "overflow check", everyone)
    if optimizer.clip:
        steps += (Elementwise("gradient norm", gradient * elements, launches),)
        steps += agree(grid, "gradient norm", everyone)
        steps += (Elementwise("gradient clipping", 2 * gradient * elements, launches),)

    on_host = round(elements * workload.offload.optimizer)
    on_gpu = elements - on_host
    if narrow := (optimizer.first_moment_dtype != "fp32") + (optimizer.second_moment_dtype != "fp32"):
        widened = round(4 * narrow * on_gpu * _WIDENED_SHARE)
        temporaries.append(Allocate("widened moments", "transients", widened))
        steps += (temporaries[-1], Elementwise("moment casts", 2 * (4 + 2) * narrow * on_gpu, launches))
    steps += muon.orthogonalise(workload, own.matrices)
    name = "adam" if is_muon else optimizer.kind
    steps += (Elementwise(f"{name} update", (gradient + 2 * state) * (own.others - on_host), launches),)
    if precision.dtype != "fp32" and not (sharding.fsdp2 and sharding.data.zero == 3):  # its gathers cast
        fused = optimizer.precision_aware  # its update writes the weights itself
        steps += (
            Elementwise("copy to weights", (weight + 4 * (not fused)) * on_gpu, 1 if fused else tensors),
        )
    if on_host:
        steps += blocking(on_group("gradients", "to_host", "self", gradient * on_host))
        steps += blocking(on_group("update", "on_host", "self", (gradient + 2 * state + weight) * on_host))
        steps += blocking(on_group("weights", "from_host", "self", weight * on_host))
    return steps + tuple(temporary.freed() for temporary in temporaries)


def agree(grid: Grid, name: str, group: Group) -> Steps:
    """An all-reduce of one scalar, whose result the host waits for."""
    return (*(blocking(on_group(name, "all_reduce", group, 4)) if grid.size(group) > 1 else ()), Sync())
