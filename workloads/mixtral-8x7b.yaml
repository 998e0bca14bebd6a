version: 1
description: Mixtral 8x7B on 64 GPUs, with each node holding one copy of a stage's experts
cluster: {topology: dgx-h100, gpus: 64}

model:
  layers: 32
  hidden: 4096
  ffn_hidden: 14336
  heads: 32
  kv_heads: 8
  vocab: 32000
  moe: {experts: 8, top_k: 2, aux_loss: true}

batch: {sequence: 4096, micro: 1, total: 256}
parallel: {pipeline: 4, expert: 8, sequence: true}
pipeline: {chunks: 8}
data_parallel: {zero: 1, overlap_grad_reduce: true, overlap_param_gather: true}
fusion: {cross_entropy: native, permute: true}
dormant: [parallel.sequence=true]  # for a larger tensor size
