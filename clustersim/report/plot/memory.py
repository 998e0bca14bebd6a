"""Each stage's allocated memory over the step, against what a GPU has."""

import numpy as np
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from clustersim.report.memory_curve import thinned_memory_curve
from clustersim.report.plot.style import ALARM, RULE, add_legend, style_axes
from clustersim.report.wording import figure, fullest_stage
from clustersim.result.result import Result
from clustersim.spec.units import GIB

_MOST_CURVES = 8  # more cannot be told apart, and each costs a walk over all of its rank's kernels
_WINDOWS = 1500  # about one per pixel
_LIGHTEST = 0.85  # of the colour map, whose far end is too pale to read


def draw_memory(result: Result, axes: Axes) -> None:
    shown = _stages_shown(result)
    curves: list[Artist] = []
    for order, number in enumerate(shown):
        rank = result.rank(result.stages[number].fullest_rank)
        seconds, allocated = np.array(thinned_memory_curve(rank, result.step_time_s, _WINDOWS)).T
        seconds, gib = np.append(seconds, result.step_time_s), np.append(allocated, allocated[-1]) / GIB
        colour = colormaps["viridis"](0.1 + (_LIGHTEST - 0.1) * order / max(len(shown) - 1, 1))
        curves += axes.plot(
            seconds, gib, drawstyle="steps-post", color=colour, lw=0.9, label=f"stage {number}"
        )

    limits = _draw_limits(result, axes)
    axes.margins(x=0)
    axes.set_ylim(0, 1.08 * max(result.capacity_gib, result.peak_allocated_gib))
    axes.grid(axis="y", color=RULE, lw=0.4)
    axes.set_axisbelow(True)
    style_axes(axes, "time (s)", "allocated memory (GiB)")
    add_legend(axes, limits + curves)


def _stages_shown(result: Result) -> list[int]:
    """Evenly spaced stages, with the first, the last and the fullest among them."""
    spaced = np.linspace(0, len(result.stages) - 1, _MOST_CURVES).round().astype(int)
    return sorted({*spaced.tolist(), fullest_stage(result)[0]})


def _draw_limits(result: Result, axes: Axes) -> list[Artist]:
    """The capacity, and beneath it what tensors cannot use: a curve that enters that band does not fit."""
    capacity, (_, stage) = result.capacity_gib, fullest_stage(result)
    usable = max(capacity - sum(stage.overhead_gib.values()), 0)
    return [
        axes.axhline(capacity, color=ALARM, lw=1.1, ls="--", label=f"capacity, {figure(capacity)} GiB"),
        axes.axhspan(usable, capacity, color=ALARM, alpha=0.09, lw=0, label="slack, context, NCCL"),
    ]
