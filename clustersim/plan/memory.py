"""The memory that a GPU holds from one step to the next, and its peak within one.

PyTorch counts a tensor when the host issues its operation, so program order decides the peak, with no clock.
"""

from collections import Counter
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass

from clustersim.model.tape import Unit
from clustersim.ops.steps import Allocate, Block, MemoryKind, RankProgram, Steps, flatten
from clustersim.plan.chunk import Chunk
from clustersim.plan.optimizer import even_state_bytes, uneven_state
from clustersim.plan.sharding import Sharding
from clustersim.spec.constants import constant
from clustersim.spec.number_formats import DTYPE_BYTES
from clustersim.spec.workload import Workload

_GROUPED_GEMM_WORKSPACES, _OVERLAP_WORKSPACES, _OVERLAP_BUFFERS = constant(
    "memory",
    (4, 3, 12),
    "grouped GEMMs add {} workspaces; overlap.tensor takes {}, and {} buffers of hidden states",
    "Transformer Engine 2.7",
    lambda w: w.overlap.tensor or w.model.moe,
)
_SCORE_BYTES = constant(
    "memory",
    4,
    "HybridEP registers a buffer for every token of its group, with {} bytes for each expert's score",
    "deepseek-ai/DeepEP",
    lambda w: w.experts.dispatcher == "hybridep",
)
constant(
    "memory",
    None,
    "the pools of CUDA graphs are not counted, though NVIDIA reports several GB, and over 10 in a pipeline",
    "NVIDIA-NeMo/Megatron-Bridge",
    lambda w: w.framework.cuda_graphs,
)
_PYTORCH_WORKSPACES = constant(
    "memory", 2, "PyTorch has {} GEMM workspaces, for its forward and its backward thread", "PyTorch 2.10"
)


def resident_tensors(sharding: Sharding, chunks: Sequence[Chunk], workspace_bytes: int) -> list[Allocate]:
    units = {unit for chunk in chunks for unit in chunk.units}
    tensors = model_state(sharding, chunks) + uneven_state(sharding, chunks)
    tensors += buffers(sharding.workload, units, workspace_bytes)
    return [tensor for tensor in tensors if tensor.bytes]


def model_state(sharding: Sharding, chunks: Sequence[Chunk]) -> list[Allocate]:
    workload, zero = sharding.workload, sharding.data.zero
    width = DTYPE_BYTES[workload.precision.dtype]
    parameters = [parameter for chunk in chunks for parameter in chunk.parameters]
    elements, shard = sum(parameter.elements for parameter in parameters), sharding.shard_elements(parameters)
    staying = sharding.staying(chunks)
    weights = sharding.weight_bytes(
        p for p in staying if not (p.quantised and sharding.data.reuse_grad_buffer)
    )
    if zero == 3:
        weights = sum(
            sharding.weight_bytes(b.parameters) // sharding.shards(b) for b in sharding.split(parameters)
        )
    state = even_state_bytes(sharding, parameters)
    if sharding.fsdp2:  # its shards are the master weights, with no lasting copy in 16 bits
        masters = 4 * round(shard * (1 - workload.offload.optimizer)) if width < 4 else 4 * shard
        weights, state = sharding.weight_bytes(staying) + masters, state - masters * (width < 4)
    one_expert = sum(p.elements // p.copies for p in parameters if p.split == "expert")
    replicas = workload.experts.replicas * one_expert
    return [
        Allocate("weights", "weights", weights),
        sharding.quantised_copies(sharding.cast_once(chunks)),
        Allocate("expert replicas", "weights", replicas * width),
        Allocate("gradients", "gradients", (shard if zero >= 2 else elements) * sharding.gradient_width),
        Allocate("expert replica gradients", "gradients", replicas * sharding.gradient_width),
        Allocate("optimizer state", "optimizer", state),
    ]


def buffers(workload: Workload, units: Set[Unit], workspace_bytes: int) -> list[Allocate]:
    weights = [parameter for unit in units for parameter in unit.parameters if parameter.is_gemm_weight]
    # A GEMM that accumulates in place still has to hand autograd a gradient; one per shape is kept for that.
    shapes = {weight.shape for weight in weights} if workload.fusion.grad_accumulation else set()
    placeholders = sum(rows * columns for rows, columns in shapes) * DTYPE_BYTES[workload.precision.dtype]
    workspaces = _OVERLAP_WORKSPACES if workload.overlap.tensor else 1
    if workload.experts.grouped_gemm and any(weight.copies > 1 for weight in weights):
        workspaces += _GROUPED_GEMM_WORKSPACES
    if not workload.behaviours.transformer_engine:
        workspaces = 0
    workspaces += _PYTORCH_WORKSPACES
    return [
        Allocate("placeholder weight gradients", "buffers", placeholders),
        Allocate("gather buffer", "buffers", max((unit.gather_buffer for unit in units), default=0)),
        Allocate("GEMM workspaces", "buffers", workspaces * workspace_bytes),
    ]


def registered_bytes(workload: Workload) -> int:
    """Buffers that PyTorch's allocator does not see: of overlapped tensor parallelism, and HybridEP's."""
    width = DTYPE_BYTES[workload.precision.dtype]
    size = workload.tokens * workload.model.hidden * width
    # Symmetric memory has one, as large as a transfer.
    total = (
        size * workload.overlap.tensor * (_OVERLAP_BUFFERS if workload.behaviours.transformer_engine else 1)
    )
    if (moe := workload.model.moe) and workload.experts.dispatcher == "hybridep":
        # It has room for every token of the group, with its scores.
        tokens = workload.local_tokens * workload.parallel.expert * workload.expert_tensor
        total += tokens * ((moe.latent or workload.model.hidden) * width + _SCORE_BYTES * moe.experts)
    return total


@dataclass(frozen=True)
class MemoryProfile:
    start: int
    peak: int
    end: int
    at_peak: dict[tuple[MemoryKind, str], int]  # live bytes by kind and tensor name


class Allocator:
    """Follows allocations along programs. Shared steps and blocks are measured once."""

    def __init__(self) -> None:
        self._swings: dict[int, tuple[int, int]] = {}
        self._scans: dict[RankProgram, tuple[int, int, int]] = {}

    def peak(self, program: RankProgram) -> int:
        return self._scan(program)[0]

    def profile(self, program: RankProgram) -> MemoryProfile:
        peak, peak_task, end = self._scan(program)
        live: Counter[tuple[MemoryKind, str]] = Counter()
        earlier = [task.steps for task in program.tasks[:peak_task]]
        repeats = Counter(map(id, earlier))
        for steps in {id(steps): steps for steps in earlier}.values():
            for tensor in _allocations(steps):
                live[tensor.kind, tensor.name] += tensor.bytes * repeats[id(steps)]
        level = live.total()
        for tensor in (*program.resident, *_allocations(program.tasks[peak_task].steps)):
            live[tensor.kind, tensor.name] += tensor.bytes
            if (level := level + tensor.bytes) == peak:
                break
        start = sum(tensor.bytes for tensor in program.resident)
        return MemoryProfile(start, peak, end, {key: size for key, size in live.items() if size})

    def _scan(self, program: RankProgram) -> tuple[int, int, int]:
        if program in self._scans:
            return self._scans[program]
        peak = level = sum(tensor.bytes for tensor in program.resident)
        peak_task = 0
        for number, task in enumerate(program.tasks):
            rise, change = self.swing(task.steps)
            if level + rise > peak:
                peak, peak_task = level + rise, number
            level += change
        return self._scans.setdefault(program, (peak, peak_task, level))

    def swing(self, steps: Steps) -> tuple[int, int]:
        """The most that `steps` add at any point, and what they have added by the end."""
        if (known := self._swings.get(id(steps))) is None:
            highest = level = 0
            for step in steps:
                if isinstance(step, Block):
                    rise, change = self.swing(step.steps)
                    highest, level = max(highest, level + rise), level + change
                elif isinstance(step, Allocate):
                    level += step.bytes
                    highest = max(highest, level)
            known = self._swings[id(steps)] = highest, level
        return known


def _allocations(steps: Steps) -> Iterator[Allocate]:
    return (step for step in flatten(steps) if isinstance(step, Allocate))
