"""Overrides that address a workload and a topology together, and specs that are loaded already."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from clustersim.formats.loading import load_topology, load_workload
from clustersim.formats.megatron import read_workload_overrides
from clustersim.formats.megatron.files import is_script
from clustersim.formats.settings import read_overrides, with_keys
from clustersim.formats.tables import with_tables_read
from clustersim.spec.topology import Topology
from clustersim.spec.workload import Workload

_Value = TypeVar("_Value")

TOPOLOGY_PREFIX = "topology."


def split_overrides(settings: Mapping[str, _Value]) -> tuple[dict[str, _Value], dict[str, _Value]]:
    """The workload's overrides, and the topology's."""
    of_workload = {key: value for key, value in settings.items() if not key.startswith(TOPOLOGY_PREFIX)}
    of_topology = {
        key.removeprefix(TOPOLOGY_PREFIX): value for key, value in settings.items() if key not in of_workload
    }
    return of_workload, of_topology


def overridden_workload(
    source: Workload | str | Path | Sequence[str | Path],
    overrides: Mapping[str, object],
    variables: Mapping[str, object] | None = None,
    gpus: int | None = None,
) -> Workload:
    """`gpus` is what the job will run on, which a launch script then need not say."""
    if not isinstance(source, Workload):
        files = [source] if isinstance(source, str | Path) else source
        size = {"cluster.gpus": gpus} if gpus and any(is_script(Path(each)) for each in files) else {}
        return load_workload(source, {**size, **overrides}, variables=variables)
    settings = with_keys(source.model_dump(exclude_unset=True), read_workload_overrides(overrides))
    return Workload.from_dict(with_tables_read(settings, Path())) if overrides else source


def overridden_topology(source: Topology | str | Path, overrides: Mapping[str, object]) -> Topology:
    if not isinstance(source, Topology):
        return load_topology(source, overrides)
    settings = with_keys(source.model_dump(exclude_unset=True), read_overrides(overrides, Topology))
    return Topology.from_dict(with_tables_read(settings, Path())) if overrides else source
