"""A topology as YAML that stands alone: every setting, with units, and no base."""

import math
from collections.abc import Iterator
from typing import Any, get_args

import yaml
from pydantic import BeforeValidator

from clustersim.spec import units
from clustersim.spec.fields import Spec
from clustersim.spec.measured import Timed
from clustersim.spec.topology import Topology

_UNITS = {
    units.SIZE.name: ("GiB", "MiB", "GB", "MB"),
    units.TIME.name: ("s", "ms", "us"),
    units.BANDWIDTH.name: ("TB/s", "GB/s"),
    units.FLOP_RATE.name: ("TFLOP/s",),
}


class _OneLine(dict[str, Any]):
    """A row of a table."""


class _Dumper(yaml.SafeDumper):
    pass


_Dumper.add_representer(
    _OneLine, lambda dumper, row: dumper.represent_mapping("tag:yaml.org,2002:map", row, flow_style=True)
)


def topology_yaml(topology: Topology) -> str:
    """The name is left out, because a topology takes that of its file."""
    sections = {key: value for key, value in _plain(topology).items() if key != "name"}
    return yaml.dump(sections, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=1000)


def spelled(key: str, value: float) -> str:
    """A dotted key's value, as the YAML has it."""
    return str(_with_unit(value, dict(Topology.keys_and_fields())[key]))


def _plain(section: Spec) -> dict[str, Any]:
    settings: dict[str, Any] = _OneLine() if isinstance(section, Timed) else {}
    for name, field in type(section).model_fields.items():
        value = getattr(section, name)
        if value is None or value == () or (isinstance(section, Timed) and value == field.default):
            continue
        if isinstance(value, tuple):
            settings[name] = [_plain(item) if isinstance(item, Spec) else item for item in value]
        else:
            settings[name] = _plain(value) if isinstance(value, Spec) else _with_unit(value, field)
    return settings


def _with_unit(value: Any, field: Any) -> Any:
    """In the largest unit that holds the value exactly in a few digits, if it is a quantity."""
    for dimension in _dimensions([*field.metadata, field.annotation]):
        for unit in _UNITS[dimension.name]:
            number = value / dimension.units[unit]
            is_large = number >= 1 or unit == _UNITS[dimension.name][-1]
            if is_large and math.isclose(float(f"{number:.6g}"), number, rel_tol=1e-14):
                return f"{number:.6g} {unit}"
    return value


def _dimensions(annotations: list[Any]) -> Iterator[units.Dimension]:
    """A quantity's type holds its dimension's parser."""
    for each in annotations:
        parser = each.func if isinstance(each, BeforeValidator) else None
        if isinstance(dimension := getattr(parser, "__self__", None), units.Dimension):
            yield dimension
        yield from _dimensions(list(get_args(each)))
