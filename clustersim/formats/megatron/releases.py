"""What differs between Megatron-LM's releases: their defaults, and the jobs that each refuses or crashes on.

The rules come from `validate_args` in megatron/training/arguments.py, the `__post_init__` of the configs in
megatron/core, and the assertions of the modules that these build. A rule that every workload obeys anyway
is in `spec/rules.py`.
"""

from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

from clustersim.spec.errors import InputError
from clustersim.spec.patterns import expand_layout
from clustersim.spec.stages import split_layers
from clustersim.spec.training import MEGATRON_RELEASES
from clustersim.spec.workload import Workload

Release = tuple[int, ...]  # (0, 19), or (0, 18, 2)

NULL_TOKENIZER_EXACT = (0, 18)  # earlier, it adds an end-of-document token to --vocab-size
EXPERIMENTAL_FUSIONS_UNTIL = (0, 16)  # earlier, MLA's RoPE and DeepEP's permutation need a switch
HYBRID_LAYER_PATTERN = (0, 17)  # earlier, a pattern has no stages and no MTP
HYBRID_SPEC = (0, 18)  # earlier, the spec is named after Mamba
GRAPH_SCOPES = (0, 16)  # earlier, only whole layers are captured here
GRAPH_MODULES = (0, 18)  # earlier, modules are called scopes, and a full iteration is one of them
GROUPED_BY_DEFAULT = (0, 21)
ONLY_LEARNED_POSITIONS_LIMITED = (0, 21)  # earlier, no sequence may exceed --max-position-embeddings
PADDED_MUON = (0, 18)  # earlier, layer-wise Muon is called dist_muon, and is compact
DUPLICATED_MUON = (0, 20)  # earlier, --muon-tp-mode is blockwise by default
NAMED_MUON_LAYOUTS = (0, 21)

# Flags that are as good as given, from a release on, in a job that has the flag before them.
NEW_DEFAULTS = (
    ((0, 18), "--use-megatron-fsdp", "--data-parallel-sharding-strategy optim_grads_params"),
    ((0, 21), "--num-experts", "--moe-token-dispatcher-type alltoall"),
    (GROUPED_BY_DEFAULT, "--num-experts", "--moe-grouped-gemm"),
)

_LATEST_PATCH = 999


def release_of(version: str) -> Release:
    return tuple(map(int, version.split(".")))


def version_of(release: Release) -> str:
    return ".".join(map(str, release))


class _Rule(NamedTuple):
    """Releases from `since`, and before `until`, do not run a workload of which `applies` is true."""

    key: str
    problem: str
    remedy: str
    applies: Callable[[Workload], object]
    since: Release = (0,)
    until: Release = (1,)

    def holds_in(self, release: Release) -> bool:
        """0.18 stands for its latest patch."""
        return self.since <= (*release, _LATEST_PATCH)[:3] < self.until


def _recomputes(job: Workload, *modules: str) -> bool:
    return job.recompute.mode == "selective" and any(each in job.recompute.modules for each in modules)


def _graphs(job: Workload, *scopes: str) -> bool:
    return any(each in job.framework.cuda_graphs for each in scopes)


def _has_expert_biases(job: Workload) -> bool:
    return job.model.moe is not None and job.model.bias


def _has_mtp_before_the_last_stage(job: Workload) -> bool:
    return any("m" in stage for stage in expand_layout(job.pipeline.layout or "L")[:-1])


def _has_mtp_on_the_first_rank(job: Workload) -> bool:
    return any("m" in stage for stage in expand_layout(job.pipeline.layout or "L")[:: job.parallel.pipeline])


def _most_bf16_layers(job: Workload) -> int:
    return max(job.precision.first_layers_bf16, job.precision.last_layers_bf16)


def _has_uneven_hybrid_stages(job: Workload) -> bool:
    sizes = [len(stage.layers) for stage in split_layers(job)] if job.model.pattern else [0]
    return len({*sizes}) > 1 or len(sizes) > job.parallel.pipeline


def _first_flag(key: str, off: str, release: Release) -> _Rule:
    def is_on(job: Workload) -> bool:
        return bool(reduce(lambda section, name: section and getattr(section, name), key.split("."), job))

    return _Rule(key, "has no flag for it", f"set it to {off}", is_on, until=release)


# fmt: off
_RULES = (
    _Rule("framework.name", "is not {job.framework.name}", "set it to megatron",
          lambda job: job.framework.name != "megatron"),
    _Rule("data_parallel.fsdp2", "has no FSDP2 with a pipeline, split experts, tied embeddings or fp16",
          "set it to false",
          lambda job: job.data_parallel.fsdp2 and (job.parallel.pipeline * job.parallel.expert > 1
          or job.model.tied_embeddings or job.precision.dtype == "fp16")),
    _Rule("fusion.grad_accumulation", "has none with FSDP2", "set it to false",
          lambda job: job.data_parallel.fsdp2 and job.fusion.grad_accumulation),
    _Rule("recompute.method", "has no interval", "use block", lambda job: job.recompute.method == "interval"),
    _Rule("recompute.modules", "cannot recompute by operation", "use mlp",
          lambda job: _recomputes(job, "ops")),
    _Rule("precision.fp8", "has no rowwise recipe", "use tensorwise",
          lambda job: job.precision.fp8 == "rowwise"),
    _Rule("pipeline.schedule", "has no {job.pipeline.schedule}", "use 1f1b",
          lambda job: job.pipeline.schedule not in ("1f1b", "interleaved")),
    _Rule("pipeline.first_rank_layers", "needs a layer on that rank", "use pipeline.layout",
          lambda job: job.pipeline.first_rank_layers == 0),
    _Rule("pipeline.last_rank_layers", "needs a layer on that rank", "use pipeline.layout",
          lambda job: job.pipeline.last_rank_layers == 0),
    _Rule("pipeline.layout", "keeps MTP on the last stage", "put m beside L",
          _has_mtp_before_the_last_stage, until=(0, 16)),
    _Rule("pipeline.layout", "has no MTP on the first rank", "move m to a later rank",
          _has_mtp_on_the_first_rank, since=(0, 16)),
    _first_flag("model.sliding_window", "null", (0, 16)),
    _first_flag("model.attention_gate", "false", (0, 16)),
    _first_flag("model.attention_sinks", "false", (0, 16)),
    _first_flag("model.attention_softcap", "false", (0, 20)),
    _first_flag("model.delta_net", "null", (0, 16)),
    _first_flag("model.sparse_attention", "null", (0, 16)),
    _first_flag("model.moe.shared_gate", "false", (0, 16)),
    _first_flag("model.moe.latent", "null", (0, 16)),
    _first_flag("model.mtp_repeated", "false", (0, 17)),
    _first_flag("model.activation_clamp", "false", (0, 16)),
    _first_flag("offload.modules", "[]", (0, 16)),
    _Rule("precision.fp4", "has no FP4", "set it to none",
          lambda job: job.precision.fp4 != "none", until=(0, 16)),
    _Rule("experts.dispatcher", "has no HybridEP", "use deepep",
          lambda job: job.experts.dispatcher == "hybridep", until=(0, 16)),
    _Rule("framework.cuda_graphs", "captures only whole layers", "use full",
          lambda job: set(job.framework.cuda_graphs) - {"full"}, until=GRAPH_SCOPES),
    _Rule("framework.cuda_graphs", "captures experts only if they drop and pad", "use attn and moe_router",
          lambda job: job.model.moe and not job.experts.pad_to_capacity
          and _graphs(job, "moe", "full", "full_iteration")),
    _Rule("framework.cuda_graphs", "captures no router without experts, or beside moe", "remove moe_router",
          lambda job: _graphs(job, "moe_router") and (_graphs(job, "moe") or not job.model.moe)),
    _Rule("framework.cuda_graphs", "captures no moe without experts", "use mlp",
          lambda job: _graphs(job, "moe") and not job.model.moe),
    _Rule("framework.cuda_graphs", "cannot capture a wait for token counts", "remove moe_preprocess",
          lambda job: _graphs(job, "moe_preprocess") and job.experts.dispatcher == "alltoall"
          and job.waits_for_counts and (job.experts.capacity_factor or job.experts.pad_routing)),
    _Rule("framework.cuda_graphs", "captures no offloaded or wholly recomputed layers", "set it to []",
          lambda job: job.framework.cuda_graphs and not _graphs(job, "full_iteration")
          and (job.recompute.mode == "full" or job.offload.activation_layers)),
    _Rule("framework.cuda_graphs", "captures no router of a recomputed moe", "remove moe_router",
          lambda job: _graphs(job, "moe_router") and _recomputes(job, "moe")),
    _Rule("framework.cuda_graphs", "captures no mlp or moe with overlap.experts", "use attn and moe_router",
          lambda job: job.overlap.experts and _graphs(job, "mlp", "moe", "full")),
    _Rule("framework.nan_check", "cannot check for NaN within a graph", "set it to false",
          lambda job: job.framework.nan_check and _graphs(job, "full_iteration")),
    _Rule("offload.modules", "offloads nothing within a recomputed moe", "remove expert_fc1 and moe_act",
          lambda job: _recomputes(job, "moe") and {"expert_fc1", "moe_act"} & {*job.offload.modules}),
    _Rule("model.activation", "has no flag for GeGLU", "use swiglu",
          lambda job: job.model.activation == "geglu", until=(0, 16)),
    _Rule("model.pattern", "has no E in a hybrid", "use -",
          lambda job: job.model.pattern and job.model.moe, until=(0, 16)),
    _Rule("model.pattern", "splits a hybrid only evenly, one stage to a rank", "split it so",
          _has_uneven_hybrid_stages, until=HYBRID_LAYER_PATTERN),
    _Rule("model.pattern", "has no MTP or delta net in a hybrid", "leave them out",
          lambda job: job.model.pattern and (job.model.mtp_layers or job.model.delta_net),
          until=HYBRID_LAYER_PATTERN),
    _Rule("model.pattern", "has no MLA in a hybrid", "set model.mla to null",
          lambda job: job.model.pattern and job.model.mla, until=(0, 19)),
    _Rule("pipeline.layout", "keeps a hybrid's MTP on the last stage", "put m beside L",
          lambda job: job.model.pattern and _has_mtp_before_the_last_stage(job)),
    _Rule("model.delta_net", "has a delta net or sparse attention, not both", "set it to null",
          lambda job: job.model.delta_net and job.model.sparse_attention and not job.model.pattern),
    _Rule("parallel.context", "has no context parallelism in a delta net", "use 1",
          lambda job: job.model.delta_net and job.parallel.context > 1, until=(0, 18)),
    _Rule("model.sparse_attention", "has it only unfused, in every layer, without context parallelism",
          "set fusion.attention to unfused, and model.sparse_attention.every and parallel.context to 1",
          lambda job: (sparse := job.model.sparse_attention)
          and (job.fusion.attention != "unfused" or max(sparse.every, job.parallel.context) > 1),
          until=(0, 19)),
    _Rule("model.bias", "has no biases with sparse attention", "set it to false",
          lambda job: job.model.bias and job.model.sparse_attention, since=(0, 19)),
    _Rule("parallel.tensor", "splits attention no further than its key and value heads", "lower it",
          lambda job: job.model.kv_head_count % job.parallel.tensor, until=(0, 16)),
    _Rule("model.bias", "has no biases in experts", "set it to false",
          _has_expert_biases, until=(0, 15)),
    _Rule("model.bias", "has no biases in shared experts", "set it to false",
          lambda job: job.model.bias and job.model.moe and job.model.moe.shared_ffn_hidden),
    _Rule("experts.grouped_gemm", "has no biases in its own grouped experts", "set it to false",
          lambda job: _has_expert_biases(job) and job.experts.grouped_gemm
          and job.framework.layers == "local", until=(0, 17)),
    _Rule("parallel.sequence", "has no sequence parallelism in its own RMSNorm", "set it to false",
          lambda job: job.sequence_parallel and job.framework.layers == "local"
          and job.model.norm == "rmsnorm"),
    _Rule("offload.activation_layers", "has no flag for it", "use 0",
          lambda job: job.offload.activation_layers, until=(0, 16)),
    _Rule("offload.activation_layers", "offloads no layers with a pipeline or recompute", "use 0",
          lambda job: job.offload.activation_layers
          and (job.parallel.pipeline > 1 or job.recompute.mode != "none")),
    _Rule("offload.activation_layers", "keeps at least one layer on the GPU", "lower it",
          lambda job: job.offload.activation_layers >= job.model.layers),
    _Rule("offload.optimizer", "offloads only its precision-aware optimizer", "set optimizer.precision_aware",
          lambda job: job.offload.optimizer and not job.optimizer.precision_aware),
    _Rule("offload.optimizer", "offloads FP8 weights' state only under delayed scaling", "use 0",
          lambda job: job.offload.optimizer and job.precision.fp8_params and job.precision.fp8 != "delayed"),
    _Rule("data_parallel.zero", "has no FSDP with expert parallelism", "use 1",
          lambda job: job.data_parallel.zero > 1 and job.parallel.expert > 1, until=(0, 16)),
    _Rule("data_parallel.zero", "has no FSDP with overlap.experts", "use 1",
          lambda job: job.data_parallel.zero > 1 and job.overlap.experts, until=(0, 18)),
    _Rule("batch.lengths", "does not keep attention within pretraining's documents", "set it to null",
          lambda job: job.batch.lengths, until=(0, 19)),
    _Rule("optimizer.kind", "has no Muon", "use adam",
          lambda job: job.optimizer.kind == "muon", until=(0, 16)),
    _Rule("optimizer.muon_layout", "does not pad Muon's shards", "use compact",
          lambda job: job.optimizer.kind == "muon" and job.data_parallel.zero
          and job.optimizer.muon_layout == "padded", until=PADDED_MUON),
    _Rule("data_parallel.overlap_grad_reduce", "does not overlap this Muon's reductions", "set it to false",
          lambda job: job.optimizer.kind == "muon" and job.data_parallel.overlap_grad_reduce, until=(0, 17)),
    _Rule("data_parallel.overlap_grad_reduce", "overlaps only layer-wise Muon", "set it to false",
          lambda job: job.optimizer.kind == "muon" and job.data_parallel.overlap_grad_reduce
          and not job.data_parallel.zero, since=(0, 17), until=(0, 18)),
    _Rule("precision.fp8_params", "has this only with the distributed optimizer", "set it to false",
          lambda job: job.optimizer.kind == "muon" and job.precision.fp8_params, until=(0, 18)),
    _Rule("recompute.modules", "cannot recompute experts alone", "use moe or moe_act",
          lambda job: _recomputes(job, "experts")),
    _Rule("recompute.modules", "recomputes moe_act only in grouped experts", "set experts.grouped_gemm",
          lambda job: _recomputes(job, "moe_act") and not job.experts.grouped_gemm),
    _Rule("recompute.modules", "cannot recompute moe_act or layernorm under delayed FP8",
          "set precision.fp8 to tensorwise",
          lambda job: _recomputes(job, "moe_act", "layernorm") and job.precision.fp8 == "delayed"),
    _Rule("recompute.modules", "cannot recompute moe with overlap.experts", "use moe_act",
          lambda job: _recomputes(job, "moe") and job.overlap.experts, since=(0, 17)),
    _Rule("precision.dtype", "has no expert parallelism in fp16", "use bf16",
          lambda job: job.parallel.expert > 1 and job.precision.dtype == "fp16", until=(0, 17)),
    _Rule("experts.grouped_gemm", "groups experts only in bf16", "set it to false",
          lambda job: job.model.moe and job.experts.grouped_gemm and job.precision.dtype != "bf16",
          until=(0, 17)),
    _Rule("precision.fp8", "keeps no layers in bf16 under delayed scaling", "use tensorwise",
          lambda job: _most_bf16_layers(job) and job.precision.fp8 == "delayed"),
    _Rule("precision.first_layers_bf16", "keeps at most one pipeline rank's layers in bf16 at each end",
          "lower it and precision.last_layers_bf16",
          lambda job: _most_bf16_layers(job) > job.model.layers // job.parallel.pipeline),
    _Rule("fusion.cross_entropy", "refuses Transformer Engine's fused loss", "use native",
          lambda job: job.fusion.cross_entropy == "te", since=(0, 18, 2), until=(0, 20)),
    _Rule("overlap.defer_embedding_wgrad", "has this only with fusion.grad_accumulation", "set it to false",
          lambda job: job.overlap.defer_embedding_wgrad and not job.fusion.grad_accumulation),
    _Rule("overlap.delay_wgrad", "has this only with Transformer Engine's layers", "set it to false",
          lambda job: job.overlap.delay_wgrad and job.framework.layers == "local"),
    _Rule("overlap.shared_experts", "has this only with the alltoall dispatcher", "set it to false",
          lambda job: job.overlap.shared_experts and job.experts.dispatcher != "alltoall", until=(0, 18)),
    _Rule("overlap.experts", "has this only with 16-bit weights", "set it to false",
          lambda job: job.overlap.experts and job.precision.dtype == "fp32"),
    _Rule("overlap.experts", "has this with at most one MTP layer", "set it to false",
          lambda job: job.overlap.experts and job.model.mtp_layers > 1, until=(0, 21)),
    _Rule("overlap.experts", "has this with MTP only in a pipeline", "set it to false",
          lambda job: job.overlap.experts and job.model.mtp_layers and job.parallel.pipeline == 1,
          since=(0, 16), until=(0, 18)),
    _Rule("overlap.experts", "has this with MTP only if the last layer is MoE", "set it to false",
          lambda job: job.overlap.experts and job.model.mtp_layers and not job.model.moe_layers()[-1]),
)
# fmt: on


def check_megatron_runs(workload: Workload) -> Release:
    """The release to write for: `framework.version`, or else the oldest that runs the workload.

    Raises InputError if that release, or every release, would not start it.
    """
    rules = [rule for rule in _RULES if rule.applies(workload)]

    def broken(release: Release) -> list[_Rule]:
        return [rule for rule in rules if rule.holds_in(release)]

    best = min(map(release_of, MEGATRON_RELEASES), key=lambda release: len(broken(release)))
    release = release_of(workload.framework.version) if workload.framework.version else best
    for rule in broken(release):
        problem = f"Megatron-LM {version_of(release)} {rule.problem.format(job=workload)}"
        other = "" if broken(best) else f"set framework.version to {version_of(best)}, "
        raise InputError(rule.key, f"{problem}; {other}write YAML, or {rule.remedy}")
    return release


def version_warnings(workload: Workload, version: str) -> list[str]:
    """Why the release that a workload names would not run it."""
    return [
        f"{rule.key}: Megatron-LM {version} (framework.version) {rule.problem.format(job=workload)}, "
        "so it would not run the job that was simulated"
        for rule in _RULES
        if rule.holds_in(release_of(version)) and rule.applies(workload)
    ]


def features_needing(workload: Workload, release: Release) -> list[str]:
    """The keys for which a release before this one would refuse the workload."""
    older = [each for each in map(release_of, MEGATRON_RELEASES) if each < release]
    keys = (rule.key for rule in _RULES if rule.applies(workload) and any(map(rule.holds_in, older)))
    return list(dict.fromkeys(keys))
