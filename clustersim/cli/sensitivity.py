"""`clustersim sensitivity`."""

from typing import Annotated

from typer import Option

from clustersim.cli import options
from clustersim.cli.errors import in_users_terms
from clustersim.cli.inputs import load_inputs
from clustersim.cli.outputs import print_json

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
    from clustersim.report.progress import progress_bar
    from clustersim.studies import sensitivity as study

    workload, topology = load_inputs(
        [source, *(extra_files or ())], topology_source, gpus, settings, variables=variables
    )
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
