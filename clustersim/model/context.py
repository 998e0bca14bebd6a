"""Fused attention over a sequence that context parallelism may have split: ring, all-to-all or all-gather."""

from clustersim.model.tape import Tape, Tensor
from clustersim.ops.collectives import Collective
from clustersim.ops.kernels import Attention


def attend_across_context(tape: Tape, kernel: Attention, qkv: Tensor, out: Tensor) -> None:
    """Make `out`. `kernel` is attention over the whole sequence."""
    parallel = tape.workload.parallel
    exchange = {"ring": _ring, "all_to_all": _all_to_all, "all_gather": _all_gather}[
        parallel.context_exchange
    ]
    statistics = Tensor("attention statistics", 4 * tape.workload.tokens * kernel.heads)
    (exchange if parallel.context > 1 else _alone)(tape, kernel, qkv, out, statistics)


def _backward(kernel: Attention) -> Attention:
    return kernel._replace(name="attention backward", backward=True)


def _key_value_bytes(tape: Tape, kernel: Attention) -> int:
    return tape.width * tape.workload.tokens * kernel.kv_heads * (kernel.qk_dim + kernel.v_dim)


def _alone(tape: Tape, kernel: Attention, qkv: Tensor, out: Tensor, statistics: Tensor) -> None:
    def backward(gradient: Tensor) -> None:
        tape.run(_backward(kernel), [gradient, qkv, out, statistics], dqkv := qkv.gradient())
        tape.give(qkv, dqkv)

    tape.run(kernel, [qkv], out, statistics)
    tape.on_backward(out, backward)


def _ring(tape: Tape, kernel: Attention, qkv: Tensor, out: Tensor, statistics: Tensor) -> None:
    """Keys and values go round the ring, each hop beside the attention over the block before it."""
    ranks, block = tape.workload.parallel.context, _key_value_bytes(tape, kernel)
    length = kernel.queries // ranks
    # A rank holds an early and a late piece of the sequence, so every other rank's block is half visible.
    steps = [kernel._replace(queries=length, keys=length)]
    steps += [kernel._replace(queries=length, keys=length // 2, visible=1.0)] * (ranks - 1)

    hop = Collective("keys and values", "shift", "cp", block)
    arrived = Tensor("keys and values of the ring", block * ranks)
    partials = Tensor("partial attention outputs", out.bytes * ranks)
    tape.run(None, [], arrived, partials)
    for step in steps[:-1]:
        tape.start(hop, qkv)
        tape.run(step, [qkv])
        tape.wait(hop)
    tape.run(steps[-1], [qkv, arrived])
    tape.map("attention merge", [partials], out, statistics, passes=2, calls=2 * ranks)

    def backward(gradient: Tensor) -> None:
        dqkv, buffers = qkv.gradient(), Tensor("ring buffers", 4 * block)
        tape.run(None, [], dqkv, buffers)
        for number, step in enumerate(steps):
            # The first hop carries keys and values, the last their gradients, and the others both.
            hop = Collective(
                "key and value gradients", "shift", "cp", block * (2 if 0 < number < ranks - 1 else 1)
            )
            tape.start(hop, buffers)
            tape.run(_backward(step), [gradient, qkv, out, statistics])
            tape.wait(hop, buffers)
            tape.map("attention gradient add", [dqkv], passes=3, calls=2)
        tape.give(qkv, dqkv)

    tape.on_backward(out, backward)


def _all_to_all(tape: Tape, kernel: Attention, qkv: Tensor, out: Tensor, statistics: Tensor) -> None:
    """Ranks trade their share of the sequence for a share of the heads, and back."""
    ranks = tape.workload.parallel.context
    kernel = kernel._replace(heads=kernel.heads // ranks, kv_heads=kernel.kv_heads // ranks)
    per_head = tape.width * tape.workload.tokens * ranks
    parts = {
        "queries": per_head * kernel.heads * kernel.qk_dim,
        "keys": per_head * kernel.kv_heads * kernel.qk_dim,
        "values": per_head * kernel.kv_heads * kernel.v_dim,
    }

    def trade(source: Tensor, result: Tensor, sizes: dict[str, int], suffix: str = "") -> Tensor:
        tape.map("context reorder", [source], staged := source.like("exchange buffer"), calls=len(sizes))
        for name, size in sizes.items():
            tape.communicate(Collective(name + suffix, "all_to_all", "cp", size), staged)
        tape.map("context reorder", [staged], result, passes=2, calls=2 * len(sizes))
        return result

    by_head = trade(qkv, qkv.like("queries, keys and values by head"), parts)
    tape.run(kernel, [by_head], out_by_head := out.like("attention output by head"), statistics)
    trade(out_by_head, out, {"attention output": out.bytes})

    def backward(gradient: Tensor) -> None:
        arrived = trade(gradient, out.gradient(), {"attention output": out.bytes}, " gradient")
        tape.run(_backward(kernel), [arrived, by_head, out_by_head, statistics], local := qkv.gradient())
        tape.give(qkv, trade(local, qkv.gradient(), parts, " gradient"))

    tape.on_backward(out, backward)


def _all_gather(tape: Tape, kernel: Attention, qkv: Tensor, out: Tensor, statistics: Tensor) -> None:
    """Every rank gathers all keys and values, and gathers them again rather than save them."""
    ranks = tape.workload.parallel.context
    kernel = kernel._replace(queries=kernel.queries // ranks)
    gather = Collective("keys and values", "all_gather", "cp", _key_value_bytes(tape, kernel) * ranks)

    def gathered() -> Tensor:
        tape.communicate(gather, qkv, whole := Tensor("gathered keys and values", int(gather.bytes)))
        tape.map("context reorder", [whole], passes=2, calls=2)
        return whole

    def backward(gradient: Tensor) -> None:
        whole, dqkv = gathered(), qkv.gradient()
        tape.run(
            _backward(kernel), [gradient, qkv, whole, out, statistics], dqkv, partial := whole.gradient()
        )
        tape.communicate(gather._replace(name="key and value gradients", kind="reduce_scatter"), partial)
        tape.give(qkv, dqkv)

    tape.run(kernel, [qkv, gathered()], out, statistics)
    tape.on_backward(out, backward)
