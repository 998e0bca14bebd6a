"""Arguments and options that several commands take."""

from typing import Annotated

from typer import Argument, Option

WorkloadSource = Annotated[
    str,
    Argument(
        metavar="WORKLOAD",
        help="A preset's name, or a file: YAML, Megatron-LM's, Hugging Face's or SimuMax's.",
    ),
]
With = Annotated[
    list[str] | None,
    Option("--with", metavar="FILE", help="Take the layout, or changes to it, from this file. Repeatable."),
]
TopologySource = Annotated[
    str | None,
    Option("--topology", metavar="T", help="A preset's name or a YAML file. Default: the workload's own."),
]
Gpus = Annotated[
    int | None, Option("--gpus", metavar="N", help="GPUs in the job. Default: the workload's own.")
]
Settings = Annotated[
    list[str] | None,
    Option(
        "--set",
        metavar="KEY=VALUE",
        help="Override a key of the workload, or with topology.KEY, of the topology. Repeatable.",
    ),
]
Variables = Annotated[
    list[str] | None,
    Option(
        "--var", metavar="NAME=VALUE", help="A value that a launch script takes from outside. Repeatable."
    ),
]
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
Seed = Annotated[int, Option("--seed", metavar="N", help="Fixes whatever is drawn at random.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object and nothing else.")]
Report = Annotated[
    str | None,
    Option("--report", metavar="FILE.html", help="Write the answer as one page that works offline."),
]
Jobs = Annotated[
    int | None, Option("--jobs", metavar="N", help="Simulations to run at once. Default: one per core.")
]
Scheduler = Annotated[
    str | None, Option("--scheduler", metavar="ADDRESS", help="Run the simulations on this Dask cluster.")
]
