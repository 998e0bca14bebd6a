"""Rules that tie a workload's settings together. Those that need the GPU count are in `job`."""

import math
from collections.abc import Iterator
from functools import cache

from clustersim.spec.checks import idle_without, only_with, require_divides, require_multiple
from clustersim.spec.errors import require
from clustersim.spec.stages import INTERLEAVED, V_SHAPED, even_chunk_counts, even_rank_counts, split_layers
from clustersim.spec.workload import Workload


def check_workload(workload: Workload) -> None:
    from clustersim.model.sublayers import check_sublayers  # a kind of sublayer keeps its own rules

    _check_shapes(workload)
    check_sublayers(workload)
    _check_context(workload)
    _check_pipeline(workload)
    _check_data_parallel(workload)
    _check_precision(workload)
    _check_muon(workload)
    _check_packing(workload)
    _check_recompute(workload)
    _check_overlap(workload)
    _check_framework(workload)
    _check_graphs_and_offload(workload)
    for entry in workload.dormant:
        is_setting = "=" in entry and entry.partition("=")[0] in _keys()
        require(is_setting, "dormant", f"{entry!r} is not a key and its value, as parallel.sequence=true is")


@cache
def _keys() -> frozenset[str]:
    return frozenset(key for key, _ in Workload.keys_and_fields())


def _check_shapes(workload: Workload) -> None:
    model, tensor, sequence = workload.model, workload.parallel.tensor, workload.batch.sequence
    if model.head_dim is None and model.mla is None:
        require_divides("model.heads", model.heads, "model.hidden", model.hidden, model.kv_heads or tensor)
    require_divides("model.kv_heads", model.kv_head_count, "model.heads", model.heads, tensor)
    if model.mtp_layers:
        require_divides("parallel.tensor", tensor, "model.hidden, with MTP", model.hidden)
    require(
        sequence <= (model.max_positions or sequence),
        "batch.sequence",
        f"{sequence} exceeds model.max_positions ({model.max_positions}); raise that to {sequence}",
    )
    only_with(model.gated, "a gated model.activation", workload, "model.activation_clamp")
    only_with(model.positions != "learned", "model.positions rope or none", workload, "model.mtp_layers")


def _check_context(workload: Workload) -> None:
    parallel = workload.parallel
    # Causal work is balanced by giving each context rank two pieces of the sequence.
    pieces = 2 * parallel.context if parallel.context > 1 else 1
    shards = parallel.tensor * parallel.context if workload.sequence_parallel else 1
    what = "the pieces that context and sequence parallelism cut it into"
    require_multiple("batch.sequence", workload.batch.sequence, what, math.lcm(pieces, shards))


def _check_pipeline(workload: Workload) -> None:
    pipeline, ranks = workload.pipeline, workload.parallel.pipeline
    schedule = pipeline.schedule
    only_with(schedule == "custom", "pipeline.schedule custom", workload, "pipeline.actions")
    has_rows = pipeline.actions is not None or schedule != "custom"
    only_with(has_rows, "pipeline.actions", workload, "pipeline.schedule")
    if schedule in V_SHAPED:
        require(pipeline.chunks in (None, 2), "pipeline.chunks", f"{schedule} has two per rank; set it to 2")
    chunks = len(split_layers(workload)) // ranks
    if schedule == "custom":
        rows = len(pipeline.actions or ())
        require(rows == ranks, "parallel.pipeline", f"must equal the rows of pipeline.actions; try {rows}")
    else:
        plain = schedule in ("1f1b", "gpipe") and chunks == 1
        chunked_by = "pipeline.layout" if pipeline.layout else "pipeline.chunks"
        key = chunked_by if schedule == "1f1b" else "pipeline.schedule"
        require(ranks > 1 or plain, key, "needs parallel.pipeline above 1; use 1f1b with 1 chunk")
    if schedule in ("gpipe", "zb_h1", "dualpipe"):
        require(chunks == 1, "pipeline.chunks", f"{schedule} takes one stage per rank; set it to 1")
    if schedule in INTERLEAVED:
        fewest = min(even_chunk_counts(workload), default=2)
        require(chunks > 1, "pipeline.chunks", f"{schedule} needs several per rank; try {fewest}")
    if schedule == "dualpipe":
        require_multiple(
            "parallel.pipeline", ranks, "DualPipe's directions", 2, even_rank_counts(workload, 1)
        )
    interleaved = schedule in ("1f1b", "interleaved") and chunks > 1
    only_with(interleaved, "interleaved 1F1B", workload, "pipeline.group_size", "pipeline.overlap_warmup")
    if pipeline.overlap is False:
        only_with(False, "pipeline.overlap", workload, "pipeline.overlap_warmup")
        require(
            schedule in ("1f1b", "interleaved", "gpipe"),
            "pipeline.overlap",
            f"blocking sends would deadlock {schedule}; set it to true",
        )
        require(
            not interleaved or ranks > 2,
            "pipeline.overlap",
            "interleaving on two ranks needs overlapped sends; set it to true",
        )


def _check_data_parallel(workload: Workload) -> None:
    data, overlap = workload.data_parallel, "data_parallel.overlap_grad_reduce"
    buckets = ("data_parallel.bucket_size", "data_parallel.buckets")
    only_with(data.zero > 0, "data_parallel.zero above 0", workload, "data_parallel.overlap_param_gather")
    needs = "data_parallel.zero 1, or FSDP2"
    only_with(data.zero == 1 or workload.uses_fsdp2, needs, workload, "data_parallel.optimizer_instances")
    only_with(data.zero == 3, "data_parallel.zero 3", workload, "data_parallel.fsdp2")
    needs = "FSDP2 without a pipeline, in which weights stay gathered"
    reshards = workload.uses_fsdp2 and workload.parallel.pipeline == 1
    only_with(reshards, needs, workload, "data_parallel.reshard_after_forward")
    only_with(data.overlap_grad_reduce, overlap, workload, "data_parallel.overlap_param_gather")
    only_with(data.overlap_grad_reduce and data.zero < 2, f"{overlap} and zero 0 or 1", workload, *buckets)
    only_with(data.bucket_size is None, "no data_parallel.bucket_size", workload, "data_parallel.buckets")
    is_ahead = data.zero == 3 and data.overlap_param_gather and not workload.uses_fsdp2
    needs = "data_parallel.zero 3 and data_parallel.overlap_param_gather, without FSDP2"
    only_with(is_ahead, needs, workload, "data_parallel.prefetch")
    only_with(data.zero < 3, "data_parallel.zero below 3", workload, "offload.weight_layers")


def _check_precision(workload: Workload) -> None:
    precision, optimizer = workload.precision, workload.optimizer
    require(
        precision.gradient_dtype in (precision.dtype, "fp32"),
        "precision.gradients",
        f"must be fp32 or the weights' type; try {precision.dtype}",
    )
    can_cast = precision.dtype != "fp32" and workload.framework.layers == "transformer_engine"
    needs = "16-bit weights and framework.layers transformer_engine"
    only_with(can_cast, needs, workload, "precision.fp8", "precision.fp4")
    only_with(precision.fp8 == "none", "precision.fp8 none", workload, "precision.fp4")
    fp8_keys = ("fp8_params", "fp8_dispatch", "fp8_activation_input", "fp8_head")
    only_with(precision.fp8 != "none", "precision.fp8", workload, *(f"precision.{key}" for key in fp8_keys))
    only_with(precision.fp4 != "none", "precision.fp4", workload, "precision.fp4_params")
    ends = ("precision.first_layers_bf16", "precision.last_layers_bf16")
    only_with(precision.quantised, "precision.fp8 or precision.fp4", workload, *ends)
    sharded = workload.data_parallel.zero > 0
    only_with(sharded, "data_parallel.zero above 0", workload, "precision.fp8_params", "precision.fp4_params")
    reuses = precision.fp8 == "mxfp8" and precision.fp8_params and workload.data_parallel.zero == 1
    needs = "precision.fp8 mxfp8, precision.fp8_params and data_parallel.zero 1"
    only_with(reuses, needs, workload, "data_parallel.reuse_grad_buffer")
    needs = "Adam, 16-bit weights and data_parallel.zero above 0"
    is_mixed_adam = optimizer.kind == "adam" and precision.dtype != "fp32"
    only_with(sharded and is_mixed_adam, needs, workload, "optimizer.precision_aware")
    dtypes = ("optimizer.master_dtype", "optimizer.first_moment_dtype", "optimizer.second_moment_dtype")
    only_with(optimizer.precision_aware, "optimizer.precision_aware", workload, *dtypes)
    require(
        precision.dtype != "fp32" or workload.fusion.attention in ("auto", "unfused"),
        "fusion.attention",
        "fused kernels need 16-bit activations; try unfused",
    )
    require(
        precision.dtype != "fp32" or workload.parallel.context == 1,
        "parallel.context",
        "needs fused attention, and so 16-bit activations; set it to 1, or precision.dtype to bf16",
    )


def _check_muon(workload: Workload) -> None:
    is_muon, zero = workload.optimizer.kind == "muon", workload.data_parallel.zero
    keys = ("optimizer.muon_steps", "optimizer.muon_tensor_mode", "optimizer.muon_layout")
    only_with(is_muon, "optimizer.kind muon", workload, *keys)
    if is_muon:
        require(zero < 2, "data_parallel.zero", "Muon needs whole matrices and their gradients; use 0 or 1")
        require(workload.precision.dtype != "fp16", "precision.dtype", "Muon has no loss scaling; use bf16")
        only_with(zero, "data_parallel.zero 1", workload, "optimizer.muon_layout")
        others = ("data_parallel.optimizer_instances", "offload.optimizer")
        only_with(False, "an optimizer.kind other than muon", workload, *others)


def _check_packing(workload: Workload) -> None:
    only_with(workload.batch.lengths, "batch.lengths", workload, "batch.balance")
    is_fused = workload.fusion.attention != "unfused" and workload.precision.dtype != "fp32"
    needs = "fused attention and 16-bit weights, since unfused attention computes every score"
    only_with(is_fused, needs, workload, "batch.lengths")


def _check_recompute(workload: Workload) -> None:
    recompute, model = workload.recompute, workload.model
    full = ("recompute.method", "recompute.layers", "recompute.distribute_saved")
    selective = ("recompute.modules", "recompute.only_layers", "recompute.token_threshold")
    only_with(recompute.mode == "full", "recompute.mode full", workload, *full)
    only_with(recompute.mode == "selective", "recompute.mode selective", workload, *selective)
    only_with(recompute.mode != "none", "a recompute.mode", workload, "recompute.only_ranks")
    by_operation = "ops" in recompute.modules
    require(
        not by_operation or len(set(recompute.modules)) == 1,
        "recompute.modules",
        "ops covers the whole layer; give it alone",
    )
    needs = "recompute.mode full, or ops in recompute.modules"
    only_with(recompute.mode == "full" or by_operation, needs, workload, "recompute.early_stop")
    needs = "parallel.tensor above 1 without parallel.sequence"
    is_replicated = workload.parallel.tensor > 1 and not workload.sequence_parallel
    only_with(is_replicated, needs, workload, "recompute.distribute_saved")
    for key, chosen, count in (
        ("recompute.only_layers", recompute.only_layers, model.layers + model.mtp_layers),
        ("recompute.only_ranks", recompute.only_ranks, workload.parallel.pipeline),
    ):
        require(max(chosen or [0]) < count, key, f"there are only {count}; use 0 to {count - 1}")


def _check_overlap(workload: Workload) -> None:
    overlap, parallel, moe = workload.overlap, workload.parallel, workload.model.moe
    schedule, ranks = workload.pipeline.schedule, parallel.pipeline
    exchanges, one_f_one_b = workload.experts.dispatcher != "allgather", schedule in ("1f1b", "interleaved")

    def only(key: str, condition: object, needs: str) -> None:
        only_with(condition, needs, workload, f"overlap.{key}")

    needs = "parallel.sequence, parallel.tensor above 1 and Transformer Engine's layers"
    only("tensor", workload.sequence_parallel and workload.framework.layers == "transformer_engine", needs)
    needs = "shared experts, a dispatcher other than allgather and no overlap.experts"
    only("shared_experts", moe and moe.shared_ffn_hidden and exchanges and not overlap.experts, needs)
    needs = "parallel.expert above 1, a dispatcher other than allgather and no full recompute"
    only("experts", parallel.expert > 1 and exchanges and workload.recompute.mode != "full", needs)
    needs = "interleaved 1F1B or no pipeline (DualPipe combines passes by itself)"
    only("experts", one_f_one_b and (ranks == 1 or len(split_layers(workload)) > ranks), needs)
    needs = "overlap.experts, or a schedule with combined passes"
    only("delay_wgrad", overlap.experts or schedule in ("dualpipe", "dualpipev", "custom"), needs)
    needs = "parallel.pipeline above 1, a 1f1b or gpipe schedule and data_parallel.zero 0 or 1"
    drains = ranks > 1 and (one_f_one_b or schedule == "gpipe")
    only("defer_embedding_wgrad", drains and workload.data_parallel.zero < 2, needs)
    only("deferral_limit", overlap.defer_embedding_wgrad, "overlap.defer_embedding_wgrad")


def _check_framework(workload: Workload) -> None:
    behaviours = workload.behaviours
    only_with(behaviours.torch_loss, "framework.name torchtitan", workload, "parallel.loss")
    keys = ("framework.version", "framework.layers", "framework.cuda_graphs", "offload.modules")
    only_with(behaviours.transformer_engine, "framework.name megatron", workload, *keys)
    needs = "an optimizer other than FSDP2's, whose shards are the master weights"
    only_with(not workload.uses_fsdp2, needs, workload, "optimizer.precision_aware")


def _check_graphs_and_offload(workload: Workload) -> None:
    scopes, offload = set(workload.framework.cuda_graphs), workload.offload
    for whole in ("full_iteration", "full"):
        require(whole not in scopes or len(scopes) == 1, "framework.cuda_graphs", f"give {whole} alone")
    require(
        "moe_preprocess" not in scopes or "moe_router" in scopes,
        "framework.cuda_graphs",
        "moe_preprocess is captured together with moe_router; add that",
    )
    only_with(not offload.activation_layers, "no offload.activation_layers", workload, "offload.modules")
    require(
        "attn_proj" not in offload.modules or "core_attn" in offload.modules,
        "offload.modules",
        "attention saves what attn_proj would move; add core_attn",
    )


def idle_settings(workload: Workload) -> Iterator[str]:
    """Warnings of settings that the layout or the model leaves nothing to act on, each led by its key."""
    from clustersim.model.sublayers import sublayer_warnings

    yield from sublayer_warnings(workload)
    yield from _idle_in_framework(workload)
    yield from _idle_in_layout(workload)
    yield from _idle_in_kernels(workload)


def _idle_in_framework(workload: Workload) -> Iterator[str]:
    behaviours = workload.behaviours
    keys = ("data_parallel.overlap_grad_reduce", "data_parallel.overlap_param_gather")
    needs = "sharding other than FSDP2, which overlaps in its own way"
    yield from idle_without(not workload.uses_fsdp2, needs, workload, *keys)
    needs = f"a framework with other sharding than FSDP2, which {behaviours.label} is not"
    yield from idle_without(not behaviours.fsdp2, needs, workload, "data_parallel.fsdp2")
    needs = "blocks that are not compiled; compiled ones always stop early"
    yield from idle_without(not workload.is_compiled, needs, workload, "recompute.early_stop")
    ends_in_mask = (
        "ops" in workload.recompute.modules and workload.model.hidden_dropout and workload.fusion.bias_dropout
    )
    needs = "a layer whose last kernel saves nothing, and a fused dropout saves its mask"
    yield from idle_without(not ends_in_mask, needs, workload, "recompute.early_stop")
    yield from idle_without(
        workload.parallel.tensor > 1, "parallel.tensor above 1", workload, "parallel.loss"
    )
    if behaviours.torch_loss and workload.fusion.cross_entropy == "te":
        yield f"fusion.cross_entropy te is run as native: {behaviours.label} fuses its loss by compiling it"


def _idle_in_layout(workload: Workload) -> Iterator[str]:
    parallel, pipeline, data = workload.parallel, workload.pipeline, workload.data_parallel
    yield from idle_without(parallel.tensor > 1, "parallel.tensor above 1", workload, "parallel.sequence")
    is_split = parallel.tensor > 1 or (workload.model.moe and workload.expert_tensor > 1)
    yield from idle_without(is_split, "tensor parallelism", workload, "optimizer.muon_tensor_mode")
    needs = "parallel.context above 1"
    yield from idle_without(parallel.context > 1, needs, workload, "parallel.context_exchange")
    keys = ("pipeline.embedding_as_layer", "pipeline.loss_as_layer", "pipeline.overlap")
    yield from idle_without(parallel.pipeline > 1, "parallel.pipeline above 1", workload, *keys)

    needs = "data_parallel.zero 0 or 1; with more, no pass that scales gradients is modelled"
    yield from idle_without(data.zero < 2, needs, workload, "data_parallel.average_in_collective")
    aligns = parallel.pipeline > 1 and pipeline.schedule in ("1f1b", "interleaved") and data.zero < 2
    needs = "a 1f1b pipeline, data_parallel.overlap_grad_reduce and zero 0 or 1"
    yield from idle_without(
        aligns and data.overlap_grad_reduce, needs, workload, "data_parallel.align_grad_reduce"
    )
    if not data.align_param_gather:
        aligns = aligns and data.overlap_param_gather and len(split_layers(workload)) > parallel.pipeline
        needs = "interleaved 1F1B, data_parallel.overlap_param_gather and zero 1"
        yield from idle_without(aligns, needs, workload, "data_parallel.align_param_gather")


def _idle_in_kernels(workload: Workload) -> Iterator[str]:
    model, precision = workload.model, workload.precision
    needs = "model.bias or model.hidden_dropout"
    yield from idle_without(model.bias or model.hidden_dropout, needs, workload, "fusion.bias_dropout")
    has_shared = model.moe and model.moe.shared_ffn_hidden
    # A grouped GEMM adds the experts' biases itself.
    adds_bias = model.bias and (model.has("-") or not workload.experts.grouped_gemm or has_shared)
    needs = "model.bias outside grouped GEMMs, or an activation other than gelu"
    yield from idle_without(adds_bias or model.activation != "gelu", needs, workload, "fusion.activation")

    yield from idle_without(model.mtp_layers > 1, "model.mtp_layers above 1", workload, "model.mtp_repeated")

    casts = precision.first_layers_bf16 + precision.last_layers_bf16 < model.layers or model.mtp_layers
    names = ("fp8", "fp8_params", "fp8_activation_input", "fp4", "fp4_params")
    keys = (*(f"precision.{name}" for name in names), "data_parallel.reuse_grad_buffer")
    yield from idle_without(casts, "a layer that is not kept in bf16", workload, *keys)
    holds = workload.gathers_quantised or workload.data_parallel.reuse_grad_buffer
    needs = f"a recipe that keeps weights in FP8, which {precision.fp8} does not"
    needs += ", or data_parallel.reuse_grad_buffer" * (precision.fp8 == "mxfp8")
    yield from idle_without(holds, needs, workload, "precision.fp8_params")
    needs = (
        "fp16 weights or a recipe with fresh FP8 scales; otherwise a master weight adds only 2 bytes anyway"
    )
    yield from idle_without(not precision.master_is_remainder, needs, workload, "optimizer.master_dtype")

    is_listed = "layernorm" in workload.recompute.modules
    if is_listed and model.norm_position == "post":
        yield "layernorm in recompute.modules has no effect: no norm comes before a sublayer"
    if workload.framework.layers != "local":
        if is_listed and not (model.mla or model.moe):
            yield "layernorm in recompute.modules has no effect: the norms are fused into linear layers"
    elif not (workload.sequence_parallel or (is_listed and model.norm_position != "post")):
        yield (
            "framework.layers has no effect: local layers are timed as Transformer Engine's, and differ only "
            "with sequence parallelism or recomputed norms; fusion.* chooses the kernels"
        )
