"""Kernels as PyTorch calls, and the devices that time them: a GPU, or the CPU for trying things out.

Operands are random, because a GPU that multiplies zeros draws less power and so runs faster.
"""

import re
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from clustersim.ops.kernels import Attention, Elementwise, Gemm, Kernel, mask_of
from clustersim.spec.errors import require
from clustersim.spec.number_formats import Operand
from clustersim.studies.measure import Backend, CannotRunError, Laps

_GROUP_STREAMS = 4  # Transformer Engine deals a grouped GEMM's launches out to this many
_MOST_CPU_BYTES = 2**30  # a host that runs out of memory kills the process, where a GPU raises an error

Call = Callable[[], object]

_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16, "fp8": torch.float8_e4m3fn}
_LIBRARIES = {"cudnn": SDPBackend.CUDNN_ATTENTION, "flash": SDPBackend.FLASH_ATTENTION}


def open_device(name: str) -> Backend:
    if name == "cpu":
        return Cpu()
    match = re.fullmatch(r"cuda(?::([0-9]{1,4}))?", name)
    require(match, "device", f"cannot read {name!r}; write cuda:0 or cpu")
    index, count = int((match and match[1]) or 0), torch.cuda.device_count()
    require(count, "device", f"PyTorch {torch.__version__} finds no GPU; to try things out, use cpu")
    require(index < count, "device", f"there is no {name}; use cuda:0 to cuda:{count - 1}")
    return Gpu(torch.device("cuda", index))


class Gpu:
    """Captures a lap as a CUDA graph, so that the host's cost of a launch is no part of a kernel's time."""

    heating_s = 30.0

    def __init__(self, device: torch.device) -> None:
        properties = torch.cuda.get_device_properties(device)
        self.name: str = properties.name
        self.cache_bytes: int = properties.L2_cache_size
        self._device = device
        self._stream = torch.cuda.Stream(device)
        self._group_streams = [torch.cuda.Stream(device) for _ in range(_GROUP_STREAMS)]

    def load(self, kernel: Kernel, copies: int) -> Laps:
        # Autograd runs a backward pass on its forward's stream, so all work is done on the captured one.
        with _as_cannot_run(), torch.cuda.stream(self._stream):
            torch.cuda.empty_cache()
            calls = [launches_of(kernel, self._device) for _ in range(copies)]
            self._issue(calls[0])  # libraries choose a kernel and take their workspace on first use
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, stream=self._stream):
                for launches in calls:
                    self._issue(launches)
        return lambda laps: self._replay(graph, laps, keeping_alive=calls)

    def _issue(self, launches: list[Call]) -> None:
        if len(launches) == 1:
            launches[0]()
            return
        streams = self._group_streams[: len(launches)]
        for number, stream in enumerate(streams):
            stream.wait_stream(self._stream)
            with torch.cuda.stream(stream):
                for launch in launches[number :: len(streams)]:
                    launch()
        for stream in streams:
            self._stream.wait_stream(stream)

    def _replay(self, graph: torch.cuda.CUDAGraph, laps: int, keeping_alive: object) -> float:
        """A graph holds only the addresses of its operands, so something else must hold the operands."""
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        with _as_cannot_run(), torch.cuda.stream(self._stream):
            graph.replay()  # untimed: it keeps the GPU busy while the host gets ahead
            start.record()
            for _ in range(laps):
                graph.replay()
            end.record()
            end.synchronize()
            return float(start.elapsed_time(end)) / 1e3


class Cpu:
    """Runs the same calls by the wall clock. Its times include Python's, and say nothing about a GPU."""

    name = "CPU"
    cache_bytes = 2**16  # nominal: enough to rotate the operands of small kernels
    heating_s = 0.0

    def load(self, kernel: Kernel, copies: int) -> Laps:
        if kernel.bytes > _MOST_CPU_BYTES:
            raise CannotRunError("too large to try on the CPU")
        with _as_cannot_run():
            launches = [launch for _ in range(copies) for launch in launches_of(kernel, torch.device("cpu"))]

        def run(laps: int) -> float:
            with _as_cannot_run():
                start = time.perf_counter()
                for _ in range(laps):
                    for launch in launches:
                        launch()
                return time.perf_counter() - start

        return run


@contextmanager
def _as_cannot_run() -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):  # a refusal comes with a warning for every backend
            yield
    except torch.OutOfMemoryError:
        raise CannotRunError("out of memory") from None
    except RuntimeError as error:
        first_sentence = re.split(r"\. |\n", str(error))[0]
        raise CannotRunError(f"PyTorch: {first_sentence}") from None


def launches_of(kernel: Kernel, device: torch.device) -> list[Call]:
    """The launches that make up one call: one for each group of a grouped GEMM, and otherwise just one."""
    match kernel:
        case Gemm(grouped=True):
            return [_gemm(kernel._replace(batch=1), device) for _ in range(kernel.batch)]
        case Gemm():
            return [_gemm(kernel, device)]
        case Attention():
            return [_attention(kernel, device)]
        case Elementwise():
            return [_elementwise(kernel, device)]
    raise CannotRunError("PyTorch has no such kernel")


def _random(shape: tuple[int, ...], dtype: Operand, device: torch.device) -> torch.Tensor:
    drawn_as = "bf16" if dtype == "fp8" else dtype
    return torch.randn(shape, dtype=_DTYPES[drawn_as], device=device).to(_DTYPES[dtype])


def _gemm(gemm: Gemm, device: torch.device) -> Call:
    batch = (gemm.batch,) if gemm.batch > 1 else ()

    def matrix(rows: int, columns: int, transposed: bool) -> torch.Tensor:
        stored = _random((*batch, *((columns, rows) if transposed else (rows, columns))), gemm.dtype, device)
        return stored.mT if transposed else stored

    # FP8 GEMMs cannot transpose, so training stores both forms and runs every one as TN.
    layout = "TN" if gemm.dtype == "fp8" else gemm.layout
    # cuBLAS is column-major, so its first letter describes our second operand.
    a, b = matrix(gemm.m, gemm.k, layout[1] == "T"), matrix(gemm.k, gemm.n, layout[0] == "T")
    out = _random((*batch, gemm.m, gemm.n), gemm.out_dtype, device)
    if gemm.dtype == "fp8":
        scale = torch.ones((), device=device)
        # Transformer Engine accumulates in reduced precision in the forward pass only.
        fast = gemm.layout == "TN"
        return partial(
            torch._scaled_mm, a, b, scale, scale, out_dtype=out.dtype, use_fast_accum=fast, out=out
        )

    widening = {} if gemm.out_dtype == gemm.dtype else {"out_dtype": out.dtype}
    if gemm.accumulate:
        return partial(torch.baddbmm if batch else torch.addmm, out, a, b, **widening, out=out)
    return partial(torch.bmm if batch else torch.mm, a, b, **widening, out=out)


def _attention(attention: Attention, device: torch.device) -> Call:
    def heads(length: int, count: int, size: int) -> torch.Tensor:
        """A token's heads are adjacent, as a projection leaves them."""
        stored = _random((attention.batch, length, count, size), "bf16", device)
        return stored.transpose(1, 2).requires_grad_()

    inputs = (
        heads(attention.queries, attention.heads, attention.qk_dim),
        heads(attention.keys, attention.kv_heads, attention.qk_dim),
        heads(attention.keys, attention.kv_heads, attention.v_dim),
    )
    causal, shares_keys = mask_of(attention) == "causal", attention.kv_heads < attention.heads

    def forward() -> torch.Tensor:
        with sdpa_kernel(_LIBRARIES[attention.library]):  # this one or an error, never a fallback
            return scaled_dot_product_attention(*inputs, is_causal=causal, enable_gqa=shares_keys)

    try:
        out = forward()
    except RuntimeError as error:
        if "No available kernel" not in str(error) and "No viable backend" not in str(error):
            raise
        raise CannotRunError(f"PyTorch has no {attention.library} attention of this shape here") from None
    if attention.backward:
        return partial(torch.autograd.grad, out, inputs, torch.randn_like(out), retain_graph=True)
    return forward


def _elementwise(kernel: Elementwise, device: torch.device) -> Call:
    """Negation in place reads two bytes of each element and writes two, and its values never run away."""
    return partial(torch.neg_, _random((max(1, round(kernel.bytes / 4)),), "bf16", device))
