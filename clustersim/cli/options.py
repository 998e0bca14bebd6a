"""What several commands share: their options, the specs that those name, and how an answer is put out."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Annotated, TypeVar

from typer import Argument, Option

from clustersim.formats import flag_for, load_topology
from clustersim.formats.loading import overridden_workload, split_overrides
from clustersim.formats.megatron.files import is_megatron_file
from clustersim.formats.text import note_output
from clustersim.result.result import SCHEMA_VERSION
from clustersim.spec.errors import InputError, blaming, require
from clustersim.spec.topology import Topology
from clustersim.spec.units import SIZE, TIME
from clustersim.spec.workload import Workload

_Key = TypeVar("_Key")
_Value = TypeVar("_Value")

CAMPAIGN_PREFIX = "campaign."
_OPTION_FOR_KEY = {
    "gpus": "--gpus",
    "seed": "--seed",
    "slow_gpus": "--slow-gpu",
    "slow_nics": "--slow-nic",
    "slow_links": "--slow-link",
    "ranks": "--trace-ranks",
}
_OWN_OPTIONS = (
    "jobs",
    "placement",
    "scheduler",
    "factor",
    "vary",
    "top",
    "memory-margin",
    "time-limit",
    "within",
    "gpu-hour",
    "tokens",
    "topology",
    "engine",
    "fail",
)  # no file is to blame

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
    Option(
        "--topology",
        metavar="T",
        help="A preset, YAML or Slurm's topology.conf. Default: the workload's own.",
    ),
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
Seed = Annotated[int, Option("--seed", metavar="N", help="Fixes whatever is drawn at random.")]
Engine = Annotated[
    str,
    Option("--engine", metavar="auto|simpy|compiled", help="The event loop. All give the same answer."),
]
Json = Annotated[bool, Option("--json", help="Print one JSON object and nothing else.")]
Plot = Annotated[str | None, Option("--plot", metavar="FILE", help="Draw the answer: .png, .svg or .pdf.")]
Trace = Annotated[str | None, Option("--trace", metavar="PATH", help="Write a Chrome trace, as run does.")]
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


def record_once(given: dict[_Key, _Value], key: _Key, value: _Value, label: str) -> None:
    """A key may be repeated only with the same value."""
    earlier = given.setdefault(key, value)
    require(earlier == value, label, f"is given twice, as {earlier} and as {value}; keep one")


def parse_pairs(texts: list[str] | None, option: str, form: str, *, strip: bool = True) -> dict[str, str]:
    """The values of a repeatable KEY=VALUE option, by key."""
    pairs: dict[str, str] = {}
    for text in texts or ():
        key, equals, value = (part.strip() if strip else part for part in text.partition("="))
        require(key and equals, option, f"cannot read {text!r}; write {form}")
        record_once(pairs, key, value, key if option == "--set" else f"{option} {key}")
    return pairs


parse_settings = partial(parse_pairs, option="--set", form="KEY=VALUE, as in parallel.tensor=4")
parse_variables = partial(parse_pairs, option="--var", form="NAME=VALUE, as in NNODES=4", strip=False)


def parse_size(text: str, option: str) -> float:
    """In bytes."""
    try:
        return SIZE.parse(text)
    except ValueError as error:
        raise InputError(option, str(error)) from None


def split_campaign_settings(texts: list[str] | None) -> tuple[dict[str, str], list[str]]:
    """The campaign's overrides, and the `--set` options that are not its."""
    given = parse_settings(texts)
    own = {key.removeprefix(CAMPAIGN_PREFIX): given[key] for key in given if key.startswith(CAMPAIGN_PREFIX)}
    return own, [f"{key}={value}" for key, value in given.items() if not key.startswith(CAMPAIGN_PREFIX)]


def parse_time(text: str | None, option: str) -> float | None:
    """In seconds."""
    try:
        return None if text is None else TIME.parse(text)
    except ValueError as error:
        raise InputError(option, str(error)) from None


def parse_varied(
    texts: list[str] | None, option: str = "--vary", example: str = "gpus=64,128"
) -> dict[str, list[object]]:
    varied: dict[str, list[object]] = {}
    for text in texts or ():
        key, _, listed = (part.strip() for part in text.partition("="))
        # A comma inside brackets or quotes belongs to its value.
        values = [value.strip() for value in re.findall(r"""(?:\[.*?\]|\{.*?\}|".*?"|'.*?'|[^,])+""", listed)]
        require(key and values and all(values), option, f"cannot read {text!r}; write it like {example}")
        record_once(varied, key, list(map(_typed, dict.fromkeys(values))), key)
    return varied


def _typed(text: str) -> object:
    """Numbers and truth values are reported as such."""
    return json.loads(text) if re.fullmatch(r"true|false|-?(0|[1-9][0-9]{0,15})(\.[0-9]+)?", text) else text


def load_inputs(
    source: str,
    extra_files: list[str] | None,
    topology_source: str | None,
    gpus: int | None,
    settings: list[str] | None,
    variables: list[str] | None,
    expert_imbalance: str | None = None,
) -> tuple[Workload, Topology]:
    from clustersim.simulation.simulate import DEFAULT_TOPOLOGY

    of_workload, of_topology = split_overrides(parse_settings(settings))
    if expert_imbalance is not None:
        record_once(
            of_workload, "routing.imbalance", expert_imbalance, "routing.imbalance (--expert-imbalance)"
        )
    for key, option, value in (
        ("cluster.topology", "--topology", topology_source),
        ("cluster.gpus", "--gpus", gpus),
    ):
        if value is not None and key in of_workload:
            record_once(of_workload, key, str(value), f"{key} ({option})")

    workload = overridden_workload(
        [source, *(extra_files or ())], of_workload, parse_variables(variables), gpus
    )
    if topology_source is None:
        topology_source = workload.cluster.topology or DEFAULT_TOPOLOGY
    return workload, load_topology(topology_source, of_topology)


def check_output(option: str, path: str | None, check: Callable[[str], object]) -> None:
    """Refuse a path that cannot be written before any work is done. From here on, it may not be read."""
    if path is not None:
        with blaming(option):
            require(path, "", "is empty; give it a file name")
            note_output(path, option)
            check(path)


def print_json(answer: Mapping[str, object]) -> None:
    """Every object has a schema version and a list of warnings."""
    whole = {"schema_version": SCHEMA_VERSION, **answer, "warnings": answer.get("warnings", [])}
    print(json.dumps(whole, indent=2, allow_nan=False))


@contextmanager
def in_users_terms(workload: str) -> Iterator[None]:
    """Errors raised after loading know only a key. Add the file, and the option or flag that sets it."""
    try:
        yield
    except InputError as error:
        if error.key in _OWN_OPTIONS:
            error.key = f"--{error.key}"
            raise
        is_topologys = error.key.partition(".")[0] in Topology.model_fields.keys() - Workload.model_fields
        error.source = error.source or ("the topology" if is_topologys else workload)
        if option := _OPTION_FOR_KEY.get(error.key):
            error.problem += f" ({option})"
        elif (flag := flag_for(error.key)) and is_megatron_file(Path(workload)):
            error.problem += f" (Megatron's {flag})"
        if error.key == "gpus" and "must be a multiple" in error.problem:
            error.problem += "\n  `clustersim search` finds the layouts that suit this many GPUs"
        raise
