"""Times published nccl-tests results from 20 systems, and fails if a target is missed.

    python benchmarks/collectives.py [--no-refit] [--fit]

The errors are of bus bandwidth. Each row of data/collectives.jsonl names its source and what was assumed.
"""

import argparse
import json
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from clustersim import Topology, load_topology, time_collective
from clustersim.studies.calibration.fitting import value_of, with_values

ROWS = Path(__file__).resolve().parent / "data" / "collectives.jsonl"
LARGE_BYTES = 2**30
TARGET, LARGE_TARGET = 0.15, 0.08

_TYPICAL_ERROR, _PRIOR = 0.05, 0.1  # as in `clustersim calibrate`
_STEP = 0.02  # of a finite difference, in logarithms


class Parameter(NamedTuple):
    """One fitted to these rows, and its value before that: an estimate, or from one node's timings."""

    key: str
    start: float
    presets: tuple[str, ...] = ()  # none: all share it


_HOPPER, _BLACKWELL = ("dgx-h100", "dgx-h200"), ("dgx-b200", "gb200-nvl72")
FITTED = (
    Parameter("node.nic.efficiency", 0.92),
    Parameter("node.nic.latency", 0.6e-6),
    Parameter("collectives.in_switch_efficiency", 0.677, _HOPPER),
    Parameter("collectives.in_switch_efficiency", 0.532, _BLACKWELL),
    Parameter("collectives.send_efficiency", 0.751, _BLACKWELL),
    Parameter("node.scale_up.efficiency", 0.773, _BLACKWELL),
)


def read_rows() -> list[dict]:
    return [json.loads(line) for line in ROWS.read_text(encoding="utf-8").splitlines()]


@cache
def _load(preset: str, settings: str) -> Topology:
    return load_topology(preset, json.loads(settings))


def predict(row: dict, values: dict[Parameter, float] | None = None) -> tuple[float, str]:
    """Predicted over measured bus bandwidth, and the algorithm. `values` replace those shipped."""
    settings = row["topology_set"] | {"collectives.algorithm": row.get("algorithm", "auto")}
    own = {
        each.key: value
        for each, value in (values or {}).items()
        if each.key not in settings and row["topology"] in (each.presets or [row["topology"]])
    }
    topology = with_values(_load(row["topology"], json.dumps(settings)), own)
    (found,) = time_collective(row["op"], topology, row["gpus"], [row["bytes"]]).rows
    return found.busbw_gb_per_s / row["busbw_gb_per_s"], found.algorithm


def shipped(each: Parameter) -> float:
    return value_of(_load((each.presets or _HOPPER)[0], "{}"), each.key)


class Slopes:
    """The rows' errors near some values of the parameters, to first order in logarithms."""

    def __init__(self, rows: list[dict], values: dict[Parameter, float]) -> None:
        def errors(changes: dict[Parameter, float]) -> np.ndarray:
            return np.log([predict(row, values | changes)[0] for row in rows])

        self.point, self.errors = np.log([values[each] for each in FITTED]), errors({})
        moved = [errors({each: values[each] * np.exp(_STEP)}) for each in FITTED]
        self.slopes = (np.column_stack(moved) - self.errors[:, np.newaxis]) / _STEP

    def fit(self, kept: np.ndarray) -> dict[Parameter, float]:
        from scipy.optimize import least_squares

        start = np.log([each.start for each in FITTED])

        def residuals(point: np.ndarray) -> np.ndarray:
            errors = self.errors + self.slopes @ (point - self.point)
            return np.concatenate([errors[kept], _PRIOR * (point - start)])

        best = least_squares(residuals, start, loss="soft_l1", f_scale=_TYPICAL_ERROR).x
        return dict(zip(FITTED, np.exp(best).tolist(), strict=True))


def left_out_errors(rows: list[dict]) -> np.ndarray:
    """Each row's error with parameters fitted without its system. The fits share the slopes of the whole."""
    slopes = Slopes(rows, {each: shipped(each) for each in FITTED})
    systems = np.array([row["system"] for row in rows])
    without = {system: slopes.fit(systems != system) for system in set(systems)}
    return np.array([predict(row, without[row["system"]])[0] - 1 for row in rows])


def verdicts(rows: list[dict], errors: np.ndarray) -> Iterator[tuple[str, bool]]:
    """A line for each target, and whether it is met."""
    large = np.array([row["bytes"] >= LARGE_BYTES for row in rows])
    for what, own, target in (("all", abs(errors), TARGET), ("from 1 GiB", abs(errors[large]), LARGE_TARGET)):
        figures = (
            f"mean {own.mean():.1%}, target {target:.0%}; median {np.median(own):.1%}, worst {own.max():.0%}"
        )
        yield f"{what}, {len(own)} rows: {figures}", bool(own.mean() <= target)


def check_collectives(refit: bool = True) -> bool:
    """Print the errors, and return whether no target was missed. `refit` also leaves each system out."""
    rows = read_rows()
    ratios, algorithms = zip(*map(predict, rows), strict=True)
    errors = np.array(ratios) - 1
    for row, error, algorithm in zip(rows, errors, algorithms, strict=True):
        what = f"{row['system']:24}{row['op']:15}{row['gpus']:5} GPUs{row['bytes'] / 2**20:8,.0f} MiB"
        print(f"{what}{row['busbw_gb_per_s']:7.1f} GB/s{error:+9.1%}  {algorithm}")
    print()
    found = [(f"collectives, {line}", is_met) for line, is_met in verdicts(rows, errors)]
    if refit:
        found += [
            (f"its system left out, {line}", met) for line, met in verdicts(rows, left_out_errors(rows))
        ]
    for line, is_met in found:
        print(line + "  MISSED" * (not is_met))
    if not refit:
        print("its system left out: not checked")
    return all(is_met for _, is_met in found)


def print_fit() -> None:
    rows, values = read_rows(), {each: each.start for each in FITTED}
    for _ in range(8):  # half steps, as a row may change its algorithm on the way
        best = Slopes(rows, values).fit(np.ones(len(rows), bool))
        values = {each: (values[each] * best[each]) ** 0.5 for each in FITTED}
    for each, value in values.items():
        print(f"{each.key} of {', '.join(each.presets) or 'all'}: {value:.3g}, shipped {shipped(each):.3g}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--no-refit", action="store_true", help="skip the fits that leave a system out")
    parser.add_argument("--fit", action="store_true", help="print the values that fit all rows best")
    options = parser.parse_args()
    if options.fit:
        print_fit()
        return 0
    return int(not check_collectives(not options.no_refit))


if __name__ == "__main__":
    sys.exit(main())
