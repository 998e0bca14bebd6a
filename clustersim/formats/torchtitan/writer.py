"""A workload as torchtitan's TOML. Reading that back finds every setting that no key carries."""

import json
import re
import tomllib
from collections import defaultdict
from functools import cache, lru_cache
from itertools import accumulate
from operator import attrgetter
from typing import NamedTuple

from clustersim.formats.settings import Settings, merged, resolved
from clustersim.formats.torchtitan.config import (
    FLOAT8,
    FLOAT8_EXPERTS,
    MX,
    MX_EXPERTS,
    SCHEDULES,
    flavors,
    split_layers,
)
from clustersim.formats.torchtitan.reader import settings_of
from clustersim.spec import stages
from clustersim.spec.errors import InputError, require
from clustersim.spec.fields import as_typed
from clustersim.spec.job import Job, job_for
from clustersim.spec.model import Model
from clustersim.spec.workload import Workload

_LABELS = ("version", "name", "description", "warnings", "dormant", "cluster.", "framework.ignore_unknown")
# Of a model, what a framework chooses rather than the architecture.
_CONVENTIONS = ("max_positions", "vocab_multiple", "moe.aux_loss", "moe.expert_bias")
# Another framework's job keeps these, or is refused. The rest become torchtitan's nearest.
_THE_JOB_ITSELF = re.compile(r"batch\..*|parallel\.(tensor|context|pipeline|expert)|precision\.dtype")


class Written(NamedTuple):
    text: str
    notes: list[str]


def check_torchtitan_runs(job: Job) -> None:
    """Raises InputError for a layout that torchtitan would not start, or would not run in mixed precision."""
    workload, parallel = job.workload, job.workload.parallel
    schedule, data = workload.pipeline.schedule, workload.data_parallel
    require(schedule in SCHEDULES.values(), "pipeline.schedule", f"torchtitan has no {schedule}; use 1f1b")
    require(
        workload.expert_tensor == parallel.tensor or workload.expert_tensor == 1 < parallel.expert,
        "parallel.expert_tensor",
        "torchtitan splits experts as it does the rest, or under expert parallelism not at all; use null",
    )
    is_sharded = job.replicas * parallel.context * parallel.expert > data.optimizer_instances
    require(
        is_sharded or parallel.tensor * parallel.pipeline == 1 or workload.precision.dtype == "fp32",
        "cluster.gpus",
        "with no weights to shard, torchtitan runs tensor and pipeline parallelism in fp32; give more GPUs",
    )
    require(
        not workload.behaviours.fsdp2
        or data.zero == 3
        or (
            data.zero == 0
            and (job.replicas == job.gpus or job.replicas * parallel.context * parallel.expert == 1)
        ),
        "data_parallel.zero",
        "torchtitan has FSDP2, and DDP only without other parallelism; use 3",
    )
    require(
        job.replicas % data.optimizer_instances == 0,
        "data_parallel.optimizer_instances",
        f"torchtitan replicates only among the {job.replicas} data-parallel ranks; use a divisor of that",
    )
    is_own = workload.framework.name == "torchtitan"
    require(not is_own or workload.optimizer.kind == "adam", "optimizer.kind", "torchtitan has only adam")
    require(
        not is_own or parallel.context == 1 or parallel.context_exchange in ("all_gather", "ring"),
        "parallel.context_exchange",
        f"torchtitan has no {parallel.context_exchange}; use all_gather",
    )
    name, size, differing = _nearest_flavor(workload)
    for axis in ("pipeline", "context"):
        require(
            differing or axis not in flavors()[name][size].lacks or getattr(parallel, axis) == 1,
            f"parallel.{axis}",
            f"torchtitan's {name} {size} has no {axis} parallelism; use 1",
        )


def workload_to_toml(workload: Workload) -> Written:
    """Data, tokenizer and learning rate are the user's to add. A setting that is lost raises InputError."""
    gpus = workload.cluster.gpus
    if gpus or workload.parallel.pipeline > 1:
        require(gpus, "cluster.gpus", "torchtitan's local batch follows from it; set it")
        check_torchtitan_runs(job_for(workload, gpus))
    text = _as_toml(_keys(workload))
    settings = settings_of(tomllib.loads(text))
    kept = Workload.from_dict(resolved(merged(settings, {"cluster": {"gpus": gpus}})))
    before, after = _in_effect(workload), _in_effect(kept)
    lost = [key for key, value in before.items() if after[key] != value]

    def spelled(keys: list[str]) -> str:
        return ", ".join(f"{key}={as_typed(after[key])}" for key in keys)

    is_own = workload.framework.name == kept.framework.name
    if refused := [
        key for key in lost if (is_own and not key.startswith("model.")) or _THE_JOB_ITSELF.fullmatch(key)
    ]:
        raise InputError(
            ", ".join(refused), f"torchtitan cannot run this; write YAML, or set {spelled(refused)}"
        )
    notes = [f"this is torchtitan's nearest job, which has {spelled(lost)}"] * bool(lost)
    return Written(text, notes + [each for each in kept.warnings if each not in workload.warnings])


def _in_effect(workload: Workload) -> Settings:
    """Every setting by dotted key, with one spelling for those that give the same job."""
    keys = (key for key, _ in Workload.keys_and_fields() if not key.startswith(("model.", *_LABELS)))
    settings = {key: attrgetter(key)(workload) for key in keys}
    settings |= {f"model.{key}": _at(workload.model, key) for key in _CONVENTIONS[1:]}
    parallel, pipeline, recompute = workload.parallel, workload.pipeline, workload.recompute
    sizes = _stage_sizes(workload)
    is_interleaved = pipeline.schedule == "1f1b" and len(sizes) > parallel.pipeline
    splitting = ("chunks", "first_rank_layers", "last_rank_layers", "embedding_as_layer", "loss_as_layer")
    settings |= dict.fromkeys(f"pipeline.{key}" for key in splitting) | {
        "pipeline.layout": sizes,
        "pipeline.schedule": "interleaved" if is_interleaved else pipeline.schedule,
        "parallel.sequence": workload.sequence_parallel,
        "parallel.expert_tensor": workload.expert_tensor,
        "parallel.loss": parallel.loss or parallel.tensor == 1,
        "parallel.context_exchange": parallel.context_exchange if parallel.context > 1 else "ring",
        "precision.gradients": workload.precision.gradient_dtype,
        "recompute.early_stop": recompute.early_stop and not workload.is_compiled,
    }
    if recompute.method == "interval" and recompute.layers == 1:
        settings["recompute.method"] = "uniform"
    if workload.uses_fsdp2:
        settings |= {
            f"data_parallel.{key}": False for key in ("fsdp2", "overlap_grad_reduce", "overlap_param_gather")
        }
    return settings


def _at(model: Model, key: str) -> object:
    return None if key.startswith("moe.") and model.moe is None else attrgetter(key)(model)


def _stage_sizes(workload: Workload) -> tuple[int, ...]:
    return tuple(len(stage.layers) for stage in stages.split_layers(workload))


@lru_cache(64)  # a search asks for each layout
def _architecture(model: Model) -> Settings:
    windows, rotates = model.windows(), model.chosen(model.rope_layers, "model.rope_layers")
    shape = model.model_dump(exclude={"mla", "moe", *_CONVENTIONS})
    shape |= {"kv_heads": model.kv_head_count, "head_dim": model.mla or model.head_size}
    shape |= {
        "ffn_hidden": all(model.moe_layers()) or model.ffn_size,
        "window_layers": any(windows) and windows,
    }
    shape["rope_layers"] = not all(rotates) and rotates
    shape["moe"] = model.moe and model.moe.model_dump(
        exclude={"layers", "ffn_hidden", "aux_loss", "expert_bias"}
    )
    if model.moe:
        shape["moe"] |= {"layers": model.moe_layers(), "ffn_hidden": model.expert_ffn_size}
    return shape


@cache
def _flavor_model(name: str, size: str) -> Model:
    return Model.from_dict(flavors()[name][size].model)


def _nearest_flavor(workload: Workload) -> tuple[str, str, list[str]]:
    """The one with this architecture, and if possible this attention kernel; and the keys that differ."""
    wanted, ranked = _architecture(workload.model), []
    for name, sizes in flavors().items():
        for size, flavor in sizes.items():
            shape = _architecture(_flavor_model(name, size))
            differing = [f"model.{key}" for key in wanted if shape[key] != wanted[key]]
            is_other_kernel = (
                workload.framework.name == "torchtitan" and flavor.kernel != workload.fusion.attention
            )
            ranked.append(((len(differing), is_other_kernel), name, size, differing))
    return min(ranked, key=lambda each: each[0])[1:]


def _flavor(workload: Workload) -> tuple[str, str]:
    name, size, differing = _nearest_flavor(workload)
    problem = f"torchtitan names a model by its flavor, and the nearest, {name} {size}, differs in this"
    require(not differing, ", ".join(differing), f"{problem}; write YAML")
    return name, size


def _keys(workload: Workload) -> Settings:
    parallel, data, batch = workload.parallel, workload.data_parallel, workload.batch
    name, size = _flavor(workload)
    gpus = workload.cluster.gpus
    replicas = gpus and job_for(workload, gpus).replicas
    is_ddp = workload.behaviours.fsdp2 and data.zero == 0 and replicas
    copies = replicas if is_ddp else data.optimizer_instances
    components = ["model"] * workload.fusion.activation + ["loss"] * (workload.fusion.cross_entropy != "none")
    keys: Settings = {
        "job.description": workload.description or None,
        "model.name": name,
        "model.flavor": size,
        "training.local_batch_size": batch.micro,
        "training.global_batch_size": batch.total,
        "training.seq_len": batch.sequence,
        "training.mixed_precision_param": "float32" if workload.precision.dtype == "fp32" else None,
        "training.enable_cpu_offload": bool(workload.offload.optimizer) or None,
        "parallelism.data_parallel_replicate_degree": copies,
        "parallelism.data_parallel_shard_degree": replicas // copies if replicas and copies else -1,
        "parallelism.fsdp_reshard_after_forward": data.reshard_after_forward,
        **{
            f"parallelism.{axis}_parallel_degree": getattr(parallel, axis)
            for axis in ("tensor", "context", "pipeline")
        },
        "parallelism.disable_loss_parallel": not parallel.loss or None,
        "parallelism.enable_async_tensor_parallel": (workload.overlap.tensor and "model" in components)
        or None,
        "compile.enable": bool(components),
        "compile.components": components or None,
    }
    if parallel.context > 1:
        is_ring = parallel.context_exchange == "ring"
        keys["parallelism.context_parallel_rotate_method"] = "alltoall" if is_ring else "allgather"
    if parallel.expert > 1:
        keys["parallelism.expert_parallel_degree"] = parallel.expert
        keys["parallelism.expert_tensor_parallel_degree"] = workload.expert_tensor
        keys["parallelism.expert_parallel_comm_backend"] = (
            "deepep" if workload.experts.dispatcher == "deepep" else None
        )
    if parallel.pipeline > 1:
        keys |= _pipeline(workload)
    return keys | _checkpointing(workload) | _quantisation(workload)


def _pipeline(workload: Workload) -> Settings:
    sizes, layers, ranks = _stage_sizes(workload), workload.model.layers, workload.parallel.pipeline
    schedule = _in_effect(workload)["pipeline.schedule"]
    microbatches = job_for(workload, None).microbatches
    keys: Settings = {
        "training.local_batch_size": microbatches * workload.batch.micro,
        "parallelism.pipeline_parallel_microbatch_size": workload.batch.micro,
        "parallelism.pipeline_parallel_schedule": next(
            k for k, ours in SCHEDULES.items() if ours == schedule
        ),
    }
    for ends in ((1, 1), (0, 0), (0, 1), (1, 2)):
        slots = layers + sum(ends)
        per_stage = -(-slots // len(sizes))
        is_usual = len(sizes) <= 2 * ranks
        if slots // len(sizes) < max(1, *ends) or not (is_usual or -(-slots // per_stage) == len(sizes)):
            continue
        if tuple(split_layers(layers, len(sizes), *ends)) == sizes:
            return keys | {
                "parallelism.pipeline_parallel_layers_per_stage": None if is_usual else per_stage,
                "parallelism.pipeline_parallel_first_stage_less_layers": ends[0],
                "parallelism.pipeline_parallel_last_stage_less_layers": ends[1],
            }
    parts = [
        [f"layers.{n}" for n in range(end - size, end)]
        for size, end in zip(sizes, accumulate(sizes), strict=True)
    ]
    parts[0].insert(0, "tok_embeddings")
    parts[-1] += ["norm", "output"]
    return keys | {"parallelism.module_fqns_per_model_part": parts}


def _checkpointing(workload: Workload) -> Settings:
    recompute = workload.recompute
    option = (
        "op"
        if recompute.mode == "selective"
        else str(recompute.layers)
        if recompute.method == "interval"
        else None
    )
    return {
        "activation_checkpoint.mode": "selective" if option else recompute.mode,
        "activation_checkpoint.selective_ac_option": option,
        "activation_checkpoint.early_stop": recompute.early_stop or None,
    }


def _quantisation(workload: Workload) -> Settings:
    precision = workload.precision
    if precision.fp8 == "none":
        return {}
    linear, experts = (MX, MX_EXPERTS) if precision.fp8 == "mxfp8" else (FLOAT8, FLOAT8_EXPERTS)
    is_rowwise, has_experts = precision.fp8 in ("rowwise", "blockwise"), workload.model.moe is not None
    gathers = (precision.fp8_params and linear == FLOAT8 and not is_rowwise) or None
    return {
        "model.converters": [linear] + [experts] * has_experts,
        f"{linear}.recipe_name": "rowwise" if is_rowwise else None,
        f"{linear}.enable_fsdp_float8_all_gather": gathers,
        f"{linear}.precompute_float8_dynamic_scale_for_fsdp": gathers,
        f"{linear}.filter_fqns": ["output"] * (not precision.fp8_head) + ["router.gate"] * has_experts,
        f"{experts}.fqns": ["experts"] if has_experts else None,
    }


def _as_toml(keys: Settings) -> str:
    """JSON's strings, numbers and lists are also TOML's, but for the one character that it leaves bare."""
    tables = defaultdict(list)
    for key, value in keys.items():
        table, _, name = key.rpartition(".")
        if value is not None:
            tables[table].append(
                f"{name} = {json.dumps(value, ensure_ascii=False)}\n".replace("\x7f", "\\u007f")
            )
    return "\n".join(f"[{table}]\n{''.join(lines)}" for table, lines in tables.items())
