"""A workload as the arguments of a release of Megatron-LM, from the tables that the reader uses."""

import re
import shlex
from collections.abc import Iterator
from typing import Any

from clustersim.formats.megatron.arguments import READING_KEYS
from clustersim.formats.megatron.flags import DEFAULTS, EXPERT_OPTIONS, MODELLED, Choice, Row, Switch, Value
from clustersim.formats.megatron.layer_kinds import layer_kind_flags, layer_kinds_in_effect
from clustersim.formats.megatron.reader import workload_from_args
from clustersim.formats.megatron.releases import (
    EXPERIMENTAL_FUSIONS_UNTIL,
    GRAPH_MODULES,
    GRAPH_SCOPES,
    GROUPED_BY_DEFAULT,
    NAMED_MUON_LAYOUTS,
    NULL_TOKENIZER_EXACT,
    PADDED_MUON,
    Release,
    check_megatron_runs,
    features_needing,
    version_of,
)
from clustersim.formats.settings import Settings, value_at
from clustersim.spec.errors import InputError
from clustersim.spec.fields import as_typed
from clustersim.spec.model import Mamba
from clustersim.spec.stages import split_layers
from clustersim.spec.workload import Workload

_Flags = dict[str, tuple[object, ...]]

_LABELS = (
    "version",
    "name",
    "description",
    "warnings",
    "dormant",
    "cluster.topology",
    "cluster.gpus",
    "batch.lengths",  # they are the data's
    *READING_KEYS,
)
_ALWAYS_WRITTEN = (
    "batch.micro",
    "model.mla.kv_rank",
    "model.moe.top_k",
    "experts.dispatcher",
    "model.delta_net.layers",
    *(f"model.sparse_attention.{size}" for size in ("heads", "head_dim", "top_k")),
)
_SHARDING = {2: "optim_grads", 3: "optim_grads_params"}
# Flags that only some releases have, or that say again what another says.
_NEVER_WRITTEN = (
    "--geglu",
    "--glu-activation",
    "--no-moe-grouped-gemm",
    "--no-pad-vocab-size",
    "--mtp-hybrid-override-pattern",
    "--use-rotary-position-embeddings",
    "--recompute-activations",
    "--moe-router-padding-for-quantization",
    "--no-use-layer-wise-param-layout",
    "--layer-wise-param-layout",
)


def workload_to_args(workload: Workload) -> str:
    """The flags of this job, quoted for a shell. Data, learning rate and launcher are the user's to add."""
    release = check_megatron_runs(workload)
    settings = _in_effect(workload)
    text = shlex.join(
        str(word) for flag, values in _flags(workload, settings, release).items() for word in (flag, *values)
    )
    # Reading the flags back finds every setting that no flag carries.
    kept = _in_effect(workload_from_args(text))
    if lost := [key for key, value in settings.items() if kept[key] != value]:
        remedy = ", ".join(f"{key}={as_typed(kept[key])}" for key in lost)
        raise InputError(
            ", ".join(lost), f"Megatron-LM {version_of(release)} cannot run this; write YAML, or set {remedy}"
        )
    return text


def notes_on_args(workload: Workload) -> list[str]:
    """What whoever launches the arguments of `workload_to_args` must know."""
    release, notes = check_megatron_runs(workload), []
    if workload.framework.version is None and (keys := features_needing(workload, release)):
        notes.append(
            f"arguments with this {' and '.join(keys)} are written for Megatron-LM {version_of(release)}, "
            "the oldest release that runs them; set framework.version to choose another"
        )
    for key, (value, reason) in _required_by_megatron(workload).items():
        notes.append(f"the arguments set {key}={as_typed(value)}, {reason}; set it too, to simulate that job")
    return notes


def changed_flags(before: Workload, after: Workload) -> tuple[str, str] | None:
    """The flags to set and those to remove, or None unless Megatron can run both."""
    try:
        old, new = (re.split(" (?=--)", workload_to_args(each)) for each in (before, after))
    except InputError:
        return None
    kept = {flag.split()[0] for flag in new}
    to_remove = (flag for flag in old if flag.split()[0] not in kept)
    return " ".join(flag for flag in new if flag not in old), " ".join(to_remove)


def _required_by_megatron(workload: Workload) -> dict[str, tuple[bool, str]]:
    """Switches that Megatron asserts. They are written its way, with a note, rather than refused."""
    model, data, required = workload.model, workload.data_parallel, {}
    if model.moe and model.bias and workload.experts.grouped_gemm and workload.fusion.bias_dropout:
        required["fusion.bias_dropout"] = False, "as grouped experts with biases require"
    has_mlp = model.has("-") or (model.moe and model.moe.shared_ffn_hidden)
    if model.activation == "geglu" and has_mlp and workload.fusion.activation:
        required["fusion.activation"] = False, "as GeGLU is fused only in routed experts"
    if model.sparse_attention and workload.fusion.rope:
        required["fusion.rope"] = False, "as sparse attention requires"
    if data.zero == 2 and not data.overlap_grad_reduce:
        required["data_parallel.overlap_grad_reduce"] = True, "as FSDP's sharded gradients require"
    if workload.batch.lengths and workload.framework.attention_mask:
        required["framework.attention_mask"] = False, "as packed documents require"
    return required


def _in_effect(workload: Workload) -> Settings:
    """Every setting by dotted key, with one spelling for those that give the same job."""
    sections = workload.model_dump()
    settings = {key: value_at(sections, key) for key, _ in Workload.keys_and_fields() if key not in _LABELS}
    model, parallel, pipeline = workload.model, workload.parallel, workload.pipeline
    chunks = len(split_layers(workload)) // parallel.pipeline
    overlaps_as_usual = parallel.pipeline == 1 or pipeline.overlap == (chunks > 1)
    settings |= {
        "model.kv_heads": None if model.kv_heads == model.heads else model.kv_heads,
        "model.max_positions": model.max_positions or workload.batch.sequence,
        "model.qkv_bias": model.qkv_bias and not model.bias,
        "parallel.sequence": workload.sequence_parallel,
        "parallel.context_exchange": parallel.context_exchange if parallel.context > 1 else "ring",
        "pipeline.schedule": "1f1b" if pipeline.schedule == "interleaved" else pipeline.schedule,
        "pipeline.chunks": None if chunks == 1 or pipeline.layout else chunks,
        "pipeline.overlap": None if overlaps_as_usual else pipeline.overlap,
        "precision.gradients": workload.precision.gradient_dtype,
    }
    settings |= layer_kinds_in_effect(workload)
    settings |= {key: value for key, (value, _) in _required_by_megatron(workload).items()}
    if model.has("M") and model.mamba is None:
        settings |= {f"model.mamba.{name}": size for name, size in Mamba.from_dict({})}
    if workload.precision.dtype == "fp32":
        settings["fusion.attention"] = "unfused"
    if model.moe is None:
        settings |= {"fusion.permute": False, "fusion.router": False}
    elif model.moe.group_top_k is None:
        settings["model.moe.groups"] = 1
    return settings


def _flags(workload: Workload, settings: Settings, release: Release) -> _Flags:
    """In the order of the tables, which keeps related flags together."""
    defaults = {key: field.default for key, field in Workload.keys_and_fields()} | DEFAULTS
    joint = {flag: tuple(values) for flag, *values in _joint_flags(workload, settings, release)}
    flags: _Flags = {}
    if workload.model.pattern is not None:  # which says these
        settings = settings | {"pipeline.layout": None, "model.delta_net.layers": None}
    if workload.model.qk_norm_kind == "l2":
        settings = settings | {"model.qk_norm": None}
    for flag, row in MODELLED.items():
        value = settings.get(row.key)
        applies = flag not in _NEVER_WRITTEN and (workload.model.moe or row not in EXPERT_OPTIONS)
        if flag in joint:
            flags[flag] = joint[flag]
        elif applies and value is not None and (value != defaults[row.key] or row.key in _ALWAYS_WRITTEN):
            flags |= _saying(row, value)
    if joint.get("--optimizer") == ("dist_muon",):
        del flags["--use-distributed-optimizer"]
    return flags | joint


def _saying(row: Row, value: object) -> _Flags:
    match row:
        case Value():
            return {row.flag: value if isinstance(value, tuple) else (value,)}
        case Switch() if row.sets == value:
            return {row.flag: ()}
        case Choice() if words := [word for word, meaning in row.words.items() if meaning == value]:
            return {row.flag: (words[0],)}
    return {}


def _joint_flags(workload: Workload, settings: Settings, release: Release) -> Iterator[tuple[Any, ...]]:
    """The flags that set a key together, and those that Megatron requires beside another."""
    model, precision, recompute = workload.model, workload.precision, workload.recompute
    yield "--tokenizer-type", "NullTokenizer"
    if release < NULL_TOKENIZER_EXACT:
        yield "--vocab-size", model.vocab - 1
    else:
        yield "--vocab-size", model.vocab
        yield "--null-tokenizer-eod-id", model.vocab - 1  # the default, and it tells a reader the release
    if model.sliding_window:
        yield "--window-size", f"{model.sliding_window - 1},0"
    fuses_mla_rope = model.mla and model.positions == "rope" and settings["fusion.rope"]
    fuses_deepep = model.moe and workload.experts.dispatcher == "deepep" and workload.fusion.permute
    if release < EXPERIMENTAL_FUSIONS_UNTIL and (fuses_mla_rope or fuses_deepep):
        yield ("--enable-experimental",)
    if workload.framework.layers == "local" and model.norm == "rmsnorm":
        yield ("--no-persist-layer-norm",)
    if settings["model.kv_heads"]:
        yield ("--group-query-attention",)
    if model.mla:
        yield ("--multi-latent-attention",)
    if workload.data_parallel.fsdp2:
        yield ("--use-torch-fsdp2",)
        yield "--ckpt-format", "torch_dist"
    elif strategy := _SHARDING.get(workload.data_parallel.zero):
        yield ("--use-distributed-optimizer",)
        yield ("--use-megatron-fsdp",)
        yield "--data-parallel-sharding-strategy", strategy
        yield "--ckpt-format", "fsdp_dtensor"
    if precision.gradient_dtype == "bf16":
        yield ("--grad-reduce-in-bf16",)
    if precision.dtype == "fp16" and precision.gradient_dtype == "fp32":
        yield ("--accumulate-allreduce-grads-in-fp32",)
    if workload.data_parallel.zero == 3 and not workload.data_parallel.fsdp2:
        ahead = workload.data_parallel.prefetch
        yield ("--suggested-communication-unit-size", 2 * ahead) if ahead else ("--fsdp-double-buffer",)
    if precision.fp4 != "none":
        yield "--fp4-recipe", precision.fp4
    if model.activation_clamp:
        yield "--activation-func-clamp-value", 7.0  # any bound costs the same
    if workload.offload.modules:
        yield ("--fine-grained-activation-offloading",)
        yield "--offload-modules", *workload.offload.modules
    yield from _graph_flags(workload, release)
    if precision.fp8 != "none":
        yield "--fp8-format", "hybrid" if precision.fp8 in ("delayed", "tensorwise") else "e4m3"
    if precision.first_layers_bf16 or precision.last_layers_bf16:
        yield ("--first-last-layers-bf16",)
        yield "--num-layers-at-start-in-bf16", precision.first_layers_bf16
        yield "--num-layers-at-end-in-bf16", precision.last_layers_bf16
    if not workload.optimizer.clip:
        yield "--clip-grad", 0
    if workload.offload.optimizer:
        yield ("--optimizer-cpu-offload",)
    if recompute.mode == "full":
        yield "--recompute-method", recompute.method
        yield "--recompute-num-layers", recompute.layers
    if model.activation == "squared_relu":
        yield from [("--no-bias-gelu-fusion",)] * model.bias
    elif not settings["fusion.activation"]:
        yield ("--no-bias-swiglu-fusion" if model.activation == "swiglu" else "--no-bias-gelu-fusion",)
    if workload.fusion.cross_entropy != "none":
        yield ("--cross-entropy-loss-fusion",)
    yield from layer_kind_flags(workload, release)
    if workload.batch.lengths:
        yield ("--dataloader-inter-document-masking",)
    yield from _muon_flags(workload, release)
    yield from _expert_flags(workload, release)


def _graph_flags(workload: Workload, release: Release) -> Iterator[tuple[Any, ...]]:
    scopes = workload.framework.cuda_graphs
    if scopes and release < GRAPH_SCOPES:
        yield ("--enable-cuda-graph",)
    elif scopes == ("full_iteration",) and release >= GRAPH_MODULES:
        yield "--cuda-graph-impl", "full_iteration"
    elif scopes:
        yield "--cuda-graph-impl", "local" if scopes == ("full_iteration",) else "transformer_engine"
        if scopes != ("full",):
            yield "--cuda-graph-modules" if release >= GRAPH_MODULES else "--cuda-graph-scope", *scopes


def _muon_flags(workload: Workload, release: Release) -> Iterator[tuple[Any, ...]]:
    if (optimizer := workload.optimizer).kind != "muon":
        return
    yield "--muon-tp-mode", optimizer.muon_tensor_mode  # its default differs between releases
    if optimizer.muon_layout == "compact":
        if release < PADDED_MUON:
            yield "--optimizer", "dist_muon"
        elif release < NAMED_MUON_LAYOUTS:
            yield ("--no-use-layer-wise-param-layout",)
        else:
            yield "--layer-wise-param-layout", "compact"


def _expert_flags(workload: Workload, release: Release) -> Iterator[tuple[Any, ...]]:
    if (moe := workload.model.moe) is None:
        return
    if release >= GROUPED_BY_DEFAULT and not workload.experts.grouped_gemm:
        yield ("--no-moe-grouped-gemm",)
    if moe.group_top_k:
        yield "--moe-router-num-groups", moe.groups
    if moe.aux_loss:
        yield "--moe-aux-loss-coeff", 0.01  # any weight above 0 costs the same
    if moe.expert_bias:
        yield "--moe-router-score-function", "sigmoid"
    elif moe.top_k == 1:
        yield ("--moe-router-pre-softmax",)
    if workload.experts.dispatcher == "deepep":
        yield ("--moe-enable-deepep",)
    elif workload.experts.dispatcher == "hybridep":
        yield "--moe-token-dispatcher-type", "flex"
        yield "--moe-flex-dispatcher-backend", "hybridep"
        yield "--moe-hybridep-num-sms", workload.experts.hybridep_sms  # its default differs between releases
