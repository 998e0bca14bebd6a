"""What is wrong with the cluster during the step."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from clustersim.spec.errors import require
from clustersim.spec.fabric import Names
from clustersim.spec.fields import DistinctKeys, Number, OneOrMore, Seconds, Spec, Whole

Speed = Annotated[Number, Field(ge=0.001, le=1)]
ByNumber = Annotated[dict[Whole, Speed], DistinctKeys]

SLOWEST_DRAW = 0.1  # of a speed with jitter
_MOST_WINDOWS = 16
_LATEST = 1e6


class Condition(Spec):
    """Parts that are slow or dead. A speed is a fraction of the healthy one."""

    slow_gpus: ByNumber = Field(default_factory=dict, description="Kernel speed, by rank")
    slow_nodes: ByNumber = Field(default_factory=dict, description="Kernel speed of all GPUs, by node")
    slow_nics: ByNumber = Field(default_factory=dict, description="Bandwidth of a NIC, by its rank")
    slow_links: dict[str, Speed] = Field(default_factory=dict, description="By a name such as leaf0-spine0")
    slow_switches: dict[str, Speed] = Field(
        default_factory=dict, description="Of all links, by a name such as leaf0"
    )
    dead_links: Names = Field((), description="Links that traffic is routed around")

    @property
    def is_degraded(self) -> bool:
        return any(getattr(self, name) for name in Condition.model_fields)


class Window(Condition):
    """A condition that holds for part of the step."""

    start: Seconds = Field(0.0, le=_LATEST, description="When it begins, from the start of the step")
    end: Seconds = Field(le=_LATEST, description="When it ends")
    paused_hosts: Annotated[tuple[Whole, ...], OneOrMore] = Field(
        (), description="Ranks whose host issues nothing"
    )

    @model_validator(mode="after")
    def _does_something(self) -> Self:
        require(self.end > self.start, "windows.end", f"must be after the start; try {self.start + 1:g} s")
        require(
            self.is_degraded or self.paused_hosts,
            "windows",
            f"the one that ends at {self.end:g} s holds no fault; add one, such as slow_gpus: {{17: 0.8}}",
        )
        return self


class Faults(Condition):
    """Departures from a healthy cluster, as in `Faults(slow_gpus={17: 0.8})`. These are permanent."""

    version: Literal[1] = Field(1, description="Version of this file format")
    jitter: Number = Field(
        0.0, ge=0, le=0.25, description="Standard deviation of a speed drawn once for each GPU"
    )
    windows: tuple[Window, ...] = Field((), max_length=_MOST_WINDOWS)

    def changes(self) -> list[float]:
        """The times after 0 at which speeds or routes change."""
        lasting = (window for window in self.windows if window.is_degraded)
        return sorted({time for window in lasting for time in (window.start, window.end)} - {0})

    def at(self, time: float) -> list[Condition]:
        return [self, *(window for window in self.windows if window.start <= time < window.end)]
