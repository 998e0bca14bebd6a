"""From Megatron's arguments to a workload, with what Megatron derives from several flags or switches off."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import get_args

from clustersim.formats.megatron.arguments import Draft, parse_arguments
from clustersim.formats.megatron.flags import EXPERT_OPTIONS, MODELLED, flag_for, key_for
from clustersim.formats.megatron.layer_kinds import PATTERN_FLAGS, read_layer_kinds
from clustersim.formats.megatron.releases import (
    DUPLICATED_MUON,
    NULL_TOKENIZER_EXACT,
    ONLY_LEARNED_POSITIONS_LIMITED,
    PADDED_MUON,
)
from clustersim.formats.settings import Settings, read_overrides, with_keys
from clustersim.formats.tables import with_tables_read
from clustersim.spec.checks import require_divides
from clustersim.spec.errors import InputError, UnusedSettingError, require
from clustersim.spec.fields import whole_number
from clustersim.spec.patterns import expand_layout
from clustersim.spec.training import GraphScope, OffloadModule
from clustersim.spec.workload import Workload

_REQUIRED = {
    "model.layers": 32,
    "model.hidden": 4096,
    "model.heads": 32,
    "batch.sequence": 4096,
    "batch.micro": 1,
}

# A workload refuses these where they would do nothing. Megatron runs the job regardless.
_TOLERATED = {
    "model.qkv_bias",
    "model.window_layers",
    "model.rope_layers",
    "model.mtp_pattern",
    "model.mtp_repeated",
    "model.moe.shared_gate",
    "pipeline.group_size",
    "pipeline.overlap_warmup",
    "data_parallel.bucket_size",
    "data_parallel.buckets",
    "data_parallel.optimizer_instances",
    "precision.fp8",
    "precision.first_layers_bf16",
    "precision.last_layers_bf16",
    "experts.deepep_sms",
    "experts.hybridep_sms",
    "experts.pad_routing",
    "data_parallel.reuse_grad_buffer",
    "model.activation_clamp",
    "overlap.shared_experts",
    "overlap.deferral_limit",
}
_GPT2, _GPT2_VOCABULARY = "GPT2BPETokenizer", 50257
_DEFAULT_KV_RANK = 32
_FLEX_FLAGS = ("--moe-flex-dispatcher-backend", "--moe-flex-dispatcher-num-sms")
_FSDP_UNIT = 1_000_000_000  # elements: the default of --suggested-communication-unit-size, or two layers
_GRAPH_IMPLEMENTATIONS = ("none", "local", "transformer_engine", "full_iteration")
_ZERO_STAGES = {"no_shard": 0, "optim": 1, "optim_grads": 2, "optim_grads_params": 3}
_AUXILIARY_LOSSES = ("aux_loss", "seq_aux_loss", "global_aux_loss")
_WINDOW = re.compile(r"[(\[]?\s*(-1|\d{1,9})\s*,\s*(-1|\d{1,9})\s*[)\]]?")
_EXCLUSIVE = (
    ("--bf16", "--fp16"),
    ("--swiglu", "--squared-relu", "--quick-geglu"),
    PATTERN_FLAGS,
    ("--use-megatron-fsdp", "--use-torch-fsdp2"),
    ("--fp8-format", "--fp4-format"),
    (
        "--num-layers-per-virtual-pipeline-stage",
        "--num-virtual-stages-per-pipeline-rank",
        "--pipeline-model-parallel-layout",
    ),
)


def workload_from_args(
    text: str, overrides: Mapping[str, object] | None = None, name: str = "megatron"
) -> Workload:
    """The workload that Megatron-LM would run with these arguments. Its warnings name what was left out."""
    changes = read_workload_overrides(overrides)
    draft = Draft(parse_arguments(text), changes)
    if refusals := [_naming_flag(each, draft) for each in refusals_of(draft)]:
        raise refusals[0] if len(refusals) == 1 else InputError("", listed(map(str, refusals)))
    try:
        _adjust(draft)
        return _validated(draft, name)
    except InputError as error:
        raise _naming_flag(error, draft) from None


def refusals_of(draft: Draft) -> list[InputError]:
    """Flags that are refused and keys that are missing, all found at once so that one message names them."""
    missing = {
        key: f"is required; add it, with a value such as {example}"
        for key, example in _REQUIRED.items()
        if draft.get(key) is None
    }
    if draft.flags.keys() & PATTERN_FLAGS:
        missing.pop("model.layers", None)
    (tokenizer,) = draft.flags.get("--tokenizer-type", ("",))
    if draft.get("model.vocab") is None and "--padded-vocab-size" not in draft.flags and tokenizer != _GPT2:
        missing["model.vocab"] = (
            f"the size of {tokenizer or 'the tokenizer'} is not among the arguments; add it, as in "
            "--vocab-size 128256, or give --set model.vocab=N"
        )
    return [*draft.refusals, *(InputError(key, problem) for key, problem in missing.items())]


def listed(problems: Iterable[str]) -> str:
    return "\n  ".join(["cannot be read as it is:", *problems])


def _naming_flag(error: InputError, draft: Draft) -> InputError:
    if error.key in draft.overrides:
        error.problem += " (overridden)"
    elif (
        flags := ", ".join(draft.flags_setting(error.key)) or flag_for(error.key)
    ) and flags not in error.problem:
        error.problem += f" (Megatron's {flags})"
    return error


def read_workload_overrides(overrides: Mapping[str, object] | None) -> Settings:
    """As `read_overrides`, but someone who names a Megatron flag is told our key for it."""
    try:
        return read_overrides(overrides, Workload)
    except InputError as error:
        flag = "--" + error.key.rpartition(".")[2].lstrip("-").replace("_", "-")
        if key := key_for(flag):
            error.problem = f"is Megatron's name for this setting; use {key}"
        raise


def _validated(draft: Draft, name: str) -> Workload:
    while True:
        settings = with_keys({"name": name, "warnings": draft.warnings}, draft.settings)
        try:
            return Workload.from_dict(with_tables_read(with_keys(settings, draft.overrides), Path()))
        except UnusedSettingError as unused:
            if unused.key not in _TOLERATED or unused.key in draft.overrides:
                raise
            del draft.settings[unused.key]
            if flags := draft.flags_setting(unused.key):
                draft.warnings.append(f"{', '.join(flags)} has no effect: it needs {unused.needs}")


def _adjust(draft: Draft) -> None:
    for group in _EXCLUSIVE:
        if len(given := [flag for flag in group if flag in draft.flags]) > 1:
            raise InputError(given[0], f"cannot be combined with {given[1]}; keep one")
    read_layer_kinds(draft)
    steps = (_vocabulary, _attention, _window, _experts, _tensor_parallel, _pipeline, _sharding, _gradients)
    for step in (*steps, _fp8, _fp4, _optimizer, _muon, _packing, _recompute, _kernels, _graphs, _offload):
        step(draft)


def _vocabulary(draft: Draft) -> None:
    (tokenizer,) = draft.flags.get("--tokenizer-type", ("",))
    if padded := draft.flags.get("--padded-vocab-size"):
        draft.settings |= {"model.vocab": padded[0], "model.vocab_multiple": 1}
    elif "--vocab-size" in draft.flags:
        adds_a_token = tokenizer.lower().startswith("null") and draft.release < NULL_TOKENIZER_EXACT
        if adds_a_token and draft.whole("model.vocab") > 0:
            draft.settings["model.vocab"] = draft.whole("model.vocab") + 1
    elif tokenizer == _GPT2:
        draft.settings["model.vocab"] = _GPT2_VOCABULARY


def _attention(draft: Draft) -> None:
    if "--group-query-attention" in draft.flags:
        draft.settings.setdefault("model.kv_heads", 1)
    else:
        draft.drop("--group-query-attention", "--num-query-groups")
    if (heads := draft.flags.get("--num-key-value-heads")) and "--multi-latent-attention" not in draft.flags:
        draft.settings["model.kv_heads"] = heads[0]
    if "--multi-latent-attention" in draft.flags:
        draft.settings.setdefault("model.mla.kv_rank", _DEFAULT_KV_RANK)
    else:
        latent = (flag for flag, row in MODELLED.items() if row.key.startswith("model.mla."))
        draft.drop("--multi-latent-attention", *latent)
    if "--no-position-embedding" in draft.flags and draft.settings["model.positions"] == "learned":
        draft.settings["model.positions"] = "none"
    is_unlimited = (
        draft.release >= ONLY_LEARNED_POSITIONS_LIMITED and draft.get("model.positions") != "learned"
    )
    if is_unlimited and draft.whole("model.max_positions") < draft.whole("batch.sequence"):
        draft.settings.pop("model.max_positions", None)
    if draft.whole("parallel.context", 1) == 1:
        draft.no_effect("--context-parallel-size above 1", "--cp-comm-type")


def _window(draft: Draft) -> None:
    if "--window-size" not in draft.flags:
        return
    window = _WINDOW.fullmatch(draft.flags["--window-size"][0])
    if window is None:
        raise InputError("--window-size", "must be the tokens seen before and after a query, such as 4095,0")
    before, after = int(window[1]), int(window[2])
    if before >= 0:
        draft.settings["model.sliding_window"] = before + 1  # a query also sees itself
    if after > 0:
        draft.not_modelled("--window-size that looks ahead", "attention is causal")


def _experts(draft: Draft) -> None:
    if draft.whole("model.moe.experts") == 0:
        draft.settings.pop("model.moe.experts", None)
        draft.drop("--num-experts", *(row.flag for row in EXPERT_OPTIONS))
        return
    flag = "--moe-router-load-balancing-type"
    balancing = draft.words(flag, (*_AUXILIARY_LOSSES, "none"), is_open=True)
    for kind in sorted({*balancing} - {*_AUXILIARY_LOSSES, "none"}):
        draft.not_modelled(f"{flag} {kind}", "routing is plain top-k")
    has_loss = not balancing or any(kind in _AUXILIARY_LOSSES for kind in balancing)
    draft.settings["model.moe.aux_loss"] = has_loss and any(draft.numbers("--moe-aux-loss-coeff"))
    if not draft.get("model.moe.group_top_k"):
        draft.drop("--moe-router-group-topk", "--moe-router-num-groups")
    if any(factor < 0 for factor in draft.numbers("--moe-expert-capacity-factor")):
        del draft.settings["experts.capacity_factor"]
    if draft.settings["experts.dispatcher"] == "deepep":
        _flex_dispatcher(draft)
    elif "--moe-enable-deepep" in draft.flags:
        raise InputError("--moe-enable-deepep", "needs --moe-token-dispatcher-type flex; add that")
    else:
        draft.no_effect("--moe-token-dispatcher-type flex", *_FLEX_FLAGS)


def _flex_dispatcher(draft: Draft) -> None:
    flag, sms = _FLEX_FLAGS
    (backend,) = draft.words(flag, ("deepep", "hybridep"), is_open=True) or ["deepep"]
    if backend == "hybridep":
        draft.settings["experts.dispatcher"] = backend
    elif backend != "deepep":
        draft.not_modelled(f"{flag} {backend}", "it is simulated as deepep")
    if sms in draft.flags and (chosen := draft.get("experts.dispatcher")) in ("deepep", "hybridep"):
        draft.settings[f"experts.{chosen}_sms"] = draft.flags[sms][0]


def _tensor_parallel(draft: Draft) -> None:
    if draft.whole("parallel.tensor", 1) == 1:
        draft.no_effect("--tensor-model-parallel-size above 1", "--sequence-parallel")
    if "--multi-latent-attention" in draft.flags and draft.settings.pop("overlap.tensor", False):
        draft.warnings.append("--tp-comm-overlap has no effect: Megatron turns it off with MLA")


def _pipeline(draft: Draft) -> None:
    if "--num-layers-per-virtual-pipeline-stage" in draft.flags and "pipeline.chunks" not in draft.overrides:
        draft.settings["pipeline.chunks"] = _chunks_from_their_size(draft)
    chunks = draft.whole("pipeline.chunks", 1)
    if chunks == 1:
        draft.settings.pop("pipeline.chunks", None)
    if isinstance(layout := draft.get("pipeline.layout"), str):
        chunks = len(expand_layout(layout)) // max(1, draft.whole("parallel.pipeline", 1))
    if chunks == 1:
        draft.settings.pop("pipeline.overlap", None)  # sends block anyway without interleaving
    if draft.settings.get("overlap.deferral_limit") == "0":  # Megatron's way to say no limit
        del draft.settings["overlap.deferral_limit"]


def _chunks_from_their_size(draft: Draft) -> int:
    flag = "--num-layers-per-virtual-pipeline-stage"
    size = 0
    with suppress(ValueError):
        size = whole_number(draft.flags[flag][0])
    require(size > 0, flag, "must be a whole number above 0, such as 2")
    ends = [f"pipeline.{end}_rank_layers" for end in ("first", "last")]
    ranks = draft.whole("parallel.pipeline", 1) - sum(draft.get(key) is not None for key in ends)
    layers = draft.whole("model.layers") - sum(draft.whole(key) for key in ends)
    layers += sum(draft.get(f"pipeline.{end}_as_layer") is True for end in ("embedding", "loss"))
    if ranks < 1 or layers < 1 or layers % ranks:
        return 1  # the workload's own rules say what is wrong
    require_divides(flag, size, "each pipeline rank's layers", layers // ranks)
    return layers // ranks // size


def _sharding(draft: Draft) -> None:
    flag = "--data-parallel-sharding-strategy"
    (strategy,) = draft.words(flag, _ZERO_STAGES) or ["no_shard"]
    if "--use-megatron-fsdp" not in draft.flags:
        draft.no_effect("--use-megatron-fsdp", flag)
        strategy = "optim_grads_params" if "--use-torch-fsdp2" in draft.flags else "no_shard"
    elif strategy == "no_shard":
        draft.no_effect(
            f"a {flag} other than no_shard, the default before framework.version 0.18", "--use-megatron-fsdp"
        )
        if not draft.whole("data_parallel.zero"):
            draft.drop("sharding", "--overlap-param-gather")
    if stage := _ZERO_STAGES[strategy]:
        draft.settings["data_parallel.zero"] = stage
    if "--use-torch-fsdp2" in draft.flags and draft.overrides.get("data_parallel.zero", 3) == 3:
        draft.settings["data_parallel.fsdp2"] = True  # which overlaps whatever the flags say
        draft.settings.pop("data_parallel.overlap_grad_reduce", None)
        draft.settings.pop("data_parallel.overlap_param_gather", None)
    elif stage == 3:  # FSDP always prefetches weights and reduces beside the backward pass
        draft.settings["data_parallel.overlap_grad_reduce"] = True
        draft.settings["data_parallel.overlap_param_gather"] = True
    _prefetch(draft, draft.whole("data_parallel.zero") == 3 and "--use-megatron-fsdp" in draft.flags)
    if stage > 1 and draft.settings.pop("data_parallel.optimizer_instances", "1") != "1":
        draft.not_modelled("--num-distributed-optimizer-instances with FSDP", "all replicas share one copy")


def _prefetch(draft: Draft, shards_weights: bool) -> None:
    double, size = "--fsdp-double-buffer", "--suggested-communication-unit-size"
    if not shards_weights:
        draft.no_effect("--use-megatron-fsdp with optim_grads_params", double, size)
    elif double not in draft.flags:
        (elements,) = draft.numbers(size) or [_FSDP_UNIT]
        draft.settings["data_parallel.prefetch"] = int(elements) // 2
    elif size in draft.flags:
        draft.warnings.append(f"{size} has no effect: {double} holds two layers")


def _gradients(draft: Draft) -> None:
    dtype = draft.get("precision.dtype")
    narrow = draft.words("--main-grads-dtype", ("fp32", "bf16")) == ["bf16"]
    if dtype == "bf16" and (narrow or "--grad-reduce-in-bf16" in draft.flags):
        draft.settings["precision.gradients"] = "bf16"
    elif dtype == "fp16" and "--accumulate-allreduce-grads-in-fp32" in draft.flags:
        draft.settings["precision.gradients"] = "fp32"
    if dtype != "bf16":
        draft.no_effect("--bf16", "--grad-reduce-in-bf16", *["--main-grads-dtype"] * narrow)


def _fp8(draft: Draft) -> None:
    if not draft.words("--fp8-format", ("e4m3", "hybrid")):
        draft.drop("--fp8-format", "--fp8-recipe")
    elif draft.get("precision.dtype") == "fp32":
        if "precision.dtype" not in draft.overrides:
            raise InputError("--fp8-format", "is modelled only with 16-bit weights; add --bf16")
        draft.settings.pop("precision.fp8_params", None)
        draft.drop("16-bit weights", "--fp8-format")
    else:
        draft.settings.setdefault("precision.fp8", "delayed")
    if "--first-last-layers-bf16" in draft.flags:
        draft.settings.setdefault("precision.first_layers_bf16", 1)
        draft.settings.setdefault("precision.last_layers_bf16", 1)
    else:
        draft.drop("--first-last-layers-bf16", "--num-layers-at-start-in-bf16", "--num-layers-at-end-in-bf16")


def _fp4(draft: Draft) -> None:
    if "--fp4-format" not in draft.flags:
        draft.no_effect("--fp4-format", "--fp4-recipe")
    else:
        draft.words("--fp4-recipe", ["nvfp4"])
    if draft.get("precision.fp4") == "none":  # as --set may say
        draft.settings.pop("precision.fp4_params", None)


def _graphs(draft: Draft) -> None:
    flags, switches = (
        ("--cuda-graph-scope", "--cuda-graph-modules"),
        ("--enable-cuda-graph", "--external-cuda-graph"),
    )
    (kind,) = draft.words("--cuda-graph-impl", _GRAPH_IMPLEMENTATIONS) or ["none"]
    if kind == "none" and draft.flags.keys().isdisjoint(switches):
        given = (flag for flag in flags if draft.flags.get(flag) not in (None, (), ("full",)))
        draft.no_effect("--cuda-graph-impl", *given)
        return
    known = (*get_args(GraphScope), "full_iteration_inference")
    scopes = [word for flag in flags for word in draft.words(flag, known)]
    if kind == "full_iteration" or "full_iteration" in scopes:
        draft.settings["framework.cuda_graphs"] = ["full_iteration"]
    elif "full_iteration_inference" not in scopes:
        scopes += ["moe_router"] * ("moe_preprocess" in scopes and "moe_router" not in scopes)
        draft.settings["framework.cuda_graphs"] = ["full"] if "full" in scopes or not scopes else scopes


def _offload(draft: Draft) -> None:
    switch, flag = "--fine-grained-activation-offloading", "--offload-modules"
    if switch not in draft.flags:
        draft.no_effect(switch, *[flag] * bool(draft.flags.get(flag)))
        return
    modules = draft.words(flag, (*get_args(OffloadModule), "fused_group_mlp"))
    require(modules or "offload.modules" in draft.overrides, switch, f"needs {flag}; try moe_act")
    if "fused_group_mlp" in modules:
        draft.not_modelled(f"{flag} fused_group_mlp", "it is simulated as expert_fc1 and moe_act")
        modules = [*(each for each in modules if each != "fused_group_mlp"), "expert_fc1", "moe_act"]
    draft.settings["offload.modules"] = modules


def _optimizer(draft: Draft) -> None:
    for largest_norm in draft.numbers("--clip-grad"):
        draft.settings["optimizer.clip"] = largest_norm > 0
    if "--optimizer-cpu-offload" in draft.flags:
        draft.settings.setdefault("offload.optimizer", 1.0)
    else:
        draft.drop("--optimizer-cpu-offload", "--optimizer-offload-fraction")


def _muon(draft: Draft) -> None:
    layouts = ("--no-use-layer-wise-param-layout", "--layer-wise-param-layout")
    if draft.get("optimizer.kind") != "muon":
        draft.drop("--optimizer muon", "--muon-num-ns-steps", "--muon-tp-mode", *layouts)
        return
    if draft.flags.get("--optimizer", ("",))[0].lower() == "dist_muon":
        draft.settings.setdefault("data_parallel.zero", 1)
        if draft.release < PADDED_MUON:
            draft.settings["optimizer.muon_layout"] = "compact"
    if not draft.whole("data_parallel.zero"):
        draft.drop("--use-distributed-optimizer", *layouts)
    is_split = max(draft.whole("parallel.tensor"), draft.whole("parallel.expert_tensor")) > 1
    if draft.release >= DUPLICATED_MUON and is_split and draft.get("optimizer.muon_tensor_mode") is None:
        draft.settings["optimizer.muon_tensor_mode"] = "duplicated"
        draft.warnings.append("read with the default of Megatron-LM from 0.20: --muon-tp-mode duplicated")


def _packing(draft: Draft) -> None:
    if (flag := "--dataloader-inter-document-masking") in draft.flags:
        draft.settings["framework.attention_mask"] = False
        if draft.get("batch.lengths") is None:
            draft.not_modelled(f"{flag} without the documents' lengths", "give --set batch.lengths=FILE")


def _recompute(draft: Draft) -> None:
    settings = draft.settings
    if "--moe-layer-recompute" in draft.flags:
        require(
            settings.get("recompute.mode") != "full",
            "--moe-layer-recompute",
            "cannot be combined with --recompute-granularity full; keep one",
        )
        settings["recompute.mode"] = "selective"
        settings["recompute.modules"] = (*settings.get("recompute.modules", ["core_attn"]), "moe")
    mode = draft.get("recompute.mode")
    if mode != "full":
        draft.drop("--recompute-granularity full", "--recompute-method", "--recompute-num-layers")
    elif "recompute.mode" not in draft.overrides:
        for key, example in (("recompute.method", "uniform"), ("recompute.layers", "1")):
            require(draft.get(key), key, f"is required with full recompute; try {example}")
    if mode != "selective":
        draft.drop("--recompute-granularity selective", "--recompute-modules")
    elif "recompute.modules" in settings:
        _keep_modules_that_exist(draft)


def _keep_modules_that_exist(draft: Draft) -> None:
    absent = {"moe", "moe_act", "shared_experts"}
    if draft.whole("model.moe.experts"):
        absent = set() if draft.get("model.moe.shared_ffn_hidden") else {"shared_experts"}
    modules = dict.fromkeys(draft.settings.pop("recompute.modules"))
    for module in sorted(absent & modules.keys()):
        draft.warnings.append(f"--recompute-modules {module} has no effect: the model has no such module")
    if kept := [module for module in modules if module not in absent]:
        draft.settings["recompute.modules"] = kept
    elif "recompute.modules" not in draft.overrides:
        draft.settings["recompute.mode"] = "none"


def _kernels(draft: Draft) -> None:
    if draft.numbers("--activation-func-clamp-value"):
        draft.settings["model.activation_clamp"] = True
    for flag, activation in (("--no-bias-swiglu-fusion", "swiglu"), ("--no-bias-gelu-fusion", "gelu")):
        if str(draft.get("model.activation")).replace("geglu", "gelu") == activation and flag in draft.flags:
            draft.settings["fusion.activation"] = False
        elif draft.get("model.activation") != "squared_relu":  # which Megatron runs only without that fusion
            draft.no_effect(f"the {activation} activation", flag)
    if "--cross-entropy-loss-fusion" in draft.flags:
        draft.settings.setdefault("fusion.cross_entropy", "native")
    else:
        draft.drop("--cross-entropy-loss-fusion", "--cross-entropy-fusion-impl")
    if draft.get("framework.layers") == "local":  # Megatron's own layers have no fused attention
        if draft.settings.get("fusion.attention") in ("flash", "cudnn"):
            draft.no_effect("--transformer-impl transformer_engine", "--attention-backend")
        draft.settings["fusion.attention"] = "unfused"
