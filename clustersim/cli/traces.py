"""The commands that start from a real job's traces."""

from typing import Annotated

from typer import Argument

from clustersim.cli import options
from clustersim.cli.options import (
    print_json,
)
from clustersim.report.progress import progress_bar

Folder = Annotated[
    str,
    Argument(metavar="TRACE_FOLDER", help="A trace from PyTorch's profiler for each rank, plain or gzipped."),
]


def diagnose(folder: Folder, as_json: options.Json = False) -> None:
    """Find the slow GPUs and NICs of a job from its traces, and how slow they are.

    \b
    Examples:
      clustersim run llama3-8b --slow-gpu 5=0.8 --trace traces/
      clustersim diagnose traces/
    """
    from clustersim.studies.diagnosis import diagnose as study

    with progress_bar("Reading traces") as progress:
        diagnosis = study.diagnose(folder, progress=progress)
    if as_json:
        print_json(diagnosis.to_dict())
    else:
        from clustersim.report.diagnosis import print_diagnosis

        print_diagnosis(diagnosis)
