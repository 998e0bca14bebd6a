"""The cluster, with its fabric above the GPUs and its scale-up links below them, coloured by use."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from clustersim.hardware.network import Floats, Network
from clustersim.report.plot.sketch import Box, Line, sketch
from clustersim.report.plot.style import INK, MUTED, RULE
from clustersim.report.wording import counted, duration, job_title, layout, printable
from clustersim.result.result import Result
from clustersim.spec.fabric import SCALE_UP

# In inches.
_WIDTH, _LEFT, _RIGHT = 15.0, 1.95, 2.45
_HEADING, _ROW, _FOOT = 0.95, 1.15, 1.05

# In rows.
_HIGHEST_ARC, _LOOP = 1.0, 0.3

_COLOURS = ListedColormap(colormaps["plasma_r"](np.linspace(0.08, 1, 256)))
_LONGEST_NAME = 10
_NOUNS = {
    "root": ("PCIe root", "PCIe roots"),
    "switch": ("scale-up switch", "scale-up switches"),
    "gpu": ("GPU", "GPUs"),
    "nic": ("NIC", "NICs"),
    "leaf": ("leaf", "leaves"),
    "spine": ("set of spines", "sets of spines"),
    "core": ("set of cores", "sets of cores"),
    "pool": ("pool of global cables", "pools of global cables"),
}


def draw_topology(result: Result) -> Figure:
    network = result.internals.network_use.network
    boxes, lines = sketch(result.internals.network_use)
    lines.sort(key=lambda line: line.use)  # the busiest on top
    paths = [_path(line) for line in lines]
    heights = np.concatenate([[box.row for box in boxes], *(path[:, 1] for path in paths)])
    bottom, top = heights.min() - 0.3, heights.max() + 0.3

    height = _HEADING + (top - bottom) * _ROW + _FOOT
    page = Figure(figsize=(_WIDTH, height))
    axes = page.add_axes(
        (_LEFT / _WIDTH, _FOOT / height, 1 - (_LEFT + _RIGHT) / _WIDTH, 1 - (_HEADING + _FOOT) / height)
    )
    axes.set(xlim=(0, 1), ylim=(bottom, top))
    axes.set_axis_off()

    most = max((line.use for line in lines), default=0) or 1
    colours = [_COLOURS(line.use / most) if line.use else RULE for line in lines]
    crowd = Counter(line.tier for line in lines)
    widths = [min(2.6, 11 / crowd[line.tier] ** 0.5) if line.use else 0.7 for line in lines]
    axes.add_collection(LineCollection(paths, colors=colours, linewidths=widths))
    _draw_boxes(network, boxes, axes)
    _label_tiers(result, lines, paths, axes)
    _write_heading(result, page)
    _explain(ScalarMappable(Normalize(0, most), _COLOURS), page)
    return page


def _path(line: Line) -> Floats:
    """Straight between rows, an arc along a row, and a loop within a box."""
    one, other = line.one, line.other
    if one.row != other.row:
        return np.array([[one.x, one.row], [other.x, other.row]])
    outward = -1 if line.tier == SCALE_UP or one.row < 0 else 1
    angle = np.linspace(0, np.pi, 40)
    if one is other:
        size = 1.5 if line.tier == "global" else 1  # a dragonfly's box may have loops of two tiers
        x, rise = one.x + size * 0.008 * np.sin(2 * angle), size * _LOOP * np.sin(angle) ** 2
    else:
        x = one.x + (other.x - one.x) * (1 - np.cos(angle)) / 2
        rise = (_LOOP + (_HIGHEST_ARC - _LOOP) * abs(other.x - one.x)) * np.sin(angle)
    return np.column_stack([x, one.row + outward * rise])


def _draw_boxes(network: Network, boxes: Sequence[Box], axes: Axes) -> None:
    for box in boxes:
        label = _shortened(network.vertices[box.vertices[0]])
        if len(box.vertices) > 1:
            label += f"\n\u00d7{len(box.vertices):,}"
        frame = {
            "boxstyle": "round,pad=0.35",
            "fc": "white" if box.row else "#e8edf4",
            "ec": MUTED,
            "lw": 0.7,
        }
        axes.text(
            box.x, box.row, label, ha="center", va="center", size=7, color=INK, bbox=frame, parse_math=False
        )
    for row, vertex in {box.row: network.vertices[box.vertices[0]] for box in boxes}.items():
        if network.topology.graph:
            nouns = ("switch", "switches") if row else _NOUNS["gpu"]
        else:
            nouns = _NOUNS[vertex.rstrip("0123456789")]
        count = counted(sum(len(box.vertices) for box in boxes if box.row == row), *nouns)
        axes.text(-0.008, row, count, ha="right", va="center", size=9, color=INK)


def _label_tiers(result: Result, lines: Sequence[Line], paths: Sequence[Floats], axes: Axes) -> None:
    """Beside the middle of each tier's lines, moved up where it would cover the label before."""
    middles: dict[str, list[float]] = {}
    for line, path in zip(lines, paths, strict=True):
        middles.setdefault(line.tier, []).append(float(path[:, 1].mean()))
    peaks = {tier.tier: tier.peak_use for tier in result.tiers}
    floor = -np.inf
    for height, tier in sorted((float(np.mean(each)), tier) for tier, each in middles.items()):
        most = max(line.use for line in lines if line.tier == tier)
        use = f"up to {most:.1%}, peak {peaks[tier]:.0%}" if tier in peaks else "unused"
        floor = max(height, floor + 0.17)
        axes.text(
            1.008, floor, f"{_shortened(tier)}: {use}", va="center", size=9, color=MUTED, parse_math=False
        )


def _write_heading(result: Result, page: Figure) -> None:
    figures = f"{duration(result.step_time_s, digits=4)} a step   |   {layout(result)}"
    for link in result.busiest_links[:1]:
        figures += f"   |   busiest link: {printable(link.link)}"
    left, inch = 0.3 / _WIDTH, 1 / page.get_figheight()
    page.text(left, 1 - 0.38 * inch, job_title(result), color=INK, size=14, weight="bold", parse_math=False)
    page.text(left, 1 - 0.64 * inch, figures, color=MUTED, size=10, parse_math=False)


def _explain(scale: ScalarMappable, page: Figure) -> None:
    inch = 1 / page.get_figheight()
    axes = page.add_axes((_LEFT / _WIDTH, 0.6 * inch, 0.28, 0.12 * inch))
    page.colorbar(scale, axes, orientation="horizontal", format=PercentFormatter(1))
    axes.set_xlabel("mean use over the step", color=MUTED, size=9)
    axes.tick_params(color=RULE, labelcolor=MUTED, labelsize=8)
    axes.spines[:].set_visible(False)
    key = (
        "A box names the first of the parts that it stands for, and says how many there are.\n"
        "A line has the colour of the busiest link that it stands for, and is grey if none is used.\n"
        "A loop stands for links within a box."
    )
    page.text(0.44, 0.5 * inch, key, color=MUTED, size=9, va="center", linespacing=1.4)


def _shortened(name: str) -> str:
    name = printable(name)
    return name if len(name) <= _LONGEST_NAME else f"{name[:4]}\u2026{name[5 - _LONGEST_NAME :]}"
