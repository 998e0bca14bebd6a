"""From what is to be compared to every combination of it. Files are read here, so workers need none."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import count, product
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

from clustersim.formats.loading import (
    TOPOLOGY_PREFIX,
    overridden_topology,
    overridden_workload,
    split_overrides,
)
from clustersim.simulation.simulate import DEFAULT_TOPOLOGY
from clustersim.spec.errors import InputError, require
from clustersim.spec.fields import whole_number
from clustersim.spec.topology import Topology
from clustersim.spec.workload import Workload
from clustersim.studies.comparison.rows import Combination

_Spec = TypeVar("_Spec", Workload, Topology)

WorkloadSource = Workload | str | Path
TopologySource = Topology | str | Path
Varied = Mapping[str, Sequence[object]]

_MOST_COMBINATIONS = 10_000


class Case(NamedTuple):
    """An error stands in for a spec that its settings make illegal."""

    combination: Combination
    workload: Workload | InputError
    topology: Topology | InputError
    gpus: int | None


@dataclass(frozen=True)
class _Variant(Generic[_Spec]):
    """A source with one choice of the values that are varied in it."""

    name: str
    values: dict[str, object]
    spec: _Spec | InputError


def list_cases(
    workloads: Sequence[WorkloadSource],
    topologies: Sequence[TopologySource],
    vary: Varied,
    gpus: int | None,
    overrides: Mapping[str, object],
    variables: Mapping[str, object] | None = None,
) -> list[Case]:
    _check(workloads, topologies, vary, gpus, overrides)
    set_in_workload, set_in_topology = split_overrides(overrides)
    vary_workload, vary_topology = split_overrides(vary)
    sizes = [_gpu_count(value) for value in vary_workload.pop("gpus")] if "gpus" in vary else [gpus]

    @cache
    def topologies_with_default(default: str) -> list[_Variant[Topology]]:
        return _variants(overridden_topology, topologies or [default], set_in_topology, vary_topology)

    cases = []
    load = partial(overridden_workload, variables=variables, gpus=sizes[0])
    for workload in _variants(load, workloads, set_in_workload, vary_workload):
        own = workload.spec.cluster.topology if isinstance(workload.spec, Workload) else None
        default = "" if topologies else own or DEFAULT_TOPOLOGY
        for topology, size in product(topologies_with_default(default), sizes):
            values = {TOPOLOGY_PREFIX + key: value for key, value in topology.values.items()}
            values |= workload.values | {"gpus": size}
            combination = Combination(workload.name, topology.name, {key: values[key] for key in vary})
            cases.append(Case(combination, workload.spec, topology.spec, size))
    return cases


def _check(
    workloads: Sequence[WorkloadSource],
    topologies: Sequence[TopologySource],
    vary: Varied,
    gpus: int | None,
    overrides: Mapping[str, object],
) -> None:
    require(workloads, "workloads", "there are none; give at least one")
    for key, values in vary.items():
        require(len(values) and not isinstance(values, str), key, "needs a list of values, as in [2, 4]")
        require(key not in overrides, key, "is both set and varied; keep one")
    require(gpus is None or "gpus" not in vary, "gpus", "is both given and varied; keep one")
    for key, rival, is_given in (
        ("cluster.gpus", "a GPU count", gpus is not None or "gpus" in vary),
        ("cluster.topology", "a topology", bool(topologies)),
    ):
        require(key not in {*vary, *overrides} or not is_given, key, f"does nothing beside {rival}; keep one")
    total = len(workloads) * max(len(topologies), 1) * math.prod(map(len, vary.values()))
    require(
        total <= _MOST_COMBINATIONS, "vary", f"makes {total:,} combinations; keep to {_MOST_COMBINATIONS:,}"
    )


def _gpu_count(value: object) -> int:
    try:
        return whole_number(value)
    except ValueError as error:
        raise InputError("gpus", str(error)) from None


def _variants(
    load: Callable[[_Spec | str | Path, Mapping[str, object]], _Spec],
    sources: Sequence[_Spec | str | Path],
    fixed: Mapping[str, object],
    vary: Varied,
) -> list[_Variant[_Spec]]:
    choices = [dict(zip(vary, values, strict=True)) for values in product(*vary.values())]
    variants: list[_Variant[_Spec]] = []
    for source in sources:
        specs: list[_Spec | InputError] = []
        for values in choices:
            try:
                specs.append(load(source, {**fixed, **values}))
            except InputError as error:
                specs.append(error)
        # A source that cannot be loaded even untouched is a mistake, not a combination, so that is raised.
        loaded = next((spec for spec in specs if not isinstance(spec, InputError)), None) or load(source, {})
        name = _unused(loaded.name, {variant.name for variant in variants})
        variants += [_Variant(name, values, spec) for values, spec in zip(choices, specs, strict=True)]
    return variants


def _unused(name: str, taken: set[str]) -> str:
    """Two files, or two changed copies of a preset, may have one name."""
    candidates = (f"{name} ({number})" if number > 1 else name for number in count(1))
    return next(candidate for candidate in candidates if candidate not in taken)
