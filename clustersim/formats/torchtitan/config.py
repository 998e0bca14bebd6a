"""torchtitan 0.2.2's config: its keys (config/job_config.py), its models, and its two ways to be written."""

import re
import shlex
import tomllib
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from clustersim.formats.documents import parse_yaml
from clustersim.formats.settings import Settings, merged, with_keys
from clustersim.formats.text import read_text, user_path
from clustersim.formats.torchtitan import is_toml
from clustersim.spec import limits
from clustersim.spec.errors import InputError, blaming, require

FLOAT8, FLOAT8_EXPERTS = "quantize.linear.float8", "quantize.grouped_mm.float8"
MX, MX_EXPERTS = "quantize.linear.mx", "quantize.grouped_mm.mx"
SCHEDULES = {
    "1F1B": "1f1b",
    "Interleaved1F1B": "interleaved",
    "GPipe": "gpipe",
    "InterleavedZeroBubble": "zb_interleaved",
    "ZBVZeroBubble": "zbv",
    "DualPipeV": "dualpipev",
}
ONE_STAGE_PER_RANK = ("1f1b", "gpipe")

# Keys that change time or memory unless they have this value, and are not modelled.
UNMODELLED: Settings = {
    "job.custom_config_module": "",
    "optimizer.implementation": "fused",
    "optimizer.early_step_in_backward": False,
    "training.dtype": "float32",
    "parallelism.context_parallel_load_balancer": "headtail",
    "parallelism.pipeline_parallel_expert_parallel_overlap": True,
    "activation_checkpoint.per_op_sac_force_recompute_mm_shapes_by_fqns": "moe.router.gate",
    "compile.backend": "inductor",
    "quantize.linear.float8.emulate": False,
    "comm.mode": "default",
    "fault_tolerance.enable": False,
    "validation.enable": False,
    "debug.deterministic": False,
    "experimental.custom_import": "",
    "experimental.custom_args_module": "",
}
# By section, the keys that leave an ordinary step as it is.
IRRELEVANT = {
    "model": "hf_assets_path tokenizer_path print_after_conversion",
    "optimizer": "lr beta1 beta2 eps weight_decay",
    "training": "dataset dataset_path max_norm steps gc_freq gc_debug dataloader mixed_precision_reduce",
    "activation_checkpoint": "memory_budget visualize_* preserve_rng_state determinism_check debug",
    **dict.fromkeys(("job", "quantize", "comm", "fault_tolerance", "validation", "debug"), "*"),
    **dict.fromkeys(("profiling", "metrics", "lr_scheduler", "checkpoint", "memory_estimation"), "*"),
}

_FLAG = re.compile(r"--([a-z_-]+(?:\.[\w-]+)+)(?:=(.*))?", re.DOTALL)
_LAUNCHER = re.compile(r"(CONFIG_FILE|NGPU|--nnodes|--nproc[-_]per[-_]node)(?:=(.*))?")
_UNKNOWN_VALUE = "is a shell variable, which is not expanded in torchtitan's commands; write its value"


class Flavor(NamedTuple):
    model: Settings
    kernel: str = "auto"
    masks: bool = False
    lacks: Sequence[str] = ()


@cache
def flavors() -> dict[str, dict[str, Flavor]]:
    """By model.name, and then by model.flavor."""

    def flavor(keys: Settings) -> Flavor:
        model = {key: value for key, value in keys.items() if key not in Flavor._fields}
        # No vocabulary is padded, and every router is balanced by a bias.
        common = {"vocab_multiple": 1} | ({"moe": {"expert_bias": True}} if "moe" in model else {})
        return Flavor(merged(common, model), **{key: keys[key] for key in keys.keys() - model.keys()})

    families = parse_yaml(Path(__file__).with_name("flavors.yaml").read_text(encoding="utf-8"))
    return {name: {size: flavor(keys) for size, keys in sizes.items()} for name, sizes in families.items()}


def split_layers(layers: int, stages: int, first_less: int = 1, last_less: int = 1) -> list[int]:
    """Each stage's layers. The embedding and the head count as some, and early stages take what is over."""
    share, extra = divmod(layers + first_less + last_less, stages)
    sizes = [share + (stage < extra) for stage in range(stages)]
    sizes[0] -= first_less
    sizes[-1] -= last_less
    return sizes


def read_config(paths: list[Path]) -> tuple[Settings, int | None]:
    """The sections of these files, each over those before it, and the GPUs that a command launches."""
    config: Settings = {}
    gpus = None
    for path in paths:
        with blaming(str(path)):
            own, launched = (_read_toml(path), None) if is_toml(path) else _read_command(path)
        config, gpus = merged(config, own), launched or gpus
    return config, gpus


def _read_toml(path: Path) -> Settings:
    try:
        config = tomllib.loads(read_text(path))
    except ValueError as failure:
        raise InputError("", f"is not valid TOML: {failure}") from None
    except RecursionError:
        raise InputError("", f"is nested past the limit of {limits.YAML_DEPTH} levels") from None
    is_job = config.keys() & {"model", "training", "parallelism", "activation_checkpoint", "compile", "job"}
    require(is_job, "", "is not a torchtitan job, which has tables such as [model] and [training]")
    return config


def _read_command(path: Path) -> tuple[Settings, int | None]:
    flags = dict(_flags(read_text(path)))
    names = [flags.pop(key, None) for key in ("job.config_file", "CONFIG_FILE")]
    nodes, per_node = flags.pop("--nnodes", None), flags.pop("--nproc_per_node", None)
    local = flags.pop("NGPU", None)
    # run_train.sh launches NGPU processes on one node.
    sizes = [str(size) for size in ((nodes, per_node) if nodes else (local,))]
    gpus = None
    if all(size.isdecimal() and len(size) < 9 for size in sizes):
        gpus = int(sizes[0]) * int(sizes[1] if nodes else 1)
    config: Settings = {}
    if name := next((str(each) for each in names if each and "$" not in str(each)), None):
        beside = (folder / user_path(name) for folder in (path.parent, Path()))
        file = next((each for each in beside if each.is_file()), None)
        if file is None:
            raise InputError("job.config_file", f"{name} is neither beside this file nor here; copy it there")
        with blaming(str(file)):
            config = _read_toml(file)
    require(name or not any(names), "job.config_file", _UNKNOWN_VALUE)
    return with_keys(config, flags), gpus


def _flags(text: str) -> Iterator[tuple[str, object]]:
    """Dotted flags and what the launcher is told. A switch is true, or false as --compile.no-enable."""
    uncommented = re.sub(r"^[ \t]*#.*\n", "", text, flags=re.MULTILINE)
    for line in re.sub(r"\\[ \t]*\r?\n", " ", uncommented).splitlines():
        if not (_FLAG.search(line) or _LAUNCHER.search(line)):
            continue
        try:
            words = shlex.split(line, comments=True)
        except ValueError:
            raise InputError(line[:40], "has a quote that is not closed") from None
        for place, word in enumerate(words):
            if not (flag := _FLAG.fullmatch(word) or _LAUNCHER.fullmatch(word)):
                continue
            values = [] if flag[2] is None else [flag[2]]
            for value in words[place + 1 :] if word.startswith("--") and not values else ():
                if value.startswith(("--", "$@", "|", "&", ";", ">", "2>")):
                    break
                values.append(value)
            if flag.re is _LAUNCHER:
                yield flag[1].replace("-per-", "_per_"), values[0] if values else None
                continue
            key, negations = re.subn(r"\.no_(?=\w+$)", ".", flag[1].replace("-", "_"))
            yield key, ",".join(values) if values else not negations
