"""`measure` and `calibrate`: time kernels on a real GPU, and fit a topology to measurements."""

import os
import sys
from typing import Annotated

from typer import Argument, Option

from clustersim.cli import options
from clustersim.cli.options import (
    check_output,
    in_users_terms,
    load_inputs,
    parse_pairs,
    parse_settings,
    print_json,
)
from clustersim.formats import load_topology, load_workload
from clustersim.formats.loading import topology_overrides
from clustersim.report.files import check_file, whole_file
from clustersim.spec.errors import InputError
from clustersim.studies import measure as measuring

_OWN_KEYS = {"device": "--device", "seconds": "--seconds", "PyTorch": "PyTorch"}

Output = Annotated[
    str, Option("--output", "-o", metavar="FILE.csv", help="The times, for `clustersim calibrate`.")
]
Device = Annotated[
    str, Option("--device", metavar="DEVICE", help="The GPU to time, or cpu to try things out.")
]
Seconds = Annotated[float, Option("--seconds", metavar="S", help="How long to run each shape for, in all.")]


def measure(
    source: options.WorkloadSource,
    output: Output,
    extra_files: options.With = None,
    topology_source: options.TopologySource = None,
    gpus: options.Gpus = None,
    settings: options.Settings = None,
    variables: options.Variables = None,
    device: Device = measuring.DEFAULT_DEVICE,
    seconds: Seconds = measuring.DEFAULT_SECONDS,
    seed: options.Seed = 0,
    as_json: options.Json = False,
) -> None:
    """Time a workload's kernels on one real GPU, with PyTorch.

    \b
    Examples:
      clustersim measure llama3-70b --output kernels.csv
      clustersim measure job.args --gpus 1024 --device cuda:1 --output kernels.csv
    """
    from clustersim.report.measurement import print_measurement, progress_bar

    check_output("--output", output, check_file)
    workload, topology = load_inputs(source, extra_files, topology_source, gpus, settings, variables)
    try:
        with in_users_terms(source), progress_bar() as progress:
            measurement = measuring.measure(
                workload, topology, gpus=gpus, device=device, seconds=seconds, seed=seed, progress=progress
            )
    except InputError as error:
        if error.key in _OWN_KEYS:
            raise InputError(_OWN_KEYS[error.key], error.problem) from None
        raise
    with whole_file(output) as file:
        file.write(measurement.to_csv().encode())

    if as_json:
        print_json(measurement.to_dict())
    else:
        print_measurement(measurement, output)


_DEFAULT_JOBS = 8

Files = Annotated[
    list[str],
    Argument(
        metavar="FILE...",
        help="Kernel or collective timings (CSV), nccl-tests logs, measured steps (JSON lines), or traces.",
    ),
]
Start = Annotated[str, Option("--topology", metavar="T", help="The preset or YAML file to start from.")]
Saved = Annotated[str | None, Option("--output", "-o", metavar="FILE.yaml", help="Save the topology.")]
Settings = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Override a key of the starting topology. Repeatable."),
]
Named = Annotated[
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
Traced = Annotated[
    str | None,
    Option("--workload", metavar="WORKLOAD", help="The job that the traces are of, to fit its step too."),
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
    output: Saved = None,
    settings: Settings = None,
    device: Named = None,
    only: Only = None,
    fit: Fit = None,
    traced: Traced = None,
    no_shapes: NoShapes = False,
    jobs: Jobs = None,
    as_json: options.Json = False,
) -> None:
    """Fit a topology to your own measurements, and say how well it then predicts.

    \b
    Examples:
      clustersim calibrate all_reduce.log --topology dgx-h100 -o mine.yaml
      clustersim calibrate kernels.csv steps.jsonl --topology dgx-h100 -o mine.yaml
      clustersim calibrate traces/ --workload job.args --topology dgx-h100 -o mine.yaml
    """
    from clustersim.report.calibration import check_topology_path, print_calibration, write_topology
    from clustersim.studies.calibration.calibrate import calibrate as study

    check_output("--output", output, check_topology_path)
    overrides = topology_overrides(parse_settings(settings))
    picked = parse_pairs(only, "--only", "KEY=VALUE, as in topology=dgx-h100")
    try:
        result = study(
            load_topology(start, overrides),
            files,
            device=device,
            only={key: [each.strip() for each in values.split(",")] for key, values in picked.items()},
            fit=fit or (),
            shapes=not no_shapes,
            jobs=min(os.cpu_count() or 1, _DEFAULT_JOBS) if jobs is None else jobs,
            progress=_show_progress,
            workload=None if traced is None else load_workload(traced),
        )
    except InputError as error:
        if error.key in ("device", "only", "fit", "jobs", "workload") and error.source in ("", *files):
            error.key = f"--{error.key}"
        raise
    if output is not None:
        write_topology(result.topology, output)
    if as_json:
        print_json(result.to_dict())
    else:
        print_calibration(result, output)


def _show_progress(message: str) -> None:
    if sys.stderr.isatty():
        print(f"{message}...", file=sys.stderr)
