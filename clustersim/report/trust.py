"""How far to trust an answer, in words: its range, what it does not rest on, and what it cannot resolve."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, TypeVar

from clustersim.report.wording import figure, printable, time_unit
from clustersim.result.assumptions import ESTIMATE
from clustersim.result.result import Result
from clustersim.result.uncertainty import EVEN_ROUTING, MEMORY_ERROR, TYPICAL_IMBALANCE, is_tight

if TYPE_CHECKING:
    from clustersim.studies.gaps import Predicted

RANGE_KEY = "The range should hold four real runs in five."
TIGHT_KEY = "Tight: it fits, but by less than our error."
_ROUTING = (
    f"Routing is assumed even. A real router is typically like --set routing.imbalance={TYPICAL_IMBALANCE}, "
    "which the range allows for."
)
OTHER_JOBS = "not calibrated for"
_PARTS = {"gemm": "GEMMs", "elementwise": "memory-bound kernels", "steps": "whole steps"}
_MOST_NAMED = 5

_Item = TypeVar("_Item")


def step_range(step: "Predicted", between: str = "-") -> str:
    """As in "11.7-14.2 s", in the unit of the step itself."""
    unit, per_second = time_unit(step.step_time_s)
    return between.join(figure(end * per_second) for end in step.step_time_range_s) + f" {unit}"


def range_line(step: "Predicted") -> str:
    return f"Four real runs in five should take {step_range(step, ' to ')}."


def table_key(any_tight: bool) -> str:
    return " ".join([RANGE_KEY, *[TIGHT_KEY] * any_tight])


def fit_word(fits: bool, tight: bool) -> str:
    """The verdict on memory."""
    return "tight" if tight else "fits" if fits else "does not fit"


def tightness(result: Result) -> str:
    """Of a job that is tight, where and by how much."""
    spare, number, peak = min(
        (stage.capacity_gib - stage.required_gib, number, stage.peak_allocated_gib)
        for number, stage in enumerate(result.stages)
        if is_tight(stage.required_gib, stage.peak_allocated_gib, stage.capacity_gib)
    )
    error = MEMORY_ERROR * peak
    return f"stage {number} fits by {figure(spare, 2)} GiB, less than our error of {figure(error, 2)} GiB"


def bases(trust: Mapping[str, str], uncovered: Sequence[str]) -> dict[str, str]:
    """What each part's times rest on, by the part's name in words."""
    trust = dict(trust)
    if uncovered and not trust["steps"].startswith(ESTIMATE):
        trust["steps"] = f"{OTHER_JOBS} {listed(uncovered, 'or')}; otherwise {trust['steps']}"
    return {_PARTS.get(part, part): basis for part, basis in trust.items()}


def caveats(uncovered: Sequence[str], assumptions: Sequence[str]) -> list[str]:
    """What a job has that no measured step had, and whether its real router was taken to be even."""
    lines = [f"No measured step covers {listed(uncovered, 'or')}."] if uncovered else []
    return lines + [_ROUTING] * any(EVEN_ROUTING in each for each in assumptions)


def caveats_by_name(of_each: Sequence[tuple[str, Sequence[str]]]) -> list[str]:
    """Each caveat once. One that does not hold for all says for which."""
    names: dict[str, list[str]] = {}
    for name, lines in of_each:
        for line in lines:
            names.setdefault(line, []).append(name)
    return [
        line if len(own) == len(of_each) else f"{some_of(own)}: {line[0].lower()}{line[1:]}"
        for line, own in names.items()
    ]


def cannot_tell(names: Sequence[str], reference: str) -> str:
    gaps = "the gap is" if len(names) == 1 else "the gaps are"
    return f"We cannot tell {some_of(names)} apart from {reference}: {gaps} within our error."


def ties(ranking: Sequence[tuple[str, _Item]], is_near: Callable[[_Item, _Item], bool]) -> Iterator[str]:
    """Which of these, named and fastest first, are near the fastest. Then likewise from the last of those."""
    rest = list(ranking)
    while len(rest) > 1:
        (name, leader), *rest = rest
        nearness = [is_near(leader, item) for _, item in rest]
        if near := [each for each, flag in zip(rest, nearness, strict=True) if flag]:
            yield cannot_tell([each for each, _ in near], name)
            last = max(at for at, flag in enumerate(nearness) if flag)
            rest = [each for at, each in enumerate(rest) if at == last or not nearness[at]]


def listed(names: Sequence[str], conjunction: str) -> str:
    return f" {conjunction} ".join(filter(None, (", ".join(names[:-1]), names[-1])))


def some_of(names: Sequence[str]) -> str:
    if len(names) > _MOST_NAMED:
        names = [*names[: _MOST_NAMED - 1], f"{len(names) - _MOST_NAMED + 1:,} more"]
    return printable(listed(names, "and"))
