"""What a calibrated topology keeps of its data: what each part was fitted to, and the timed shapes."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from clustersim.formats.timings import KernelTiming
from clustersim.formats.timings.kernels import kind_of
from clustersim.formats.timings.kinds import Origin
from clustersim.hardware.attention import library_of
from clustersim.ops.kernels import Attention, Kernel, shape_of, single_call
from clustersim.spec.measured import Evidence, Measured, Part
from clustersim.spec.topology import Topology
from clustersim.studies.calibration.parameters import with_values

_FILES_NAMED = 3


def with_evidence(topology: Topology, part: Part, name: str, origins: Sequence[Origin]) -> Topology:
    """New data replaces that of the same name. What else the part rests on stays, if it still holds."""
    files = list(dict.fromkeys(Path(each.file).name for each in origins))
    listed = ", ".join(files[:_FILES_NAMED]) + (", ..." if len(files) > _FILES_NAMED else "")
    device = f" of {origins[0].device}" if origins[0].device else ""
    entry = f"{name} ({len(origins):,}{device} in {listed})"

    hardware, old = topology.hardware(part), getattr(topology.calibration, part)
    kept = old.data if old and old.hardware == hardware else ()
    data = (*(each for each in kept if not each.startswith(f"{name} (")), entry)
    changes: dict[str, Evidence | None] = {f"calibration.{part}": Evidence(data=data, hardware=hardware)}
    if part not in ("steps", "collectives"):
        changes["calibration.steps"] = None  # whole steps were matched with the kernels as they were
    return with_values(topology, changes)


def with_shapes(topology: Topology, timings: Sequence[KernelTiming]) -> Topology:
    """Add the sustained timings to the device's table. A shape that was timed again takes the median."""
    samples: dict[Kernel, list[float]] = defaultdict(list)
    for timing in timings:
        if timing.sustained and len(timing.kernels) == 1:
            kernel = timing.kernels[0]
            samples[_one_call(topology, kernel)].append(timing.seconds / kernel.calls)
    if not samples:
        return topology

    table: dict[str, Any] = (topology.device.measured or Measured()).model_dump()
    for kernel, seconds in samples.items():
        shape = dict(zip(kernel._fields[1:], shape_of(kernel), strict=False))
        others = [row for row in table[kind_of(kernel)] if row | shape != row]
        table[kind_of(kernel)] = [*others, shape | {"time": float(f"{np.median(seconds):.5g}")}]
    measured = Measured.from_dict(table | {"hardware": topology.hardware("gemm")})
    return with_values(topology, {"device.measured": measured})


def _one_call(topology: Topology, kernel: Kernel) -> Kernel:
    if isinstance(kernel, Attention):
        kernel = kernel._replace(library=library_of(topology.device, kernel))
    return single_call(kernel)._replace(name="")
