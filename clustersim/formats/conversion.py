"""`convert`: whatever can be read, as one YAML file or as Megatron-LM's arguments."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from clustersim.formats.loading import is_topology, load_topology, load_workload
from clustersim.formats.megatron import notes_on_args, workload_to_args
from clustersim.formats.overrides import TOPOLOGY_PREFIX, overridden_workload
from clustersim.formats.presets import preset_files
from clustersim.formats.topology_writer import topology_yaml
from clustersim.formats.workload_writer import workload_to_yaml
from clustersim.spec.errors import blaming, require
from clustersim.spec.workload import Workload


class Conversion(NamedTuple):
    text: str
    warnings: tuple[str, ...]


def convert(
    sources: Workload | str | Path | Sequence[str | Path],
    to: str = "yaml",
    overrides: Mapping[str, object] | None = None,
    *,
    variables: Mapping[str, object] | None = None,
) -> Conversion:
    """A workload as the text of a file, `to` "yaml" or "megatron".

    Several sources combine as in `load_workload`, and a topology among them becomes the default cluster. A
    topology alone is itself written as YAML. A setting that Megatron lacks raises InputError.
    """
    require(to in ("yaml", "megatron"), "to", f"cannot be {to!r}; use yaml or megatron")
    changes = dict(overrides or {})
    if isinstance(sources, Workload):
        return _of_workload(overridden_workload(sources, changes), to)

    names = [str(each) for each in ([sources] if isinstance(sources, str | Path) else sources)]
    topologies = list(filter(is_topology, names))
    require(len(topologies) < 2, ", ".join(topologies), "are all topologies; give one")
    for name in topologies:
        names.remove(name)
        if not names:
            return _of_topology(name, to, changes)
        changes.setdefault("cluster.topology", _from_anywhere(name))
    with blaming(", ".join(names)):
        return _of_workload(load_workload(names, changes, variables=variables), to)


def _of_workload(workload: Workload, to: str) -> Conversion:
    if to == "yaml":
        return Conversion(workload_to_yaml(workload), workload.warnings)
    cluster = ", ".join(f"cluster.{key}={value}" for key, value in workload.cluster if value)
    left_out = [f"Megatron's arguments name no cluster, so these are left out: {cluster}"] if cluster else []
    return Conversion(
        workload_to_args(workload) + "\n", (*workload.warnings, *notes_on_args(workload), *left_out)
    )


def _of_topology(name: str, to: str, changes: Mapping[str, object]) -> Conversion:
    require(to == "yaml", name, "is a topology, which Megatron has no flags for; convert it to yaml")
    topology = load_topology(name, {key.removeprefix(TOPOLOGY_PREFIX): changes[key] for key in changes})
    return Conversion(topology_yaml(topology), topology.warnings)


def _from_anywhere(topology: str) -> str:
    """The YAML may be saved in any folder."""
    return topology if topology in preset_files("topologies") else str(Path(topology).expanduser().absolute())
