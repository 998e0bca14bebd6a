"""How weights, gradients and optimizer state are stored and shared among data-parallel ranks."""

from collections.abc import Iterable
from dataclasses import dataclass

from clustersim.model.tape import Parameter
from clustersim.ops.collectives import Collective, Group
from clustersim.ops.kernels import Elementwise
from clustersim.ops.steps import Start, Steps, Sync, Wait
from clustersim.plan.chunk import Chunk
from clustersim.plan.grid import Grid
from clustersim.spec.training import DTYPE_BYTES
from clustersim.spec.workload import Workload


@dataclass(frozen=True)
class Bucket:
    """Parameters that are reduced, and gathered, together."""

    parameters: tuple[Parameter, ...]
    expert: bool

    @property
    def elements(self) -> int:
        return sum(parameter.elements for parameter in self.parameters)


class Sharding:
    def __init__(self, workload: Workload, grid: Grid) -> None:
        self.workload, self.data = workload, workload.data_parallel
        self.gradient_width = DTYPE_BYTES[workload.precision.gradient_dtype]
        self.replicas = {False: grid.size("dp_cp"), True: grid.size("expert_dp")}
        self._keeps_fp8 = workload.precision.fp8_params and workload.precision.fp8 != "mxfp8"
        # Experts that are laid out like everything else sit in the dense buffers.
        self._experts_apart = (
            workload.parallel.expert > 1 or workload.expert_tensor != workload.parallel.tensor
        )

    def is_expert(self, parameter: Parameter) -> bool:
        return parameter.split == "expert" and self._experts_apart

    def split(self, parameters: Iterable[Parameter]) -> list[Bucket]:
        """One bucket for the dense parameters and one for the experts', where there are any."""
        listed = tuple(parameters)
        experts = tuple([p for p in listed if p.split == "expert"]) if self._experts_apart else ()
        dense = tuple([p for p in listed if p.split != "expert"]) if experts else listed
        return [Bucket(held, is_expert) for held, is_expert in ((dense, False), (experts, True)) if held]

    def shards(self, bucket: Bucket) -> int:
        return self.replicas[bucket.expert] // self.data.optimizer_instances if self.data.zero else 1

    def shard_elements(self, parameters: Iterable[Parameter]) -> int:
        """The elements whose optimizer state this GPU holds."""
        return sum(-(-bucket.elements // self.shards(bucket)) for bucket in self.split(parameters))

    def weight_bytes(self, parameters: Iterable[Parameter]) -> int:
        width, narrow = DTYPE_BYTES[self.workload.precision.dtype], self._keeps_fp8
        return sum(
            parameter.elements * (1 if parameter.fp8 and narrow else width) for parameter in parameters
        )

    def fp8_copy_bytes(self, parameters: Iterable[Parameter]) -> int:
        """An FP8 GEMM needs its weight in FP8, and transposed as well."""
        return (1 if self._keeps_fp8 else 2) * sum(each.elements for each in parameters if each.fp8)

    def fp8_cast(self, parameters: Iterable[Parameter]) -> Elementwise:
        cast = [parameter for parameter in parameters if parameter.fp8]
        size = self.weight_bytes(cast) + self.fp8_copy_bytes(cast)
        return Elementwise("FP8 weight cast", size, sum(parameter.copies for parameter in cast))

    def staying(self, chunks: Iterable[Chunk]) -> list[Parameter]:
        """The parameters whose whole weights are on this GPU throughout."""
        pieces = (piece for chunk in chunks for piece in chunk.pieces if self.data.zero < 3)
        return [
            p
            for piece in pieces
            if not piece.is_among(self.workload.offload.weight_layers)
            for p in piece.parameters
        ]

    def gather(self, bucket: Bucket, name: str = "weights") -> tuple[Collective, ...]:
        if self.shards(bucket) == 1:
            return ()
        return (Collective(name, "all_gather", self._group(bucket), self.weight_bytes(bucket.parameters)),)

    def reduction(self, bucket: Bucket) -> tuple[Collective, ...]:
        size, shards = bucket.elements * self.gradient_width, self.shards(bucket)
        collectives = []
        if shards > 1:
            collectives.append(Collective("gradients", "reduce_scatter", self._group(bucket), size))
        if self.replicas[bucket.expert] > shards:
            collectives.append(
                Collective("gradients", "all_reduce", self._group(bucket, across=True), size / shards)
            )
        return tuple(collectives)

    def start_reduction(self, bucket: Bucket) -> Steps:
        size = bucket.elements * self.gradient_width
        steps: Steps = ()
        # With fp16 the loss scaler looks for overflow instead.
        if self.workload.framework.nan_check and self.workload.precision.dtype != "fp16":
            steps += (Elementwise("gradient NaN check", size), Sync())
        if self.replicas[False] > 1 and (bucket.expert or not self.data.average_in_collective):
            steps += (Elementwise("gradient scaling", 2 * size),)
        return steps + starts(self.reduction(bucket))

    def _group(self, bucket: Bucket, across: bool = False) -> Group:
        if self.data.optimizer_instances == 1:
            return "expert_dp" if bucket.expert else "dp_cp"
        if across:
            return "expert_dp_across" if bucket.expert else "dp_across"
        return "expert_dp_shard" if bucket.expert else "dp_shard"


def starts(collectives: Iterable[Collective]) -> Steps:
    return tuple(Start(collective) for collective in collectives)


def wait_for(collectives: Iterable[Collective]) -> Steps:
    awaited = tuple(collectives)
    return (Wait(awaited),) if awaited else ()
