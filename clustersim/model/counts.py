"""The figures that a model is quoted by: its parameters, and its FLOPs as Megatron logs them."""

from clustersim.model.tape import WORD_EMBEDDING
from clustersim.model.transformer import Transformer
from clustersim.model.vocabulary import OUTPUT_HEAD
from clustersim.spec.stages import Stage
from clustersim.spec.workload import Workload


def count_parameters(transformer: Transformer) -> tuple[int, int]:
    """All parameters, and those that one token uses. Tied weights count once, and padding not at all."""
    workload, model = transformer.workload, transformer.workload.model
    everything = Stage(range(model.layers), range(model.layers, model.layers + model.mtp_layers), True, True)
    ways = {
        "none": 1,
        "tensor": workload.parallel.tensor,
        "expert": workload.expert_tensor * workload.parallel.expert,
    }
    parameters = [
        parameter
        for unit in (transformer.embedding, *transformer.layers(everything), transformer.head)
        for parameter in unit.parameters
        if parameter.name not in (WORD_EMBEDDING, OUTPUT_HEAD)
    ]
    total = model.vocab * model.hidden * (1 if model.tied_embeddings else 2)
    total += sum(parameter.elements * ways[parameter.split] for parameter in parameters)
    routed = sum(
        parameter.elements * ways["expert"] for parameter in parameters if parameter.split == "expert"
    )
    return total, total - routed + (routed * model.moe.top_k // model.moe.experts if model.moe else 0)


def flops_per_token(workload: Workload) -> float:
    """Megatron 0.14's count: causal attention counts half, and recompute and the router not at all."""
    model, sequence = workload.model, workload.batch.sequence
    hidden, heads, mtp_layers = model.hidden, model.heads, model.mtp_layers
    if mla := model.mla:
        qk_dim = mla.qk_dim + mla.rope_dim
        queries = mla.q_rank * (hidden + heads * qk_dim + 1) if mla.q_rank else hidden * heads * qk_dim
        keys_and_values = (
            mla.kv_rank * (hidden + heads * (mla.qk_dim + mla.v_dim) + 1) + hidden * mla.rope_dim
        )
        projections = queries + keys_and_values + heads * mla.v_dim * hidden
        scores = sequence * heads * (qk_dim + mla.v_dim) / 2
    else:
        projections = 2 * hidden * model.head_size * (heads + model.kv_head_count)
        scores = sequence * heads * model.head_size

    sparse = model.moe_layers()
    widths = (len(sparse) - sum(sparse)) * model.ffn_size
    if moe := model.moe:
        widths += sum(sparse) * (moe.top_k * model.expert_ffn_size + (moe.shared_ffn_hidden or 0))
    feed_forward = (3 if model.gated else 2) * hidden * widths
    mtp = mtp_layers * (2 * hidden**2 + 3 * hidden)
    heads_out = (1 + mtp_layers) * hidden * workload.padded_vocab
    return 6 * (len(sparse) * (projections + scores) + feed_forward + mtp + heads_out)
