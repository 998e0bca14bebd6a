#!/bin/bash
#SBATCH --job-name=mixtral
#SBATCH -N 8                 # nodes
##SBATCH -N 64
#SBATCH --ntasks-per-node=1
#SBATCH --gres=gpu:h100:8

module load cuda
source ~/miniconda3/bin/activate megatron

MASTER_ADDR=$(scontrol show hostnames $SLURM_JOB_NODELIST | head -n 1)
EP=8; PP=4
DP=$(( SLURM_NNODES * SLURM_GPUS_ON_NODE / PP ))

GPT_ARGS=" \
    --num-layers 32 --hidden-size 4096 --ffn-hidden-size 14336 \
    --num-attention-heads 32 --group-query-attention --num-query-groups 8 \
    --swiglu --disable-bias-linear --position-embedding-type rope \
    --seq-length 4096 --vocab-size 32000 \
"
MOE_ARGS="--num-experts 8 \
    --expert-model-parallel-size $EP \
    --moe-token-dispatcher-type alltoall"
MOE_ARGS="$MOE_ARGS --moe-grouped-gemm"
if [ "${RECOMPUTE:-0}" = 1 -a $PP -gt 1 ]; then
    RECOMPUTE_ARGS="--recompute-activations"
fi

export LAUNCHER="python -u -m torch.distributed.run \
    --nproc_per_node $SLURM_GPUS_ON_NODE --nnodes $SLURM_NNODES \
    --rdzv_endpoint $MASTER_ADDR:6000 --tee 3"
export CMD="`pwd`/pretrain_gpt.py $GPT_ARGS $MOE_ARGS $RECOMPUTE_ARGS \
    --pipeline-model-parallel-size $PP --bf16 --use-distributed-optimizer \
    --micro-batch-size 1 --global-batch-size $((DP * 16)) --save $SCRATCH/$SLURM_JOB_ID"

echo $CMD
srun --wait=60 --jobid $SLURM_JOB_ID bash -c "$LAUNCHER --node_rank \$SLURM_PROCID $CMD" 2>&1 | tee -a main.log
