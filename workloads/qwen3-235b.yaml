version: 1
description: Qwen3-235B-A22B on 256 GPUs, in a Megatron layout with DeepEP and combined 1F1B
cluster: {topology: dgx-h100, gpus: 256}

model:
  layers: 94
  hidden: 4096
  ffn_hidden: 12288
  heads: 64
  kv_heads: 4
  head_dim: 128
  vocab: 151936
  qk_norm: true
  moe: {experts: 128, top_k: 8, ffn_hidden: 1536, aux_loss: true}

batch: {sequence: 4096, micro: 1, total: 2048}
parallel: {tensor: 2, pipeline: 8, expert: 32, expert_tensor: 1, sequence: true}
pipeline: {chunks: 4, embedding_as_layer: true, loss_as_layer: true}
data_parallel: {zero: 1, overlap_grad_reduce: true, overlap_param_gather: true}
precision: {router: fp32}
recompute: {mode: selective, modules: [moe_act, layernorm]}
fusion: {cross_entropy: te, permute: true, router: true}
experts: {dispatcher: deepep}
overlap: {experts: true, delay_wgrad: true}
dormant: [model.ffn_hidden=12288]  # the width that a dense layer would have
