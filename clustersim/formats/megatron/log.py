"""A Megatron log: the job that it ran, and the step time and memory that it measured."""

import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from statistics import median

from clustersim.formats.megatron.dump import flags_from_dump
from clustersim.formats.megatron.log_lines import Peak, Start, read_starts
from clustersim.formats.megatron.reader import read_workload_overrides, workload_from_args
from clustersim.formats.text import reading
from clustersim.spec import limits
from clustersim.spec.errors import InputError, blaming, require
from clustersim.spec.workload import Workload

_WARM_UP_ITERATIONS = 5  # in which kernels are compiled and tuned, and the allocator grows
_NOT_OF_THE_JOB = {"name", "description", "warnings", "cluster", "routing"}


@dataclass(frozen=True)
class Log:
    name: str
    line: int  # of the arguments
    arguments: str
    gpus: int
    step_times_s: tuple[float, ...]  # of each iteration line after warm-up
    peaks: Mapping[int, Peak]  # by rank
    warnings: tuple[str, ...]

    @property
    def step_time_s(self) -> float | None:
        return median(self.step_times_s) if self.step_times_s else None

    def workload(self, overrides: Mapping[str, object] | None = None) -> Workload:
        changes = {"cluster.gpus": self.gpus} | read_workload_overrides(overrides)
        workload = workload_from_args("\n" * (self.line - 1) + self.arguments, changes, self.name)
        # A dump lists every argument, so it says nothing that some have no effect.
        warnings = [warning for warning in workload.warnings if " no effect" not in warning]
        return workload.model_copy(update={"warnings": (*warnings, *self.warnings)})

    def ran(self, workload: Workload, gpus: int) -> bool:
        """Whether this is the job that was measured."""
        has_vocabulary = "-vocab-size " in self.arguments.replace("--make-vocab-size", "")
        try:
            own = self.workload(None if has_vocabulary else {"model.vocab": workload.model.vocab})
        except InputError:  # it took a --set to make it a workload at all
            return False
        one, two = (each.model_dump(exclude=_NOT_OF_THE_JOB) for each in (own, workload))
        return gpus == self.gpus and one == two


def read_log(path: Path) -> Log:
    with reading(path):
        status = path.stat()
    with blaming(str(path)):
        return _read(path.absolute(), (status.st_size, status.st_mtime_ns))


@lru_cache(maxsize=4)  # a command asks for the job and for its measurements, and a log can take a minute
def _read(path: Path, _version: object) -> Log:
    starts = read_starts(path)
    require(
        starts,
        "",
        "has no '--- arguments ---' section, which Megatron's rank 0 prints at start-up; give a UTF-8 log "
        "that includes it",
    )
    whole = [start for start in starts if start.dump_is_whole]
    require(whole, f"line {starts[0].line}", "the arguments have no 'end of arguments'; give the whole log")
    last = next((start for start in reversed(whole) if _steady_times(start)), whole[-1])
    job = _job(last)
    alike = [start for start in whole if _job(start) == job]
    peaks: dict[int, Peak] = {}
    for start in alike:
        peaks |= {rank: max(peak, peaks.get(rank, peak)) for rank, peak in start.peaks.items()}
    warnings = [f"the log holds different jobs; the one from line {last.line} is used"] * (alike != whole)
    if last.dump.get("deepspeed") == "True":
        warnings.append("DeepSpeed's engine is not modelled; the job is simulated as Megatron-LM's")
    arguments = shlex.join(flags_from_dump(last.dump | _vocabulary(last)))
    times = tuple(seconds for start in alike for seconds in _steady_times(start))
    return Log(path.stem, last.line, arguments, _world_size(last), times, peaks, tuple(warnings))


def _job(start: Start) -> tuple[str | None, ...]:
    return (start.dump.get("world_size"), *flags_from_dump(start.dump))


def _world_size(start: Start) -> int:
    size = _whole(start, "world_size", default=0)
    require(
        1 <= size <= limits.GPUS,
        f"line {start.line}",
        f"the arguments need a world_size from 1 to {limits.GPUS}; give the log as Megatron wrote it",
    )
    return size


def _whole(start: Start, name: str, default: int) -> int:
    text = start.dump.get(name, "")
    return int(text) if re.fullmatch("[1-9][0-9]{0,8}", text) else default


def _vocabulary(start: Start) -> dict[str, str]:
    """The dump comes before the tokenizer is read. The unpadded size is best, as it follows a `--set`."""
    if start.vocabulary is None:
        return {}
    size, padded = start.vocabulary
    multiple = _whole(start, "make_vocab_size_divisible_by", 128) * _whole(
        start, "tensor_model_parallel_size", 1
    )
    is_as_usual = padded == -(-size // multiple) * multiple
    return {
        "tokenizer_type": "",
        "vocab_size": str(size),
        "padded_vocab_size": "" if is_as_usual else str(padded),
    }


def _steady_times(start: Start) -> list[float]:
    """The first line always includes start-up. While the batch ramps up, steps are smaller."""
    numbers = sorted(start.iterations)
    warm = [number for number in numbers if number >= numbers[0] + _WARM_UP_ITERATIONS] or numbers[1:]
    lines = (start.iterations[number] for number in warm)
    batch = start.dump.get("global_batch_size")
    return [line.seconds for line in lines if line.seconds > 0 and (not batch or line.batch in (None, batch))]
