"""How the model is trained: batch, layout, precision and every optimisation, a section for each."""

import re
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from clustersim.spec import limits
from clustersim.spec.fields import AnyCase, Count, Fraction, Number, OneOrMore, Spec, Whole, whole_number
from clustersim.spec.number_formats import FORMATS, Dtype, NumberFormat

Degree = Annotated[Count, Field(le=limits.GPUS)]
ScheduleName = Literal[
    "1f1b", "interleaved", "gpipe", "zb_h1", "zb_interleaved", "zbv", "dualpipe", "dualpipev", "custom"
]
RecomputeModule = Literal[
    "core_attn",
    "mlp",
    "moe",
    "moe_act",
    "layernorm",
    "mla_up_proj",
    "shared_experts",
    "experts",
    "gdn_norm_out",
    "ops",
]
GraphScope = Literal["attn", "mlp", "mamba", "moe", "moe_router", "moe_preprocess", "full", "full_iteration"]
OffloadModule = Literal[
    "attn_norm", "qkv_linear", "core_attn", "attn_proj", "mlp_norm", "expert_fc1", "moe_act"
]
MEGATRON_RELEASES = tuple(f"0.{minor}" for minor in range(14, 22))


def _megatron_version(value: object) -> str:
    """YAML reads 0.20 as the number 0.2."""
    version = re.fullmatch(
        r"(?:core_)?v?(0\.\d+)(\.\d{1,2})?", "0.20" if value == 0.2 else str(value).strip()
    )
    if not version or version[1] not in MEGATRON_RELEASES:
        known = f"{MEGATRON_RELEASES[0]} to {MEGATRON_RELEASES[-1]}"
        raise ValueError(f"must be a release of Megatron-LM from {known}, such as 0.19 or 0.18.2")
    return version[1] + (version[2] or "")


def _whole_numbers(values: object) -> object:
    """There may be a million, and a search checks each of its workloads, so plain ones pass at once."""
    if not isinstance(values, list | tuple) or set(map(type, values)) <= {int}:
        return values
    return list(map(whole_number, values))


_Length = Annotated[int, Field(ge=1, le=limits.DOCUMENT)]


class Batch(Spec):
    sequence: Count = Field(le=limits.SEQUENCE, description="Tokens per sequence")
    micro: Count = Field(1, le=limits.WIDTH, description="Sequences per microbatch")
    total: Count | None = Field(
        None, description="The global batch: sequences per step. Unset: one microbatch per replica"
    )
    lengths: Annotated[tuple[_Length, ...], BeforeValidator(_whole_numbers), OneOrMore] | None = Field(
        None,
        min_length=1,
        description="Lengths of the documents packed into sequences, drawn by seed: a CSV file, or a list",
    )
    balance: bool = Field(False, description="Deal packed microbatches so that replicas get like attention")


class Parallel(Spec):
    tensor: Degree = Field(1, description="Tensor-parallel size")
    pipeline: Degree = Field(1, le=limits.LAYERS, description="Pipeline ranks")
    context: Degree = Field(1, description="Context-parallel size")
    expert: Degree = Field(1, description="Expert-parallel size")
    expert_tensor: Degree | None = Field(None, description="Ways to split an expert. Unset: as tensor")
    sequence: bool = Field(False, description="Sequence parallelism, whenever tensor is above 1")
    loss: bool = Field(True, description="The loss runs on logits that are split by vocabulary")
    context_exchange: Annotated[Literal["ring", "all_to_all", "all_gather"], AnyCase] = Field(
        "ring", description="How context-parallel ranks share keys and values"
    )
    order: Literal["tp-cp-ep-dp-pp", "tp-cp-ep-pp-dp"] = Field(
        "tp-cp-ep-dp-pp", description="Axes of the rank grid, fastest first"
    )


class Pipeline(Spec):
    schedule: Annotated[ScheduleName, AnyCase] = Field(
        "1f1b", description="The order of passes. 1f1b is interleaved when a rank has several chunks"
    )
    chunks: Count | None = Field(
        None,
        le=limits.LAYERS,
        description="Virtual stages per rank. Unset: as the layout or schedule implies",
    )
    group_size: Count | None = Field(
        None, description="Microbatches run through a chunk at a time when interleaved. Unset: pipeline ranks"
    )
    overlap: bool | None = Field(
        None, description="Sends run beside compute. Unset: off for plain 1f1b and gpipe, otherwise on"
    )
    overlap_warmup: bool = Field(False, description="Interleaved sends overlap in warm-up and drain too")
    first_rank_layers: Whole | None = Field(None, description="Layers on the first pipeline rank")
    last_rank_layers: Whole | None = Field(None, description="Layers on the last pipeline rank")
    embedding_as_layer: bool = Field(False, description="Count the embedding as a layer when splitting")
    loss_as_layer: bool = Field(False, description="Count the head and loss as a layer when splitting")
    layout: str | None = Field(None, description="Every stage's layers, as in Et*3|(tt|)*29,m|L")
    actions: tuple[tuple[str, ...], ...] | None = Field(
        None, description="A custom schedule: a CSV file in PyTorch's form, or its rows"
    )


class DataParallel(Spec):
    zero: Whole = Field(
        0, le=3, description="Shard nothing (0), optimizer state (1), also gradients (2), also weights (3)"
    )
    overlap_grad_reduce: bool = Field(False, description="Reduce gradients beside the backward pass")
    overlap_param_gather: bool = Field(False, description="Gather weights beside the forward pass")
    bucket_size: Count | None = Field(
        None, description="Elements per gradient bucket. Unset: 40 million, or a million per replica if more"
    )
    buckets: Count | None = Field(None, description="Buckets per rank, instead of bucket_size")
    align_grad_reduce: bool = Field(True, description="Interleaved ranks start their reductions together")
    align_param_gather: bool = Field(True, description="Interleaved ranks start their gathers together")
    average_in_collective: bool = Field(False, description="Average in the reduction, with no scaling pass")
    optimizer_instances: Count = Field(
        1, description="Copies of the sharded optimizer state; under FSDP2, HSDP's replicas"
    )
    prefetch: Count | None = Field(
        None,
        description="Elements that ZeRO-3 gathers ahead; twice as many gradients queue. Unset: a layer",
    )
    reuse_grad_buffer: bool = Field(
        False, description="MXFP8 weights are gathered into the gradient buffer, and keep no 16-bit copy"
    )
    fsdp2: bool = Field(False, description="Megatron's ZeRO-3 is PyTorch's FSDP2, as torchtitan's always is")
    reshard_after_forward: Annotated[Literal["default", "always", "never"], AnyCase] = Field(
        "default",
        description="Whether FSDP2 frees gathered weights until backward. default: all but the head's",
    )


class Precision(Spec):
    dtype: Annotated[Literal["bf16", "fp16", "fp32"], AnyCase] = Field(
        "bf16", description="Type of weights and activations"
    )
    gradients: Annotated[Literal["bf16", "fp16", "fp32"], AnyCase] | None = Field(
        None, description="Type in which gradients are kept and reduced. Unset: fp32, or fp16 with fp16"
    )
    fp8: Annotated[Literal["none", "delayed", "tensorwise", "blockwise", "mxfp8", "rowwise"], AnyCase] = (
        Field("none", description="Scaling recipe for FP8 GEMMs")
    )
    fp8_params: bool = Field(False, description="Keep and gather the layers' weights in FP8")
    fp4: Annotated[Literal["none", "nvfp4"], AnyCase] = Field("none", description="Recipe for FP4 GEMMs")
    fp4_params: bool = Field(False, description="Keep and gather the layers' weights in FP4")
    fp8_head: bool = Field(False, description="The output head's GEMMs are in FP8 too")
    fp8_dispatch: bool = Field(False, description="Send tokens to experts in FP8")
    fp8_activation_input: bool = Field(False, description="Save the MLP activation's input in FP8")
    first_layers_bf16: Whole = Field(0, description="Leading layers that stay out of FP8 and FP4")
    last_layers_bf16: Whole = Field(0, description="Trailing layers that stay out of FP8 and FP4")
    router: Annotated[Literal["fp32"], AnyCase] | None = Field(
        None, description="Type of routing scores. Unset: as dtype"
    )

    @property
    def gradient_dtype(self) -> Dtype:
        return self.gradients or ("fp16" if self.dtype == "fp16" else "fp32")

    @property
    def quantised(self) -> NumberFormat | None:
        """The format of the layers' GEMMs, unless that is `dtype`."""
        return FORMATS.get(self.recipe)

    @property
    def recipe(self) -> str:
        """Of FP8 or FP4, or else the 16-bit or 32-bit type."""
        return self.fp8 if self.fp8 != "none" else self.fp4 if self.fp4 != "none" else self.dtype

    @property
    def quantises_params(self) -> bool:
        return self.fp8_params or self.fp4_params

    @property
    def master_is_remainder(self) -> bool:
        """A bf16 weight is the top half of its fp32 master, so precision-aware Adam keeps only the rest."""
        return self.dtype == "bf16" and (self.quantised is None or self.quantised.stale_scale)


class Optimizer(Spec):
    kind: Annotated[Literal["adam", "sgd", "muon"], AnyCase] = Field(
        "adam", description="Adam, SGD with momentum, or Muon for matrices and Adam for the rest"
    )
    clip: bool = Field(True, description="Clip gradients by their global norm")
    precision_aware: bool = Field(False, description="Megatron's precision-aware Adam")
    master_dtype: Annotated[Literal["fp32", "fp16"], AnyCase] = Field(
        "fp32", description="Type of master weights, when precision-aware"
    )
    first_moment_dtype: Annotated[Dtype, AnyCase] = Field(
        "fp32", description="Type of Adam's first moment, when precision-aware"
    )
    second_moment_dtype: Annotated[Dtype, AnyCase] = Field(
        "fp32", description="Type of Adam's second moment, when precision-aware"
    )
    muon_steps: Count = Field(5, le=100, description="Newton-Schulz iterations for each matrix")
    muon_tensor_mode: Annotated[Literal["blockwise", "duplicated", "distributed"], AnyCase] = Field(
        "blockwise",
        description="Muon takes a tensor rank's part alone, gathers the matrix, or sums its Gram matrix",
    )
    muon_layout: Annotated[Literal["padded", "compact"], AnyCase] = Field(
        "padded", description="With ZeRO-1, Muon pads its owners' shards, or all-reduces the gradients"
    )


class Recompute(Spec):
    mode: Annotated[Literal["none", "selective", "full"], AnyCase] = Field(
        "none", description="What the backward pass computes again"
    )
    method: Annotated[Literal["uniform", "block", "interval"], AnyCase] = Field(
        "uniform",
        description="Full recompute of all layers in groups, of each chunk's first layers, or of every nth",
    )
    layers: Count = Field(
        1, description="Layers per group (uniform), recomputed per chunk (block), or that n (interval)"
    )
    early_stop: bool = Field(False, description="Stop once the backward pass has all that it reads")
    distribute_saved: bool = Field(False, description="Split each kept input across the tensor group")
    modules: Annotated[tuple[Annotated[RecomputeModule, AnyCase], ...], OneOrMore] = Field(
        ("core_attn",),
        min_length=1,
        description="What selective recompute covers. ops: all but attention and every other GEMM",
    )
    only_layers: Annotated[tuple[Whole, ...], OneOrMore] | None = Field(
        None, min_length=1, description="Limit selective recompute to these layers, counted from 0"
    )
    only_ranks: Annotated[tuple[Whole, ...], OneOrMore] | None = Field(
        None, min_length=1, description="Limit recompute to these pipeline ranks"
    )
    token_threshold: Count | None = Field(
        None, description="Recompute moe, experts and moe_act only where a GPU's experts get more tokens"
    )


class Fusion(Spec):
    attention: Annotated[Literal["auto", "cudnn", "flash", "unfused"], AnyCase] = Field(
        "auto", description="Attention kernel. auto is the device's own choice of fused kernel"
    )
    softmax: bool = Field(True, description="Scale, mask and softmax in one kernel, in unfused attention")
    activation: bool = Field(True, description="Bias and SwiGLU or GeLU in one kernel")
    norm: bool = Field(True, description="A norm in one kernel")
    rope: bool = Field(True, description="Rotary embedding in one kernel")
    bias_dropout: bool = Field(True, description="Bias, dropout and the residual add in one kernel")
    cross_entropy: Annotated[Literal["none", "native", "te"], AnyCase] = Field(
        "none", description="Fused loss: compiled (native), or Transformer Engine's in place (te)"
    )
    grad_accumulation: bool = Field(True, description="Weight-gradient GEMMs add into the gradient buffer")
    permute: bool = Field(False, description="Token permutation in one kernel")
    router: bool = Field(False, description="The router's scoring and top-k in one kernel")


class Experts(Spec):
    dispatcher: Annotated[Literal["alltoall", "allgather", "deepep", "hybridep"], AnyCase] = Field(
        "alltoall", description="How tokens reach their experts"
    )
    deepep_sms: Count = Field(20, description="SMs that DeepEP's kernels hold")
    hybridep_sms: Count = Field(16, description="SMs that HybridEP's kernels hold")
    grouped_gemm: bool = Field(True, description="A rank's experts run as one grouped GEMM")
    capacity_factor: Number | None = Field(
        None, gt=0, le=1024, description="Drop tokens beyond this multiple of an expert's even share"
    )
    pad_to_capacity: bool = Field(False, description="Pad every expert's input to its capacity")
    replicas: Whole = Field(0, le=64, description="Slots per rank for copies of hot experts")
    pad_routing: bool = Field(
        False, description="The router rounds each expert's tokens up for FP8 or FP4, so no copy pads them"
    )
    force_balance: bool = Field(False, description="Random scores replace the router's, as in benchmarks")

    @property
    def is_flex(self) -> bool:
        """Whether the dispatcher has kernels of its own, which send a token once to each destination."""
        return self.dispatcher in ("deepep", "hybridep")

    @property
    def sms(self) -> int:
        return self.hybridep_sms if self.dispatcher == "hybridep" else self.deepep_sms


class Routing(Spec):
    imbalance: Number = Field(1.0, ge=1, description="Tokens on each layer's busiest rank, over the mean")
    skew: Number = Field(
        0.0, ge=0, le=10, description="Sigma of a log-normal popularity per expert and layer"
    )
    counts: tuple[tuple[Annotated[Number, Field(ge=0)], ...], ...] | None = Field(
        None,
        description="Measured tokens per expert, a row per MoE layer or one for all: a CSV file, or rows",
    )


class Overlap(Spec):
    tensor: bool = Field(False, description="Tensor-parallel gathers and scatters run beside their GEMMs")
    shared_experts: bool = Field(False, description="Shared experts run beside the all-to-alls")
    experts: bool = Field(False, description="Combined 1F1B: one pass computes while another dispatches")
    delay_wgrad: bool = Field(False, description="In a combined pass, weight gradients hide the all-to-all")
    defer_embedding_wgrad: bool = Field(False, description="The head's weight gradient waits for the drain")
    deferral_limit: Count | None = Field(None, description="Most microbatches so deferred. Unset: all")
    copy_engine: Annotated[
        tuple[Annotated[Literal["tensor", "context", "expert", "pipeline", "data"], AnyCase], ...], OneOrMore
    ] = Field((), description="Axes whose transfers use copy engines, and no SMs, unless they reduce")


class Offload(Spec):
    activation_layers: Whole = Field(
        0, description="Leading layers per chunk whose activations go to the host"
    )
    modules: Annotated[tuple[Annotated[OffloadModule, AnyCase], ...], OneOrMore] = Field(
        (), description="Parts of every layer whose saved tensors go to the host"
    )
    weight_layers: Whole = Field(0, description="Leading layers per chunk whose weights live on the host")
    optimizer: Fraction = Field(0.0, description="Share of optimizer state kept and updated on the host")


class Framework(Spec):
    name: Annotated[Literal["megatron", "torchtitan"], AnyCase] = Field(
        "megatron", description="Whose behaviours the job has, and whose choices a search tries"
    )
    version: Annotated[str, BeforeValidator(_megatron_version)] | None = Field(
        None,
        description="The Megatron-LM release whose flags are read and written. Unset: 0.14, or else the "
        "oldest that has every feature used",
    )
    ignore_unknown: bool = Field(
        False, description="Read a Megatron job without the flags and sourced files that are not known"
    )
    layers: Annotated[Literal["transformer_engine", "local"], AnyCase] = Field(
        "transformer_engine", description="Whose linear layers and norms: Transformer Engine's or Megatron's"
    )
    cuda_graphs: Annotated[tuple[Annotated[GraphScope, AnyCase], ...], OneOrMore] = Field(
        (), description="What CUDA graphs replay: parts of each layer, full layers, or the full_iteration"
    )
    nan_check: bool = Field(True, description="Check loss and gradients for NaN, which stalls the host")
    attention_mask: bool = Field(False, description="The data loader builds and broadcasts a full mask")
