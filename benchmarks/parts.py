r"""How well the presets predict published timings of kernels and collectives. Fails if a target is missed.

    python benchmarks/parts.py --data FOLDER

The timings are other people's and are not in this repository; docs/calibration.md lists them.
Kernels are judged at the values that the presets had before whole steps moved a few of them, and the
last column is the mean error of the preset as shipped. Collectives are judged as shipped.

With the timings in $DATA, these commands fit the values that are copied into topologies/. Each first undoes
the fit to whole steps, because attention is timed at a sustained rate, so its efficiency depends on the
sustained share. The shares of 0.88 and 0.82 are estimates, and the B200's is fitted.

    parts() {  # the sustained share to start from, then calibrate's arguments
        clustersim calibrate --no-shapes --set device.kernels.memory_efficiency=0.8 \
            --set device.kernels.sustained_share="$@"
    }
    parts 0.88 $DATA/{gemm-bursts,attention,nccl-one-node}.csv --device a100 --topology dgx-a100
    parts 0.82 $DATA/{gemm-bursts,attention,nccl-one-node}.csv --device h100 --topology dgx-h100 \
        --set device.kernels.exposed_output=0.4
    parts 0.681 $DATA/{gemm-bursts,training-kernels,nccl-one-node}.csv --device b200 --topology dgx-b200
    parts 0.88 $DATA/training-kernels.csv --device a100-pcie --topology dgx-a100 \
        --set device.memory_bandwidth=1.935TB/s  # a100-pcie
    clustersim calibrate $DATA/nccl_{8,16}.log --topology dgx-a100 --set device.memory_bandwidth=1.555TB/s \
        --set collectives.tree_efficiency=0.85  # azure-ndv4

They return the presets' kernel values within 3%, except three that the B200's timings hardly constrain and
that drift down with each fit: tile_startup, partial_wave_cost and cudnn.startup_keys. The collectives'
parameters trade off against each other, so they come back less closely, and collectives.py then fits six.
"""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from clustersim import InputError, load_topology
from clustersim.formats.timings import read_timings
from clustersim.ops.kernels import Gemm
from clustersim.studies.calibration.parts import collective_errors, kernel_errors

LARGE_BYTES = 16 * 2**20
SMALL_TARGET = 0.30

# File, device in it, preset, and the highest mean error: a little above today's, so that none can slip.
KERNELS = (
    ("gemm-bursts.csv", "a100", "dgx-a100", 0.09),
    ("gemm-bursts.csv", "h100", "dgx-h100", 0.09),
    ("gemm-bursts.csv", "b200", "dgx-b200", 0.09),
    ("attention.csv", "a100", "dgx-a100", 0.04),
    ("attention.csv", "h100", "dgx-h100", 0.04),
    ("training-kernels.csv", "b200", "dgx-b200", 0.15),
)
_SUSTAINED, _MEMORY = "device.kernels.sustained_share", "device.kernels.memory_efficiency"
BEFORE_STEPS = {
    "dgx-a100": {_SUSTAINED: 0.88, _MEMORY: 0.8},
    "dgx-h100": {_SUSTAINED: 0.82, "device.kernels.exposed_output": 0.4},
    "dgx-b200": {_SUSTAINED: 0.681, _MEMORY: 0.8},
}
# The target here is for large messages. No preset was fitted to the 64-GPU log.
COLLECTIVES = (
    ("nccl-one-node.csv", "a100", "dgx-a100", 0.10),
    ("nccl-one-node.csv", "h100", "dgx-h100", 0.10),
    ("nccl-one-node.csv", "b200", "dgx-b200", 0.10),
    ("nccl_64.log", None, "azure-ndv4", 0.15),
)


class Row(NamedTuple):
    topology: str
    file: str
    what: str
    errors: np.ndarray  # |predicted / measured - 1|
    shipped_errors: np.ndarray
    target: float

    @property
    def passes(self) -> bool:
        return bool(self.errors.mean() <= self.target)


def part_errors(data: Path) -> Iterator[Row]:
    for file, device, preset, target in KERNELS:
        timings = read_timings([_find(data, file)], device).kernels
        errors, shipped = (
            abs(np.expm1(kernel_errors(load_topology(preset, values), timings)))
            for values in (BEFORE_STEPS[preset], None)
        )
        is_gemm = np.array([isinstance(each.kernels[0], Gemm) for each in timings])
        for what, chosen in (("GEMM", is_gemm), ("attention", ~is_gemm)):
            if chosen.any():
                yield Row(preset, file, what, errors[chosen], shipped[chosen], target)
    for file, device, preset, target in COLLECTIVES:
        sweeps = read_timings([_find(data, file)], device).collectives
        errors = abs(np.expm1(collective_errors(load_topology(preset), sweeps)))
        large = np.array([each.bytes >= LARGE_BYTES for each in sweeps])
        yield Row(preset, file, "16 MiB and more", errors[large], errors[large], target)
        yield Row(preset, file, "smaller", errors[~large], errors[~large], SMALL_TARGET)


def check_parts(data: Path | None) -> bool:
    """Print the errors, and return whether no target was missed."""
    if data is None:
        print("kernels and collectives: not checked (give --data FOLDER)")
        return True
    rows = list(part_errors(data))
    print(
        f"{'topology':12}{'file':22}{'':16}{'timings':>8}{'mean':>8}{'worst':>8}{'target':>8}{'shipped':>9}"
    )
    for row in rows:
        figures = f"{len(row.errors):8}{row.errors.mean():8.1%}{row.errors.max():8.1%}{row.target:8.0%}"
        figures += f"{row.shipped_errors.mean():9.1%}"
        print(f"{row.topology:12}{row.file:22}{row.what:16}{figures}{'' if row.passes else '  MISSED'}")
    return all(row.passes for row in rows)


def _find(data: Path, name: str) -> Path:
    if (path := min(data.rglob(name), default=None)) is None:
        raise InputError("--data", f"there is no {name} in or below {data}")
    return path


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, help="a folder with the timings, in it or below it")
    try:
        return 0 if check_parts(parser.parse_args().data) else 1
    except InputError as error:
        parser.error(str(error))


if __name__ == "__main__":
    sys.exit(main())
