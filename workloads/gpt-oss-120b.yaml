# The H100 recipe of Megatron-Bridge 0.4's scripts/performance.
version: 1
description: gpt-oss-120b on 64 GPUs, with attention sinks and a short window in every other layer
cluster: {topology: dgx-h100, gpus: 64}

model:
  layers: 36
  hidden: 2880
  heads: 64
  kv_heads: 8
  head_dim: 64
  vocab: 201088
  activation: geglu
  activation_clamp: true
  bias: true
  attention_sinks: true
  sliding_window: 128
  window_layers: 2
  moe: {experts: 128, top_k: 4, ffn_hidden: 2880}

batch: {sequence: 4096, micro: 1, total: 1280}
parallel: {pipeline: 4, expert: 8, expert_tensor: 1}
data_parallel: {zero: 1, overlap_grad_reduce: true, overlap_param_gather: true}
precision: {gradients: bf16}
optimizer: {precision_aware: true}
recompute: {mode: selective, modules: [layernorm, moe_act]}
fusion: {bias_dropout: false, cross_entropy: te, permute: true, router: true}
framework: {nan_check: false}
