"""Why the rows of a comparison differ, and what their figures rest on, in words."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from clustersim.report.trust import OTHER_JOBS, bases, some_of
from clustersim.report.wording import EXPOSED, NEGLIGIBLE, duration, printable
from clustersim.result.assumptions import ESTIMATE
from clustersim.result.bottleneck import kernels_named, mean_split
from clustersim.result.uncertainty import MEMORY_ERROR
from clustersim.spec.fabric import SCALE_UP
from clustersim.studies.comparison import Row

WHY_TITLE, BASIS_TITLE = "Why they differ", "What the figures rest on"

_MOST_CAUSES = 3
_MINOR = 0.1  # of the largest difference
_COMPUTE, _BUBBLE, _HOST = "compute", "pipeline bubble", "waiting for the host"
# The figures of a design that bear on each part. Those of communication depend on what limits it.
_BEARS_ON = {
    _COMPUTE: ("GPUs", "device", "peak", "memory bandwidth"),
    _BUBBLE: ("stages", "microbatches"),
    _HOST: ("host",),
}
_AXES = {f"exposed {name}": axis for name, axis in EXPOSED.items()}


class Cause(NamedTuple):
    change: str  # as in "compute +2.10 s"
    detail: str


class Gap(NamedTuple):
    """Between a row and the fastest."""

    label: str
    size: str
    causes: list[Cause]  # largest first


def reference_of(rows: Sequence[Row]) -> int:
    """Which row the others are set against: the fastest that fits, if any does."""
    return max(range(len(rows)), key=lambda at: (rows[at].fits, rows[at].tokens_per_s))


def gap_key(names: Sequence[str], rows: Sequence[Row]) -> str:
    best = reference_of(rows)
    is_scaled = any(abs(_scale(row, rows[best]) - 1) > 1e-9 for row in rows)
    return f"Against {names[best]}, " + ("for the tokens of its step." if is_scaled else "in a step.")


def gaps(names: Sequence[str], rows: Sequence[Row]) -> list[Gap]:
    """Of every row but the reference, nearest first."""
    best = rows[reference_of(rows)]
    others = sorted(zip(names, rows, strict=True), key=lambda each: (not each[1].fits, each[1].over_best))
    return [_gap(name, row, best) for name, row in others if row is not best]


def _gap(name: str, row: Row, best: Row) -> Gap:
    scale = _scale(row, best)
    lost_s, least_s = row.step_time_s * scale - best.step_time_s, NEGLIGIBLE * best.step_time_s
    size = (
        f"{_signed(lost_s)} ({lost_s / best.step_time_s:+.1%})" if abs(lost_s) >= least_s else "the same time"
    )
    size += ", but does not fit" * (not row.fits) + ", within our error" * (
        row.within_error and lost_s >= least_s
    )
    changes = _largest_changes(_parts(row), _parts(best), scale, least_s)
    return Gap(name, size, [Cause(f"{part} {_signed(by)}", _detail(part, row, best)) for part, by in changes])


def _scale(row: Row, best: Row) -> float:
    """A varied key may change the tokens in a step."""
    return (best.tokens_per_s * best.step_time_s) / (row.tokens_per_s * row.step_time_s)


def _parts(row: Row) -> dict[str, float]:
    """They sum to the step. Where the host is the bottleneck, it has the waits that it causes elsewhere."""
    found, idle = row.bottleneck, row.idle_by_cause_s
    host_s = found.seconds if (found.kind, found.cause) == ("idle", "host") else idle["host"]
    exposed = {part: row.exposed_by_axis_s.get(axis, 0.0) for part, axis in _AXES.items()}
    return {_COMPUTE: row.compute_s, **exposed, _BUBBLE: sum(idle.values()) - host_s, _HOST: host_s}


def _largest_changes(
    own: Mapping[str, float], other: Mapping[str, float], scale: float, least_s: float
) -> list[tuple[str, float]]:
    changes = [(part, own.get(part, 0) * scale - other.get(part, 0)) for part in {**own, **other}]
    changes.sort(key=lambda each: -abs(each[1]))
    least_s = max(least_s, _MINOR * abs(changes[0][1]))
    return [each for each in changes[:_MOST_CAUSES] if abs(each[1]) >= least_s]


def _detail(part: str, row: Row, best: Row) -> str:
    """What the part consists of or is limited by, and then the figures behind that which differ."""
    found, figures = "", _BEARS_ON.get(part, ())
    if part == _COMPUTE:
        own, other = (
            mean_split([s["compute_by_kind_s"] for s in each.run["stages"]]) for each in (row, best)
        )
        kinds = _largest_changes(own, other, _scale(row, best), 0)
        found = ", ".join(f"{kernels_named(kind)} {_signed(by)}" for kind, by in kinds)
    elif part == _BUBBLE:
        shares = [f"{_parts(each)[part] / each.step_time_s:.1%}" for each in (row, best)]
        found = f"{shares[0]} of the step against {shares[1]}"
    elif part in _AXES:
        slower = row if _parts(row)[part] * _scale(row, best) > _parts(best)[part] else best
        if limit := slower.limits.get(_AXES[part]):
            by = f"{limit.tier} links" if limit.tier else limit.text
            found = f"limited by {by}" if slower is row else f"the other is limited by {by}"
            if limit.tier:  # a larger scale-up domain also takes traffic off the fabric
                figures = ("scale-up",) if limit.tier == SCALE_UP else ("NICs", "fabric", "scale-up", "GPUs")
    differing = [
        f"{name}: {row.design[name]} against {best.design[name]}"
        for name in figures
        if name in row.design and row.design[name] != best.design.get(name, row.design[name])
    ]
    return printable("; ".join(filter(None, [found, *differing])))


def _signed(seconds: float) -> str:
    return ("-" if seconds < 0 else "+") + duration(abs(seconds))


def design_columns(rows: Sequence[Row]) -> dict[str, list[str]]:
    """The figures in which the designs differ, by heading."""
    names = dict.fromkeys(name for row in rows for name in row.design)
    columns = {name: [printable(row.design.get(name, "-")) for row in rows] for name in names}
    return {name: cells for name, cells in columns.items() if len(set(cells)) > 1}


def basis_columns(rows: Sequence[Row]) -> dict[str, list[str]]:
    """Whether each part's times are calibrated, by heading."""
    of_each = [_bases(row) for row in rows]
    parts = dict.fromkeys(part for own in of_each for part in own)
    return {part: [_in_short(own.get(part, "")) for own in of_each] for part in parts}


def basis_lines(names: Sequence[str], rows: Sequence[Row]) -> list[str]:
    """The same, with a line for the rows that are alike in it."""
    columns = basis_columns(rows)
    alike: dict[str, list[str]] = {}
    for at, name in enumerate(names):
        parts: dict[str, list[str]] = {}
        for part, cells in columns.items():
            parts.setdefault(cells[at], []).append(part)
        line = "; ".join(f"{basis}: {', '.join(own)}" for basis, own in sorted(parts.items()) if basis != "-")
        alike.setdefault(line, []).append(name)
    return [line if len(alike) == 1 else f"{some_of(own)}: {line}" for line, own in alike.items()]


def sources(names: Sequence[str], rows: Sequence[Row]) -> list[dict[str, str]]:
    """Each distinct basis in full, with the rows and the parts that rest on it."""
    cases: dict[tuple[str, str], list[str]] = {}
    for name, row in zip(names, rows, strict=True):
        parts: dict[str, list[str]] = {}
        for part, basis in _bases(row).items():
            parts.setdefault(basis, []).append(part)
        for basis, own in parts.items():
            cases.setdefault((", ".join(own), basis), []).append(name)
    return [
        {"Case": "all" if len(own) == len(rows) else some_of(own), "Part": parts, "Rests on": basis}
        for (parts, basis), own in cases.items()
    ]


def figure_lines(rows: Sequence[Row]) -> list[str]:
    """Where each column of figures comes from."""
    layout = "the best layout that search found" if rows[0].retuned else "the workload's layout, not retuned"
    lines = [
        f"Step, Over best and MFU: one simulated step with no faults, in {layout}.",
        "Range: our errors on real runs left out of the fit, widened for what no such run had.",
        f"Fits: the simulated peak and its overheads. Our error is {MEMORY_ERROR:.0%} of the peak.",
        "Switches and Cables: counted from the fabric, without the links within nodes.",
    ]
    is_priced = any(row.bill.cost_per_token or row.bill.energy_per_token_j for row in rows)
    return lines + ["Cost and energy: the topology's costs as given, over unbroken training."] * is_priced


def _bases(row: Row) -> dict[str, str]:
    return bases(row.run["trust"], row.run["uncovered"])


def _in_short(basis: str) -> str:
    if basis.startswith(ESTIMATE):
        return "estimated"
    return "calibrated on unlike jobs" if basis.startswith(OTHER_JOBS) else "calibrated" if basis else "-"
