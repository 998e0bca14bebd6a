"""How far a prediction may be off: the range of its step time, and how near a fit may be to failing.

A topology records the errors of runs that were left out of its fit, and what those runs had. A job takes the
largest of those that apply to it, and more for each thing that no run had. docs/accuracy.md has the evidence.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from clustersim.ops.kernels import Gemm
from clustersim.result.rank import RankResult
from clustersim.result.timeline import Timeline
from clustersim.spec.measured import Part
from clustersim.spec.topology import Topology
from clustersim.spec.training import Routing
from clustersim.spec.workload import Workload

MEMORY_ERROR = 0.08  # of a peak. Nine in ten measured ones are within it
TYPICAL_IMBALANCE = 1.5  # published pairs of real and forced routers are like 1.1 (Mixtral) and 1.7 (Qwen3)
EVEN_ROUTING = (
    f"routing: taken to be even; a real router is typically like routing.imbalance={TYPICAL_IMBALANCE}, "
    "which the range allows for"
)

# Half-widths of a range that holds four runs in five. Independent ones add as squares.
_WITHOUT_A_RECORD = 0.08  # whole steps were fitted, by a release that kept no errors
_FROM_PARTS, _FROM_OTHER_HARDWARE, _FROM_DATA_SHEET = 0.15, 0.20, 0.30
_LAYER, _FORMAT, _FRAMEWORK, _TECHNIQUE = 0.08, 0.10, 0.15, 0.04  # that no measured step had
_OF_WAITING = 0.15  # of the time in which a GPU waits for a transfer or for its host
_SHARED = 0.7  # what is left of two errors in their ratio, on one device

_SOURCE = "(errors on runs left out of the fit, docs/accuracy.md)"

_TRAITS = {
    "dense": ("dense layers", _LAYER),
    "moe": ("experts", _LAYER),
    "mla": ("latent attention", _LAYER),
    "mamba": ("Mamba", _LAYER),
    "delta_net": ("the gated delta net", _LAYER),
    "sparse_attention": ("sparse attention", _LAYER),
    "16-bit": ("16-bit GEMMs", _FORMAT),
    "fp32": ("fp32 GEMMs", _FORMAT),
    **{name: (f"{name} FP8", _FORMAT) for name in ("delayed", "tensorwise", "blockwise", "rowwise")},
    "mxfp8": ("MXFP8", _FORMAT),
    "nvfp4": ("NVFP4", _FORMAT),
    "torchtitan": ("torchtitan", _FRAMEWORK),
    "allgather": ("the allgather dispatcher", _TECHNIQUE),
    "deepep": ("DeepEP", _TECHNIQUE),
    "hybridep": ("HybridEP", _TECHNIQUE),
    "cuda_graphs": ("CUDA graphs", _TECHNIQUE),
    "context": ("context parallelism", _TECHNIQUE),
    "fsdp": ("sharded gradients or weights", _TECHNIQUE),
    "schedule": ("a schedule other than 1F1B", _TECHNIQUE),
    "offload": ("offloaded activations", _TECHNIQUE),
    "host_state": ("weights or optimizer state on the host", _TECHNIQUE),
    "packing": ("packed documents", _TECHNIQUE),
    "muon": ("Muon", _TECHNIQUE),
}


def traits(workload: Workload) -> list[str]:
    """What a job's time rests on besides its device, by the names that a topology's record uses."""
    model, offload, recipe = workload.model, workload.offload, workload.precision.recipe
    found = {
        "moe" if model.moe else "dense": True,
        "mla": model.mla,
        "mamba": model.has("M"),
        "delta_net": model.delta_net,
        "sparse_attention": model.sparse_attention,
        "16-bit" if recipe in ("bf16", "fp16") else recipe: True,
        workload.framework.name: True,
        workload.experts.dispatcher: model.moe,
        "cuda_graphs": workload.framework.cuda_graphs,
        "context": workload.parallel.context > 1,
        "fsdp": workload.data_parallel.zero > 1,
        "schedule": workload.pipeline.schedule not in ("1f1b", "interleaved"),
        "offload": offload.activation_layers or offload.modules,
        "host_state": offload.weight_layers or offload.optimizer,
        "packing": workload.batch.lengths,
        "muon": workload.optimizer.kind == "muon",
    }
    return [name for name in _TRAITS if found.get(name)]


class Basis(NamedTuple):
    """What a topology's record says of a job."""

    within: float  # the half-width for what measured steps cover
    uncovered: list[str]  # its traits that none does


def basis_of(workload: Workload, topology: Topology) -> Basis:
    def holds(part: Part) -> bool:
        evidence = getattr(topology.calibration, part)
        return evidence is not None and evidence.hardware == topology.hardware(part)

    own, steps = traits(workload), topology.calibration.steps
    known = {name: spread.within for spread in (steps.spreads if steps else ()) for name in spread.covers}
    uncovered = [name for name in own if name not in known] if known else []
    within = max((known[name] for name in own if name in known), default=_WITHOUT_A_RECORD)
    is_mixed = any(each.device != topology.device for each in topology.other_devices)
    # With other links, the kernels are still those of the measured steps.
    if steps and steps.hardware.startswith(f"{topology.hardware('gemm')},") and not is_mixed:
        return Basis(within, uncovered)
    if holds("gemm") and not is_mixed:
        return Basis(max(within, _FROM_PARTS), uncovered)
    has_kin = steps or topology.calibration.gemm
    return Basis(max(within, _FROM_OTHER_HARDWARE if has_kin else _FROM_DATA_SHEET), uncovered)


class Uncertainty(NamedTuple):
    range_s: tuple[float, float]
    uncovered: tuple[str, ...]  # in words
    assumptions: tuple[str, ...]


def uncertainty(
    workload: Workload, timeline: Timeline, step_s: float, ranks: Sequence[RankResult]
) -> Uncertainty:
    """`ranks` has one of each pipeline stage."""
    topology = timeline.topology
    within, uncovered = basis_of(workload, topology)
    waiting = sum(each.exposed_comm_s + each.idle_by_cause_s.get("host", 0) for each in ranks) / len(ranks)
    widths = [within, _OF_WAITING * waiting / step_s, *(_TRAITS[name][1] for name in uncovered)]
    factor = 1 + math.hypot(*widths)
    uneven_s = (
        (TYPICAL_IMBALANCE - 1) * max(map(_in_experts, ranks)) if assumes_even_routing(workload) else 0.0
    )
    parts = [f"{within:.1%} for the device", f"{widths[1]:.1%} for exposed transfers and the host"]
    parts += (f"{_TRAITS[name][1]:.0%} for {_TRAITS[name][0]}" for name in uncovered)
    statements = [
        f"range: {factor - 1:.1%} either way, the root of the squares of {', '.join(parts)} {_SOURCE}"
    ]
    statements += [f"{EVEN_ROUTING} with {uneven_s / step_s:.0%} more {_SOURCE}"] * bool(uneven_s)
    return Uncertainty(
        (step_s / factor, (step_s + uneven_s) * factor),
        tuple(_uncovered_in_words(timeline, uncovered)),
        tuple(statements),
    )


def _uncovered_in_words(timeline: Timeline, uncovered: list[str]) -> Iterator[str]:
    topology = timeline.topology
    steps, fabric = topology.calibration.steps, topology.fabric
    if not (steps and steps.hardware.startswith(f"{topology.hardware('gemm')},")):
        yield "this device"
    elif steps.hardware != topology.hardware("steps") or topology.other_devices:
        yield "these links" if steps.hardware != topology.hardware("steps") else "a mix of devices"
    # Every published run had a non-blocking fat tree.
    blocks = fabric.leaf_oversubscription * fabric.pod_oversubscription > 1 or fabric.routing == "ecmp"
    if "fabric" in timeline.trust and (blocks or fabric.kind != "fat_tree" or fabric.nodes_per_site):
        yield "this kind of fabric"
    yield from (_TRAITS[name][0] for name in uncovered)


def assumes_even_routing(workload: Workload) -> bool:
    """Whether the job's router is real, and nothing says how unevenly it loads the GPUs."""
    experts = workload.experts
    is_real = not (experts.force_balance or experts.pad_to_capacity)
    return is_real and workload.parallel.expert > 1 and workload.routing == Routing()


def _in_experts(rank: RankResult) -> float:
    """Seconds that grow with the tokens that its experts get."""
    products = sum(seconds for _, op, _, _, seconds in rank.totals if isinstance(op, Gemm) and op.ragged)
    return products + rank.exposed_by_axis_s.get("expert", 0.0)


def resolution(one: Sequence[float], other: Sequence[float], same_device: bool) -> float:
    """The least relative gap between two steps that says which is faster, four times in five.

    Each is given as its time and the low end of its range. On one device, much of their error is shared.
    """
    widths = (step_s / low_s - 1 for step_s, low_s in (one, other))
    return math.hypot(*widths) * (_SHARED if same_device else 1)


def is_tight(required_gib: float, peak_gib: float, capacity_gib: float) -> bool:
    """Whether a GPU's memory suffices, but by less than our error."""
    return required_gib <= capacity_gib < required_gib + MEMORY_ERROR * peak_gib
