version: 1
description: Llama 3 8B on one node, as in NVIDIA's DGX Cloud benchmark recipe
cluster: {topology: dgx-h100, gpus: 8}

model:
  layers: 32
  hidden: 4096
  ffn_hidden: 14336
  heads: 32
  kv_heads: 8
  vocab: 128256

batch: {sequence: 8192, micro: 1, total: 128}
parallel: {context: 2, sequence: true}
data_parallel: {zero: 1, overlap_grad_reduce: true, overlap_param_gather: true}
precision: {gradients: bf16}
fusion: {cross_entropy: native}
dormant: [parallel.sequence=true]  # for a larger tensor size
