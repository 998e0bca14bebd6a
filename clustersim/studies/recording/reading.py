"""From a user's TRACES to a recording."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from clustersim.engine.inputs import Progress
from clustersim.formats.operation_table import read_operation_table
from clustersim.formats.profiles import Profile
from clustersim.formats.text import user_path
from clustersim.formats.trace_files import find_traces
from clustersim.simulation.run import collector_paused
from clustersim.spec import limits
from clustersim.spec.errors import InputError, blaming
from clustersim.studies.recording.from_profiles import read_profiles, record_profiles
from clustersim.studies.recording.from_table import record_table
from clustersim.studies.recording.recording import Recording, some


@dataclass(frozen=True)
class Traces:
    name: str
    profiles: dict[int, Profile]  # by rank; empty for a table
    table: Recording | None
    warnings: list[str]

    def require_gpus(self, gpus: int) -> None:
        """That a job of this size can be the traced one. A table has only some ranks, and no size."""
        size = self.recording.world_size
        is_stated = any(each.world_size for each in self.profiles.values())
        if size > gpus or (is_stated and size < gpus):
            problem = (
                f"is of a job on {'' if is_stated else 'at least '}{size:,} GPUs, but the workload has "
                f"{gpus:,}"
            )
            raise InputError("", f"{problem}; give the traced job, with --gpus if it needs that", self.name)

    @cached_property
    def recording(self) -> Recording:
        if self.table:
            return self.table
        if (count := sum(len(each.ops) for each in self.profiles.values())) > limits.REPLAYED_OPERATIONS:
            problem = f"has {count:,} GPU operations, past the limit of {limits.REPLAYED_OPERATIONS:,}"
            raise InputError("", f"{problem}; give fewer steps or ranks", self.name)
        with collector_paused():
            return _lasting(record_profiles(self.name, self.profiles))


def _lasting(recording: Recording) -> Recording:
    if not (recording.measured_step_time_s > 0 and recording.ops["seconds"].any()):
        raise InputError("", "its steps take no time; are the durations missing?", recording.name)
    return recording


@collector_paused()
def read_traces(traces: str | Path, progress: Progress | None = None) -> Traces:
    """`progress` is called with the number of files read, and the number in all."""
    found, name = find_traces(traces), user_path(traces).resolve().name
    skipped = [f"skipped, as they are not traces: {some(found.skipped)}"] * bool(found.skipped)
    if found.table:
        with blaming(str(found.table)):
            return Traces(name, {}, _lasting(record_table(name, read_operation_table(found.table))), skipped)
    profiles, warnings = read_profiles(found.profiles, progress)
    return Traces(name, profiles, None, skipped + warnings)
