"""Whether the gap between two predicted steps is too small to say which is faster."""

from typing import Any, Protocol

from clustersim.result.uncertainty import resolution


class Predicted(Protocol):
    @property
    def step_time_s(self) -> float: ...

    @property
    def step_time_range_s(self) -> tuple[float, float]: ...


class KeptRun:
    """How sure a study is of a run, of which it kept only the JSON answer."""

    run: dict[str, Any]

    @property
    def step_time_range_s(self) -> tuple[float, float]:
        low, high = self.run["step_time_range_s"]
        return low, high

    @property
    def tight(self) -> bool:
        return bool(self.run["tight"])


def is_within_error(
    one: Predicted, other: Predicted, *, same_device: bool = True, ratio: float | None = None
) -> bool:
    """`ratio` is that of their times, if these are not their step times."""
    ratio = ratio or one.step_time_s / other.step_time_s
    steps = [(each.step_time_s, each.step_time_range_s[0]) for each in (one, other)]
    return max(ratio, 1 / ratio) - 1 <= resolution(steps[0], steps[1], same_device)
