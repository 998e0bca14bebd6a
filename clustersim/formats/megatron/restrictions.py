"""Jobs that can be simulated, and even spelt in flags, but that Megatron-LM 0.14 would not start."""

from clustersim.spec.errors import require
from clustersim.spec.workload import Workload


def check_megatron_runs(workload: Workload) -> None:
    model, precision, experts = workload.model, workload.precision, workload.experts
    overlap, schedule = workload.overlap, workload.pipeline.schedule
    modules = set(workload.recompute.modules)
    for refused, key, problem, remedy in (
        (schedule not in ("1f1b", "interleaved"), "pipeline.schedule", f"has no {schedule}", "use 1f1b"),
        (model.sliding_window, "model.sliding_window", "has no flag for it", "set it to null"),
        (workload.offload.activation_layers, "offload.activation_layers", "has no flag for it", "use 0"),
        (
            workload.offload.optimizer and not workload.optimizer.precision_aware,
            "offload.optimizer",
            "offloads only its precision-aware optimizer",
            "set optimizer.precision_aware",
        ),
        ("experts" in modules, "recompute.modules", "cannot recompute experts alone", "use moe or moe_act"),
        (
            "moe_act" in modules and not experts.grouped_gemm,
            "recompute.modules",
            "recomputes moe_act only in grouped experts",
            "set experts.grouped_gemm",
        ),
        (
            modules & {"moe_act", "layernorm"} and precision.fp8 == "delayed",
            "recompute.modules",
            "cannot recompute moe_act or layernorm under delayed FP8",
            "set precision.fp8 to tensorwise",
        ),
        (
            workload.parallel.expert > 1 and precision.dtype == "fp16",
            "precision.dtype",
            "has no expert parallelism in fp16",
            "use bf16",
        ),
        (
            model.moe and experts.grouped_gemm and precision.dtype != "bf16",
            "experts.grouped_gemm",
            "groups experts only in bf16",
            "set it to false",
        ),
        (
            overlap.shared_experts and experts.dispatcher != "alltoall",
            "overlap.shared_experts",
            "has this only with the alltoall dispatcher",
            "set it to false",
        ),
        (
            overlap.experts and (precision.dtype == "fp32" or model.mtp_layers > 1),
            "overlap.experts",
            "has this only with 16-bit weights and at most one MTP layer",
            "set it to false",
        ),
    ):
        require(not refused, key, f"Megatron-LM 0.14 {problem}; write YAML, or {remedy}")
