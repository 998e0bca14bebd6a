"""`clustersim run`."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, TypeVar, cast

from typer import Option

from clustersim.cli import options
from clustersim.cli.failure import Fail, parse_death
from clustersim.cli.options import (
    check_output,
    in_users_terms,
    load_inputs,
    print_json,
    record_once,
)
from clustersim.engine.run import Engine
from clustersim.formats import load_faults
from clustersim.formats.loading import preset_files
from clustersim.formats.megatron.files import is_log
from clustersim.formats.text import user_path
from clustersim.report.against import TracedRun, print_against
from clustersim.report.failure import FailedRun, print_failure
from clustersim.report.html import Answer, check_report_path, write_report
from clustersim.report.measured import Measured, MeasuredRun, measured_beside
from clustersim.report.plot import check_plot_path, plot_result, plot_topology
from clustersim.report.progress import busy, progress_bar
from clustersim.report.schedule import check_schedule_path, write_schedule
from clustersim.report.trace import check_ranks, check_trace_path, write_trace
from clustersim.result.result import Result
from clustersim.simulation.simulate import simulate
from clustersim.spec import limits
from clustersim.spec.errors import InputError, blaming, require
from clustersim.spec.faults import Faults, Window
from clustersim.spec.job import job_for

if TYPE_CHECKING:
    from clustersim.studies.advice import Advice
    from clustersim.studies.against import Against

_Key = TypeVar("_Key")

_RANK = r"\s*([0-9]{1,9})\s*"
_CHANGED = "the log's measurements are not shown, because --set or --gpus changed the job"

SlowGpus = Annotated[
    list[str] | None,
    Option("--slow-gpu", metavar="RANK=SPEED", help="Run a GPU at a fraction of its speed. Repeatable."),
]
SlowNics = Annotated[
    list[str] | None,
    Option(
        "--slow-nic", metavar="RANK=SPEED", help="Run a rank's NIC at a fraction of its rate. Repeatable."
    ),
]
SlowLinks = Annotated[
    list[str] | None,
    Option("--slow-link", metavar="NAME=SPEED", help="The same for a link, as in leaf0-spine0=0.5."),
]
Jitter = Annotated[
    str | None, Option("--jitter", metavar="SIGMA", help="Draw each GPU's speed once, with this deviation.")
]
FaultsFile = Annotated[
    str | None, Option("--faults", metavar="FILE", help="A YAML file of faults, lasting or for a while.")
]
ExpertImbalance = Annotated[
    str | None,
    Option("--expert-imbalance", metavar="X", help="Tokens on each MoE layer's busiest rank, over the mean."),
]
NoFold = Annotated[
    bool, Option("--no-fold", help="Run every rank operation by operation: slower, and the same answer.")
]
Operators = Annotated[
    bool, Option("--operators", help="List the kernels and collectives, and the shapes that waste most.")
]
Assumptions = Annotated[
    bool, Option("--assumptions", help="List the calibration data, and every constant with its source.")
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
Traces = Annotated[
    str | None,
    Option("--against", metavar="TRACES", help="Compare the prediction with the real job's traces."),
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
    slow_gpus: SlowGpus = None,
    slow_nics: SlowNics = None,
    slow_links: SlowLinks = None,
    jitter: Jitter = None,
    faults_file: FaultsFile = None,
    fail: Fail = None,
    traces: Traces = None,
    expert_imbalance: ExpertImbalance = None,
    seed: options.Seed = 0,
    no_fold: NoFold = False,
    engine: options.Engine = "auto",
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
) -> Answer:
    """Simulate one training step: its time, throughput and memory.

    \b
    Examples:
      clustersim run llama3-70b --plot step.png --trace step.json
      clustersim run mixtral-8x7b --advice --report step.html
      clustersim run job.args --topology dgx-b200 --gpus 1024 --json
      clustersim run llama3-70b --set recompute.mode=full --slow-gpu 17=0.8
      clustersim run llama3-70b --fail 17=3s --plot failure.png
    """
    faults = _parse_faults(faults_file, jitter, slow_gpus, slow_nics, slow_links)
    ranks = None if trace_ranks is None else _parse_ranks(trace_ranks, "--trace-ranks")
    require(ranks is None or trace is not None, "--trace-ranks", "needs a trace; add --trace step.json")
    with_advice = with_advice or report is not None
    require(jobs is None or with_advice, "--jobs", "counts the simulations of --advice or --report; add one")
    check_output("--report", report, check_report_path)
    check_output("--plot", plot, check_plot_path)
    check_output("--plot-topology", drawing, check_plot_path)
    check_output("--trace", trace, check_trace_path)
    check_output("--save-schedule", schedule, check_schedule_path)
    death, settings = parse_death(fail, settings, trace)
    workload, topology = load_inputs(
        source, extra_files, topology_source, gpus, settings, variables, expert_imbalance
    )

    with in_users_terms(source):
        if ranks is not None:
            check_ranks(ranks, job_for(workload, gpus).gpus)
        if death:
            death.check(job_for(workload, gpus).gpus)
        flags = {"slow_gpus": slow_gpus, "slow_nics": slow_nics, "slow_links": slow_links}
        with _blaming_faults(faults_file, flags), progress_bar("Simulating") as progress:
            result = simulate(
                workload,
                topology,
                gpus=gpus,
                faults=faults,
                seed=seed,
                fold=not no_fold,
                engine=cast(Engine, engine),
                progress=progress,
            )
        result, measured = _with_measured(result, source)
        gaps = None if traces is None else _against(result, traces)
        failure = death.simulate(result, not no_fold, cast(Engine, engine)) if death else None
        result = failure.result if failure else result
        advice = _advise(result, jobs) if with_advice else None
        # The trace can still be refused for its size, so it goes first, while nothing has been written.
        if trace is not None:
            with blaming("--trace"), busy("Writing the trace"):
                write_trace(failure or result, trace, ranks)
    answer: Answer = MeasuredRun(advice or result, measured) if measured else advice or result
    answer = FailedRun(answer, failure) if failure else answer
    answer = TracedRun(answer, gaps) if gaps else answer
    if report is not None:
        with busy("Writing the report"):
            write_report(answer, report)
    if plot is not None:
        with busy("Drawing the step"):
            plot_result(failure or result, plot)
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
        if gaps:
            print()
            print_against(gaps)
        if failure:
            print()
            print_failure(failure)
        if operators:
            print()
            print_operators(result.operators())
        if advice:
            print()
            print_advice(advice)
    return answer


def _against(result: Result, traces: str) -> "Against":
    from clustersim.studies.against import against

    with blaming("--against"), progress_bar("Reading and replaying traces") as progress:
        return against(result, traces, progress=progress)


def _advise(result: Result, jobs: int | None) -> "Advice":
    from clustersim.studies.advice import advise

    with progress_bar("Trying changes") as progress:
        return advise(result, jobs=jobs, progress=progress)


@contextmanager
def _blaming_faults(file: str | None, flags: Mapping[str, object]) -> Iterator[None]:
    """Name the faults file in an error about a missing rank or link, which only the simulation finds."""
    try:
        yield
    except InputError as error:
        if file is not None and error.key in Window.model_fields and not flags.get(error.key):
            error.source = file
        raise


def _with_measured(result: Result, source: str) -> tuple[Result, Measured | None]:
    """The measurements that go with a result, if its workload came from a log."""
    path = user_path(source)
    if source in preset_files("workloads") or not is_log(path):
        return result, None
    from clustersim.formats.megatron.log import read_log

    log = read_log(path)
    if log.ran(result.workload, result.gpus):
        return result, measured_beside(result, log)
    return replace(result, warnings=(*result.warnings, _CHANGED)), None


def _parse_faults(
    file: str | None,
    jitter: str | None,
    gpus: list[str] | None,
    nics: list[str] | None,
    links: list[str] | None,
) -> Faults:
    """The options add to the file, and win where both name one part."""
    faults = (Faults() if file is None else load_faults(file)).model_dump()
    faults["slow_gpus"] |= _parse_speeds(gpus, "--slow-gpu", _RANK, int, "RANK=SPEED, as in 17=0.8")
    faults["slow_nics"] |= _parse_speeds(nics, "--slow-nic", _RANK, int, "RANK=SPEED, as in 17=0.5")
    faults["slow_links"] |= _parse_speeds(
        links, "--slow-link", "(.+)", str.strip, "NAME=SPEED, as in leaf0-spine0=0.5"
    )
    try:
        return Faults.from_dict(faults if jitter is None else faults | {"jitter": jitter})
    except InputError as error:
        raise InputError("--jitter", f"{error.problem}; try 0.02") from None


def _parse_speeds(
    texts: list[str] | None, option: str, pattern: str, read: Callable[[str], _Key], form: str
) -> dict[_Key, float]:
    speeds: dict[_Key, float] = {}
    for text in texts or ():
        if not (match := re.fullmatch(f"{pattern}=(.+)", text)):
            raise InputError(option, f"cannot read {text!r}; write {form}")
        part = read(match[1])
        try:
            speed = Faults.from_dict({"slow_gpus": {0: match[2]}}).slow_gpus[0]
        except InputError as error:
            raise InputError(option, f"the speed {error.problem}; try {part}=0.8") from None
        record_once(speeds, part, speed, f"{option} {part}")
    return speeds


def _parse_ranks(text: str, option: str) -> list[int]:
    """The ranks in a list such as 0,8-15, in order."""
    ranks: set[int] = set()
    for item in text.split(","):
        if not (match := re.fullmatch(f"{_RANK}(?:-{_RANK})?", item)):
            raise InputError(option, f"cannot read {item!r}; write ranks and ranges, as in 0,8-15")
        first, last = int(match[1]), int(match[2] or match[1])
        require(first <= last, option, f"{item} runs backwards; write {last}-{first}")
        require(last < limits.GPUS, option, f"no job has a rank {last}; write ranks such as 0,8-15")
        ranks.update(range(first, last + 1))
    return sorted(ranks)
