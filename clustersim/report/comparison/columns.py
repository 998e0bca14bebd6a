"""The words and figures that the table and the picture share."""

from collections.abc import Sequence

from clustersim.report.wording import EXPOSED, IDLE, NEGLIGIBLE, duration, figure, printable
from clustersim.studies.comparison.rows import Row

# The name and colour of each part of a step.
PARTS = {
    "compute": ("compute", "#2a62c0"),
    "tensor": ("exposed tensor", "#f2c14e"),
    "context": ("exposed context", "#4aa868"),
    "expert": ("exposed expert", "#e0752e"),
    "pipeline": ("exposed pipeline", "#9a6bc4"),
    "data": ("exposed data", "#c62f3e"),
    "offload": ("exposed offload", "#8a6244"),
    "bubble": ("pipeline bubble", "#c9ced6"),
    "host": ("waiting for the host", "#667080"),
}


def title(rows: Sequence[Row]) -> str:
    """What the rows of one workload have in common."""
    sizes, topologies = {row.gpus for row in rows}, {row.combination.topology for row in rows}
    where = [f"{rows[0].gpus:,} GPUs"] * (len(sizes) == 1) + [*topologies] * (len(topologies) == 1)
    return printable(" on ".join(filter(None, (rows[0].combination.workload, " of ".join(where)))))


def labels(rows: Sequence[Row]) -> list[str]:
    """What tells them apart. Varied keys are cut to their last two parts, if that keeps them distinct."""
    keys = list(rows[0].combination.varied)
    short = {key: ".".join(key.removeprefix("topology.").split(".")[-2:]) for key in keys}
    names = short if len(set(short.values())) == len(keys) else dict(zip(keys, keys, strict=True))
    named = not keys or len({row.combination.topology for row in rows}) > 1
    return [
        printable(" ".join([topology] * named + [f"{names[key]}={value}" for key, value in varied.items()]))
        for _, topology, varied in (row.combination for row in rows)
    ]


def figures(rows: Sequence[Row]) -> dict[str, list[str]]:
    """Columns by heading. Cost and energy are left out if no row has them."""
    columns = {
        "Step": [duration(row.step_time_s, digits=4) for row in rows],
        "Over best": [f"{row.over_best:.3f}" for row in rows],
        "MFU": [f"{row.mfu:.1%}" for row in rows],
        "Fits": ["yes" if row.fits else "NO" for row in rows],
        "Switches": [f"{row.bill.switches:,}" for row in rows],
        "Cables": [f"{row.bill.cables:,}" for row in rows],
        "Cost/Mtoken": [_optional(row.bill.cost_per_token, 1e6) for row in rows],
        "J/token": [_optional(row.bill.energy_per_token_j, 1) for row in rows],
    }
    return {heading: cells for heading, cells in columns.items() if any(cells)}


def seconds_by_part(rows: Sequence[Row]) -> dict[str, list[float]]:
    """Compute, exposed communication by axis, and idle time by cause: those that some row spends time on."""
    parts = {
        "compute": [row.compute_s for row in rows],
        **{name: [row.exposed_by_axis_s.get(axis, 0.0) for row in rows] for name, axis in EXPOSED.items()},
        **{name: [row.idle_by_cause_s[cause] for row in rows] for name, cause in IDLE.items()},
    }
    return {
        name: seconds
        for name, seconds in parts.items()
        if any(spent >= NEGLIGIBLE * row.step_time_s for spent, row in zip(seconds, rows, strict=True))
    }


def bottleneck(row: Row) -> str:
    return printable(f"{row.bottleneck.seconds / row.step_time_s:.0%} {row.bottleneck.text}")


def _optional(value: float | None, scale: float) -> str:
    return "" if value is None else figure(value * scale)
