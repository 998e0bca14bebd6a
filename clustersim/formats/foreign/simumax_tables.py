"""SimuMax's tables of efficiency by kernel shape, turned back into the times that were measured."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from statistics import median

from clustersim.formats.foreign.keys import Keys
from clustersim.formats.settings import Settings

_Shape = tuple[Settings, float]  # a row of `device.measured`, and the FLOPs that SimuMax counts for it

_DTYPES = ("bf16", "fp16", "fp32")
_BACKWARD_FLOPS = 2.5
_ROUND_TOKENS = 1024  # a microbatch is a multiple of this
# How the call was made, not what it computes. Rows that differ only in these are merged.
_OF_THE_CALL = ("dtype", "grad", "use_split_accumulator", "single_output", "qkv_contiguous")


def measured_kernels(ops: Keys, warnings: list[str]) -> Settings:
    times: dict[tuple[str, tuple[tuple[str, object], ...]], list[float]] = defaultdict(list)
    for name, (kind, read) in _TABLES.items():
        op = ops.section(name)
        table, unread = op.section("accurate_efficient_factor"), set[str]()
        for label in table.values:
            pairs = (word.partition("=") for word in label.lower().split(","))
            fields = {key.strip(): value for key, _, value in pairs}
            shape = Keys(fields, prefix=f"{table.prefix}{label[:200]}: ")
            row, flops = read(shape)
            rate = op.positive("tflops") * 1e12 * table.positive(label)
            times[kind, tuple(row.items())].append(flops / rate)
            shape.ignore(*_OF_THE_CALL)
            unread.update(shape.unread())
        if unread:
            warnings.append(f"in the table of {name}, these are not modelled: {', '.join(sorted(unread))}")

    measured = defaultdict(list)
    for (kind, items), seconds in times.items():
        measured[kind].append(dict(items, time=float(f"{median(seconds):.6g}")))
    return dict(measured)


def _gemm(dtype: str, shape: Keys) -> _Shape:
    batch, m, n, k = map(shape.count, "bmnk")
    row = {
        "m": m,
        "n": n,
        "k": k,
        "dtype": dtype,
        "out_dtype": shape.word("out_dtype", _DTYPES, "bf16"),
        "layout": shape.word("layout", ("tn", "nn", "nt")).upper(),
        "accumulate": shape.flag("accumulate"),
        "batch": batch,
    }
    return row, 2 * batch * m * n * k


def _grouped_gemm(dtype: str, shape: Keys) -> _Shape:
    """All three passes are labelled with the forward one's sizes and output type."""
    groups, padded, outputs, inputs = map(shape.count, ("ng", "m", "n", "k"))
    tokens = _before_rounding(padded, groups)
    out_dtype = shape.word("out_dtype", _DTYPES, "bf16")
    gradients = shape.word("main_grad_dtype", _DTYPES, "fp32")
    passes: dict[str, Settings] = {
        "fwd": {"m": tokens, "n": outputs, "k": inputs, "layout": "TN", "out_dtype": out_dtype},
        "bwd_grad_act": {"m": tokens, "n": inputs, "k": outputs, "layout": "NN", "out_dtype": out_dtype},
        "bwd_grad_w": {"m": outputs, "n": inputs, "k": tokens, "layout": "NT", "out_dtype": gradients},
    }
    row = passes[shape.word("stage", passes)]
    row |= {"dtype": dtype, "accumulate": shape.flag("accumulate"), "batch": groups, "grouped": True}
    return row, 2 * groups * padded * outputs * inputs


def _before_rounding(tokens: int, groups: int) -> int:
    """SimuMax rounds up what each rank sends an expert, and we round up the sum: its 616 is our 615."""
    excess = tokens * groups % _ROUND_TOKENS
    return tokens - excess // groups if excess < 0.005 * tokens * groups else tokens


def _attention(backward: bool, shape: Keys) -> _Shape:
    """The kernel was causal, but is counted as if it had no mask."""
    batch, length, heads, kv_heads, qk_dim, v_dim = map(
        shape.count, ("batch", "seq_len", "head_num", "kv_head_num", "qk_head_dim", "v_head_dim")
    )
    row = {"batch": batch, "queries": length, "keys": length, "heads": heads, "kv_heads": kv_heads}
    forward = 2 * batch * length**2 * heads * (qk_dim + v_dim)
    flops = forward * _BACKWARD_FLOPS if backward else forward
    return row | {"qk_dim": qk_dim, "v_dim": v_dim, "backward": backward}, flops


_TABLES: dict[str, tuple[str, Callable[[Keys], _Shape]]] = {
    "matmul": ("gemm", partial(_gemm, "bf16")),
    "fp8_matmul": ("gemm", partial(_gemm, "fp8")),
    "group_matmul": ("gemm", partial(_grouped_gemm, "bf16")),
    "fp8_group_matmul": ("gemm", partial(_grouped_gemm, "fp8")),
    "sdp_fwd": ("attention", partial(_attention, False)),
    "sdp_bwd": ("attention", partial(_attention, True)),
}
