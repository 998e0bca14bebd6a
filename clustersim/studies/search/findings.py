"""What a search found. These are small and plain, because they travel back from workers and into files."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from clustersim.formats import workload_to_args, workload_to_yaml
from clustersim.formats.frameworks import own_file
from clustersim.formats.megatron import notes_on_args
from clustersim.result.result import SCHEMA_VERSION
from clustersim.spec.errors import InputError
from clustersim.spec.workload import Workload
from clustersim.studies.gaps import KeptRun, is_within_error

Figures = dict[str, Any]  # what `clustersim run --json` prints


@dataclass(frozen=True)
class Found(KeptRun):
    """A layout that was simulated. Give `workload` to `simulate` for the whole result."""

    workload: Workload
    run: Figures
    assumed: tuple[str, ...] = ()  # what the search switched on for a bare model, as KEY=VALUE

    @property
    def step_time_s(self) -> float:
        return float(self.run["step_time_s"])

    @property
    def required_gib(self) -> float:
        return float(self.run["required_gib"])

    def fits(self, margin_gib: float = 0.0) -> bool:
        return bool(self.required_gib + margin_gib <= self.run["capacity_gib"])

    @property
    def workload_yaml(self) -> str:
        return workload_to_yaml(self.workload)

    @property
    def megatron_args(self) -> str | None:
        return self._as_megatron()[0]

    @property
    def megatron_obstacle(self) -> str | None:
        """Why Megatron cannot run it, if it cannot."""
        return self._as_megatron()[1]

    @property
    def to_paste(self) -> tuple[str, str]:
        """What form it is written in, which is its framework's if that can run it, and the text."""
        try:
            return own_file(self.workload)
        except InputError as error:
            return f"YAML ({error})", self.workload_yaml

    @property
    def warnings(self) -> list[str]:
        return [*self.run["warnings"], *(notes_on_args(self.workload) if self.megatron_args else ())]

    def as_text(self) -> dict[str, str | None]:
        args, obstacle = self._as_megatron()
        return {"workload_yaml": self.workload_yaml, "megatron_args": args, "megatron_obstacle": obstacle}

    def to_dict(self) -> dict[str, Any]:
        return self.run | self.as_text() | {"assumed": list(self.assumed)}

    def _as_megatron(self) -> tuple[str | None, str | None]:
        try:
            return workload_to_args(self.workload), None
        except InputError as error:
            return None, str(error)


class Room(NamedTuple):
    """What a layout must leave free on each GPU."""

    margin_gib: float = 0.0
    allows_tight: bool = True

    def holds(self, found: Found) -> bool:
        return found.fits(self.margin_gib) and (self.allows_tight or not found.tight)


class Refusal(NamedTuple):
    """The layouts that were illegal because of one key."""

    key: str
    layouts: int
    example: str


class Point(NamedTuple):
    step_time_s: float
    required_gib: float


@dataclass(frozen=True)
class Search:
    """`to_dict` gives what `clustersim search --json` prints."""

    workload: str
    topology: str
    gpus: int
    capacity_gib: float
    margin_gib: float
    layouts: tuple[Found, ...]  # best first
    own: Found | None  # the user's layout, if it is legal
    illegal: tuple[Refusal, ...]
    considered: int  # layouts not found to be illegal; those that a bound rules out early are not checked
    fitting: int  # of those, the ones not found to need too much memory
    simulated: int
    times: tuple[Point, ...]  # of the simulated layouts that fit
    bounds: tuple[Point, ...]  # the least time and memory of each layout that was bounded alone, and may fit
    complete: bool  # False if Ctrl-C or the time limit cut it short
    closest: Found | None  # if nothing fits, the layout that needs the least memory
    on_more_gpus: Found | None  # and a layout on the fewest GPUs that were found to do
    warnings: tuple[str, ...]
    allows_tight: bool  # whether layouts that fit by less than our error were ranked with the rest

    def speedup(self, found: Found) -> float | None:
        """Over the user's own layout."""
        return self.own.step_time_s / found.step_time_s if self.own else None

    @property
    def shortfall(self) -> str | None:
        """If no layout fits, how near the closest came."""
        if self.closest is None:
            return None
        spare = f", less a margin of {self.margin_gib:g}" if self.margin_gib else ""
        spare += ", which leaves less than our error" * (self.closest.tight and not self.allows_tight)
        needs = f"{self.closest.required_gib:,.1f} GiB of a GPU's {self.capacity_gib:,.1f}"
        return f"the closest layout needs {needs}{spare}"

    def _row(self, found: Found) -> dict[str, Any]:
        is_rival = bool(self.layouts) and found is not self.layouts[0] and found.fits(self.margin_gib)
        return found.to_dict() | {"within_error": is_rival and is_within_error(found, self.layouts[0])}

    def to_dict(self) -> dict[str, Any]:
        counts = (
            "gpus",
            "capacity_gib",
            "margin_gib",
            "allows_tight",
            "complete",
            "considered",
            "fitting",
            "simulated",
        )
        others = {"own": self.own, "closest": self.closest, "on_more_gpus": self.on_more_gpus}
        return {
            "schema_version": SCHEMA_VERSION,
            **{name: getattr(self, name) for name in ("workload", "topology", *counts)},
            "illegal": [refusal._asdict() for refusal in self.illegal],
            "layouts": [self._row(found) | {"speedup": self.speedup(found)} for found in self.layouts],
            **{name: found and self._row(found) for name, found in others.items()},
            "fewest_gpus": self.on_more_gpus and self.on_more_gpus.run["gpus"],
            "warnings": list(self.warnings),
        }
