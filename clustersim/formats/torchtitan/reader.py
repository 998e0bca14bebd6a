"""A torchtitan job as settings. Its layout is worked out last, from the GPU count and the overrides."""

import math
import re
from collections.abc import Iterator
from functools import partial, reduce
from pathlib import Path
from typing import TypeVar

from clustersim.formats.foreign import Keys
from clustersim.formats.settings import LAYOUT, Pending, Settings, merged, value_at, with_keys
from clustersim.formats.torchtitan.config import (
    FLOAT8,
    FLOAT8_EXPERTS,
    IRRELEVANT,
    MX,
    MX_EXPERTS,
    ONE_STAGE_PER_RANK,
    SCHEDULES,
    UNMODELLED,
    flavors,
    read_config,
    split_layers,
)
from clustersim.spec import limits
from clustersim.spec.errors import InputError, did_you_mean, require
from clustersim.spec.fields import Spec
from clustersim.spec.model import Model
from clustersim.spec.patterns import spell_layout
from clustersim.spec.training import Batch, Parallel, Pipeline
from clustersim.spec.workload import Cluster

_DDP_BUCKET = 100 * 2**20 // 4  # elements in apply_ddp's 100 MiB
_STRICT = ("model", "training", "parallelism", "activation_checkpoint", "compile")
_PIPELINE = "pipeline_parallel_"
_Section = TypeVar("_Section", bound=Spec)


def read_job(paths: list[Path]) -> Settings:
    """TOML files and commands, each over those before it."""
    return settings_of(*read_config(paths), paths[0].parent)


def settings_of(config: Settings, gpus: int | None = None, folder: Path = Path()) -> Settings:
    keys = Keys(config)
    name, size = _flavor_name(keys)
    settings: Settings = {LAYOUT: Pending(partial(_layout, config, folder))}
    if flavor := flavors().get(name, {}).get(size):
        settings["model"] = flavor.model
    if description := keys.section("job").get("description"):
        settings["description"] = str(description)
    return settings | ({"cluster": {"gpus": gpus}} if gpus else {})


def _flavor_name(keys: Keys) -> tuple[str, str]:
    model = keys.section("model")
    return str(model.get("name", "llama3")).strip(), str(model.get("flavor", "debugmodel")).strip()


def _layout(config: Settings, folder: Path, given: Settings) -> Settings:
    """`given` is the model, and whatever other files and overrides have set."""
    job = _Job(config, given)
    job.read_parallelism()
    job.read_batch()
    job.read_pipeline(folder)
    job.read_sharding()
    job.read_checkpointing()
    job.read_kernels()
    job.read_quantisation()
    return with_keys({"warnings": [*job.warnings, *job.unread()]}, job.settings)


def _words(section: Keys, key: str, default: str = "") -> list[str]:
    """A list, or text with commas, as torchtitan takes either."""
    value = section.get(key, default)
    require(isinstance(value, str | list), section.prefix + key, "must be a list of names")
    items = value.split(",") if isinstance(value, str) else value
    return [word for item in items if (word := str(item).strip())]


def _count_or_rest(section: Keys, key: str, most: int = limits.WIDTH) -> int | None:
    return None if str(section.get(key, -1)).strip() == "-1" else section.count(key, most=most)


class _Job:
    def __init__(self, config: Settings, given: Settings) -> None:
        self.keys, self.given = Keys(config), given
        self.training, self.parallelism = self.keys.section("training"), self.keys.section("parallelism")
        self.settings: Settings = {"framework.name": "torchtitan", "framework.nan_check": False}
        self.warnings: list[str] = []
        name, size = _flavor_name(self.keys)
        self.flavor = flavors().get(name, {}).get(size)
        if not value_at(given, "model.layers"):
            key, word, known = (
                ("flavor", size, flavors()[name]) if name in flavors() else ("name", name, flavors())
            )
            remedy = f"{did_you_mean(word, known)}, or give its config.json and this file after --with"
            raise InputError(f"model.{key}", f"{word[:60]!r} is not one of torchtitan 0.2.2's; {remedy}")
        self.model = self._checked(Model, "model")
        if self.flavor and self.flavor.masks != bool(value_at(given, "batch.lengths")):
            self.warnings.append(
                f"model.flavor {size} has masks between documents; give batch.lengths to count what they save"
                if self.flavor.masks
                else f"model.flavor {size} has no masks between documents; batch.lengths is run as if it had"
            )
        compiling = self.keys.section("compile")
        components = _words(compiling, "components", "model,loss")
        self.asked_compiled = self.compiled = components if compiling.flag("enable") else []
        if self.flavor and "compile" in self.flavor.lacks and "model" in self.compiled:
            self.compiled = [each for each in components if each != "model"]
            self.warnings.append(
                f"compile.enable has no effect on the blocks of {name}, which torchtitan never compiles; nor "
                "has async tensor parallelism"
            )

    def _checked(self, spec: type[_Section], section: str) -> _Section:
        """A section as it stands, with the overrides."""
        try:
            return spec.from_dict(merged(with_keys({}, self.settings), self.given).get(section) or {})
        except InputError as error:
            raise InputError(f"{section}.{error.key}".rstrip("."), error.problem) from None

    def read_parallelism(self) -> None:
        keys, settings = self.parallelism, self.settings
        for axis in ("tensor", "context", "pipeline", "expert"):
            settings[f"parallel.{axis}"] = keys.count(f"{axis}_parallel_degree", 1, most=limits.GPUS)
        self.parallel = parallel = self._checked(Parallel, "parallel")
        ways = keys.count("expert_tensor_parallel_degree", 1, most=limits.GPUS)
        if parallel.expert > 1:  # without expert parallelism, experts are split as the rest is
            key = "parallelism.expert_tensor_parallel_degree"
            require(ways in (1, settings["parallel.tensor"]), key, "must be 1 or tensor_parallel_degree")
            settings["parallel.expert_tensor"] = 1 if ways == 1 < parallel.tensor else None
        settings["parallel.sequence"] = parallel.tensor > 1
        settings["parallel.loss"] = not keys.flag("disable_loss_parallel") or parallel.tensor == 1
        rotation = keys.word("context_parallel_rotate_method", ("allgather", "alltoall"), "allgather")
        if parallel.context > 1:
            settings["parallel.context_exchange"] = "all_gather" if rotation == "allgather" else "ring"
        if keys.flag("enable_async_tensor_parallel") and parallel.tensor > 1:
            needs = "needs compile.enable, with model in compile.components"
            require("model" in self.asked_compiled, "parallelism.enable_async_tensor_parallel", needs)
            settings["overlap.tensor"] = "model" in self.compiled
        backend = keys.word("expert_parallel_comm_backend", ("standard", "deepep"), "standard")
        if backend == "deepep" and parallel.expert > 1:
            settings["experts.dispatcher"] = "deepep"

        self.copies = keys.count("data_parallel_replicate_degree", 1, most=limits.GPUS)
        self.shards = _count_or_rest(keys, "data_parallel_shard_degree", limits.GPUS)
        others = parallel.tensor * parallel.context * parallel.pipeline
        gpus = self._checked(Cluster, "cluster").gpus
        if self.shards and not gpus:
            gpus = settings["cluster.gpus"] = others * self.copies * self.shards
        elif self.shards and gpus != others * self.copies * self.shards:
            self.warnings.append(
                f"parallelism.data_parallel_shard_degree is {self.shards}, which does not make {gpus} GPUs "
                "with the other degrees, so it is taken as -1"
            )
        self.replicas = max(1, gpus // others) if gpus else None

    def read_batch(self) -> None:
        settings, pipelined = self.settings, self.parallel.pipeline > 1
        local = self.training.count("local_batch_size", 8)
        micro = self.parallelism.count(f"{_PIPELINE}microbatch_size", 1)
        total = _count_or_rest(self.training, "global_batch_size", limits.WIDTH * limits.GPUS)
        settings["batch.sequence"] = self.training.count("seq_len", 2048, most=limits.SEQUENCE)
        settings["batch.micro"], settings["batch.total"] = micro if pipelined else local, total
        if not pipelined:
            return
        key = f"parallelism.{_PIPELINE}microbatch_size"
        require(local % micro == 0, key, f"{micro} must divide training.local_batch_size ({local})")
        if total is None and not self._checked(Batch, "batch").total:
            needs = "the global batch of a pipeline follows from the number of GPUs; set this, or give --gpus"
            require(self.replicas, "cluster.gpus", needs)
            settings["batch.total"] = local * (self.replicas or 1)
        elif total and self.replicas and total != local * self.replicas:
            key, once = "training.global_batch_size", local * self.replicas
            require(total % once == 0, key, f"{total} must be a multiple of the local batches' sum ({once})")
            self.warnings.append(
                f"{key} makes {total // once} accumulation steps, each of which fills and drains the "
                "pipeline; that is not modelled, and they run as one"
            )

    def read_pipeline(self, folder: Path) -> None:
        keys, settings, layers, ranks = (
            self.parallelism,
            self.settings,
            self.model.layers,
            self.parallel.pipeline,
        )
        per_stage_key, parts_key = f"{_PIPELINE}layers_per_stage", "module_fqns_per_model_part"
        if ranks == 1:
            keys.ignore(parts_key, per_stage_key, f"{_PIPELINE}schedule*", f"{_PIPELINE}*_stage_less_layers")
            return
        if rows := str(keys.get(f"{_PIPELINE}schedule_csv", "")):
            settings["pipeline.schedule"], settings["pipeline.actions"] = "custom", str(folder / rows)
        names = {name.lower(): ours for name, ours in SCHEDULES.items()}
        names |= {"pipelineschedulesingle": "1f1b", "pipelineschedulemulti": "interleaved"} if rows else {}
        schedule = names[keys.word(f"{_PIPELINE}schedule", names, "1F1B")]
        ends = [keys.whole(f"{_PIPELINE}{end}_stage_less_layers", 1) for end in ("first", "last")]
        per_stage, parts = keys.get(per_stage_key) and keys.count(per_stage_key), keys.items(parts_key)
        chosen = Pipeline() if rows else self._checked(Pipeline, "pipeline")
        if "schedule" in chosen.model_fields_set:
            schedule = chosen.schedule
        settings.setdefault("pipeline.schedule", schedule)
        if chosen.model_fields_set & {"layout", "first_rank_layers", "last_rank_layers", "actions"}:
            return
        is_single = schedule in (*ONE_STAGE_PER_RANK, "zb_h1", "dualpipe")
        stages = math.ceil((layers + sum(ends)) / per_stage) if per_stage else ranks * (1 if is_single else 2)
        stages = ranks * chosen.chunks if chosen.chunks else len(parts) or stages
        key = keys.prefix + (parts_key if parts else per_stage_key if per_stage else f"{_PIPELINE}degree")
        needed = "one" if is_single else "the same number, two or more,"
        is_even = stages % ranks == 0 and (chosen.chunks or (stages == ranks) == is_single)
        require(
            is_even, key, f"makes {stages} stages, but this schedule needs {needed} on each of {ranks} ranks"
        )
        if parts and not chosen.chunks:
            require(
                all(isinstance(part, list) for part in parts), key, "must be lists of modules, in a TOML file"
            )
            sizes = [sum(bool(re.fullmatch(r"layers\.\d+", str(name))) for name in part) for part in parts]
            require(sum(sizes) == layers, key, f"names {sum(sizes)} layers, but the model has {layers}")
        else:
            is_filled = (layers + sum(ends)) // stages >= max(1, *ends)
            require(is_filled, key, f"makes {stages} stages, too many for {layers} layers; use fewer")
            sizes = split_layers(layers, stages, *ends)
        settings["pipeline.layout"] = spell_layout(sizes, self.model.mtp_layers)

    def read_sharding(self) -> None:
        settings, parallel = self.settings, self.parallel
        policy = self.parallelism.word(
            "fsdp_reshard_after_forward", ("default", "always", "never"), "default"
        )
        is_mixed = (
            self.training.word("mixed_precision_param", ("bfloat16", "float32"), "bfloat16") != "float32"
        )
        self.keys.section("optimizer").word("name", ("adam", "adamw"), "adamw")
        if self.training.flag("enable_cpu_offload"):
            settings["offload.optimizer"] = 1.0
            self.warnings.append(
                "training.enable_cpu_offload is modelled for the optimizer alone: copies of weights and "
                "gradients to and from the host in every pass are not"
            )
        is_whole = self.replicas == self.copies and parallel.context == 1 and parallel.expert == 1
        if is_whole:  # DDP under autocast, which torchtitan has only without other parallelism
            settings["data_parallel.zero"] = 0
            if self.copies > 1:
                settings["data_parallel.overlap_grad_reduce"] = True
                settings["data_parallel.bucket_size"] = _DDP_BUCKET
            if parallel.tensor * parallel.pipeline > 1:
                key = "parallelism.data_parallel_replicate_degree"
                require(self.copies == 1, key, "without shards it is DDP, which takes no other parallelism")
                self.warnings += [
                    "with no weights to shard, torchtitan runs tensor and pipeline parallelism in fp32; give "
                    "more GPUs for mixed precision"
                ] * is_mixed
                is_mixed = False
        else:
            settings["data_parallel.zero"], settings["data_parallel.optimizer_instances"] = 3, self.copies
            if parallel.pipeline == 1:
                settings["data_parallel.reshard_after_forward"] = policy
            elif policy == "always":
                self.warnings.append(
                    "parallelism.fsdp_reshard_after_forward always is not modelled in a pipeline, whose "
                    "weights are taken to stay gathered"
                )
        settings["precision.dtype"] = "bf16" if is_mixed else "fp32"
        if self.model.moe and is_mixed:
            settings["precision.router"] = "fp32"

    def read_checkpointing(self) -> None:
        keys, settings = self.keys.section("activation_checkpoint"), self.settings
        mode = keys.word("mode", ("none", "selective", "full", "memory_budget"), "selective")
        option, stops = str(keys.get("selective_ac_option", "2")).strip(), keys.flag("early_stop")
        if value_at(self.given, "recompute.mode") is not None or mode == "none":
            return
        if mode == "memory_budget":
            self.warnings.append("activation_checkpoint.mode memory_budget is not modelled, and is run as op")
            option = "op"
        settings["recompute.early_stop"] = stops and "model" not in self.compiled
        if mode != "full" and option == "op":
            settings["recompute.mode"], settings["recompute.modules"] = "selective", ["ops"]
            return
        settings["recompute.mode"] = "full"
        if mode == "selective":
            require(
                option.isdecimal(), f"{keys.prefix}selective_ac_option", "must be op, or a number of layers"
            )
            if (every := keys.whole("selective_ac_option", 2)) > 1:
                settings["recompute.method"], settings["recompute.layers"] = "interval", every

    def read_kernels(self) -> None:
        self.settings |= {
            "fusion.activation": "model" in self.compiled,
            "fusion.cross_entropy": "native" if "loss" in self.compiled else "none",
            "fusion.grad_accumulation": False,
        }
        if self.model.positions == "rope":
            self.settings["fusion.rope"] = "model" in self.compiled
        if self.model.moe and self.model.moe.groups > 1:  # part of the flavor, whatever the dispatcher
            self.settings["dormant"] = [f"model.moe.groups={self.model.moe.groups}"]
        if self.flavor and self.settings["precision.dtype"] != "fp32":
            self.settings["fusion.attention"] = self.flavor.kernel

    def read_quantisation(self) -> None:
        converters, settings = _words(self.keys.section("model"), "converters"), self.settings
        known = (FLOAT8, FLOAT8_EXPERTS, MX, MX_EXPERTS)
        converters = [FLOAT8 if name == "float8" else name for name in converters]  # its name before 0.2
        for name in converters:
            require(
                name in known, "model.converters", f"{name[:60]!r} is unknown; {did_you_mean(name, known)}"
            )
        if not converters or settings["precision.dtype"] == "fp32":
            self.warnings += ["model.converters is not modelled in fp32"] * bool(converters)
            return
        is_mx = MX in converters or MX_EXPERTS in converters
        keys = reduce(Keys.section, (MX if is_mx else FLOAT8).split("."), self.keys)
        skipped = _words(keys, "filter_fqns", "output" * is_mx)
        has_linear = FLOAT8 in converters or MX in converters
        settings["precision.fp8_head"] = has_linear and not any(name in "output" for name in skipped)
        if others := [name for name in skipped if name not in "output" and name not in "moe.router.gate"]:
            self.warnings.append(f"{keys.prefix}filter_fqns is not modelled for {', '.join(others)}")
        recipes = ("tensorwise", "rowwise", "rowwise_with_gw_hp")
        recipe = "mxfp8" if is_mx else keys.word("recipe_name", recipes, "tensorwise")
        settings["precision.fp8"] = recipe.partition("_")[0]
        if recipe == "rowwise_with_gw_hp":
            self.warnings.append(f"{keys.prefix}recipe_name: weight gradients in bf16 are not modelled")
        if not is_mx and keys.flag("enable_fsdp_float8_all_gather"):
            key = f"{keys.prefix}enable_fsdp_float8_all_gather"
            require(not keys.get("recipe_name"), key, "excludes recipe_name; keep one")
            settings["precision.fp8_params"] = settings["data_parallel.zero"] == 3
            if not keys.flag("precompute_float8_dynamic_scale_for_fsdp"):
                self.warnings.append(
                    f"without {keys.prefix}precompute_float8_dynamic_scale_for_fsdp each gathered weight "
                    "all-reduces its scale, which is not modelled"
                )
        has_experts = FLOAT8_EXPERTS in converters or MX_EXPERTS in converters
        if not has_linear or (self.model.moe and not has_experts):
            self.warnings.append(
                "model.converters quantises only the linear layers or only the experts, which is not "
                "modelled: both run in FP8"
            )
        if "model" not in self.compiled:
            self.warnings.append(
                "without compile.enable FP8 casts take several kernels, which is not modelled"
            )

    def unread(self) -> Iterator[str]:
        """Warnings of the keys left over. In a section that decides the step, an unknown one is an error."""
        changed = []
        for key, usual in UNMODELLED.items():
            *sections, name = key.split(".")
            keys = reduce(Keys.section, sections, self.keys)
            value = keys.flag(name, usual) if isinstance(usual, bool) else ",".join(_words(keys, name, usual))
            changed += [key] * (value != usual)
        if changed:
            yield f"these keys change time or memory, and are not modelled: {', '.join(changed)}"
        for table, names in IRRELEVANT.items():
            self.keys.section(table).ignore(*names.split())
        for name in ("linear.float8", "linear.mx"):
            reduce(Keys.section, ["quantize", *name.split(".")], self.keys).ignore("*")
        for section in () if "job.custom_config_module" in changed else map(self.keys.section, _STRICT):
            for name in section.unread():
                known = did_you_mean(name, section.asked)
                raise section.error(name, f"is not a key of torchtitan 0.2.2, which would refuse it; {known}")
        yield from self.keys.warnings("the torchtitan job")
