"""`clustersim calibrate`."""

import os
import sys
from typing import Annotated

from typer import Argument, Option

from clustersim.cli import options
from clustersim.cli.outputs import check_output, print_json
from clustersim.cli.parsing import parse_settings, record_once
from clustersim.formats import load_topology
from clustersim.report.calibration import check_topology_path, print_calibration, write_topology
from clustersim.spec.errors import InputError, require
from clustersim.studies.calibration import calibrate as study

_DEFAULT_JOBS = 8

Files = Annotated[
    list[str],
    Argument(
        metavar="FILE...",
        help="Kernel or collective timings (CSV), nccl-tests logs, or measured steps (JSON lines).",
    ),
]
Start = Annotated[str, Option("--topology", metavar="T", help="The preset or YAML file to start from.")]
Output = Annotated[str | None, Option("--output", "-o", metavar="FILE.yaml", help="Save the topology.")]
Settings = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Override a key of the starting topology. Repeatable."),
]
Device = Annotated[
    str | None, Option("--device", metavar="NAME", help="In a CSV file with several devices, the one to use.")
]
Only = Annotated[
    list[str] | None,
    Option("--only", metavar="KEY=V1,V2", help="Use only these steps, as in set=b200. Repeatable."),
]
Fit = Annotated[
    list[str] | None,
    Option("--fit", metavar="KEY", help="Let steps move only this, as in sustained_share. Repeatable."),
]
NoShapes = Annotated[
    bool, Option("--no-shapes", help="Fit the curves only, and keep no table of the timed kernels.")
]
Jobs = Annotated[
    int | None,
    Option("--jobs", metavar="N", help="Processes that simulate steps. Default: a core each, to 8."),
]


def calibrate(
    files: Files,
    start: Start,
    output: Output = None,
    settings: Settings = None,
    device: Device = None,
    only: Only = None,
    fit: Fit = None,
    no_shapes: NoShapes = False,
    jobs: Jobs = None,
    as_json: options.Json = False,
) -> None:
    """Fit a topology to your own measurements, and say how well it then predicts.

    \b
    Examples:
      clustersim calibrate all_reduce.log --topology dgx-h100 -o mine.yaml
      clustersim calibrate kernels.csv steps.jsonl --topology dgx-h100 -o mine.yaml
    """
    check_output("--output", output, check_topology_path, [start, *files])
    overrides = {key.removeprefix("topology."): value for key, value in parse_settings(settings).items()}
    try:
        result = study.calibrate(
            load_topology(start, overrides),
            files,
            device=device,
            only=_parse_only(only),
            fit=fit or (),
            shapes=not no_shapes,
            jobs=min(os.cpu_count() or 1, _DEFAULT_JOBS) if jobs is None else jobs,
            progress=_show_progress,
        )
    except InputError as error:
        if error.key in ("device", "only", "fit", "jobs") and error.source in ("", *files):
            error.key = f"--{error.key}"
        raise
    if output is not None:
        write_topology(result.topology, output)
    if as_json:
        print_json(result.to_dict())
    else:
        print_calibration(result, output)


def _parse_only(texts: list[str] | None) -> dict[str, list[str]]:
    only: dict[str, list[str]] = {}
    for text in texts or ():
        key, equals, values = text.partition("=")
        require(key and equals, "--only", f"cannot read {text!r}; write KEY=VALUE, as in topology=dgx-h100")
        record_once(only, key.strip(), [value.strip() for value in values.split(",")], f"--only {key}")
    return only


def _show_progress(message: str) -> None:
    if sys.stderr.isatty():
        print(f"{message}...", file=sys.stderr)
