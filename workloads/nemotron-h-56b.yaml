# The H100 recipe of NVIDIA's DGX Cloud benchmarks, 25.05.
version: 1
description: Nemotron-H-56B on 64 GPUs, a hybrid of Mamba-2, attention and MLP layers, in FP8
cluster: {topology: dgx-h100, gpus: 64}

model:
  layers: 118
  pattern: "M-M-M-M*-M-M-M-M-M*-M-M-M-M-M*-M-M-M-M-M*-M-M-M-M-M*-M-M-M-M-M*-M-M-M-M-M*-M-M-M-M-M*-M-M-M-M-M*-M-M-M-M-M*-M-M-M-M-M-"
  hidden: 8192
  ffn_hidden: 32768
  heads: 64
  kv_heads: 8
  vocab: 131072
  activation: squared_relu
  positions: none
  mamba: {heads: 256, head_dim: 64, groups: 8, state_dim: 256}

batch: {sequence: 8192, micro: 1, total: 192}
parallel: {tensor: 8, sequence: true}
data_parallel: {zero: 1, overlap_grad_reduce: true}
precision: {gradients: bf16, fp8: delayed, fp8_params: true}
fusion: {attention: flash, cross_entropy: te}
