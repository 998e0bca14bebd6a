#!/bin/bash
#SBATCH --job-name=dense-13b
#SBATCH --nodes=16
#SBATCH --ntasks-per-node=8
#SBATCH --time=04:00:00 --exclusive
set -euo pipefail

IMAGE=/lustre/images/pytorch.sqsh
STAMP=$(date +%y%m%d_%H%M%S)
OUT=/lustre/$USER/runs/$SLURM_JOB_NAME
mkdir -p "$OUT/logs"
export CUDA_DEVICE_MAX_CONNECTIONS=1

options=" \
  --num-layers 40 --hidden-size 5120 --ffn-hidden-size 13824 --num-attention-heads 40 \
  --seq-length 4096 --max-position-embeddings 4096 --swiglu --normalization RMSNorm \
  --position-embedding-type rope --disable-bias-linear --untie-embeddings-and-output-weights \
  --tokenizer-type NullTokenizer --vocab-size 31999 --mock-data \
  --tensor-model-parallel-size 2 --sequence-parallel --use-distributed-optimizer --bf16 \
  --micro-batch-size 1 --global-batch-size $(expr $SLURM_NTASKS \* 2) \
  --save $OUT/checkpoints --exit-duration-in-mins 230"

srun -l --container-image "$IMAGE" --container-mounts "/lustre:/lustre" \
  --output="$OUT/logs/%x_%j_$STAMP.log" \
  sh -c "cd /opt/megatron-lm && exec python -u pretrain_gpt.py $options"
