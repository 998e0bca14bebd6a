"""`clustersim campaign`."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Annotated

from typer import Option

from clustersim.cli import options
from clustersim.cli.options import (
    CAMPAIGN_PREFIX,
    in_users_terms,
    load_inputs,
    record_once,
    split_campaign_settings,
)
from clustersim.cli.outputs import Outputs
from clustersim.formats.loading import load_campaign
from clustersim.report.html import Answer
from clustersim.report.progress import progress_bar
from clustersim.report.trace import check_trace_file
from clustersim.spec.errors import InputError

_Flags = dict[str, tuple[str, str | None]]  # by the key that each sets: its name, and the value given


def _time(name: str, meaning: str) -> object:
    return Option(name, metavar="TIME", help=meaning)


Days = Annotated[str | None, Option("--days", metavar="D", help="Length of the campaign.")]
GpuMtbf = Annotated[str | None, _time("--gpu-mtbf", "Mean GPU time between failures. Default: Llama 3's.")]
Every = Annotated[str | None, _time("--checkpoint-every", "Training time between stalls. Default: the best.")]
Stall = Annotated[str | None, _time("--checkpoint-stall", "Time that one stops training. Default: by size.")]
Restart = Annotated[str | None, _time("--restart", "From a failure to training again. Default: its parts.")]
Tokens = Annotated[str | None, Option("--tokens", metavar="N", help="Report the time to this many: 15T.")]
Runs = Annotated[str | None, Option("--runs", metavar="N", help="Seeded runs to average. Default: 100.")]
File = Annotated[str | None, Option("--settings", metavar="FILE", help="The campaign's settings, as YAML.")]
Trace = Annotated[
    str | None, Option("--trace", metavar="FILE", help="Write the first run as a Chrome trace: x.json.")
]
Overrides = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Override a workload's KEY, topology.KEY or campaign.KEY."),
]


def campaign(
    source: options.WorkloadSource,
    extra_files: options.With = None,
    topology_source: options.TopologySource = None,
    gpus: options.Gpus = None,
    days: Days = None,
    gpu_mtbf: GpuMtbf = None,
    every: Every = None,
    stall: Stall = None,
    restart: Restart = None,
    tokens: Tokens = None,
    runs: Runs = None,
    file: File = None,
    overrides: Overrides = None,
    variables: options.Variables = None,
    seed: options.Seed = 0,
    jobs: options.Jobs = None,
    scheduler: options.Scheduler = None,
    as_json: options.Json = False,
    plot: options.Plot = None,
    report: options.Report = None,
    trace: Trace = None,
) -> Answer:
    """Simulate months of failures and recovery: goodput, checkpoint interval and spares.

    \b
    Examples:
      clustersim campaign llama3-405b --gpus 16384 --days 54 --plot campaign.png
      clustersim campaign llama3-70b --days 30 --gpu-mtbf 20000h --restart 15min --tokens 1T
      clustersim campaign llama3-70b --days 30 --set campaign.recovery.policy=elastic
      clustersim campaign llama3-70b --days 30 --set campaign.failures.replay=log.csv --trace run.json
    """
    from clustersim.report.campaign import plot_campaign, print_campaign
    from clustersim.studies.campaign import campaign as study

    flags = failure_flags(runs, gpu_mtbf, every, stall, restart)
    flags |= {"days": ("--days", days), "tokens": ("--tokens", tokens)}
    own, others = split_settings(overrides, flags)
    outputs = Outputs(as_json, report, plot, trace, check_trace_file)

    with naming({key: option for key, (option, _) in flags.items()} | {"jobs": "--jobs"}):
        settings = load_campaign(file, own)
        workload, topology = load_inputs(source, extra_files, topology_source, gpus, others, variables)
        with in_users_terms(source), progress_bar("Simulating") as progress:
            result = study.campaign(
                workload,
                topology,
                settings=settings,
                gpus=gpus,
                seed=seed,
                jobs=jobs,
                scheduler=scheduler,
                progress=progress,
            )
    outputs.put(result, print_campaign, plot_campaign)
    return result


def failure_flags(
    runs: str | None, gpu_mtbf: str | None, every: str | None, stall: str | None, restart: str | None
) -> _Flags:
    return {
        "runs": ("--runs", runs),
        "failures.gpu_mtbf": ("--gpu-mtbf", gpu_mtbf),
        "checkpoint.every": ("--checkpoint-every", every),
        "checkpoint.stall": ("--checkpoint-stall", stall),
        "restart.total": ("--restart", restart),
    }


def split_settings(overrides: list[str] | None, flags: _Flags) -> tuple[dict[str, str], list[str]]:
    """The campaign's overrides with those of its flags, and the `--set` options that are not its."""
    own, others = split_campaign_settings(overrides)
    for key, (option, value) in flags.items():
        if value is not None:
            record_once(own, key, value, f"{CAMPAIGN_PREFIX}{key} ({option})")
    return own, others


@contextmanager
def naming(option_for_key: Mapping[str, str]) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        if option := option_for_key.get(error.key):
            error.problem += f" ({option})"
        raise
