"""The studies: `compare`, `search` and `sensitivity`."""

import re
from typing import Annotated

from typer import Argument, Exit, Option

from clustersim.cli import options
from clustersim.cli.options import (
    check_output,
    in_users_terms,
    load_inputs,
    parse_settings,
    parse_size,
    parse_time,
    parse_variables,
    parse_varied,
    print_json,
)
from clustersim.cli.outputs import Outputs
from clustersim.formats.loading import overridden_workload, split_overrides
from clustersim.formats.text import user_path
from clustersim.report.files import check_file
from clustersim.report.html import Answer
from clustersim.report.progress import progress_bar
from clustersim.spec import units
from clustersim.spec.errors import blaming, require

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
    plot: options.Plot = None,
    report: options.Report = None,
) -> Answer:
    """Compare workloads across topologies and settings.

    \b
    Examples:
      clustersim compare qwen3-235b --topology dgx-h100 --topology gb200-nvl72
      clustersim compare llama3-70b --vary gpus=64,128 --vary parallel.tensor=4,8
      clustersim compare qwen3-235b --vary topology.node.nics=2,4,8 --plot nics.png
    """
    from clustersim.report.comparison import check_csv_path, plot_comparison, print_comparison, write_csv
    from clustersim.studies import comparison as study

    overrides, vary = parse_settings(settings), parse_varied(varied)
    check_output("--csv", csv, check_csv_path)
    outputs = Outputs(as_json, report, plot)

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
    outputs.put(comparison, print_comparison, plot_comparison)
    return comparison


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
    Option(
        "--memory-margin",
        metavar="SIZE",
        help="Memory to leave free on each GPU, as in 4GiB. Default: our error.",
    ),
]
Resume = Annotated[
    str | None, Option("--resume", metavar="FILE", help="Keep finished simulations here, and reuse them.")
]
TimeLimit = Annotated[
    str | None, Option("--time-limit", metavar="TIME", help="Stop then with the best so far, as in 2min.")
]


def parse_space(only: list[str] | None, margin: str | None) -> tuple[dict[str, list[object]], float]:
    """The limits on a search's keys, and its margin in GiB."""
    from clustersim.studies.search.space import read_limits

    limits, margin_gib = (
        parse_varied(only, "--only", "parallel.tensor=4,8"),
        parse_size(margin or "0", "--memory-margin") / units.GIB,
    )
    is_bare = margin is not None and re.fullmatch(r"[\d.]+", margin.strip())
    require(not (is_bare and 0 < margin_gib < 1e-4), "--memory-margin", f"{margin} needs a unit, as in 4GiB")
    with blaming("--only"):
        read_limits(limits)
    return limits, margin_gib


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
    time_limit: TimeLimit = None,
    as_json: options.Json = False,
    plot: options.Plot = None,
    report: options.Report = None,
) -> Answer:
    """Find the fastest parallel layouts that fit, at the workload's global batch.

    \b
    Examples:
      clustersim search llama3-70b --plot layouts.png
      clustersim search llama3-70b --only parallel.tensor=4,8 --memory-margin 4GiB
      clustersim search mixtral-8x7b --all-schedules --resume mixtral.jsonl
    """
    from clustersim.report.search import plot_search, print_search
    from clustersim.studies.search import search as study

    outputs = Outputs(as_json, report, plot)
    check_output("--resume", resume, check_file)
    limits, margin_gib = parse_space(only, margin)
    time_limit_s = parse_time(time_limit, "--time-limit")
    workload, topology = load_inputs(workload_source, extra_files, topology_source, gpus, settings, variables)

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
                resume=resume and user_path(resume),
                progress=progress,
                time_limit_s=time_limit_s,
                allow_tight=margin is not None,
            )
    except study.SearchInterrupted as interruption:
        Outputs(as_json).put(interruption.so_far, print_search)
        raise Exit(_INTERRUPTED) from None
    outputs.put(found, print_search, plot_search)
    return found


Factor = Annotated[float, Option("--factor", metavar="X", help="How many times as good each aspect becomes.")]


def sensitivity(
    source: options.WorkloadSource,
    extra_files: options.With = None,
    topology_source: options.TopologySource = None,
    gpus: options.Gpus = None,
    settings: options.Settings = None,
    variables: options.Variables = None,
    factor: Factor = 2.0,
    seed: options.Seed = 0,
    jobs: options.Jobs = None,
    scheduler: options.Scheduler = None,
    as_json: options.Json = False,
) -> None:
    """Show what more FLOP/s, more bandwidth or less latency would gain.

    \b
    Examples:
      clustersim sensitivity qwen3-235b
      clustersim sensitivity llama3-70b --topology metax-c500 --factor 1.5
    """
    from clustersim.studies import sensitivity as study

    workload, topology = load_inputs(source, extra_files, topology_source, gpus, settings, variables)
    with in_users_terms(source), progress_bar("Simulating") as progress:
        answer = study.sensitivity(
            workload,
            topology,
            gpus=gpus,
            factor=factor,
            seed=seed,
            jobs=jobs,
            scheduler=scheduler,
            progress=progress,
        )
    if as_json:
        print_json(answer.to_dict())
    else:
        from clustersim.report.sensitivity import print_sensitivity

        print_sensitivity(answer)
