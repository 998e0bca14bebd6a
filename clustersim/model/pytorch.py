"""What plain PyTorch does otherwise than Megatron: checkpointing by operation, and its own cross entropy."""

from collections.abc import Callable, Iterator

from clustersim.model.groups import on_group
from clustersim.model.tape import Op, Tape, Tensor, count_needed
from clustersim.ops.collectives import Collective
from clustersim.ops.kernels import Attention, Gemm
from clustersim.ops.steps import Start, Sync, Wait


def checkpoint_by_operation(tape: Tape, x: Tensor, layer: Callable[[], Tensor]) -> Tensor:
    """Run `layer` on `x` saving only its costly outputs, and the rest of it again in the backward pass.

    The policy is that of torchtitan's distributed/activation_checkpoint.py.
    """
    workload = tape.workload
    choices: list[tuple[bool, Tensor]] = []
    repeated: list[int] = []  # places among the backward pass's operations

    def run() -> Tensor:
        start, out = len(tape.ops), layer()
        if not tape.in_backward:
            choices.extend(_choose(tape, tape.ops[start:]))
        for place, (runs_again, saved) in zip(range(start, len(tape.ops)), choices, strict=True):
            op = tape.ops[place]
            if not tape.in_backward:
                tape.ops[place] = op._replace(makes=(*op.makes, saved))
                continue
            tape.ops[place] = op._replace(step=op.step if runs_again else None, reads=(*op.reads, saved))
            repeated.append(place)
        return out

    def stop_early(gradient: Tensor) -> None:
        read = {tensor for op in tape.ops[repeated[-1] + 1 :] for tensor in op.reads}
        needed = count_needed([tape.ops[place] for place in repeated], read)
        for place, (_, saved) in zip(repeated[needed:], choices[needed:], strict=True):
            tape.ops[place] = tape.ops[place]._replace(step=None)
            if workload.is_compiled:  # a compiler saves nothing that it will not read
                saved.bytes = 0
        tape.give(x, gradient)

    if workload.stops_recompute_early:
        tape.on_backward(x, stop_early)
    return tape.recomputed(run)


def _choose(tape: Tape, ops: list[Op]) -> Iterator[tuple[bool, Tensor]]:
    """For each operation, whether it runs again, and what is saved instead."""
    transfers = [op.step.collective for op in ops if isinstance(op.step, Start)]
    scattered = {each.name for each in transfers if each.kind == "reduce_scatter"}
    turns: dict[str, int] = {}  # by weight, whose product may run in several slices
    for op in ops:
        size: int | None = None
        match op.step:
            case Gemm() as gemm if _is_plain_product(tape, gemm):
                is_saved = turns.setdefault(gemm.name, len(turns)) % 2 == 0
                if tape.workload.is_compiled and gemm.name in scattered:  # only the saved scatter reads it
                    size = 0
                elif is_saved:
                    size = gemm.batch * gemm.m * gemm.n * tape.width
            case Attention() as core:
                size = core.batch * core.queries * core.heads * (core.v_dim * tape.width + 4)
            case Start(collective) if _is_saved(collective):
                size = sum(tensor.bytes for tensor in op.makes)
                if tape.workload.overlap.tensor and collective.name in turns:  # made by its first slice
                    size = tape.workload.local_tokens * tape.workload.model.hidden * tape.width
            case Wait(collectives) if _is_saved(collectives[0]):
                size = 0
            case Sync():  # copies to the host are saved
                size = 0
        yield size is None, Tensor("outputs saved by the checkpoint", size or 0)


def _is_plain_product(tape: Tape, gemm: Gemm) -> bool:
    """Grouped products are another operator, and routers are listed as always recomputed."""
    weight = tape.parameters.get(gemm.name)
    return weight is not None and weight.split != "expert" and weight.role != "router"


def _is_saved(collective: Collective) -> bool:
    return collective.kind == "reduce_scatter" or collective.exchanges_tokens


def cross_entropy(tape: Tape, logits: Tensor) -> Tensor:
    """`F.cross_entropy` of the logits in fp32. Compiled, it keeps the logits and makes no copy in fp32."""
    workload, ways = tape.workload, tape.workload.parallel.tensor
    if ways > 1 and not workload.parallel.loss:
        logits = _gathered(tape, logits)
    loss, is_compiled = Tensor("token losses", 4 * workload.tokens), workload.fusion.cross_entropy != "none"
    wide = Tensor("logits in fp32", 4 * logits.bytes // tape.width)
    kept = logits if is_compiled else wide.like("log softmax in fp32")
    if is_compiled:  # a row's largest value, and then its sum
        tape.map("cross entropy", [logits], loss, passes=2, calls=2)
    else:
        tape.map("logits to fp32", [logits], wide)
        tape.map("cross entropy", [wide], kept, loss, passes=2, calls=2)  # three reads and a write
        tape.hold(logits)
    if ways > 1 and workload.parallel.loss:
        for _ in ("largest", "sum", "label"):
            tape.communicate(on_group("cross entropy", "all_reduce", "tp", loss.bytes), loss)

    def backward(gradient: Tensor) -> None:
        dx = logits.gradient()
        if is_compiled:
            tape.map("cross entropy backward", [gradient, logits], dx)
        else:
            tape.map("label gradient", [gradient], dense := kept.gradient(), calls=2)
            tape.map("cross entropy backward", [dense, kept], wide_gradient := wide.gradient())
            tape.map("logits to fp32 backward", [wide_gradient], dx)
        tape.give(logits, dx)

    return tape.on_backward(loss, backward)


def _gathered(tape: Tape, logits: Tensor) -> Tensor:
    arrived = Tensor("gathered logits", logits.bytes * tape.workload.parallel.tensor)
    tape.communicate(on_group("logits", "all_gather", "tp", arrived.bytes), logits, arrived)
    tape.map("logits concatenation", [arrived], whole := arrived.like("whole logits"))

    def backward(gradient: Tensor) -> None:
        tape.map("logits split", [], dx := logits.gradient(), passes=2)
        tape.hold(gradient)
        tape.give(logits, dx)

    return tape.on_backward(whole, backward)
