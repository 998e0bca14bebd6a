"""Kernel timings in the layouts of three public sources, which the presets are fitted to."""

from collections import Counter
from collections.abc import Iterator
from typing import Literal, cast

from clustersim.formats.timings.kinds import KernelTiming
from clustersim.formats.timings.records import Record
from clustersim.ops.kernels import Attention, Gemm, Layout
from clustersim.spec.number_formats import Dtype

# SimuMax timed these from Python, and on B200 no attention call took under 90 us, and no group of a grouped
# GEMM under 9 us, however small. That is the host's time, so timings near it say nothing about the GPU.
_ATTENTION_FLOOR = 1.5 * 90e-6
_GROUP_FLOOR = 1.25 * 9e-6
_TRAINING_KERNELS = (
    "gemm",
    "grouped_gemm_forward",
    "grouped_gemm_dgrad",
    "grouped_gemm_wgrad",
    "attention_forward",
    "attention_backward",
)
# FlashAttention's benchmark keeps these constant as it varies the sequence and the head size.
_CHART_TOKENS, _CHART_HIDDEN = 16384, 2048
_CHART_LIBRARIES: dict[str, Literal["cudnn", "flash"]] = {"flashattention-2": "flash", "cudnn": "cudnn"}


def gemm_bursts(records: list[Record]) -> Iterator[KernelTiming]:
    """aiconfigurator's BF16 forward GEMMs: m, n, k, measured_latency_ms."""
    for record in records:
        gemm = Gemm("gemm", record.count("m"), record.count("n"), record.count("k"), "bf16", "bf16")
        yield KernelTiming((gemm,), record.seconds(), False, record.origin)


def attention_charts(records: list[Record]) -> Iterator[KernelTiming]:
    """FlashAttention's rates: kernel, passes, causal, head_dim, seq, measured_tflops."""
    for record in records:
        if not (library := _CHART_LIBRARIES.get(record.text("kernel").lower())):
            continue
        length, head = record.count("seq"), record.count("head_dim")
        batch, heads = max(1, _CHART_TOKENS // length), max(1, _CHART_HIDDEN // head)
        visible = 0.5 if record.flag("causal") else 1.0
        forward = Attention("attention", batch, length, length, heads, heads, head, head, visible, library)
        passes = record.choice("passes", ("fwd", "bwd", "fwd+bwd")).split("+")
        kernels = tuple(forward._replace(backward=each == "bwd") for each in passes)
        seconds = sum(each.flops for each in kernels) / (record.positive("measured_tflops") * 1e12)
        # These rates hold in training: DeepSeek's trace (deepseek-ai/profile-data) shows the same.
        yield KernelTiming(kernels, seconds, True, record.origin)


def training_kernels(records: list[Record]) -> Iterator[KernelTiming]:
    """SimuMax's kernels through Transformer Engine: kernel, shape (as key=value words), time_us."""
    seen: Counter[Gemm] = Counter()
    for record in records:
        name, seconds = record.choice("kernel", _TRAINING_KERNELS), record.seconds()
        words = (word.partition("=") for word in record.text("shape").lower().split())
        shape = Record({key: value for key, _, value in words}, record.origin)
        kernel: Gemm | Attention
        if name == "gemm":
            kernel, floor = _gemm(shape), 0.0
        elif name.startswith("attention"):
            kernel, floor = _attention(shape, name.endswith("backward")), _ATTENTION_FLOOR
        else:
            kernel = _grouped_gemm(shape, name)
            floor = kernel.batch * _GROUP_FLOOR
            # The source times weight gradients into fp32, and then again into BF16, and does not label them.
            seen[kernel] += 1
            if seen[kernel] > 1:
                kernel = kernel._replace(out_dtype="bf16")
        if seconds > floor:
            yield KernelTiming((kernel,), seconds, True, record.origin)


def _gemm(shape: Record) -> Gemm:
    return Gemm(
        "gemm",
        shape.count("m"),
        shape.count("n"),
        shape.count("k"),
        "bf16",
        cast(Dtype, shape.choice("out", ("bf16", "fp32"))),
        cast(Layout, shape.choice("layout", ("TN", "NN", "NT"))),
        accumulate=shape.flag("accumulate"),
        batch=shape.count("b"),
    )


def _grouped_gemm(shape: Record, name: str) -> Gemm:
    """All three passes are labelled with the forward one's sizes."""
    tokens, outputs, inputs = shape.count("m"), shape.count("n"), shape.count("k")
    forward = Gemm("gemm", tokens, outputs, inputs, "bf16", "bf16", batch=shape.count("groups"), grouped=True)
    if name.endswith("dgrad"):
        return forward._replace(n=inputs, k=outputs, layout="NN")
    if name.endswith("wgrad"):
        return forward._replace(m=outputs, n=inputs, k=tokens, layout="NT", out_dtype="fp32", accumulate=True)
    return forward


def _attention(shape: Record, backward: bool) -> Attention:
    batch, length, heads, kv_heads, qk_dim, v_dim = map(
        shape.count, ("b", "seq", "heads", "kv_heads", "qk_dim", "v_dim")
    )
    return Attention(
        "attention", batch, length, length, heads, kv_heads, qk_dim, v_dim, 0.5, "auto", backward
    )
