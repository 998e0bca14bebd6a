"""Workloads and topologies as text: YAML with no base, Megatron-LM's arguments, or torchtitan's TOML."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, get_args

import yaml
from pydantic import BeforeValidator

from clustersim.formats.documents import VERSION
from clustersim.formats.loading import (
    is_topology,
    load_topology,
    load_workload,
    overridden_workload,
    preset_files,
    topology_overrides,
)
from clustersim.formats.megatron import notes_on_args, workload_to_args
from clustersim.spec import units
from clustersim.spec.errors import blaming, require
from clustersim.spec.fields import Spec
from clustersim.spec.measured import Timed
from clustersim.spec.topology import Topology
from clustersim.spec.workload import Workload

_UNITS = {
    units.SIZE.name: ("GiB", "MiB", "GB", "MB"),
    units.TIME.name: ("s", "ms", "us"),
    units.BANDWIDTH.name: ("TB/s", "GB/s"),
    units.FLOP_RATE.name: ("TFLOP/s",),
}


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
    """A workload as the text of a file, `to` "yaml", "megatron" or "torchtitan".

    Several sources combine as in `load_workload`, and a topology among them becomes the default cluster. A
    topology alone is itself written as YAML. A setting that the framework lacks raises InputError.
    """
    require(
        to in ("yaml", "megatron", "torchtitan"), "to", f"cannot be {to!r}; use yaml, megatron or torchtitan"
    )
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
    if to == "torchtitan":
        from clustersim.formats.torchtitan.writer import workload_to_toml  # few commands need it

        text, notes = workload_to_toml(workload)
        return Conversion(text, (*workload.warnings, *notes))
    cluster = ", ".join(f"cluster.{key}={value}" for key, value in workload.cluster if value)
    left_out = [f"Megatron's arguments name no cluster, so these are left out: {cluster}"] if cluster else []
    return Conversion(
        workload_to_args(workload) + "\n", (*workload.warnings, *notes_on_args(workload), *left_out)
    )


def _of_topology(name: str, to: str, changes: Mapping[str, object]) -> Conversion:
    require(to == "yaml", name, "is a topology, which a framework has no flags for; convert it to yaml")
    topology = load_topology(name, topology_overrides(changes))
    return Conversion(topology_yaml(topology), topology.warnings)


def _from_anywhere(topology: str) -> str:
    """An absolute path, because the YAML may be saved in any folder."""
    return topology if topology in preset_files("topologies") else str(Path(topology).expanduser().absolute())


class _OneLine(dict[str, Any]):
    """A row of a table."""


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True


def _sequence(dumper: _Dumper, items: tuple[object, ...]) -> yaml.Node:
    """Words and numbers share a line. Sentences and the rows of a table get one each."""
    is_short = not any(isinstance(item, tuple) or " " in str(item) for item in items)
    return dumper.represent_sequence("tag:yaml.org,2002:seq", items, flow_style=is_short)


_Dumper.add_representer(tuple, _sequence)
_Dumper.add_representer(
    _OneLine, lambda dumper, row: dumper.represent_mapping("tag:yaml.org,2002:map", row, flow_style=True)
)
_dump = partial(yaml.dump, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=1000)


def workload_to_yaml(workload: Workload) -> str:
    """Only what differs from the defaults."""
    settings = {"version": VERSION, "name": workload.name} | workload.model_dump(exclude_defaults=True)
    return str(_dump(settings))


def topology_yaml(topology: Topology) -> str:
    """Every setting, with units. The name is left out, because a topology takes that of its file."""
    sections = {key: value for key, value in _plain(topology).items() if key != "name"}
    return str(_dump(sections))


def spelled(key: str, value: float) -> str:
    """A dotted key's value, as the YAML has it."""
    return str(with_unit(value, dict(Topology.keys_and_fields())[key]))


def _plain(section: Spec) -> dict[str, Any]:
    settings: dict[str, Any] = _OneLine() if isinstance(section, Timed) else {}
    for name, field in type(section).model_fields.items():
        value = getattr(section, name)
        if value is None or value == () or (isinstance(section, Timed) and value == field.default):
            continue
        if isinstance(value, tuple):
            settings[name] = [_plain(item) if isinstance(item, Spec) else item for item in value]
        else:
            settings[name] = _plain(value) if isinstance(value, Spec) else with_unit(value, field)
    return settings


def with_unit(value: Any, field: Any) -> Any:
    """In the largest unit that holds the value exactly in a few digits, if it is a quantity."""
    for dimension in _dimensions([*field.metadata, field.annotation]):
        for unit in _UNITS[dimension.name]:
            number = value / dimension.units[unit]
            is_large = number >= 1 or unit == _UNITS[dimension.name][-1]
            if is_large and math.isclose(float(f"{number:.6g}"), number, rel_tol=1e-14):
                return f"{number:.6g} {unit}"
    return value


def _dimensions(annotations: list[Any]) -> Iterator[units.Dimension]:
    """The dimensions whose `parse` validates a field with these annotations."""
    for each in annotations:
        parser = each.func if isinstance(each, BeforeValidator) else None
        if isinstance(dimension := getattr(parser, "__self__", None), units.Dimension):
            yield dimension
        yield from _dimensions(list(get_args(each)))
