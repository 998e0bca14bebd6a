ENV_VARS:
  NCCL_NVLS_ENABLE: 0
  NCCL_DEBUG: WARN
MODEL_ARGS:
  --num-layers: 4
  --hidden-size: 256
  --num-attention-heads: 4
  --vocab-size: 1024
  --seq-length: ${SEQ:-128}
  --max-position-embeddings: 512
  --micro-batch-size: 1
  --tensor-model-parallel-size: ${TP}
  --sequence-parallel: ${SP}
  --swiglu: false
  --bf16: true
  --recompute-granularity: selective
  --recompute-modules: [core_attn, mlp]
  --save: ${OUT}/checkpoints  # never needed
