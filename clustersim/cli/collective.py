"""`clustersim collective`."""

from typing import Annotated

from typer import Argument, Option

from clustersim.cli import options
from clustersim.cli.options import (
    in_users_terms,
    parse_settings,
    parse_size,
    print_json,
)
from clustersim.formats import load_topology
from clustersim.formats.loading import topology_overrides
from clustersim.studies.collective import DEFAULT_SIZES, OPERATIONS, time_collective

Op = Annotated[str, Argument(metavar="OP", help=f"One of {', '.join(OPERATIONS)}.")]
TopologySource = Annotated[str, Option("--topology", metavar="T", help="A preset's name or a YAML file.")]
Gpus = Annotated[int, Option("--gpus", metavar="N", help="GPUs that take part.")]
Sizes = Annotated[
    list[str] | None,
    Option("--bytes", metavar="SIZE", help="As in nccl-tests. Repeatable. Default: 1KiB to 4GiB."),
]
Settings = Annotated[
    list[str] | None,
    Option("--set", metavar="topology.KEY=VALUE", help="Override a key of the topology. Repeatable."),
]


def collective(
    op: Op,
    source: TopologySource,
    gpus: Gpus,
    sizes: Sizes = None,
    settings: Settings = None,
    seed: options.Seed = 0,
    as_json: options.Json = False,
) -> None:
    """Time one collective alone on a cluster, as nccl-tests would.

    \b
    Examples:
      clustersim collective all_reduce --topology dgx-h100 --gpus 64
      clustersim collective all_to_all --topology h100-rail-only --gpus 256 --bytes 1GiB
    """
    in_bytes = [parse_size(size, "--bytes") for size in sizes] if sizes else DEFAULT_SIZES
    topology = load_topology(source, topology_overrides(parse_settings(settings)))
    with in_users_terms(""):
        result = time_collective(op, topology, gpus, in_bytes, seed=seed)

    if as_json:
        print_json(result.to_dict())
    else:
        from clustersim.report.collective import print_collective

        print_collective(result)
