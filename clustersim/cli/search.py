"""`clustersim search`."""

from typing import Annotated

from typer import Exit, Option

from clustersim.cli import options
from clustersim.cli.errors import in_users_terms
from clustersim.cli.inputs import load_inputs
from clustersim.cli.outputs import check_output, print_json
from clustersim.cli.parsing import parse_varied
from clustersim.report.files import check_file
from clustersim.report.html import check_report_path, write_report
from clustersim.report.plot import check_plot_path
from clustersim.report.progress import progress_bar
from clustersim.spec import units
from clustersim.spec.errors import InputError, blaming

_INTERRUPTED = 130

Top = Annotated[int, Option("--top", metavar="K", help="How many of the best layouts to find.")]
Only = Annotated[
    list[str] | None,
    Option("--only", metavar="KEY=V1,V2,...", help="Try just these values of a searched key. Repeatable."),
]
AllSchedules = Annotated[
    bool, Option("--all-schedules", help="Also try the schedules that stock Megatron-LM lacks.")
]
Margin = Annotated[
    str | None,
    Option("--memory-margin", metavar="SIZE", help="Memory to leave free on each GPU, as in 4GiB."),
]
Resume = Annotated[
    str | None, Option("--resume", metavar="FILE", help="Keep finished simulations here, and reuse them.")
]
Plot = Annotated[
    str | None, Option("--plot", metavar="FILE", help="Draw time against memory: .png, .svg or .pdf.")
]


def search(
    workload_source: options.WorkloadSource,
    extra_files: options.With = None,
    topology_source: options.TopologySource = None,
    gpus: options.Gpus = None,
    settings: options.Settings = None,
    variables: options.Variables = None,
    top: Top = 5,
    only: Only = None,
    all_schedules: AllSchedules = False,
    margin: Margin = None,
    seed: options.Seed = 0,
    jobs: options.Jobs = None,
    scheduler: options.Scheduler = None,
    resume: Resume = None,
    as_json: options.Json = False,
    plot: Plot = None,
    report: options.Report = None,
) -> None:
    """Find the fastest parallel layouts that fit, at the workload's global batch.

    \b
    Examples:
      clustersim search llama3-70b --plot layouts.png
      clustersim search llama3-70b --only parallel.tensor=4,8 --memory-margin 4GiB
      clustersim search mixtral-8x7b --all-schedules --resume mixtral.jsonl
    """
    from clustersim.report.search import plot_search, print_search
    from clustersim.studies.search import search as study
    from clustersim.studies.search.space import read_limits

    sources = [workload_source, *(extra_files or ())]
    inputs = [*sources, topology_source]
    check_output("--plot", plot, check_plot_path, [*inputs, resume])
    check_output("--report", report, check_report_path, [*inputs, resume])
    check_output("--resume", resume, check_file, inputs)
    limits, margin_gib = parse_varied(only, "--only", "parallel.tensor=4,8"), _gibibytes(margin)
    with blaming("--only"):
        read_limits(limits)
    workload, topology = load_inputs(sources, topology_source, gpus, settings, variables=variables)

    try:
        with in_users_terms(workload_source), progress_bar("Searching") as progress:
            found = study.search(
                workload,
                topology,
                gpus=gpus,
                top=top,
                only=limits,
                all_schedules=all_schedules,
                memory_margin_gib=margin_gib,
                seed=seed,
                jobs=jobs,
                scheduler=scheduler,
                resume=resume,
                progress=progress,
            )
    except study.SearchInterrupted as interruption:
        found = interruption.so_far
    if plot is not None and found.complete:
        plot_search(found, plot)
    if report is not None and found.complete:
        write_report(found, report)

    if as_json:
        print_json(found.to_dict())
    else:
        print_search(found)
    if not found.complete:
        raise Exit(_INTERRUPTED)


def _gibibytes(size: str | None) -> float:
    try:
        return units.SIZE.parse(size or 0) / units.GIB
    except ValueError as error:
        raise InputError("--memory-margin", str(error)) from None
