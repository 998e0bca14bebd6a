"""`replay`: runs a traced job again on the engine, as it was or with something changed."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from clustersim.formats.profiles import Rows
from clustersim.result.network_use import LinkUse, TierUse
from clustersim.result.timeline import plain
from clustersim.spec.errors import InputError, did_you_mean, require
from clustersim.spec.topology import Topology
from clustersim.studies.diagnosis.causes import mended
from clustersim.studies.diagnosis.diagnose import faults_in
from clustersim.studies.recording.programs import Rerun, can_price, poor_replay, rerun
from clustersim.studies.recording.reading import read_traces
from clustersim.studies.recording.recording import KERNELS, Recording, Work
from clustersim.studies.workers import Progress

_SCALED = {"compute": KERNELS, "communication": (Work.TRANSFER,), "host": (Work.HOST,)}
_LARGEST_SCALE = 1000


@dataclass(frozen=True)
class Replay:
    """`to_dict` gives what `clustersim replay --json` prints. Times are means over the traced steps."""

    name: str
    traced_ranks: int
    steps: int
    measured_step_time_s: float
    replayed_step_time_s: float  # with nothing changed
    step_time_s: float  # with the changes
    speedup: float  # the first replay over the second
    changes: tuple[str, ...]
    tiers: tuple[TierUse, ...]  # on a topology
    busiest_links: tuple[LinkUse, ...]
    assumptions: tuple[str, ...]
    warnings: tuple[str, ...]
    recording: Recording = field(repr=False, compare=False)  # these two may change in any release
    rerun: Rerun = field(repr=False, compare=False)

    def to_dict(self) -> dict[str, Any]:
        return plain(self)


def replay(
    traces: str | Path,
    topology: Topology | None = None,
    *,
    scale: Mapping[str, float | str] | None = None,
    heal: bool = False,
    progress: Progress | None = None,
) -> Replay:
    """Replay traces from PyTorch's profiler, or a table of operations, from their dependencies.

    `scale` multiplies the times of "compute", "communication" or the "host". `heal` gives slow GPUs, NICs and
    hosts their peers' speed. On a `topology`, transfers take what they would there. `progress` counts files.
    """
    factors = _checked(scale or {})
    read = read_traces(traces, progress)
    recording = read.recording
    changes, warnings = list[str](), [*read.warnings, *recording.warnings]

    mends, unchecked = faults_in(read) if heal else ([], [])
    changes += (f"healed {each.cause}: {each.evidence}" for each in mends)
    warnings += ["nothing was healed: no GPU, NIC or host was found slower than its peers"] * (
        heal and not mends
    )
    warnings += unchecked
    seconds: Rows = mended(recording, mends)
    for what, factor in factors.items():
        rows = recording.doing(*_SCALED[what])
        warnings += [f"scaling {what} has no effect: the traces have none"] * (not seconds[rows].any())
        seconds = np.where(rows, seconds * factor, seconds)
        changes.append(f"{what} takes {factor:g} times as long")
    if topology:
        warnings += (*topology.warnings, *_unpriced(recording))
        changes.append(
            f"transfers run on {topology.name}, but kernels keep their times; scale compute for another GPU"
        )
        if "communication" in factors:
            changes.append("there, it is the sizes of transfers that are scaled, and not their latencies")

    as_traced = rerun(recording, recording.ops["seconds"])
    changed = rerun(recording, seconds, topology, factors.get("communication", 1)) if changes else as_traced
    return Replay(
        recording.name,
        len(recording.workers),
        recording.steps,
        recording.measured_step_time_s,
        as_traced.step_time_s,
        changed.step_time_s,
        as_traced.step_time_s / (changed.step_time_s or as_traced.step_time_s),
        tuple(changes),
        changed.timeline.tiers,
        changed.timeline.busiest_links,
        (*recording.assumptions, *(changed.timeline.assumptions if topology else ())),
        (
            *warnings,
            *poor_replay(recording, as_traced.step_time_s),
            *(changed.timeline.warnings if topology else ()),
        ),
        recording,
        changed,
    )


def _checked(scale: Mapping[str, float | str]) -> dict[str, float]:
    factors = {}
    for what, given in scale.items():
        require(what in _SCALED, "scale", f"cannot scale {what!r}; {did_you_mean(str(what), _SCALED)}")
        try:
            factors[what] = float(given)
        except (TypeError, ValueError):
            factors[what] = math.nan
        problem = f"{what} must be a number from 0 to {_LARGEST_SCALE:,}, not {given!r}; try {what}=0.5"
        require(0 <= factors[what] <= _LARGEST_SCALE, "scale", problem)
    return factors


def _unpriced(recording: Recording) -> Iterator[str]:
    is_priced, seconds = (
        np.array(list(map(can_price, recording.transfers)), bool),
        recording.transfer_seconds(),
    )
    if not is_priced.any():
        remedy = (
            "a table has no sizes"
            if recording.is_table
            else "profile with a recent PyTorch 2 and record_shapes=True"
        )
        raise InputError("topology", f"no traced transfer has a known kind, size and group; {remedy}")
    if (share := seconds[~is_priced].sum() / (seconds.sum() or 1)) >= 0.005:
        yield f"{share:.0%} of the time in transfers has no known kind, size or group, and takes what it took"
    if len(recording.workers) < recording.world_size:
        yield "on this topology, untraced ranks are never late, and their other transfers load no link"
