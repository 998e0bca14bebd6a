"""A workload as YAML that stands alone: what differs from the defaults, and no base."""

import yaml

from clustersim.formats.document import VERSION
from clustersim.spec.workload import Workload


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True


def _sequence(dumper: _Dumper, items: tuple[object, ...]) -> yaml.Node:
    """Words and numbers share a line. Sentences and the rows of a table get one each."""
    is_short = not any(isinstance(item, tuple) or " " in str(item) for item in items)
    return dumper.represent_sequence("tag:yaml.org,2002:seq", items, flow_style=is_short)


_Dumper.add_representer(tuple, _sequence)


def workload_to_yaml(workload: Workload) -> str:
    settings = {"version": VERSION, "name": workload.name} | workload.model_dump(exclude_defaults=True)
    return yaml.dump(settings, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=1000)
