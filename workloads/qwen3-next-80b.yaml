# The H100 pretraining recipe of Megatron-Bridge 0.8.
version: 1
description: Qwen3-Next-80B-A3B on 32 GPUs, with a gated delta net in three layers of four, and MTP
cluster: {topology: dgx-h100, gpus: 32}

model:
  layers: 48
  hidden: 2048
  heads: 16
  kv_heads: 2
  head_dim: 256
  vocab: 151936
  qk_norm: true
  attention_gate: true
  mtp_layers: 1
  delta_net: {layers: 4, key_heads: 16, value_heads: 32, key_dim: 128, value_dim: 128}
  moe: {experts: 512, top_k: 10, ffn_hidden: 512, shared_ffn_hidden: 512, shared_gate: true, aux_loss: true}

batch: {sequence: 4096, micro: 1, total: 32}
parallel: {pipeline: 4, expert: 8, expert_tensor: 1}
data_parallel: {zero: 1, overlap_grad_reduce: true, overlap_param_gather: true}
recompute: {mode: selective, modules: [layernorm, moe, moe_act]}
fusion: {cross_entropy: native, permute: true}
experts: {dispatcher: deepep}
