"""`clustersim budget`."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated

from typer import Option

from clustersim.cli import campaign, options, studies
from clustersim.cli.options import (
    in_users_terms,
    load_inputs,
    parse_time,
    record_once,
)
from clustersim.cli.outputs import Outputs
from clustersim.formats.loading import load_campaign
from clustersim.report.html import Answer
from clustersim.report.progress import progress_bar
from clustersim.spec.campaign import CampaignSettings
from clustersim.spec.errors import InputError, require

Tokens = Annotated[str, Option("--tokens", metavar="N", help="Tokens to train on, as in 15T.")]
Sizes = Annotated[
    list[str] | None,
    Option("--gpus", metavar="N1,N2,...", help="The numbers of GPUs to try. Default: the workload's own."),
]
Within = Annotated[str | None, Option("--within", metavar="TIME", help="The deadline, as in 30d or 6weeks.")]
Prices = Annotated[
    list[str] | None,
    Option("--gpu-hour", metavar="PRICE", help="Of a GPU for an hour. Or TOPOLOGY=PRICE, once for each."),
]
TimeLimit = Annotated[
    str | None, Option("--time-limit", metavar="TIME", help="For all the searches together, as in 2min.")
]


def budget(
    source: options.WorkloadSource,
    tokens: Tokens,
    extra_files: options.With = None,
    topology_sources: studies.Topologies = None,
    gpus: Sizes = None,
    within: Within = None,
    gpu_hour: Prices = None,
    overrides: campaign.Overrides = None,
    variables: options.Variables = None,
    only: studies.Only = None,
    all_schedules: studies.AllSchedules = False,
    margin: studies.Margin = None,
    time_limit: TimeLimit = None,
    gpu_mtbf: campaign.GpuMtbf = None,
    every: campaign.Every = None,
    stall: campaign.Stall = None,
    restart: campaign.Restart = None,
    runs: campaign.Runs = None,
    file: campaign.File = None,
    seed: options.Seed = 0,
    jobs: options.Jobs = None,
    scheduler: options.Scheduler = None,
    as_json: options.Json = False,
    plot: options.Plot = None,
    report: options.Report = None,
) -> Answer:
    """Find how long a run takes and what it costs, on each topology and size.

    \b
    Examples:
      clustersim budget llama3-8b --tokens 100B --gpus 32,64 --within 7d --gpu-hour 2.50
      clustersim budget config.json --tokens 2T --gpus 512,1024 --set batch.total=1024 --plot budget.png
    """
    from clustersim.report.budget import plot_budget, print_budget
    from clustersim.studies import budget as study

    outputs = Outputs(as_json, report, plot)
    sizes, prices = _parse_sizes(gpus or []), _parse_prices(gpu_hour or [])
    limits, margin_gib = studies.parse_space(only, margin)
    within_s, time_limit_s = parse_time(within, "--within"), parse_time(time_limit, "--time-limit")
    # As seconds, a bare 30 would be answered with a straight face.
    require(not within or within.strip()[-1].isalpha(), "--within", f"{within} needs a unit, as in 30d")
    flags = campaign.failure_flags(runs, gpu_mtbf, every, stall, restart)
    own, others = campaign.split_settings(overrides, flags)

    with campaign.naming({key: option for key, (option, _) in flags.items()}):
        settings = _load_settings(file, own)
        named: Sequence[str | None] = topology_sources or (None,)
        # A launch script is read for one size, so that every size trains on the same batch.
        inputs = [
            load_inputs(source, extra_files, each, min(sizes, default=None), others, variables)
            for each in named
        ]
        with in_users_terms(source), progress_bar("Searching") as progress:
            answer = study.budget(
                inputs[0][0],
                [topology for _, topology in inputs],
                tokens=tokens,
                gpus=sizes,
                within_s=within_s,
                gpu_hour=prices,
                settings=settings,
                only=limits,
                all_schedules=all_schedules,
                memory_margin_gib=margin_gib,
                allow_tight=margin is not None,
                seed=seed,
                jobs=jobs,
                scheduler=scheduler,
                progress=progress,
                time_limit_s=time_limit_s,
            )
    outputs.put(answer, print_budget, plot_budget)
    return answer


def _parse_sizes(texts: list[str]) -> list[int]:
    words = [word.strip() for text in texts for word in text.split(",")]
    for word in words:
        # A leading zero is what a thousands separator leaves, as in 1,024.
        is_count = word.isascii() and word.isdigit() and len(word) < 10 and not word.startswith("0")
        require(is_count, "--gpus", f"cannot read {','.join(texts)!r}; write it like 512,1024")
    return list(map(int, words))


def _parse_prices(texts: list[str]) -> float | dict[str, float] | None:
    prices: dict[str, float] = {}
    for text in texts:
        name, _, number = (part.strip() for part in text.rpartition("="))
        try:
            price = float(number.strip("$\u20ac\u00a3"))
        except ValueError:
            raise InputError("--gpu-hour", f"cannot read {text!r}; write 2.50, or dgx-h100=2.50") from None
        record_once(prices, name, price, f"--gpu-hour {name}".strip())
    require("" not in prices or len(prices) == 1, "--gpu-hour", "give one price, or one for each topology")
    return prices.get("", prices or None)


def _load_settings(file: str | None, own: dict[str, str]) -> CampaignSettings:
    """A file that `campaign` reads serves here too, but for its length."""
    for key in ("days", "tokens"):
        require(key not in own, f"campaign.{key}", "follows from --tokens; leave it out")
    settings = load_campaign(file, own | {"days": 1})
    unused = ["tokens"] * bool(settings.tokens)
    with suppress(InputError):  # unless the file has the days
        unused += ["days"] * bool(load_campaign(file, own))
    notes = (f"{key} in {file} is not used: a campaign lasts as long as --tokens take" for key in unused)
    return settings.model_copy(update={"warnings": (*settings.warnings, *notes)})
