version: 1
description: GPT-3 175B on 128 GPUs, after NVIDIA's DGX Cloud benchmark recipe
cluster: {topology: dgx-h100, gpus: 128}

model:
  layers: 96
  hidden: 12288
  heads: 96
  vocab: 50257
  max_positions: 2048
  activation: gelu
  norm: layernorm
  positions: learned
  bias: true
  tied_embeddings: true
  attention_dropout: 0.1
  hidden_dropout: 0.1

batch: {sequence: 2048, micro: 1, total: 256}
parallel: {tensor: 4, pipeline: 8, sequence: true}
pipeline: {chunks: 6}
data_parallel: {zero: 1, overlap_grad_reduce: true, overlap_param_gather: true}
precision: {gradients: bf16}
overlap: {tensor: true}
dormant: [model.attention_dropout=0.1]  # only unfused attention is charged for it
