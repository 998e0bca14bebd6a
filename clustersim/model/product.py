"""A product with a weight on one GPU: its three GEMMs, and the casts that FP8 needs."""

from collections.abc import Callable
from dataclasses import dataclass

from clustersim.model.tape import Parameter, Tape, Tensor
from clustersim.ops.kernels import Elementwise, Gemm, Layout
from clustersim.spec.training import DTYPE_BYTES, Dtype


@dataclass(frozen=True)
class Product:
    """`rows` x `weight.shape[1]` inputs, shared evenly among the weight's copies, times the weight."""

    tape: Tape
    name: str
    weight: Parameter
    rows: int
    has_bias: bool = False

    def forward(self, slices: int = 1) -> Gemm:
        outputs, inputs = self.weight.shape
        return self._gemm(self.name, self._rows_each(slices), outputs, inputs, "TN", self.tape.dtype)

    def input_gradient(self, slices: int = 1) -> Gemm:
        outputs, inputs = self.weight.shape
        return self._gemm(
            f"{self.name} dgrad", self._rows_each(slices), inputs, outputs, "NN", self.tape.dtype
        )

    def run_weight_gradient(self, gradient: Tensor, x: Tensor) -> None:
        tape, workload = self.tape, self.tape.workload
        fused, kept_as = workload.fusion.grad_accumulation, workload.precision.gradient_dtype
        outputs, inputs = self.weight.shape
        gemm = self._gemm(f"{self.name} wgrad", outputs, inputs, self._rows_each(1), "NT", tape.dtype)
        with tape.for_weights():
            if fused:
                tape.run(gemm._replace(out_dtype=kept_as, accumulate=True), [gradient, x])
            else:
                tape.run(gemm, [gradient, x], fresh := tape.tensor("weight gradient", self.weight.elements))
                accumulate(tape, fresh)
            if self.has_bias:
                tape.map(f"{self.name} bias gradient", [gradient])

    def cast(self, x: Tensor, fused_with_producer: bool = False) -> Tensor:
        """`x` as the GEMMs take it. An FP8 cast writes it twice, since FP8 GEMMs cannot transpose."""
        if not self.weight.fp8:
            return x
        recipe = self.tape.workload.precision.fp8
        cast = Tensor(f"{x.name} in FP8", x.bytes // self.tape.width)
        if fused_with_producer and recipe == "delayed":
            self.tape.run(None, [x], cast)
        else:
            reads = 2 if recipe == "tensorwise" else 1  # current scaling first looks for the largest value
            self.tape.run(Elementwise("FP8 cast", reads * x.bytes + 2 * cast.bytes, reads), [x], cast)
        return cast

    def cast_input(self, x: Tensor, fused_with_producer: bool = False) -> tuple[Tensor, Callable[[], Tensor]]:
        """`x` for the forward GEMM, and a way to get it for the weight gradient.

        The FP8 copy is saved, unless `x` is kept or recomputed anyway: then it is cast again.
        """
        cast = self.cast(x, fused_with_producer)
        if not self.tape.is_at_hand(x):
            return cast, lambda: cast

        def cast_again() -> Tensor:
            with self.tape.for_weights():
                return self.cast(x)

        return cast, cast_again

    def _rows_each(self, slices: int) -> int:
        return max(1, -(-self.rows // (slices * self.weight.copies)))

    def _gemm(self, name: str, m: int, n: int, k: int, layout: Layout, out_dtype: Dtype) -> Gemm:
        gemm = Gemm(name, m, n, k, "fp8" if self.weight.fp8 else self.tape.dtype, out_dtype, layout)
        gemm = gemm._replace(block_scaled=self.weight.fp8 and self.tape.workload.precision.fp8 == "blockwise")
        if self.weight.copies > 1 and self.tape.workload.experts.grouped_gemm:
            return gemm._replace(batch=self.weight.copies, grouped=True)
        return gemm._replace(calls=self.weight.copies)


def accumulate(tape: Tape, fresh: Tensor) -> None:
    """Add a weight's fresh gradient into the gradient buffer."""
    kept = fresh.bytes // tape.width * DTYPE_BYTES[tape.workload.precision.gradient_dtype]
    tape.run(Elementwise("gradient accumulation", fresh.bytes + 2 * kept), [fresh])
