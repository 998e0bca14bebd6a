"""A DeepSpeed JSON as changes to the workload before it. Defaults are those of deepspeed/runtime."""

from functools import partial

from clustersim.formats.foreign import Keys
from clustersim.formats.settings import CHANGES, Pending, Settings, value_at, with_keys
from clustersim.spec import limits
from clustersim.spec.checks import require_multiple
from clustersim.spec.errors import blaming, require
from clustersim.spec.training import Parallel, Precision

_TOTAL, _MICRO, _STEPS = "train_batch_size", "train_micro_batch_size_per_gpu", "gradient_accumulation_steps"
_BUCKET = 500_000_000  # elements
_DTYPES = ("fp32", "bf16", "fp16")
_OPTIMIZERS = dict.fromkeys(("adam", "adamw", "fusedadam"), "adam") | {"sgd": "sgd"}
# Logging, checkpoints, the learning rate and loss scaling.
_HARMLESS = """
    _* scheduler steps_per_print wall_clock_breakdown memory_breakdown dump_state flops_profiler comms_logger
    tensorboard wandb comet csv_monitor checkpoint zero_allow_untested_optimizer zero_force_ds_cpu_optimizer
    prescale_gradients gradient_predivide_factor seed
""".split()  # noqa: SIM905
_HARMLESS_IN_ZERO = ("*gather_*_weights_on_model_save", "*checkpoint", "ignore_unused_*", "load_from_fp32_*")
_ON_BY_DEFAULT = ("contiguous_gradients", "reduce_scatter", "allgather_partitions")


def read_config(file: Keys) -> Settings:
    return {CHANGES: Pending(partial(_changes, file))}


def _changes(file: Keys, job: Settings) -> Settings:
    warnings = ["DeepSpeed's engine is simulated as Megatron-LM's, with the workload's kernels and recompute"]
    with blaming(file.source):
        require("model" in job, "", "is a DeepSpeed config; it goes after a workload, as in JOB --with it")
        keys = _batch(file, job, warnings) | _precision(file, job, warnings) | _optimizer(file)
        keys |= _zero(file.section("zero_optimization"), warnings)
        file.section("activation_checkpointing").ignore_off()
    file.ignore(*_HARMLESS)
    file.ignore_off()
    # Data parallelism alone is a layout too.
    return with_keys({"parallel": {}, "warnings": warnings + file.warnings("the DeepSpeed config")}, keys)


def _is_auto(section: Keys, key: str) -> bool:
    return str(section.get(key)).strip().lower() == "auto"


def _is_given(section: Keys, key: str) -> bool:
    return section.get(key) is not None and not _is_auto(section, key)


def _batch(file: Keys, job: Settings, warnings: list[str]) -> Settings:
    """total = micro x accumulation steps x replicas."""
    total, micro, steps = (file.count(key) if _is_given(file, key) else 0 for key in (_TOTAL, _MICRO, _STEPS))
    others = Keys({key: value_at(job, key) for key in ("batch.micro", "cluster.gpus")})
    if _is_auto(file, _MICRO) or not (micro or total):
        micro = others.count("batch.micro", 1)
    if file.get(_STEPS) is None and not (total and micro) and not _is_auto(file, _TOTAL):
        steps = int(bool(total or file.get(_MICRO)))
    if not steps:
        return {key: size for key, size in (("batch.micro", micro), ("batch.total", total)) if size}

    parallel = Parallel.from_dict(job.get("parallel") or {})
    per_replica = parallel.tensor * parallel.context * parallel.pipeline
    gpus = others.whole("cluster.gpus", 0, most=limits.GPUS)
    if total and micro:
        require_multiple(_TOTAL, total, f"{_MICRO} x {_STEPS}", micro * steps)
        implied = total // (micro * steps) * per_replica
        if gpus and gpus != implied:
            warnings.append(f"the batch sizes are for {implied} GPUs; on others, {_STEPS} is not {steps}")
        return {"batch.micro": micro, "batch.total": total, "cluster.gpus": implied}
    require(gpus, _STEPS, f"gives the batch only with a GPU count; add --gpus, or {_TOTAL} and {_MICRO}")
    require_multiple("cluster.gpus", gpus, "the GPUs of one replica", per_replica)
    microbatches = steps * gpus // per_replica
    if total:
        require_multiple(_TOTAL, total, f"{_STEPS} x replicas", microbatches)
    return {"batch.micro": micro or total // microbatches, "batch.total": total or micro * microbatches}


def _precision(file: Keys, job: Settings, warnings: list[str]) -> Settings:
    sections = {"bf16": file.section("bfloat16" if "bfloat16" in file.values else "bf16")}
    sections["fp16"] = file.section("fp16")
    given = {name: each.flag("enabled") for name, each in sections.items() if _is_given(each, "enabled")}
    enabled = [name for name in given if given[name]]
    require(len(enabled) < 2, "bf16.enabled, fp16.enabled", "cannot both be true; keep one")
    own = Precision.from_dict({"dtype": value_at(job, "precision.dtype") or "bf16"}).dtype
    is_auto = any(_is_auto(each, "enabled") for each in sections.values())
    dtype = enabled[0] if enabled else own if is_auto and own not in given else "fp32"
    if dtype == "fp32" != own:
        warnings.append("the DeepSpeed config enables neither bf16 nor fp16, so it trains in fp32")
    for section in sections.values():
        section.ignore("*loss_scale*", "initial_scale_power", "*hysteresis", "auto_cast")
        section.ignore_off()

    kept = file.section("data_types").word("grad_accum_dtype", _DTYPES, dtype)
    if (sent := file.word("communication_data_type", _DTYPES, kept)) != kept:
        warnings.append(
            f"communication_data_type {sent} is not modelled; gradients are sent as kept, in {kept}"
        )
    return {"precision.dtype": dtype, "precision.gradients": kept}


def _optimizer(file: Keys) -> Settings:
    keys: Settings = {}
    if _is_given(file, "gradient_clipping"):
        keys["optimizer.clip"] = file.number("gradient_clipping") > 0
    optimizer = file.section("optimizer")
    optimizer.ignore("params")
    if kind := _OPTIMIZERS.get(str(optimizer.values.get("type")).lower()):
        optimizer.ignore("type")
        keys["optimizer.kind"] = kind
    return keys


def _zero(zero: Keys, warnings: list[str]) -> Settings:
    stage = zero.whole("stage", 0, most=3)
    overlaps = zero.flag("overlap_comm", stage == 3) and stage > 0
    bucket = None
    if overlaps and stage == 1 and not _is_auto(zero, "reduce_bucket_size"):
        bucket = zero.count("reduce_bucket_size", _BUCKET, most=2**62)
    if zero.flag("use_multi_rank_bucket_allreduce", True) and stage in (1, 2):
        warnings.append(
            "use_multi_rank_bucket_allreduce, which is on by default, is not modelled: DeepSpeed all-reduces "
            "gradients, which moves twice the bytes of the reduce-scatter that is simulated"
        )
    zero.ignore(*_HARMLESS_IN_ZERO, *(key for key in _ON_BY_DEFAULT if zero.values.get(key) is True))
    zero.ignore_off(but=_ON_BY_DEFAULT)

    state, weights = zero.section("offload_optimizer"), zero.section("offload_param")
    devices = ("none", "cpu", "nvme")
    device = state.word("device", devices, "cpu" if zero.flag("cpu_offload") else "none")
    share = state.number("ratio", 1.0) * (device != "none")
    if device == "nvme":
        warnings.append("offload_optimizer.device nvme is not modelled; the state is kept in host memory")
    if weights.word("device", devices, "none") != "none":
        warnings.append("offload_param is not modelled; each GPU keeps its shard of the weights")
    weights.ignore("*")
    state.ignore("*" if device == "none" else "pin_memory")
    state.ignore_off()
    return {
        "data_parallel.zero": stage,
        "data_parallel.overlap_grad_reduce": overlaps,
        "data_parallel.overlap_param_gather": overlaps and stage == 3,
        "data_parallel.bucket_size": bucket,
        "data_parallel.buckets": None,
        "data_parallel.optimizer_instances": 1,
        "offload.optimizer": share,
    }
