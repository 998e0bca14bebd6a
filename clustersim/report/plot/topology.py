"""The cluster, with its fabric above the GPUs and its scale-up links below them, coloured by use.

Its graph is first reduced to rows of a few boxes, each standing for vertices that are wired alike.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from clustersim.hardware.network import Floats, Indices, Network
from clustersim.report.plot.style import INK, MUTED, RULE, write_heading
from clustersim.report.subject import Drawable, heading, timeline_of
from clustersim.report.wording import counted, printable
from clustersim.result.network_use import NetworkUse
from clustersim.result.timeline import Timeline
from clustersim.spec.fabric import SCALE_UP

_MOST_BOXES = 16  # in a row
_MOST_NODES_CUT = 2  # of more nodes than this, none is cut into boxes
_DEEPEST = 4  # a user's switches that are further from a GPU share the last row
_ROWS = {
    "root": -2,
    "switch": -1,
    "gpu": 0,
    "nic": 1,
    "leaf": 2,
    "spine": 3,
    "pool": 3,
    "core": 4,
    "given": 2,
}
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
    "given": ("switch", "switches"),
    "site": ("site's border", "sites' borders"),
    "pool": ("pool of global cables", "pools of global cables"),
}


class Box(NamedTuple):
    row: int  # GPUs are row 0, with scale-up switches below them and the fabric above
    x: float  # from 0 to 1
    vertices: Indices


class Line(NamedTuple):
    """All the edges of one tier between two boxes, or within one."""

    one: Box
    other: Box
    tier: str
    use: float  # of the busiest link among them


def sketch(use: NetworkUse, end_s: float) -> tuple[list[Box], list[Line]]:
    network = use.network
    rows = _rows(network)
    boxes: list[Box] = []
    box_of = np.full(len(rows), -1)
    for row in sorted(set(rows.tolist()), key=abs):
        vertices = np.flatnonzero(rows == row)
        groups = _wired_alike(network, vertices, box_of) if row else _gpus_by_node(network)
        for number, group in enumerate(groups):
            box_of[group] = len(boxes)
            boxes.append(Box(row, (number + 0.5) / len(groups), group))

    keys = np.column_stack([np.sort(box_of[network.ends], axis=1), network.tier_of_edge])
    bounds = (len(boxes), len(boxes), len(network.tiers))
    distinct, line_of_edge = np.unique(np.ravel_multi_index(tuple(keys.T), bounds), return_inverse=True)
    busiest: Floats = np.zeros(len(distinct))
    np.maximum.at(
        busiest, line_of_edge[network.edge_of_link], use.busy_s[: len(network.edge_of_link)] / (end_s or 1)
    )
    return boxes, [
        Line(boxes[one], boxes[other], network.tiers[tier], float(most))
        for one, other, tier, most in zip(*np.unravel_index(distinct, bounds), busiest, strict=True)
    ]


def _kind(network: Network, vertex: str) -> str:
    """A switch of `fabric.tree` has the user's name, and a level."""
    return "given" if "level" in network.graph.nodes[vertex] else vertex.rstrip("0123456789")


def _rows(network: Network) -> Indices:
    if network.topology.fabric.tree:
        vertices = network.graph.nodes.items()
        return np.array([_ROWS[_kind(network, name)] + about.get("level", 0) for name, about in vertices])
    if not network.topology.graph:
        kinds = [name.rstrip("0123456789") for name in network.vertices]
        top = max(_ROWS.get(kind, 0) for kind in set(kinds))
        return np.array([top + 1 if kind == "site" else _ROWS[kind] for kind in kinds])
    rows = np.zeros(len(network.vertices), np.int64)
    placed = np.arange(len(rows)) < network.gpus
    tail, head = np.concatenate([network.ends, network.ends[:, ::-1]]).T
    side = np.tile([-1 if trunk.tier == SCALE_UP else 1 for trunk in network.trunks], 2)
    for depth in range(1, _DEEPEST + 1):
        onward = placed[tail] & ~placed[head]
        rows[head[onward]] = depth * (np.sign(rows[tail[onward]]) if depth > 1 else side[onward])
        placed[head[onward]] = True
    return np.where(placed, rows, _DEEPEST)


def _gpus_by_node(network: Network) -> list[Indices]:
    """A box holds whole nodes or a part of one, and a torus is cut between its planes."""
    order = np.argsort(network.node_of, kind="stable")
    nodes = np.split(order, np.cumsum(np.bincount(network.node_of))[:-1])
    if network.gpus <= _MOST_BOXES:
        return np.split(order, len(order))
    if len(nodes) > _MOST_NODES_CUT:
        return _merged(nodes, _MOST_BOXES)
    planes = network.torus.sides[-1] if network.torus else None
    return [
        part
        for node in nodes
        for part in _merged(np.split(node, planes or len(node)), _MOST_BOXES // len(nodes))
    ]


def _wired_alike(network: Network, vertices: Indices, box_of: Indices) -> list[Indices]:
    """Vertices that reach the same boxes of the rows before theirs, in the order of those boxes."""
    tail, head = np.concatenate([network.ends, network.ends[:, ::-1]]).T
    inward = np.isin(tail, vertices) & (box_of[head] >= 0)
    reached: dict[int, set[int]] = {vertex: set() for vertex in vertices.tolist()}
    for vertex, box in zip(tail[inward].tolist(), box_of[head[inward]].tolist(), strict=True):
        reached[vertex].add(box)
    alike: dict[tuple[int, ...], list[int]] = defaultdict(list)
    for vertex, boxes in reached.items():
        alike[tuple(sorted(boxes))].append(vertex)
    groups = [np.array(alike[boxes]) for boxes in sorted(alike, key=lambda boxes: (not boxes, boxes))]
    if len(vertices) <= _MOST_BOXES:
        return np.split(np.concatenate(groups), len(vertices))
    return _merged(groups, _MOST_BOXES)


def _merged(groups: list[Indices], most: int) -> list[Indices]:
    run = -(-len(groups) // most)
    return [np.concatenate(groups[first : first + run]) for first in range(0, len(groups), run)]


def draw_topology(answer: Drawable) -> Figure:
    result = timeline_of(answer)
    network = result.internals.network_use.network
    boxes, lines = sketch(result.internals.network_use, result.end_s)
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
    title, figures = heading(answer)
    busiest = [f"busiest link: {printable(link.link)}" for link in result.busiest_links[:1]]
    write_heading(page, title, "   |   ".join([figures, *busiest]), 0.3)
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
            nouns = _NOUNS[_kind(network, vertex)]
        count = counted(sum(len(box.vertices) for box in boxes if box.row == row), *nouns)
        axes.text(-0.008, row, count, ha="right", va="center", size=9, color=INK)


def _label_tiers(result: Timeline, lines: Sequence[Line], paths: Sequence[Floats], axes: Axes) -> None:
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
