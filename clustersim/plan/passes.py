"""One microbatch's pass through a chunk, with the fetches and write-backs that run beside its modules."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import zip_longest
from typing import NamedTuple

from clustersim.model.groups import on_group
from clustersim.model.tape import Phase
from clustersim.ops.collectives import Collective
from clustersim.ops.kernels import Elementwise
from clustersim.ops.steps import Allocate, Block, Start, Step, Steps, Wait, flatten
from clustersim.plan.chunk import Chunk, Module
from clustersim.plan.sharding import Sharding, starts, wait_for
from clustersim.spec.number_formats import DTYPE_BYTES
from clustersim.spec.training import Routing
from clustersim.spec.workload import Workload


class Row(NamedTuple):
    """A module's part of a pass."""

    before: Steps
    body: Steps
    after: Steps
    is_layer: bool


class _Movement(NamedTuple):
    """A fetch before a module runs, or a write-back after it."""

    start: Steps
    finish: Steps
    reach: int  # how many of the neighbouring modules it runs beside
    settle: Steps = ()  # waits at the end of the pass


def pass_rows(
    chunk: Chunk,
    phase: Phase,
    sharding: Sharding,
    before: Mapping[int, Steps],
    after: Mapping[int, Steps],
    head_phase: Phase,
) -> list[Row]:
    """`before` and `after` add steps to the modules at those places in the chunk."""
    places = range(len(chunk.modules))
    order = list(places if phase == "forward" else reversed(places))
    modules = [chunk.modules[place] for place in order]
    fetches = [list(_fetches(module, phase, sharding)) for module in modules]
    returns = [list(_write_backs(module, phase, sharding)) for module in modules]
    early, late = defaultdict[int, Steps](tuple), defaultdict[int, Steps](tuple)  # by turn
    for turn in range(len(order)):
        for each in fetches[turn]:
            if turn and each.reach:
                early[max(0, turn - each.reach)] += each.start
        for each in returns[turn]:
            if turn < len(order) - 1 and each.reach:
                late[min(len(order) - 1, turn + each.reach)] += each.finish
    rows = []
    for turn, place in enumerate(order):
        module, first, last = modules[turn], turn == 0, turn == len(order) - 1
        earlier = _joined(each.start for each in fetches[turn] if first or not each.reach)
        earlier += _joined(each.finish for each in fetches[turn]) + early[turn]
        later = late[turn] + _joined(each.start for each in returns[turn])
        later += _joined(each.finish for each in returns[turn] if last or not each.reach)
        if last:
            later += _joined(each.settle for movements in returns for each in movements)
        taken, released = _working_copies(module, phase, sharding)
        if sharding.workload.offload.modules and offloads_parts(sharding.workload, chunk, place):
            sent, arrived = _offloaded_modules(module, phase)
            taken, released = taken + sent, released + arrived
        body = module.work.steps(head_phase if module.is_head else phase)
        rows.append(
            Row(
                before.get(place, ()) + earlier + taken,
                body,
                released + later + after.get(place, ()),
                module.layer is not None,
            )
        )
    return rows


def in_series(rows: list[Row]) -> Steps:
    return _joined(row.before + row.body + row.after for row in rows)


def combined(forward: list[Row], backward: list[Row], merged: dict[tuple[Steps, Steps], Block]) -> Steps:
    """Two passes merged layer by layer. An embedding or head, and any layer left over, runs alone.

    `merged` keeps the blocks that this makes, so that programs share them.
    """

    def parts(rows: list[Row]) -> tuple[list[Row], list[Row], list[Row]]:
        lead = int(bool(rows) and not rows[0].is_layer)
        layers = [row for row in rows if row.is_layer]
        return rows[:lead], layers, rows[lead + len(layers) :]

    (forward_lead, forward_layers, forward_tail) = parts(forward)
    (backward_lead, backward_layers, backward_tail) = parts(backward)
    rows = forward_lead + backward_lead
    for ahead, behind in zip_longest(forward_layers, backward_layers):
        if ahead is None or behind is None:
            rows.append(ahead or behind)
            continue
        bodies = ahead.body, behind.body
        if bodies not in merged:
            merged[bodies] = Block("combined layers", _interleave(flatten(behind.body), flatten(ahead.body)))
        rows.append(Row(ahead.before + behind.before, (merged[bodies],), ahead.after + behind.after, True))
    return in_series(rows + forward_tail + backward_tail)


def _interleave(first: list[Step], second: list[Step]) -> tuple[Step, ...]:
    """Run each until it would wait for its tokens, then give the compute stream to the other."""

    def turns(steps: list[Step]) -> list[list[Step]]:
        runs: list[list[Step]] = [[]]
        for step in steps:
            if isinstance(step, Wait) and step.collectives[0].exchanges_tokens:
                runs.append([])
            runs[-1].append(step)
        return runs

    pairs = zip_longest(turns(first), turns(second))
    return tuple(step for pair in pairs for run in pair for step in run or ())


def _joined(parts: Iterator[Steps]) -> Steps:
    return tuple(step for part in parts for step in part)


def _weights(module: Module, phase: Phase, sharding: Sharding) -> tuple[Allocate, list[Collective]] | None:
    """The module's weights and the transfers that bring them, if they do not stay on this GPU."""
    is_offloaded = module.is_among(sharding.workload.offload.weight_layers)
    if phase == "weight gradient" or not (sharding.data.zero == 3 or is_offloaded):
        return None
    name = "weights" if phase == "forward" else "weights for backward"
    tensor = Allocate("fetched weights", "weights", sharding.weight_bytes(module.work.parameters))
    if sharding.data.zero == 3:
        return tensor, [
            each
            for bucket in sharding.split(module.work.parameters)
            for each in sharding.gather(bucket, name)
        ]
    return tensor, [on_group(name, "from_host", "self", tensor.bytes)]


def _gradients(module: Module, phase: Phase, sharding: Sharding) -> Allocate | None:
    """The module's whole gradients, if only a shard of them stays on this GPU."""
    if sharding.data.zero < 2 or phase in ("forward", "input gradient"):
        return None
    width = DTYPE_BYTES[sharding.workload.precision.dtype] if sharding.fsdp2 else sharding.gradient_width
    size = sum(parameter.elements for parameter in module.work.parameters) * width
    return Allocate("unreduced gradients", "gradients", size)


def _offloaded(module: Module, sharding: Sharding) -> Allocate | None:
    if module.is_among(sharding.workload.offload.activation_layers):
        return Allocate("offloaded to the host", "activations", module.work.saved_bytes)
    return None


def _offload_reach(sharding: Sharding) -> int:
    """Transformer Engine keeps as many layers on the GPU as it does not offload, so a copy has their time."""
    workload = sharding.workload
    return max(
        1, workload.model.layers // workload.parallel.pipeline - workload.offload.activation_layers - 1
    )


def _modules_in(elements: int, module: Module) -> int:
    """How many modules of this size it takes to hold them, and at least one."""
    return max(1, -(-elements // max(1, sum(parameter.elements for parameter in module.work.parameters))))


def offloads_parts(workload: Workload, chunk: Chunk, place: int) -> bool:
    """The last layer's tensors stay. Where experts' loads differ, their GPUs all take the same steps."""
    module, *following = chunk.modules[place : place + 2]
    if module.layer is None or any(each.is_head for each in following):
        return False
    return bool(module.work.offloaded_bytes) or workload.routing != Routing()


def _offloaded_modules(module: Module, phase: Phase) -> tuple[Steps, Steps]:
    """Before and after a layer. Its neighbour's tensors, taken to be as large, are copied while it runs."""
    if phase == "weight gradient":
        return (), ()
    size = module.work.offloaded_bytes
    own = Allocate("offloaded to the host", "activations", size)
    moving = Allocate("activations on their way", "transients", size)
    copy = on_group("activations", "to_host" if phase == "forward" else "from_host", "self", size)
    if phase == "forward":
        return (moving, Start(copy)), (Wait((copy,)), moving.freed(), own.freed())
    return (own, moving, Start(copy)), (Wait((copy,)), moving.freed())


def _fetches(module: Module, phase: Phase, sharding: Sharding) -> Iterator[_Movement]:
    if (weights := _weights(module, phase, sharding)) and sharding.fsdp2:
        if phase == "forward" or _reshards(module, sharding):
            yield _unshard(module, sharding, *weights)
    elif weights:
        tensor, transfers = weights
        prefetches = sharding.data.zero < 3 or sharding.data.overlap_param_gather
        reach = prefetches * _modules_in(sharding.data.prefetch or 0, module)
        yield _Movement((tensor, *starts(transfers)), wait_for(transfers), reach)
    if phase not in ("forward", "weight gradient") and (saved := _offloaded(module, sharding)):
        copy = on_group("activations", "from_host", "self", saved.bytes)
        yield _Movement((saved, Start(copy)), wait_for([copy]), _offload_reach(sharding))


def _write_backs(module: Module, phase: Phase, sharding: Sharding) -> Iterator[_Movement]:
    if phase == "forward" and (saved := _offloaded(module, sharding)):
        copy = on_group("activations", "to_host", "self", saved.bytes)
        yield _Movement((Start(copy),), (*wait_for([copy]), saved.freed()), _offload_reach(sharding))
    if (gradients := _gradients(module, phase, sharding)) and sharding.fsdp2:
        yield _reduce_scatter(module, sharding, gradients)
    elif gradients:
        reductions = [
            each for bucket in sharding.split(module.work.parameters) for each in sharding.reduction(bucket)
        ]
        reach = sharding.data.overlap_grad_reduce * _modules_in(2 * (sharding.data.prefetch or 0), module)
        yield _Movement(starts(reductions), (*wait_for(reductions), gradients.freed()), reach)


def _working_copies(module: Module, phase: Phase, sharding: Sharding) -> tuple[Steps, Steps]:
    """What is made just before the module runs, and what is freed just after."""
    gradients, weights = _gradients(module, phase, sharding), _weights(module, phase, sharding)
    taken: Steps = (gradients,) if gradients else ()
    if weights is None and (sharding.caches_casts or phase == "weight gradient"):
        return taken, ()
    stays = sharding.fsdp2 and phase == "forward" and not _reshards(module, sharding)
    released: Steps = () if weights is None or stays else (weights[0].freed(),)
    # Weights that arrive quantised lack only the transposed copy, which the forward pass does not read.
    is_ready = phase == "forward" and sharding.workload.gathers_quantised and sharding.caches_casts
    if is_ready or not (copies := sharding.quantised_copies(module.work.parameters)).bytes:
        return taken, released
    return (*taken, copies, *sharding.quantising(module.work.parameters)), (*released, copies.freed())


# FSDP2, as in torch/distributed/fsdp/_fully_shard/_fsdp_param_group.py and _fsdp_collectives.py


def _reshards(module: Module, sharding: Sharding) -> bool:
    """By default the head's weights stay, since its backward pass comes next."""
    policy = sharding.data.reshard_after_forward
    return policy == "always" or (policy == "default" and not module.is_head)


def _unshard(module: Module, sharding: Sharding, weights: Allocate, gathers: list[Collective]) -> _Movement:
    """The fp32 shards are cast into one buffer, which is gathered and then copied out weight by weight."""
    shard = sharding.shard_elements(module.work.parameters)
    elements = sum(parameter.elements for parameter in module.work.parameters)
    cast = Elementwise("weight copy-in", shard * (DTYPE_BYTES["fp32"] + weights.bytes / elements))
    if not gathers:
        return _Movement((), (weights, cast), 1)
    buffer, copy = (
        Allocate("gather output", "weights", weights.bytes),
        Elementwise("weight copy-out", 2 * weights.bytes),
    )
    return _Movement((buffer, cast, *starts(gathers)), (*wait_for(gathers), weights, copy, buffer.freed()), 1)


def _reduce_scatter(module: Module, sharding: Sharding, gradients: Allocate) -> _Movement:
    """Gradients are widened into one buffer. HSDP's all-reduce follows the scatter, on its own stream."""
    buckets = sharding.split(module.work.parameters)
    reductions = [each for bucket in buckets for each in sharding.reduction(bucket)]
    scatters = [each for each in reductions if each.kind == "reduce_scatter"]
    sums = [each._replace(stream=each.group) for each in reductions if each.kind == "all_reduce"]
    size = sum(bucket.elements for bucket in buckets) * sharding.gradient_width
    buffer = Allocate("reduce-scatter input", "gradients", size)
    copy = Elementwise("gradient copy-in", gradients.bytes + size)
    start = (buffer, copy, gradients.freed(), *starts(scatters))
    return _Movement(start, (*wait_for(scatters), buffer.freed(), *starts(sums)), 1, wait_for(sums))
