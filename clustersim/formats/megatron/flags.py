"""Megatron's flags: the workload key that each modelled one sets, and the rest from `other_flags.yaml`."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple

from clustersim.formats.documents import parse_yaml
from clustersim.formats.megatron.releases import Release, release_of
from clustersim.formats.text import read_text

Arity = Literal["none", "one", "many"]


class Value(NamedTuple):
    """A flag whose value is the key's."""

    flag: str
    key: str
    arity: Arity = "one"


class Switch(NamedTuple):
    """A flag that sets its key by being there."""

    flag: str
    key: str
    sets: object = True
    arity: Arity = "none"


class Choice(NamedTuple):
    """A flag that takes one of a few words. A word in `stand_ins` is not modelled, and is read as another."""

    flag: str
    key: str
    words: Mapping[str, object]
    stand_ins: Mapping[str, str] = {}
    arity: Arity = "one"
    otherwise: str = ""  # the stand-in for any other word, where the choice leaves the model as it is


class Joint(NamedTuple):
    """A flag that decides its key together with others, in `reader`."""

    flag: str
    key: str
    arity: Arity = "none"


Row = Value | Switch | Choice | Joint


def _same(*words: str) -> dict[str, str]:
    return {word: word for word in words}


_MODEL: tuple[Row, ...] = (
    Value("--num-layers", "model.layers"),
    Value("--hidden-size", "model.hidden"),
    Value("--ffn-hidden-size", "model.ffn_hidden"),
    Value("--num-attention-heads", "model.heads"),
    Value("--kv-channels", "model.head_dim"),
    Value("--num-query-groups", "model.kv_heads"),
    Joint("--group-query-attention", "model.kv_heads"),
    Joint("--num-key-value-heads", "model.kv_heads", "one"),  # Megatron-DeepSpeed's
    Value("--vocab-size", "model.vocab"),
    Joint("--padded-vocab-size", "model.vocab", "one"),
    Joint("--tokenizer-type", "model.vocab", "one"),
    Value("--make-vocab-size-divisible-by", "model.vocab_multiple"),
    Switch("--no-pad-vocab-size", "model.vocab_multiple", 1),
    Switch("--swiglu", "model.activation", "swiglu"),
    Switch("--quick-geglu", "model.activation", "geglu"),
    Switch("--geglu", "model.activation", "geglu"),  # the spelling of several forks
    Choice("--glu-activation", "model.activation", _same("swiglu", "geglu") | {"reglu": "swiglu"}),
    Joint("--activation-func-clamp-value", "model.activation_clamp", "one"),
    Switch("--squared-relu", "model.activation", "squared_relu"),
    Choice("--normalization", "model.norm", {"LayerNorm": "layernorm", "RMSNorm": "rmsnorm"}),
    Choice(
        "--position-embedding-type",
        "model.positions",
        dict.fromkeys(("learned_absolute", "absolute"), "learned")
        | dict.fromkeys(("rope", "yarn", "rotary"), "rope")
        | _same("none"),
        {"mrope": "rope", "relative": "none", "alibi": "none"},
    ),
    Switch("--use-rotary-position-embeddings", "model.positions", "rope"),
    Joint("--no-position-embedding", "model.positions"),
    Value("--max-position-embeddings", "model.max_positions"),
    Switch("--disable-bias-linear", "model.bias", False),
    Switch("--add-qkv-bias", "model.qkv_bias"),
    Switch("--untie-embeddings-and-output-weights", "model.tied_embeddings", False),
    Switch("--qk-layernorm", "model.qk_norm"),
    Value("--attention-dropout", "model.attention_dropout"),
    Value("--hidden-dropout", "model.hidden_dropout"),
    Joint("--window-size", "model.sliding_window", "one"),
    Value("--window-attn-skip-freq", "model.window_layers"),
    Value("--mtp-num-layers", "model.mtp_layers"),
    Joint("--multi-latent-attention", "model.mla"),
    Value("--q-lora-rank", "model.mla.q_rank"),
    Value("--kv-lora-rank", "model.mla.kv_rank"),
    Value("--qk-head-dim", "model.mla.qk_dim"),
    Value("--qk-pos-emb-head-dim", "model.mla.rope_dim"),
    Value("--v-head-dim", "model.mla.v_dim"),
    Value("--num-experts", "model.moe.experts"),
)

# The joint ones are read and written in `layer_kinds`.
_LAYER_KINDS: tuple[Row, ...] = (
    Joint("--hybrid-layer-pattern", "model.pattern", "one"),
    Joint("--hybrid-override-pattern", "model.pattern", "one"),
    Joint("--hybrid-attention-ratio", "model.pattern", "one"),
    Joint("--hybrid-mlp-ratio", "model.pattern", "one"),
    Joint("--is-hybrid-model", "model.pattern"),
    Value("--mtp-hybrid-override-pattern", "model.mtp_pattern"),
    Switch("--mtp-use-repeated-layer", "model.mtp_repeated"),
    Value("--mamba-num-heads", "model.mamba.heads"),
    Value("--mamba-head-dim", "model.mamba.head_dim"),
    Value("--mamba-num-groups", "model.mamba.groups"),
    Value("--mamba-state-dim", "model.mamba.state_dim"),
    Value("--linear-attention-freq", "model.delta_net.layers"),
    Joint("--experimental-attention-variant", "model.delta_net.layers", "one"),
    Value("--linear-num-key-heads", "model.delta_net.key_heads"),
    Value("--linear-num-value-heads", "model.delta_net.value_heads"),
    Value("--linear-key-head-dim", "model.delta_net.key_dim"),
    Value("--linear-value-head-dim", "model.delta_net.value_dim"),
    Value("--linear-conv-kernel-dim", "model.delta_net.conv_kernel"),
    Value("--dsa-indexer-n-heads", "model.sparse_attention.heads"),
    Value("--dsa-indexer-head-dim", "model.sparse_attention.head_dim"),
    Value("--dsa-indexer-topk", "model.sparse_attention.top_k"),
    Value("--dsa-indexer-topk-freq", "model.sparse_attention.every"),
    Joint("--dsa-indexer-loss-coeff", "model.sparse_attention.loss", "one"),
    Joint("--dsa-indexer-use-sparse-loss", "model.sparse_attention.loss"),
    Switch("--attention-output-gate", "model.attention_gate"),
    Choice(
        "--softmax-type",
        "model.attention_sinks",
        {"vanilla": False, "learnable": True},
        {"off-by-one": "learnable"},
    ),
    Joint("--attn-logit-softcapping", "model.attention_softcap", "one"),
    Joint("--qk-l2-norm", "model.qk_norm_kind"),
    Joint("--no-rope-freq", "model.rope_layers", "one"),
)

_TRAINING: tuple[Row, ...] = (
    Value("--seq-length", "batch.sequence"),
    Value("--micro-batch-size", "batch.micro"),
    Value("--global-batch-size", "batch.total"),
    Joint("--dataloader-inter-document-masking", "batch.lengths"),
    Value("--tensor-model-parallel-size", "parallel.tensor"),
    Value("--pipeline-model-parallel-size", "parallel.pipeline"),
    Value("--context-parallel-size", "parallel.context"),
    Value("--expert-model-parallel-size", "parallel.expert"),
    Switch("--sequence-parallel", "parallel.sequence"),
    Choice(
        "--cp-comm-type",
        "parallel.context_exchange",
        {"p2p": "ring", "a2a": "all_to_all", "all_gather": "all_gather", "allgather": "all_gather"},
        arity="many",
        otherwise="p2p",
    ),
    Switch("--use-tp-pp-dp-mapping", "parallel.order", "tp-cp-ep-pp-dp"),
    Value("--num-virtual-stages-per-pipeline-rank", "pipeline.chunks"),
    Joint("--num-layers-per-virtual-pipeline-stage", "pipeline.chunks", "one"),
    Value("--microbatch-group-size-per-virtual-pipeline-stage", "pipeline.group_size"),
    Switch("--no-overlap-p2p-communication", "pipeline.overlap", False),
    Switch("--overlap-p2p-communication-warmup-flush", "pipeline.overlap_warmup"),
    Value("--decoder-first-pipeline-num-layers", "pipeline.first_rank_layers"),
    Value("--decoder-last-pipeline-num-layers", "pipeline.last_rank_layers"),
    Switch("--account-for-embedding-in-pipeline-split", "pipeline.embedding_as_layer"),
    Switch("--account-for-loss-in-pipeline-split", "pipeline.loss_as_layer"),
    Value("--pipeline-model-parallel-layout", "pipeline.layout"),
    Switch("--use-distributed-optimizer", "data_parallel.zero", 1),
    Joint("--use-megatron-fsdp", "data_parallel.zero"),
    Joint("--data-parallel-sharding-strategy", "data_parallel.zero", "one"),
    Joint("--fsdp-double-buffer", "data_parallel.prefetch"),
    Joint("--suggested-communication-unit-size", "data_parallel.prefetch", "one"),
    Joint("--use-torch-fsdp2", "data_parallel.zero"),
    Switch("--overlap-grad-reduce", "data_parallel.overlap_grad_reduce"),
    Switch("--overlap-param-gather", "data_parallel.overlap_param_gather"),
    Value("--ddp-bucket-size", "data_parallel.bucket_size"),
    Value("--ddp-num-buckets", "data_parallel.buckets"),
    Switch("--no-align-grad-reduce", "data_parallel.align_grad_reduce", False),
    Switch("--no-align-param-gather", "data_parallel.align_param_gather", False),
    Switch("--ddp-average-in-collective", "data_parallel.average_in_collective"),
    Value("--num-distributed-optimizer-instances", "data_parallel.optimizer_instances"),
    Switch("--bf16", "precision.dtype", "bf16"),
    Switch("--fp16", "precision.dtype", "fp16"),
    Joint("--grad-reduce-in-bf16", "precision.gradients"),
    Joint("--accumulate-allreduce-grads-in-fp32", "precision.gradients"),
    Joint("--main-grads-dtype", "precision.gradients", "one"),
    Joint("--fp8-format", "precision.fp8", "one"),
    Choice("--fp8-recipe", "precision.fp8", _same("delayed", "tensorwise", "blockwise", "mxfp8")),
    Switch("--fp8-param-gather", "precision.fp8_params"),
    Switch("--reuse-grad-buf-for-mxfp8-param-ag", "data_parallel.reuse_grad_buffer"),
    Choice("--fp4-format", "precision.fp4", {"e2m1": "nvfp4"}),
    Joint("--fp4-recipe", "precision.fp4", "one"),
    Switch("--fp4-param-gather", "precision.fp4_params"),
    Joint("--first-last-layers-bf16", "precision.first_layers_bf16"),
    Value("--num-layers-at-start-in-bf16", "precision.first_layers_bf16"),
    Value("--num-layers-at-end-in-bf16", "precision.last_layers_bf16"),
    Choice(
        "--optimizer",
        "optimizer.kind",
        _same("adam", "sgd", "muon") | {"adamw": "adam", "dist_muon": "muon"},
        {"adaptive_muon": "muon"},
        otherwise="adam",
    ),
    Value("--muon-num-ns-steps", "optimizer.muon_steps"),
    Choice(
        "--muon-tp-mode",
        "optimizer.muon_tensor_mode",
        _same("blockwise", "duplicated", "distributed"),
        dict.fromkeys(("auto", "layer_sharded"), "duplicated"),
    ),
    Switch("--no-use-layer-wise-param-layout", "optimizer.muon_layout", "compact"),
    Choice("--layer-wise-param-layout", "optimizer.muon_layout", _same("padded", "compact")),
    Joint("--clip-grad", "optimizer.clip", "one"),
    Switch("--use-precision-aware-optimizer", "optimizer.precision_aware"),
    Value("--main-params-dtype", "optimizer.master_dtype"),
    Value("--exp-avg-dtype", "optimizer.first_moment_dtype"),
    Value("--exp-avg-sq-dtype", "optimizer.second_moment_dtype"),
    Choice("--recompute-granularity", "recompute.mode", _same("full", "selective")),
    Switch("--recompute-activations", "recompute.mode", "selective"),
    Value("--recompute-method", "recompute.method"),
    Value("--recompute-num-layers", "recompute.layers"),
    Switch("--distribute-saved-activations", "recompute.distribute_saved"),
    Value("--recompute-modules", "recompute.modules", "many"),
    Joint("--moe-layer-recompute", "recompute.modules"),
    Choice(
        "--attention-backend",
        "fusion.attention",
        {"auto": "auto", "flash": "flash", "fused": "cudnn", "unfused": "unfused", "local": "unfused"},
        otherwise="auto",
    ),
    Joint("--dsa-kernel-backend", "fusion.attention", "one"),
    Switch("--no-masked-softmax-fusion", "fusion.softmax", False),
    Joint("--no-bias-swiglu-fusion", "fusion.activation"),
    Joint("--no-bias-gelu-fusion", "fusion.activation"),
    Switch("--no-rope-fusion", "fusion.rope", False),
    Switch("--no-bias-dropout-fusion", "fusion.bias_dropout", False),
    Joint("--cross-entropy-loss-fusion", "fusion.cross_entropy"),
    Choice("--cross-entropy-fusion-impl", "fusion.cross_entropy", _same("native", "te"), otherwise="native"),
    Switch("--no-gradient-accumulation-fusion", "fusion.grad_accumulation", False),
    Switch("--tp-comm-overlap", "overlap.tensor"),
    Switch("--overlap-moe-expert-parallel-comm", "overlap.experts"),
    Switch("--delay-wgrad-compute", "overlap.delay_wgrad"),
    Switch("--defer-embedding-wgrad-compute", "overlap.defer_embedding_wgrad"),
    Value("--wgrad-deferral-limit", "overlap.deferral_limit"),
    Value("--cpu-offloading-num-layers", "offload.activation_layers"),
    Joint("--fine-grained-activation-offloading", "offload.modules"),
    Joint("--offload-modules", "offload.modules", "many"),
    Joint("--optimizer-cpu-offload", "offload.optimizer"),
    Value("--optimizer-offload-fraction", "offload.optimizer"),
    Choice(
        "--transformer-impl",
        "framework.layers",
        _same("transformer_engine", "local"),
        {"inference_optimized": "transformer_engine"},
    ),
    Joint("--cuda-graph-impl", "framework.cuda_graphs", "one"),
    Joint("--cuda-graph-scope", "framework.cuda_graphs", "many"),
    Joint("--cuda-graph-modules", "framework.cuda_graphs", "many"),
    Joint("--enable-cuda-graph", "framework.cuda_graphs"),
    Joint("--external-cuda-graph", "framework.cuda_graphs"),
    Switch("--no-check-for-nan-in-loss-and-grad", "framework.nan_check", False),
    Switch("--no-create-attention-mask-in-dataloader", "framework.attention_mask", False),
)

# Megatron accepts all of these on a dense model, where they do nothing.
EXPERT_OPTIONS: tuple[Row, ...] = (
    Value("--moe-router-topk", "model.moe.top_k"),
    Value("--moe-ffn-hidden-size", "model.moe.ffn_hidden"),
    Value("--moe-shared-expert-intermediate-size", "model.moe.shared_ffn_hidden"),
    Switch("--moe-shared-expert-gate", "model.moe.shared_gate"),
    Value("--moe-latent-size", "model.moe.latent"),
    Value("--moe-layer-freq", "model.moe.layers"),
    Value("--moe-router-num-groups", "model.moe.groups"),
    Value("--moe-router-group-topk", "model.moe.group_top_k"),
    Joint("--moe-aux-loss-coeff", "model.moe.aux_loss", "many"),
    Joint("--moe-router-load-balancing-type", "model.moe.aux_loss", "many"),
    Switch("--moe-router-enable-expert-bias", "model.moe.expert_bias"),
    Value("--expert-tensor-parallel-size", "parallel.expert_tensor"),
    Choice("--moe-router-dtype", "precision.router", _same("fp32"), {"fp64": "fp32"}),
    Choice(
        "--moe-token-dispatcher-type",
        "experts.dispatcher",
        _same("allgather", "alltoall") | {"flex": "deepep"},
        {"alltoall_seq": "alltoall"},
        otherwise="alltoall",
    ),
    Joint("--moe-enable-deepep", "experts.dispatcher"),
    Joint("--moe-flex-dispatcher-backend", "experts.dispatcher", "one"),
    Value("--moe-deepep-num-sms", "experts.deepep_sms"),
    Value("--moe-hybridep-num-sms", "experts.hybridep_sms"),
    Joint("--moe-flex-dispatcher-num-sms", "experts.deepep_sms", "one"),
    Switch("--moe-router-padding-for-fp8", "experts.pad_routing"),
    Switch("--moe-router-padding-for-quantization", "experts.pad_routing"),
    Switch("--moe-router-force-load-balancing", "experts.force_balance"),
    Switch("--moe-grouped-gemm", "experts.grouped_gemm"),
    Switch("--no-moe-grouped-gemm", "experts.grouped_gemm", False),
    Value("--moe-expert-capacity-factor", "experts.capacity_factor"),
    Switch("--moe-pad-expert-input-to-capacity", "experts.pad_to_capacity"),
    Switch("--moe-permute-fusion", "fusion.permute"),
    Switch("--moe-router-fusion", "fusion.router"),
    Switch("--moe-shared-expert-overlap", "overlap.shared_experts"),
)

# Where two flags set one key, the later row wins, as it does in Megatron.
MODELLED = {row.flag: row for row in (*_MODEL, *_LAYER_KINDS, *EXPERT_OPTIONS, *_TRAINING)}

# Where Megatron's defaults differ from a workload file's.
DEFAULTS: dict[str, object] = {
    "model.activation": "gelu",
    "model.norm": "layernorm",
    "model.positions": "learned",
    "model.bias": True,
    "model.tied_embeddings": True,
    "model.attention_dropout": 0.1,
    "model.hidden_dropout": 0.1,
    "precision.dtype": "fp32",
    "experts.dispatcher": "allgather",
    "experts.grouped_gemm": False,
    "framework.attention_mask": True,
}

# Spellings from other releases. A flag that takes a value hands it to the one that replaced it.
RENAMED: dict[str, str] = {
    "--encoder-num-layers": "--num-layers",
    "--encoder-seq-length": "--seq-length",
    "--batch-size": "--micro-batch-size",
    "--model-parallel-size": "--tensor-model-parallel-size",
    "--checkpoint-num-layers": "--recompute-num-layers",
    "--distribute-checkpointed-activations": "--distribute-saved-activations",
    "--no-delay-grad-reduce": "--no-align-grad-reduce",
    "--disable-align-grad-reduce": "--no-align-grad-reduce",
    "--disable-pad-vocab-size": "--no-pad-vocab-size",
    "--disable-moe-grouped-gemm": "--no-moe-grouped-gemm",
    "--linear-attention-type": "--experimental-attention-variant",
    "--use-custom-fsdp": "--use-megatron-fsdp",
}

# Old switches, and the flags that now say the same.
REPLACED: dict[str, dict[str, str]] = {
    "--checkpoint-activations": {
        "--recompute-granularity": "full",
        "--recompute-method": "uniform",
        "--recompute-num-layers": "1",
    },
    "--fp8-hybrid": {"--fp8-format": "hybrid"},
    "--fp8-e4m3": {"--fp8-format": "e4m3"},
    "--standalone-embedding-stage": {"--decoder-first-pipeline-num-layers": "0"},
}

# The modelled flags that came with 0.18 or later.
_SINCE = {
    "--no-pad-vocab-size": (0, 18),
    "--cuda-graph-modules": (0, 18),
    "--moe-flex-dispatcher-num-sms": (0, 19),
    "--dsa-indexer-topk-freq": (0, 19),
    "--dsa-kernel-backend": (0, 19),
    "--attn-logit-softcapping": (0, 20),
    "--no-moe-grouped-gemm": (0, 21),
    "--no-use-layer-wise-param-layout": (0, 18),
    "--dataloader-inter-document-masking": (0, 19),
    "--layer-wise-param-layout": (0, 21),
}


def flag_for(key: str) -> str | None:
    """The Megatron flag that sets a workload key, if one does."""
    return next((row.flag for row in MODELLED.values() if row.key == key), None)


def key_for(flag: str) -> str | None:
    """The workload key that a Megatron flag sets, in any of its spellings."""
    row = MODELLED.get(next(iter(REPLACED.get(flag, ())), RENAMED.get(flag, flag)))
    return row.key if row else None


def arity_of(flag: str) -> Arity:
    """A fork's flag may take any number of values."""
    if not flag or flag in REPLACED:
        return "none"
    row = MODELLED.get(RENAMED.get(flag, flag)) or other_flags().get(flag)
    return row.arity if row else "many"


def first_release(flag: str) -> Release:
    """The oldest release that has the flag. Those before 0.18 share their defaults, and count as one."""
    other = other_flags().get(flag)
    return other.since if other else _SINCE.get(RENAMED.get(flag, flag), ())


class OtherFlag(NamedTuple):
    arity: Arity
    matters: bool
    is_refused: bool
    reason: str
    neutral_value: str
    since: Release


@cache
def other_flags() -> dict[str, OtherFlag]:
    classes = parse_yaml(read_text(Path(__file__).with_name("other_flags.yaml")))
    flags = {}
    for name, groups in classes.items():
        for reason, entries in groups.items():
            since: Release = ()
            for entry in entries.split():
                flag, equals, value = entry.partition("=")
                if flag.startswith("since-"):
                    since = release_of(flag.removeprefix("since-"))
                    continue
                arity: Arity = "many" if value.endswith("...") else "one" if equals else "none"
                matters, neutral = name != "does not matter", value.removesuffix("...")
                flags[flag] = OtherFlag(arity, matters, name == "refused", reason, neutral, since)
    return flags
