"""Fits to timings of kernels and collectives: a stage for each kind, with the parameters that it shows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np

from clustersim.formats.timings import CollectiveTiming, KernelTiming, Timings
from clustersim.hardware.attention import library_of
from clustersim.hardware.network import Floats
from clustersim.ops.kernels import Attention, Elementwise, Gemm
from clustersim.result.assumptions import ACROSS_NODES
from clustersim.spec.measured import Part
from clustersim.spec.topology import Topology
from clustersim.studies.calibration import parameters as known
from clustersim.studies.calibration.fitting import NOTICEABLE, Fit, Space, folds
from clustersim.studies.calibration.parameters import Parameter, value_of, with_values
from clustersim.studies.calibration.predictions import collective_errors, crosses_nodes, kernel_errors

_Timing = TypeVar("_Timing", KernelTiming, CollectiveTiming)

_FOLDS = 3
_PROBES = np.log([0.25, 0.5, 2])


@dataclass(frozen=True)
class Stage(Generic[_Timing]):
    name: str
    part: Part
    parameters: Sequence[Parameter]
    timings: Sequence[_Timing]
    errors: Callable[[Topology, Sequence[_Timing]], Floats]


def stages(topology: Topology, timings: Timings) -> list[Stage[Any]]:
    """Those that have timings, in the order of fitting. The first to see a parameter settles it."""
    elementwise = [each for each in timings.kernels if isinstance(each.kernels[0], Elementwise)]
    gemms = [each for each in timings.kernels if isinstance(each.kernels[0], Gemm)]
    bursts = [each for each in gemms if not each.sustained]
    sustained = [each for each in gemms if each.sustained]
    across = [each for each in timings.collectives if crosses_nodes(topology, each)]
    within = [each for each in timings.collectives if not crosses_nodes(topology, each)]

    def attention(name: str, library: str) -> Stage[KernelTiming]:
        chosen = [
            each
            for each in timings.kernels
            if isinstance(first := each.kernels[0], Attention)
            and library_of(topology.device, first) == library
        ]
        return Stage(name, "attention", known.attention_parameters(library), chosen, kernel_errors)

    of_memory = (known.MEMORY_EFFICIENCY, known.LATENCY)
    of_any_gemm = (*known.GEMM_CURVE, *known.GEMM_VARIANTS)
    of_bursts = (known.GEMM_EFFICIENCY, *of_any_gemm)
    # Sustained timings show only the product of the burst rate and the share, so the share moves if it can.
    too_fast = sustained and _outrun_bursts(topology, sustained)
    of_sustained = (known.SUSTAINED_SHARE, known.EXPOSED_OUTPUT, *(of_bursts if too_fast else of_any_gemm))
    every: list[Stage[Any]] = [
        Stage("memory-bound kernels", "elementwise", of_memory, elementwise, kernel_errors),
        Stage("GEMM bursts", "gemm", of_bursts, bursts, kernel_errors),
        Stage("sustained GEMMs", "gemm", of_sustained, sustained, kernel_errors),
        attention("cuDNN attention", "cudnn"),
        attention("FlashAttention-2", "flash"),
        Stage("collectives in a node", "collectives", known.WITHIN_NODE, within, collective_errors),
        Stage(ACROSS_NODES, "collectives", known.ACROSS_NODES, across, collective_errors),
    ]
    return [stage for stage in every if stage.timings]


def fit_stage(topology: Topology, stage: Stage[_Timing], settled: set[str]) -> Fit:
    """Fit to all the timings, then without each third of the shapes, to see how well that is predicted."""
    free = [each for each in stage.parameters if value_of(topology, each.key) is not None]
    free = [each for each in free if each.key not in settled]
    space = Space(topology, [each for each in free if _is_seen(Space(topology, [each]), stage)])
    point = _solve(space, stage, stage.timings)

    turns = folds([_shape(timing) for timing in stage.timings], _FOLDS)
    left_out = np.zeros(len(stage.timings))
    for out in turns:
        kept = [timing for timing, dropped in zip(stage.timings, out, strict=True) if not dropped]
        left_out[out] = stage.errors(space.at(_solve(space, stage, kept)), stage.timings)[out]

    values = space.rounded(point)
    return Fit(
        values,
        before=np.expm1(stage.errors(topology, stage.timings)),
        after=np.expm1(stage.errors(with_values(topology, values), stage.timings)),
        left_out=np.expm1(left_out) if turns else None,
        unseen=tuple(each.key for each in free if each.key not in values),
        at_limit=space.at_limit(point),
    )


def _outrun_bursts(topology: Topology, gemms: Sequence[KernelTiming]) -> bool:
    as_bursts = [timing._replace(sustained=False) for timing in gemms]
    return bool(np.average(kernel_errors(topology, as_bursts), weights=[each.seconds for each in gemms]) > 0)


def _is_seen(alone: Space, stage: Stage[_Timing]) -> bool:
    base = stage.errors(alone.at(alone.start), stage.timings)
    tried = (stage.errors(alone.at(alone.start + probe), stage.timings) for probe in _PROBES[1:])
    return any(abs(errors - base).max() > NOTICEABLE for errors in tried)


def _solve(space: Space, stage: Stage[_Timing], timings: Sequence[_Timing]) -> Floats:
    def errors(point: Floats) -> Floats:
        return stage.errors(space.at(point), timings)

    # A time follows its bottleneck only, so a slope can be flat short of a far better value: a NIC that
    # is much slower than the starting guess, say. Each parameter is tried far off before the final descent.
    point: Floats = space.solve(errors, space.start)
    tries: list[Floats] = [
        np.clip(point + probe * axis, *space.bounds) for axis in np.eye(len(point)) for probe in _PROBES
    ]
    best = min([point, *tries], key=lambda each: space.cost(each, errors(each)))
    return point if best is point else space.solve(errors, best)


def _shape(timing: KernelTiming | CollectiveTiming) -> object:
    """Repeats of one measurement are left out together."""
    if isinstance(timing, KernelTiming):
        return tuple(kernel[1:-1] for kernel in timing.kernels)
    return timing.op, timing.gpus, timing.bytes
