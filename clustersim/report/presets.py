"""The list of presets, for the terminal."""

from collections.abc import Mapping

from rich.table import Column, Table

from clustersim.report.terminal import print_report


def print_presets(presets: Mapping[str, Mapping[str, str]]) -> None:
    name_width = max(len(name) for kind, names in presets.items() for name in (kind, *names))
    tables = []
    for kind, descriptions in presets.items():
        table = Table(Column(kind.capitalize(), style="cyan", width=name_width), "", box=None, pad_edge=False)
        for name, description in descriptions.items():
            table.add_row(name, description)
        tables.append(table)
    print_report(*tables)
