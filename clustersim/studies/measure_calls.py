"""Each kind of kernel as a PyTorch call on operands of its own.

Operands are random, because a GPU that multiplies zeros draws less power and so runs faster.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from clustersim.ops.kernels import Attention, Elementwise, Gemm, Kernel, mask_of
from clustersim.spec.number_formats import Dtype
from clustersim.studies.measure_timing import CannotRunError

Call = Callable[[], object]

_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16, "fp8": torch.float8_e4m3fn}
_LIBRARIES = {"cudnn": SDPBackend.CUDNN_ATTENTION, "flash": SDPBackend.FLASH_ATTENTION}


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


def _random(shape: tuple[int, ...], dtype: Dtype, device: torch.device) -> torch.Tensor:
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
