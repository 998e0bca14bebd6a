"""`clustersim show`."""

from typing import Annotated

from typer import Argument

from clustersim.cli import options
from clustersim.cli.outputs import print_json
from clustersim.formats import list_presets, show_preset
from clustersim.formats.yaml_reader import parse_yaml


def show(
    name: Annotated[str, Argument(metavar="NAME", help="A preset from `clustersim list`.")],
    as_json: options.Json = False,
) -> None:
    """Print a preset's YAML, to read or to start your own from.

    \b
    Example:
      clustersim show llama3-70b > my.yaml
    """
    text = show_preset(name)
    if as_json:
        kind = "workload" if name in list_presets()["workloads"] else "topology"
        print_json({"name": name, "kind": kind, "settings": parse_yaml(text), "yaml": text})
    else:
        print(text, end="")
