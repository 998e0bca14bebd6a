"""`clustersim colocate`."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, cast

from typer import Argument, Option

from clustersim.cli import options
from clustersim.cli.options import in_users_terms, load_inputs, parse_variables
from clustersim.cli.outputs import Outputs
from clustersim.engine.run import Engine
from clustersim.report.colocation import print_colocation
from clustersim.report.plot import plot_result
from clustersim.report.progress import progress_bar
from clustersim.spec.errors import InputError, require
from clustersim.spec.topology import Topology
from clustersim.spec.workload import Workload
from clustersim.studies import colocate as study

_Inputs = tuple[Workload, Topology]

Workloads = Annotated[list[str], Argument(metavar="WORKLOAD WORKLOAD...", help="Presets' names, or files.")]
Gpus = Annotated[
    list[int] | None,
    Option("--gpus", metavar="N", help="Once for each job, in order. Default: each one's own."),
]
Placement = Annotated[
    str,
    Option(
        "--placement", metavar="packed|interleaved", help="One job after another, or a node for each in turn."
    ),
]


def colocate(
    sources: Workloads,
    topology_source: options.TopologySource = None,
    gpus: Gpus = None,
    placement: Placement = "packed",
    settings: options.Settings = None,
    variables: options.Variables = None,
    seed: options.Seed = 0,
    engine: options.Engine = "auto",
    as_json: options.Json = False,
    plot: options.Plot = None,
    trace: options.Trace = None,
    report: options.Report = None,
) -> None:
    """Run several jobs on one fabric, and see what each loses to the others.

    \b
    Examples:
      clustersim colocate llama3-70b mixtral-8x7b --topology dgx-h100
      clustersim colocate a.yaml b.yaml --gpus 256 --gpus 128 --placement interleaved --plot jobs.png
    """
    counts: list[int | None] = [*(gpus or [])] or [None] * len(sources)
    require(
        len(counts) == len(sources),
        "--gpus",
        f"is given {len(counts)} times for {len(sources)} jobs; give it once for each",
    )
    outputs = Outputs(as_json, report, plot, trace)
    loaded, unused = [], []
    for source, count in zip(sources, counts, strict=True):
        inputs, refusals = _with_its_variables(
            partial(load_inputs, source, None, topology_source, count, settings), variables or []
        )
        loaded.append(inputs)
        unused.append(refusals)
    for variable in variables or ():
        if all(variable in refusals for refusals in unused):
            raise unused[0][variable]
    topology, others = loaded[0][1], {each.name for _, each in loaded if each != loaded[0][1]}
    require(
        not others, "--topology", f"the jobs name {topology.name} and {', '.join(others)}; choose one for all"
    )

    with in_users_terms(""), progress_bar("Simulating") as progress:
        found = study.colocate(
            [workload for workload, _ in loaded],
            topology,
            gpus=counts,
            placement=cast(study.Placement, placement),
            seed=seed,
            engine=cast(Engine, engine),
            progress=progress,
        )
    outputs.put(found, print_colocation, plot_result)


def _with_its_variables(
    load: Callable[[list[str]], _Inputs], variables: list[str]
) -> tuple[_Inputs, dict[str, InputError]]:
    """A job, and why it has no use for each `--var` that is meant for another."""
    unused: dict[str, InputError] = {}
    parse_variables(variables)
    while True:
        left = [each for each in variables if each not in unused]
        try:
            return load(left), unused
        except InputError as error:
            refused = [each for each in left if error.key in ("--var", f"--var {each.partition('=')[0]}")]
            if not refused:
                raise
            unused |= dict.fromkeys(refused, error)
