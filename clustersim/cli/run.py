"""`clustersim run`."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

from typer import Option

from clustersim.cli import options
from clustersim.cli.errors import in_users_terms
from clustersim.cli.inputs import load_inputs
from clustersim.cli.measured import with_measured
from clustersim.cli.outputs import check_output, print_json
from clustersim.cli.parsing import parse_faults, parse_ranks, parse_settings
from clustersim.report.files import check_file
from clustersim.report.html import Answer, check_report_path, write_report
from clustersim.report.measured import MeasuredRun
from clustersim.report.plot import check_plot_path, plot_result, plot_topology
from clustersim.report.progress import busy, progress_bar
from clustersim.report.schedule import check_schedule_path, write_schedule
from clustersim.report.trace import check_ranks, check_trace_path, write_trace
from clustersim.result.result import Result
from clustersim.simulation.simulate import simulate
from clustersim.spec.errors import InputError, blaming, require
from clustersim.spec.faults import Window
from clustersim.spec.job import job_for

if TYPE_CHECKING:
    from clustersim.studies.advice import Advice

NoFold = Annotated[
    bool, Option("--no-fold", help="Run every rank operation by operation: slower, and the same answer.")
]
Operators = Annotated[
    bool, Option("--operators", help="List the kernels and collectives, and the shapes that waste most.")
]
Assumptions = Annotated[
    bool, Option("--assumptions", help="List the calibration data, and every factor on nominal figures.")
]
Advise = Annotated[
    bool, Option("--advice", help="Simulate the few changes likeliest to help. --report does so too.")
]
Trace = Annotated[
    str | None,
    Option(
        "--trace",
        metavar="PATH",
        help="Write a Chrome trace: x.json, x.json.gz, or folder/ for a file per rank.",
    ),
]
TraceRanks = Annotated[
    str | None,
    Option(
        "--trace-ranks", metavar="RANKS", help="The ranks to trace, as in 0,8-15. Default: one per stage."
    ),
]
Plot = Annotated[
    str | None, Option("--plot", metavar="FILE", help="Draw the timeline and memory: .png, .svg or .pdf.")
]
PlotTopology = Annotated[
    str | None, Option("--plot-topology", metavar="FILE", help="Draw the cluster, coloured by link use.")
]
SaveSchedule = Annotated[
    str | None,
    Option("--save-schedule", metavar="FILE.csv", help="Save the pipeline schedule in PyTorch's CSV form."),
]


def run(
    source: options.WorkloadSource,
    extra_files: options.With = None,
    topology_source: options.TopologySource = None,
    gpus: options.Gpus = None,
    settings: options.Settings = None,
    variables: options.Variables = None,
    slow_gpus: options.SlowGpus = None,
    slow_nics: options.SlowNics = None,
    slow_links: options.SlowLinks = None,
    jitter: options.Jitter = None,
    faults_file: options.FaultsFile = None,
    expert_imbalance: options.ExpertImbalance = None,
    seed: options.Seed = 0,
    no_fold: NoFold = False,
    as_json: options.Json = False,
    operators: Operators = False,
    assumptions: Assumptions = False,
    with_advice: Advise = False,
    jobs: options.Jobs = None,
    report: options.Report = None,
    plot: Plot = None,
    drawing: PlotTopology = None,
    trace: Trace = None,
    trace_ranks: TraceRanks = None,
    schedule: SaveSchedule = None,
) -> None:
    """Simulate one training step: its time, throughput and memory.

    \b
    Examples:
      clustersim run llama3-70b --plot step.png --trace step.json
      clustersim run mixtral-8x7b --advice --report step.html
      clustersim run job.args --topology dgx-b200 --gpus 1024 --json
      clustersim run llama3-70b --set recompute.mode=full --slow-gpu 17=0.8
    """
    faults = parse_faults(faults_file, jitter, slow_gpus, slow_nics, slow_links)
    ranks = None if trace_ranks is None else parse_ranks(trace_ranks, "--trace-ranks")
    require(ranks is None or trace is not None, "--trace-ranks", "needs a trace; add --trace step.json")
    with_advice = with_advice or report is not None
    require(jobs is None or with_advice, "--jobs", "counts the simulations of --advice or --report; add one")
    inputs = [source, *(extra_files or ()), topology_source, faults_file, *parse_settings(settings).values()]
    check_output("--report", report, check_report_path, inputs)
    check_output("--plot", plot, check_plot_path, inputs)
    check_output("--plot-topology", drawing, check_plot_path, inputs)
    if plot and drawing:
        require(
            check_file(plot) != check_file(drawing), "--plot-topology", "is --plot's file; choose another"
        )
    check_output("--trace", trace, check_trace_path, inputs)
    check_output("--save-schedule", schedule, check_schedule_path, inputs)
    workload, topology = load_inputs(
        [source, *(extra_files or ())], topology_source, gpus, settings, expert_imbalance, variables=variables
    )

    with in_users_terms(source):
        if ranks is not None:
            check_ranks(ranks, job_for(workload, gpus).gpus)
        flags = {"slow_gpus": slow_gpus, "slow_nics": slow_nics, "slow_links": slow_links}
        with _blaming_faults(faults_file, flags), progress_bar("Simulating") as progress:
            result = simulate(
                workload, topology, gpus=gpus, faults=faults, seed=seed, fold=not no_fold, progress=progress
            )
        result, measured = with_measured(result, source)
        advice = _advise(result, jobs) if with_advice else None
        # The trace can still be refused for its size, so it goes first, while nothing has been written.
        if trace is not None:
            with blaming("--trace"), busy("Writing the trace"):
                write_trace(result, trace, ranks)
    answer: Answer = MeasuredRun(advice or result, measured) if measured else advice or result
    if report is not None:
        with busy("Writing the report"):
            write_report(answer, report)
    if plot is not None:
        with busy("Drawing the step"):
            plot_result(result, plot)
    if drawing is not None:
        with busy("Drawing the cluster"):
            plot_topology(result, drawing)
    if schedule is not None:
        write_schedule(result, schedule)

    if as_json:
        print_json(answer.to_dict() | (result.operators().to_dict() if operators else {}))
    else:
        from clustersim.report.advice import print_advice
        from clustersim.report.operators import print_operators
        from clustersim.report.summary import print_summary

        print_summary(result, assumptions=assumptions, measured=measured)
        if operators:
            print()
            print_operators(result.operators())
        if advice:
            print()
            print_advice(advice)


def _advise(result: Result, jobs: int | None) -> "Advice":
    from clustersim.studies.advice import advise

    with progress_bar("Trying changes") as progress:
        return advise(result, jobs=jobs, progress=progress)


@contextmanager
def _blaming_faults(file: str | None, flags: Mapping[str, object]) -> Iterator[None]:
    """A part that the cluster lacks is found only once it is built, long after the file was read."""
    try:
        yield
    except InputError as error:
        if file is not None and error.key in Window.model_fields and not flags.get(error.key):
            error.source = file
        raise
