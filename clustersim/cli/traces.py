"""The commands that start from a real job's traces."""

from typing import Annotated

from typer import Argument, Option

from clustersim.cli import options
from clustersim.cli.options import parse_pairs, parse_settings
from clustersim.cli.outputs import Outputs
from clustersim.formats import load_topology
from clustersim.formats.loading import split_overrides
from clustersim.report.plot import plot_result
from clustersim.report.progress import progress_bar
from clustersim.spec.errors import InputError, require

Traces = Annotated[
    str,
    Argument(
        metavar="TRACES",
        help="A folder of traces from PyTorch's profiler, one of them, or a table of operations.",
    ),
]
Fabric = Annotated[
    str | None,
    Option("--topology", metavar="T", help="Price the transfers on it. Default: they take what they took."),
]
FabricSettings = Annotated[
    list[str] | None,
    Option("--set", metavar="topology.KEY=VALUE", help="Override a key of the topology. Repeatable."),
]
Scale = Annotated[
    list[str] | None,
    Option(
        "--scale",
        metavar="WHAT=X",
        help="Multiply the times of compute, communication or the host. Repeatable.",
    ),
]
Heal = Annotated[bool, Option("--heal", help="Give slow GPUs, NICs and hosts their peers' speed.")]


def diagnose(folder: Traces, as_json: options.Json = False, report: options.Report = None) -> None:
    """Find what slows a job from its traces, and what mending each cause would gain.

    \b
    Examples:
      clustersim run llama3-8b --slow-gpu 5=0.8 --trace traces/
      clustersim diagnose traces/ --report ranks.html
    """
    from clustersim.report.diagnosis import print_diagnosis
    from clustersim.studies.diagnosis import diagnose as study

    outputs = Outputs(as_json, report)
    with progress_bar("Reading and replaying traces") as progress:
        diagnosis = study.diagnose(folder, progress=progress)
    outputs.put(diagnosis, print_diagnosis)


def replay(
    traces: Traces,
    topology_source: Fabric = None,
    settings: FabricSettings = None,
    scale: Scale = None,
    heal: Heal = False,
    as_json: options.Json = False,
    plot: options.Plot = None,
    trace: options.Trace = None,
    report: options.Report = None,
) -> None:
    """Run a traced job again from its dependencies, as it was or with something changed.

    \b
    Examples:
      clustersim replay traces/ --plot replay.png
      clustersim replay traces/ --heal --scale compute=0.5
      clustersim replay traces/ --topology dgx-h100 --set topology.node.nic.bandwidth=800Gb/s
    """
    from clustersim.report.replay import print_replay
    from clustersim.studies import replay as study

    factors = parse_pairs(scale, "--scale", "WHAT=X, as in compute=0.5")
    others, overrides = split_overrides(parse_settings(settings))
    for key in others:
        raise InputError("--set", f"a replay has no workload, and so no {key}; write topology.KEY=VALUE")
    require(topology_source is not None or not overrides, "--set", "changes a topology; add --topology")
    outputs = Outputs(as_json, report, plot, trace)
    topology = None if topology_source is None else load_topology(topology_source, overrides)
    try:
        with progress_bar("Reading and replaying traces") as progress:
            found = study.replay(traces, topology, scale=factors, heal=heal, progress=progress)
    except InputError as error:
        error.key = f"--{error.key}" if error.key in ("scale", "topology") else error.key
        raise
    outputs.put(found, print_replay, plot_result)
