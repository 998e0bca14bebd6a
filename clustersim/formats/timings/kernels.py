"""Kernel timings as CSV: our own layout, and those of the three public sources behind the presets."""

import csv
import io
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Literal, cast

from clustersim.formats.timings.records import KernelTiming, Record
from clustersim.ops.kernels import Attention, Elementwise, Gemm, Kernel, Layout, shape_fields
from clustersim.spec.errors import InputError
from clustersim.spec.measured import Timed, TimedAttention, TimedElementwise, TimedGemm
from clustersim.spec.number_formats import Dtype

VERSION = 1

_KINDS: dict[str, tuple[type[Kernel], type[Timed]]] = {
    "gemm": (Gemm, TimedGemm),
    "attention": (Attention, TimedAttention),
    "elementwise": (Elementwise, TimedElementwise),
}
_SHAPE = tuple(dict.fromkeys(name for kind, _ in _KINDS.values() for name in shape_fields(kind)))
COLUMNS = ("version", "device", "load", "kernel", "name", *_SHAPE, "calls", "time_us")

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


def kind_of(kernel: Kernel) -> str:
    return type(kernel).__name__.lower()


def kernel_csv(timings: Iterable[KernelTiming], device: str) -> str:
    """The text of a file that `calibrate` reads. Each timing is of one kernel, and covers all its calls."""
    text = io.StringIO()
    writer = csv.DictWriter(text, COLUMNS, extrasaction="ignore", lineterminator="\n")
    writer.writeheader()
    for timing in timings:
        (kernel,) = timing.kernels
        load = "sustained" if timing.sustained else "burst"
        about = {"version": VERSION, "device": device, "load": load, "kernel": kind_of(kernel)}
        writer.writerow({**about, **kernel._asdict(), "time_us": f"{timing.seconds * 1e6:.6g}"})
    return text.getvalue()


def kernel_timing(record: Record) -> KernelTiming:
    if (version := record.count("version", VERSION)) != VERSION:
        raise record.error("version", f"this clustersim reads version {VERSION}, not {version}; upgrade it")
    kind = record.choice("kernel", _KINDS)
    make, row = _KINDS[kind]
    for column in _SHAPE:
        if column in record.cells and column not in row.model_fields:
            raise record.error(column, f"is not part of the shape of {kind}; leave it empty")
        # A forgotten dtype would be a silent factor of two.
        if column in row.model_fields and (column == "dtype" or row.model_fields[column].is_required()):
            record.text(column)
    shape = {column: record.cells[column] for column in _SHAPE if column in record.cells}
    if "layout" in shape:
        shape["layout"] = shape["layout"].upper()
    seconds = record.seconds()
    try:
        fields = row.from_dict({**shape, "time": seconds}).model_dump(exclude={"time"})
    except InputError as error:
        raise record.error(error.key, error.problem) from None
    kernel = make(name=record.cells.get("name", kind), calls=record.count("calls", 1), **fields)
    sustained = record.choice("load", ("sustained", "burst"), "sustained") == "sustained"
    return KernelTiming((kernel,), seconds, sustained, record.origin)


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
