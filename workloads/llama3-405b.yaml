version: 1
description: Llama 3 405B on 8,192 GPUs, after Meta's layout (arXiv:2407.21783, table 4)
cluster: {topology: dgx-h100, gpus: 8192}

model:
  layers: 126
  hidden: 16384
  ffn_hidden: 53248
  heads: 128
  kv_heads: 8
  vocab: 128256

batch: {sequence: 8192, micro: 1, total: 2048}
# Meta needed no context parallelism at this length; Megatron's activations do.
parallel: {tensor: 8, pipeline: 16, context: 2, sequence: true}
pipeline: {chunks: 8, embedding_as_layer: true, loss_as_layer: true}
data_parallel: {zero: 1, overlap_grad_reduce: true, overlap_param_gather: true}
fusion: {cross_entropy: native}
