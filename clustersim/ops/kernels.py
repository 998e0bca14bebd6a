"""The kinds of kernel. Each is described once; FLOPs, traffic, time and traces all derive from that.

They are named tuples because they are hashed on hot paths. `calls` identical kernels run back to back, and
`flops` and `bytes` count all of them. A `name` is only ever displayed.
"""

from typing import Literal, NamedTuple

from clustersim.ops.collectives import Issuer
from clustersim.spec.number_formats import DTYPE_BYTES, Dtype, Operand, operand_bytes

Layout = Literal["TN", "NN", "NT"]  # as cuBLAS sees a forward, an input-gradient and a weight-gradient GEMM


class Gemm(NamedTuple):
    """`batch` products of an m x k and a k x n matrix. When `grouped`, each has a launch of its own."""

    name: str
    m: int
    n: int
    k: int
    dtype: Operand
    out_dtype: Dtype
    layout: Layout = "TN"
    accumulate: bool = False
    batch: int = 1
    grouped: bool = False
    block_scaled: bool = False  # its operands have a scale for each block
    calls: int = 1
    recomputed: bool = False
    issued_by: Issuer = "library"
    ragged: bool = False  # its products' rows vary around the mean, and so end anywhere in a tile
    sliced: bool = False  # each product is a slice that a transfer beside it brings or takes away

    @property
    def flops(self) -> float:
        return 2.0 * self.m * self.n * self.k * self.batch * self.calls

    @property
    def bytes(self) -> float:
        operands = (self.m + self.n) * self.k * operand_bytes(self.dtype)
        output = self.m * self.n * DTYPE_BYTES[self.out_dtype] * (2 if self.accumulate else 1)
        return float(operands + output) * self.batch * self.calls

    @property
    def shape(self) -> str:
        count = f"{self.batch} x " if self.batch > 1 else ""
        return f"{count}{self.m}x{self.n}x{self.k} {self.layout} {self.dtype}"


class Scores(NamedTuple):
    """Which pairs of queries and keys a kernel works on, from which packed documents' share of it follows."""

    window: int | None = None  # the most keys that a query sees
    chunked: bool = False  # they are those of its chunk, and not the latest
    bytes: float = 0.0  # of the kernel's traffic, that which grows with the pairs
    packed: bool = False  # the kernel's figures already allow for the ends of documents


class Attention(NamedTuple):
    """Fused attention, which never stores its scores. `visible` is the share of them that the mask leaves."""

    name: str
    batch: int
    queries: int
    keys: int
    heads: int
    kv_heads: int
    qk_dim: int
    v_dim: int
    visible: float
    library: Literal["auto", "cudnn", "flash"] = "auto"
    backward: bool = False
    calls: int = 1
    recomputed: bool = False
    scores: Scores = Scores()
    issued_by: Issuer = "library"

    @property
    def flops(self) -> float:
        scores = self.batch * self.heads * self.queries * self.keys * self.visible
        # Backward computes the scores again, then four gradients: of V, the scores, Q and K.
        width = 3 * self.qk_dim + 2 * self.v_dim if self.backward else self.qk_dim + self.v_dim
        return 2.0 * scores * width * self.calls

    @property
    def bytes(self) -> float:
        rows = self.batch * (self.queries * self.heads + self.keys * self.kv_heads)
        return 2.0 * rows * (self.qk_dim + self.v_dim) * (2 if self.backward else 1) * self.calls

    @property
    def shape(self) -> str:
        return (
            f"{self.batch} x {self.queries}x{self.keys}, {self.heads}/{self.kv_heads} heads "
            f"of {self.qk_dim}/{self.v_dim}"
        )


class Elementwise(NamedTuple):
    """Kernels whose cost is the `bytes` that they read and write between them."""

    name: str
    bytes: float
    calls: int = 1
    recomputed: bool = False
    issued_by: Issuer = "kernel"
    strided: bool = False  # PyTorch works out each element's address, which limits it before memory does

    @property
    def flops(self) -> float:
        return 0.0

    @property
    def shape(self) -> str:
        return f"{self.bytes / 2**20:.4g} MiB"


class Roofline(NamedTuple):
    """Kernels that reach `efficiency` of the sustained FLOP rate or of memory bandwidth, whichever binds."""

    name: str
    flops: float
    bytes: float
    efficiency: float
    published: bool = False  # the efficiency comes from published timings, and is otherwise assumed
    calls: int = 1
    recomputed: bool = False
    scores: Scores | None = None  # if its FLOPs are those of attention's pairs
    backward: bool = False  # with `scores`: it runs in the backward pass
    issued_by: Issuer = "kernel"

    @property
    def shape(self) -> str:
        return f"{self.flops / 1e9:.4g} GFLOP, {self.bytes / 2**20:.4g} MiB"


class Opaque(NamedTuple):
    """Work of which only the duration is known, and the shares of SMs and memory bandwidth that it uses."""

    name: str
    seconds: float
    sms: float
    memory: float


Kernel = Gemm | Attention | Elementwise | Roofline  # those whose time follows from their shape


def shape_fields(kind: type[Kernel]) -> tuple[str, ...]:
    """Those between the name and the calls."""
    return kind._fields[1 : kind._fields.index("calls")]


def shape_of(kernel: Kernel) -> tuple[object, ...]:
    return kernel[1 : 1 + len(shape_fields(type(kernel)))]


Mask = Literal["full", "causal", "window", "packed"]

_CAUSAL_SHARE = 0.5


def single_call(kernel: Kernel) -> Kernel:
    if isinstance(kernel, Roofline):
        kernel = kernel._replace(flops=kernel.flops / kernel.calls)
    if isinstance(kernel, Elementwise | Roofline):
        return kernel._replace(bytes=kernel.bytes / kernel.calls, calls=1)
    return kernel._replace(calls=1)


def mask_of(attention: Attention) -> Mask:
    if attention.scores.packed:
        return "packed"
    if attention.visible == 1:
        return "full"
    return "causal" if attention.visible == _CAUSAL_SHARE else "window"
