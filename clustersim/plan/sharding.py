"""How weights, gradients and optimizer state are stored, bucketed and shared among data-parallel ranks."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from clustersim.model.groups import Group, on_group
from clustersim.model.tape import Parameter
from clustersim.ops.collectives import Collective
from clustersim.ops.kernels import Elementwise
from clustersim.ops.steps import Allocate, Start, Steps, Sync, Wait
from clustersim.plan.chunk import Chunk
from clustersim.plan.grid import Grid
from clustersim.spec.constants import constant
from clustersim.spec.number_formats import DTYPE_BYTES, NumberFormat
from clustersim.spec.workload import Workload

_LEAST_BUCKET, _BUCKET_PER_REPLICA = constant(
    "optimizer",
    (40_000_000, 1_000_000),
    "a gradient bucket holds {:,} elements by default, or {:,} per replica if that is more",
    "Megatron-LM 0.19, distributed_data_parallel.py",
    lambda w: w.data_parallel.overlap_grad_reduce,
)


@dataclass(frozen=True)
class Bucket:
    """Parameters that are reduced, and gathered, together."""

    parameters: tuple[Parameter, ...]
    expert: bool

    @property
    def elements(self) -> int:
        return sum(parameter.elements for parameter in self.parameters)


class Sharding:
    def __init__(self, workload: Workload, grid: Grid, any_layout: bool = False) -> None:
        self.workload, self.data = workload, workload.data_parallel
        self.fsdp2 = workload.uses_fsdp2
        if self.fsdp2:
            # A pipeline stage keeps its weights gathered, and reduces whole gradients after its last
            # backward pass, which is ZeRO-1 (torch/distributed/pipelining/stage.py).
            alone = workload.parallel.pipeline == 1
            own = {"zero": 3 if alone else 1, "overlap_param_gather": True, "overlap_grad_reduce": alone}
            self.data = self.data.model_copy(update=own)
        # Otherwise each pass casts a module's weights again.
        self.caches_casts = workload.behaviours.transformer_engine
        self.gradient_width = DTYPE_BYTES[workload.precision.gradient_dtype]
        self.replicas = {False: grid.size("dp_cp"), True: grid.size("expert_dp")}
        narrow = workload.precision.quantised
        self.narrow = narrow and narrow.for_gemms(any_layout)
        self._kept_as = self.narrow if workload.gathers_quantised else None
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
        width, kept_as = DTYPE_BYTES[self.workload.precision.dtype], self._kept_as
        return sum(
            kept_as.weight_bytes(p.elements) if kept_as and p.quantised else p.elements * width
            for p in parameters
        )

    def quantised_copies(self, parameters: Iterable[Parameter]) -> Allocate:
        """The copies that the GEMMs read, besides the weights themselves."""
        narrow = self.narrow or NumberFormat()
        size = narrow.weight_bytes(sum(each.elements for each in parameters if each.quantised))
        return Allocate(f"{narrow.label} weights", "weights", (narrow.copies - bool(self._kept_as)) * size)

    def quantising(self, parameters: Iterable[Parameter]) -> Steps:
        """The casts that make those copies."""
        narrow, cast = self.narrow, [each for each in parameters if each.quantised]
        if not (narrow and cast):
            return ()
        # Where they arrived in the gradient buffer, that is zeroed again.
        size = self.weight_bytes(cast) * (1 + self.data.reuse_grad_buffer) + self.quantised_copies(cast).bytes
        return (Elementwise(f"{narrow.label} weight cast", size, sum(each.copies for each in cast)),)

    def staying(self, chunks: Iterable[Chunk]) -> list[Parameter]:
        """The parameters whose whole weights are on this GPU throughout."""
        modules = (module for chunk in chunks for module in chunk.modules if self.data.zero < 3)
        return [
            p
            for module in modules
            if not module.is_among(self.workload.offload.weight_layers)
            for p in module.parameters
        ]

    def cast_once(self, chunks: Iterable[Chunk]) -> list[Parameter]:
        """The parameters whose quantised copies last the whole step."""
        return self.staying(chunks) if self.caches_casts else []

    def gather(self, bucket: Bucket, name: str = "weights") -> tuple[Collective, ...]:
        if self.shards(bucket) == 1:
            return ()
        return (on_group(name, "all_gather", self._group(bucket), self.weight_bytes(bucket.parameters)),)

    def reduction(self, bucket: Bucket) -> tuple[Collective, ...]:
        size, shards = bucket.elements * self.gradient_width, self.shards(bucket)
        collectives = []
        if shards > 1:
            collectives.append(on_group("gradients", "reduce_scatter", self._group(bucket), size))
        if self.replicas[bucket.expert] > shards:
            collectives.append(
                on_group("gradients", "all_reduce", self._group(bucket, across=True), size / shards)
            )
        return tuple(collectives)

    def start_reduction(self, bucket: Bucket) -> Steps:
        size = bucket.elements * self.gradient_width
        steps: Steps = ()
        # With fp16 the loss scaler looks for overflow instead.
        if self.workload.framework.nan_check and self.workload.precision.dtype != "fp16":
            steps += (Elementwise("gradient NaN check", size), Sync())
        if self.fsdp2:
            steps += (Elementwise("gradient copy-in", 2 * size),)
        elif self.replicas[False] > 1 and (bucket.expert or not self.data.average_in_collective):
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


class Buckets:
    """Megatron's gradient buckets for one chunk, and the steps that reduce and gather them."""

    def __init__(self, chunk: Chunk, sharding: Sharding, rank_elements: int) -> None:
        self._sharding, data = sharding, sharding.data
        size: float = data.bucket_size or max(_LEAST_BUCKET, _BUCKET_PER_REPLICA * sharding.replicas[False])
        if data.buckets:
            size = rank_elements / data.buckets
        # Only the first stage's reduction is on the critical path, so Megatron cuts up no other.
        if not data.overlap_grad_reduce or chunk.stage > 0:
            size = float("inf")
        self.size = size

        # In the order that the backward pass fills them, each with the module that completes it.
        self.filled: list[tuple[int, Bucket]] = []
        for expert in (False, True):
            held: list[Parameter] = []
            elements = 0
            mine = [
                (place, parameter)
                for place, module in enumerate(chunk.modules)
                for parameter in module.parameters
                if sharding.is_expert(parameter) == expert
            ]
            while mine:
                place, parameter = mine.pop()
                held.append(parameter)
                elements += parameter.elements
                if elements >= size or not mine or (sharding.fsdp2 and mine[-1][0] != place):
                    self.filled.append((place, Bucket(tuple(held), expert)))
                    held, elements = [], 0
        self.filled.sort(key=lambda entry: -entry[0])

    def start_reductions(self) -> Steps:
        return tuple(step for _, bucket in self.filled for step in self._sharding.start_reduction(bucket))

    def reductions_after_modules(self) -> dict[int, Steps]:
        after: dict[int, Steps] = defaultdict(tuple)
        for place, bucket in self.filled:
            after[place] += self._sharding.start_reduction(bucket)
        return after

    def finish_reductions(self) -> Steps:
        return wait_for(each for _, bucket in self.filled for each in self._sharding.reduction(bucket))

    def start_gathers(self) -> Steps:
        return starts(each for _, bucket in reversed(self.filled) for each in self._sharding.gather(bucket))

    def finish_gathers(self) -> Steps:
        return wait_for(each for _, bucket in reversed(self.filled) for each in self._sharding.gather(bucket))

    def gathers_before_modules(self, started: bool) -> dict[int, Steps]:
        """Wait for each bucket where it is first needed. Unless all were `started`, that starts the next."""
        before: dict[int, Steps] = defaultdict(tuple)
        for expert in (False, True):
            needed = [
                (place, self._sharding.gather(b)) for place, b in reversed(self.filled) if b.expert == expert
            ]
            for number, (place, gather) in enumerate(needed):
                if not started and number == 0:
                    before[place] += starts(gather)
                before[place] += wait_for(gather)
                if not started and number + 1 < len(needed):
                    before[place] += starts(needed[number + 1][1])
        return before
