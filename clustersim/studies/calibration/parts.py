"""Fits to timings of kernels and collectives: a stage for each kind, with the parameters that it shows."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np

from clustersim.formats.timings import CollectiveTiming, KernelTiming, Timings
from clustersim.hardware.kernels import kernel_time, library_of
from clustersim.hardware.network import Floats
from clustersim.ops.kernels import Attention, Elementwise, Gemm
from clustersim.result.assumptions import ACROSS_NODES
from clustersim.spec.errors import blaming
from clustersim.spec.measured import Part
from clustersim.spec.topology import Topology
from clustersim.studies.calibration import fitting
from clustersim.studies.calibration.fitting import (
    IDENTIFIABLE,
    Fit,
    Parameter,
    Space,
    folds,
    value_of,
    with_values,
)
from clustersim.studies.collective import time_collective

_Timing = TypeVar("_Timing", KernelTiming, CollectiveTiming)

_FOLDS = 3
_PROBES = np.log([0.25, 0.5, 2])
_MOST_GPUS_IN_A_HOST = 16


@dataclass(frozen=True)
class Stage(Generic[_Timing]):
    name: str
    part: Part
    parameters: Sequence[Parameter]
    timings: Sequence[_Timing]
    errors: Callable[[Topology, Sequence[_Timing]], Floats]


def stages(topology: Topology, timings: Timings) -> list[Stage[Any]]:
    """Those that have timings, in the order of fitting. The first to identify a parameter fits it."""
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
        return Stage(name, "attention", fitting.attention_parameters(library), chosen, kernel_errors)

    of_memory = (fitting.MEMORY_EFFICIENCY, fitting.LATENCY)
    of_any_gemm = (*fitting.GEMM_CURVE, *fitting.GEMM_VARIANTS)
    of_bursts = (fitting.GEMM_EFFICIENCY, *of_any_gemm)
    # Sustained timings show only the product of the burst rate and the share, so the share moves if it can.
    too_fast = sustained and _outrun_bursts(topology, sustained)
    of_sustained = (
        fitting.SUSTAINED_SHARE,
        fitting.EXPOSED_OUTPUT,
        *(of_bursts if too_fast else of_any_gemm),
    )
    every: list[Stage[Any]] = [
        Stage("memory-bound kernels", "elementwise", of_memory, elementwise, kernel_errors),
        Stage("GEMM bursts", "gemm", of_bursts, bursts, kernel_errors),
        Stage("sustained GEMMs", "gemm", of_sustained, sustained, kernel_errors),
        attention("cuDNN attention", "cudnn"),
        attention("FlashAttention-2", "flash"),
        Stage("collectives in a node", "collectives", fitting.WITHIN_NODE, within, collective_errors),
        Stage(ACROSS_NODES, "collectives", fitting.ACROSS_NODES, across, collective_errors),
    ]
    return [stage for stage in every if stage.timings]


def fit_stage(topology: Topology, stage: Stage[_Timing], settled: set[str]) -> Fit:
    """Fit to all the timings, then without each third of the shapes, to see how well that is predicted."""
    free = [each for each in stage.parameters if value_of(topology, each.key) is not None]
    free = [each for each in free if each.key not in settled]
    space = Space(topology, [each for each in free if _is_identifiable(Space(topology, [each]), stage)])
    point = _solve(space, stage, stage.timings)

    held_out = folds([_shape(timing) for timing in stage.timings], _FOLDS)
    left_out = np.zeros(len(stage.timings))
    for out in held_out:
        kept = [timing for timing, dropped in zip(stage.timings, out, strict=True) if not dropped]
        left_out[out] = stage.errors(space.at(_solve(space, stage, kept)), stage.timings)[out]

    values = space.rounded(point)
    return Fit(
        values,
        before=np.expm1(stage.errors(topology, stage.timings)),
        after=np.expm1(stage.errors(with_values(topology, values), stage.timings)),
        left_out=np.expm1(left_out) if held_out else None,
        unseen=tuple(each.key for each in free if each.key not in values),
        at_limit=space.at_limit(point),
    )


def _outrun_bursts(topology: Topology, gemms: Sequence[KernelTiming]) -> bool:
    as_bursts = [timing._replace(sustained=False) for timing in gemms]
    return bool(np.average(kernel_errors(topology, as_bursts), weights=[each.seconds for each in gemms]) > 0)


def _is_identifiable(alone: Space, stage: Stage[_Timing]) -> bool:
    base = stage.errors(alone.at(alone.start), stage.timings)
    probes = _PROBES if stage.name == ACROSS_NODES else _PROBES[1:]  # a slow scale-up link can hide the NICs
    tried = (stage.errors(alone.at(alone.start + probe), stage.timings) for probe in probes)
    return any(abs(errors - base).max() > IDENTIFIABLE for errors in tried)


def _solve(space: Space, stage: Stage[_Timing], timings: Sequence[_Timing]) -> Floats:
    def errors(point: Floats) -> Floats:
        return stage.errors(space.at(point), timings)

    # A time follows its bottleneck only, so a slope can be flat short of a far better value: a NIC that
    # is much slower than the starting guess, say. Each parameter is tried far off before the final descent.
    point: Floats = space.solve(errors, space.start)
    if stage.name == ACROSS_NODES:  # and from NICs so slow that they are surely the bottleneck
        slow = space.start + _PROBES[0] * np.array(
            [each.key == "node.nic.efficiency" for each in space.parameters]
        )
        other = space.solve(errors, np.clip(slow, *space.bounds))
        point = min(point, other, key=lambda each: space.cost(each, errors(each)))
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


def kernel_errors(topology: Topology, timings: Sequence[KernelTiming]) -> Floats:
    """Logarithms of predicted over measured. The table of measured shapes would hide the error, so is off."""
    sustained = with_values(topology.device, {"measured": None})
    burst = with_values(sustained, {"kernels.sustained_share": 1.0})
    predicted = [
        sum(kernel_time(sustained if timing.sustained else burst, each).seconds for each in timing.kernels)
        for timing in timings
    ]
    return np.log(np.divide(predicted, [timing.seconds for timing in timings]))


def collective_errors(topology: Topology, timings: Sequence[CollectiveTiming]) -> Floats:
    sweeps: dict[tuple[str, int, int | None], list[int]] = defaultdict(list)
    for number, timing in enumerate(timings):
        sweeps[timing.op, timing.gpus, _nodes(topology, timing)].append(number)
    predicted = np.zeros(len(timings))
    for (op, gpus, nodes), numbers in sweeps.items():
        with blaming(str(timings[numbers[0]].origin)):
            result = time_collective(
                op, topology, gpus, [timings[each].bytes for each in numbers], nodes=nodes
            )
        predicted[numbers] = [row.time_s for row in result.rows]
    return np.log(predicted / [timing.seconds for timing in timings])


def crosses_nodes(topology: Topology, timing: CollectiveTiming) -> bool:
    return timing.gpus > topology.node.gpus or (_nodes(topology, timing) or 1) > 1


def _nodes(topology: Topology, timing: CollectiveTiming) -> int | None:
    """A log tells hosts apart, but a rack-sized scale-up domain is one node however many hosts it has.

    A graph has nodes of its own, and its GPUs are taken as its placement says.
    """
    return None if topology.graph or topology.node.gpus > _MOST_GPUS_IN_A_HOST else timing.hosts
