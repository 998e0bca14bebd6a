version: 1
description: Llama 3 70B on 64 GPUs, after NVIDIA's DGX Cloud benchmark recipe
cluster: {topology: dgx-h100, gpus: 64}

model:
  layers: 80
  hidden: 8192
  ffn_hidden: 28672
  heads: 64
  kv_heads: 8
  vocab: 128256

batch: {sequence: 8192, micro: 1, total: 128}
parallel: {tensor: 4, pipeline: 4, context: 2, sequence: true}
pipeline: {chunks: 5}
data_parallel: {zero: 1, overlap_grad_reduce: true, overlap_param_gather: true}
precision: {gradients: bf16}
fusion: {cross_entropy: native}
overlap: {tensor: true}
