"""`clustersim measure`."""

from typing import Annotated

from typer import Option

from clustersim.cli import options
from clustersim.cli.errors import in_users_terms
from clustersim.cli.inputs import load_inputs
from clustersim.cli.outputs import check_output, print_json
from clustersim.cli.parsing import parse_settings
from clustersim.report.files import check_file, whole_file
from clustersim.spec.errors import InputError
from clustersim.studies import measure as study

_NOT_THE_WORKLOADS = {"device": "--device", "seconds": "--seconds", "PyTorch": "PyTorch"}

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
    device: Device = study.DEFAULT_DEVICE,
    seconds: Seconds = study.DEFAULT_SECONDS,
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

    check_output(
        "--output",
        output,
        check_file,
        [source, *(extra_files or ()), topology_source, *parse_settings(settings).values()],
    )
    workload, topology = load_inputs(
        [source, *(extra_files or ())], topology_source, gpus, settings, variables=variables
    )
    try:
        with in_users_terms(source), progress_bar() as progress:
            measurement = study.measure(
                workload, topology, gpus=gpus, device=device, seconds=seconds, seed=seed, progress=progress
            )
    except InputError as error:
        if error.key in _NOT_THE_WORKLOADS:
            raise InputError(_NOT_THE_WORKLOADS[error.key], error.problem) from None
        raise
    with whole_file(output) as file:
        file.write(measurement.to_csv().encode())

    if as_json:
        print_json(measurement.to_dict())
    else:
        print_measurement(measurement, output)
