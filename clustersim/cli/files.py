"""The commands that print files: `convert`, `list` and `show`."""

from typing import Annotated, Literal

import typer
from typer import Argument, Option

from clustersim.cli import options
from clustersim.cli.options import check_output, parse_settings, parse_variables, print_json
from clustersim.formats import conversion, list_presets, show_preset
from clustersim.formats.documents import parse_yaml
from clustersim.report.files import check_file, whole_file
from clustersim.report.wording import printable

Files = Annotated[
    list[str], Argument(metavar="FILE...", help="Whatever a workload can be read from, or a topology.")
]
To = Annotated[
    Literal["yaml", "megatron", "torchtitan"],
    Option("--to", case_sensitive=False, help="A YAML file, Megatron's flags, or torchtitan's TOML."),
]
Output = Annotated[
    str | None, Option("-o", "--output", metavar="FILE", help="Where to save. Default: standard output.")
]


def convert(
    files: Files,
    to: To = "yaml",
    settings: options.Settings = None,
    variables: options.Variables = None,
    output: Output = None,
    as_json: options.Json = False,
) -> None:
    """Write a workload as YAML, as Megatron-LM arguments or as torchtitan's TOML.

    Several files combine: the first model stays, the last layout does, and a YAML file with only some keys
    changes those.

    \b
    Examples:
      clustersim convert config.json layout.yaml --to megatron
      clustersim convert model.json strategy.json --to yaml -o job.yaml
      clustersim convert system.json --to yaml -o cluster.yaml
    """
    overrides = parse_settings(settings)
    check_output("-o", output, check_file)
    converted = conversion.convert(files, to, overrides, variables=parse_variables(variables))
    if output is not None:
        with whole_file(output) as file:
            file.write(converted.text.encode())

    if as_json:
        print_json(converted._asdict())
        return
    for warning in converted.warnings:
        typer.echo(f"warning: {printable(warning)}", err=True)
    if output is None:
        print(converted.text, end="")


def list_(as_json: options.Json = False) -> None:
    """List the preset workloads and topologies.

    \b
    Example:
      clustersim list --json
    """
    presets = list_presets()
    if as_json:
        print_json(presets)
    else:
        from clustersim.report.presets import print_presets

        print_presets(presets)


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
