"""`clustersim compare`."""

from itertools import chain
from typing import Annotated

from typer import Argument, Option

from clustersim.cli import options
from clustersim.cli.errors import in_users_terms
from clustersim.cli.outputs import check_output, print_json
from clustersim.cli.parsing import parse_settings, parse_variables, parse_varied
from clustersim.formats.overrides import overridden_workload, split_overrides
from clustersim.report.html import check_report_path, write_report
from clustersim.report.plot import check_plot_path

Workloads = Annotated[
    list[str], Argument(metavar="WORKLOAD...", help="Presets' names, YAML files or Megatron-LM .args files.")
]
Topologies = Annotated[
    list[str] | None,
    Option("--topology", metavar="T", help="A preset or YAML file. Repeatable. Default: the workload's own."),
]
Vary = Annotated[
    list[str] | None,
    Option("--vary", metavar="KEY=V1,V2,...", help="Try each value of a --set key, or of gpus. Repeatable."),
]
Retune = Annotated[
    bool, Option("--retune", help="Search for each combination's best layout, and compare those.")
]
Csv = Annotated[str | None, Option("--csv", metavar="FILE.csv", help="Write a line for each combination.")]
Plot = Annotated[str | None, Option("--plot", metavar="FILE", help="Draw the steps: .png, .svg or .pdf.")]


def compare(
    workloads: Workloads,
    extra_files: options.With = None,
    topologies: Topologies = None,
    varied: Vary = None,
    gpus: options.Gpus = None,
    settings: options.Settings = None,
    variables: options.Variables = None,
    retune: Retune = False,
    seed: options.Seed = 0,
    jobs: options.Jobs = None,
    scheduler: options.Scheduler = None,
    as_json: options.Json = False,
    csv: Csv = None,
    plot: Plot = None,
    report: options.Report = None,
) -> None:
    """Compare workloads across topologies and settings.

    \b
    Examples:
      clustersim compare qwen3-235b --topology dgx-h100 --topology gb200-nvl72
      clustersim compare llama3-70b --vary gpus=64,128 --vary parallel.tensor=4,8
      clustersim compare qwen3-235b --vary topology.node.nics=2,4,8 --plot nics.png
    """
    from clustersim.report.comparison import check_csv_path, plot_comparison, print_comparison, write_csv
    from clustersim.report.progress import progress_bar
    from clustersim.studies import comparison as study

    overrides, vary = parse_settings(settings), parse_varied(varied)
    inputs = [
        *workloads,
        *(extra_files or ()),
        *(topologies or ()),
        *overrides.values(),
        *map(str, chain(*vary.values())),
    ]
    check_output("--csv", csv, check_csv_path, inputs)
    check_output("--plot", plot, check_plot_path, inputs)
    check_output("--report", report, check_report_path, inputs)

    of_workload, values = split_overrides(overrides)[0], parse_variables(variables)
    sources = [
        overridden_workload([each, *extra_files], of_workload, values, gpus) if extra_files else each
        for each in workloads
    ]
    with in_users_terms(workloads[0] if len(workloads) == 1 else ""), progress_bar("Simulating") as progress:
        comparison = study.compare(
            sources,
            topologies or (),
            vary=vary,
            gpus=gpus,
            overrides=overrides,
            variables=values,
            retune=retune,
            seed=seed,
            jobs=jobs,
            scheduler=scheduler,
            progress=progress,
        )
    if csv is not None:
        write_csv(comparison, csv)
    if plot is not None:
        plot_comparison(comparison, plot)
    if report is not None:
        write_report(comparison, report)

    if as_json:
        print_json(comparison.to_dict())
    else:
        print_comparison(comparison)
