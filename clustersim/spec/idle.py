"""Settings that a change of layout or model has left with nothing to act on. They earn a warning, not a
refusal, so that one `--set` can change the layout."""

from collections.abc import Iterator

from clustersim.spec.unused import default_of
from clustersim.spec.workload import Workload


def idle_settings(workload: Workload) -> Iterator[str]:
    model, parallel, precision = workload.model, workload.parallel, workload.precision
    exchanges = parallel.expert > 1 and workload.experts.dispatcher != "allgather"
    fused = workload.fusion.attention != "unfused" and precision.dtype != "fp32"
    bf16_layers = precision.first_layers_bf16 + precision.last_layers_bf16
    for holds, needs, keys in (
        (parallel.context > 1, "parallel.context above 1", ["parallel.context_exchange"]),
        (
            parallel.pipeline > 1,
            "parallel.pipeline above 1",
            ["pipeline.embedding_as_layer", "pipeline.loss_as_layer", "pipeline.overlap"],
        ),
        (
            parallel.pipeline > 1 and workload.data_parallel.overlap_grad_reduce,
            "parallel.pipeline above 1 and data_parallel.overlap_grad_reduce",
            ["data_parallel.align_grad_reduce", "data_parallel.align_param_gather"],
        ),
        (model.moe, "an MoE model", ["fusion.permute", "fusion.router"]),
        (not fused, "unfused attention", ["fusion.softmax"]),
        (model.positions == "rope" or model.mla, "rotary positions", ["fusion.rope"]),
        (exchanges, "all-to-alls between experts", ["precision.fp8_dispatch", "overlap.delay_wgrad"]),
        (
            parallel.expert > 1 or workload.experts.capacity_factor,
            "parallel.expert above 1, or a capacity factor",
            ["routing.skew", "routing.counts"],
        ),
        (bf16_layers < model.layers, "a layer that is not kept in bf16", ["precision.fp8"]),
    ):
        for key in () if holds else keys:
            if default_of(workload, key)[1]:
                yield f"{key} has no effect: it needs {needs}"

    sizes = {"tensor": parallel.tensor, "context": parallel.context, "pipeline": parallel.pipeline}
    sizes["expert"] = parallel.expert * workload.expert_tensor if model.moe else 1
    for axis in workload.overlap.copy_engine:
        if sizes.get(axis) == 1:
            yield f"{axis} in overlap.copy_engine has no effect: the job has no {axis} parallelism"
    modules = workload.recompute.modules
    if "mlp" in modules and all(model.moe_layers()):
        yield "mlp in recompute.modules has no effect: the model has no dense layer"
    if "layernorm" in modules and not (model.mla or model.moe or workload.framework.layers == "local"):
        yield "layernorm in recompute.modules has no effect: the norms are fused into linear layers"
