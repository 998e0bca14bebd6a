#!/bin/bash
# Submits the job that it writes.
NODES=${NODES:-8}
CONTEXT=4

read -r -d '' MODEL << EOM
--num-layers 32 --hidden-size 4096 --num-attention-heads 32 --vocab-size 32000
--seq-length $((8192 * CONTEXT)) --max-position-embeddings 131072 --position-embedding-type rope
EOM
TRAINING=$(cat <<- 'EOM'
	--bf16 --micro-batch-size 1 --global-batch-size 32 --use-distributed-optimizer
	--recompute-granularity selective --recompute-modules core_attn mlp
	EOM
)

sbatch --nodes="$NODES" << EOM
#!/bin/bash
#SBATCH --job-name="long context"
#SBATCH --gpus-per-node=8
export MASTER_ADDR=\$(scontrol show hostnames | head -n 1)
srun torchrun --nnodes \$SLURM_NNODES --nproc_per_node \$SLURM_GPUS_PER_NODE --master_addr \$MASTER_ADDR \\
    pretrain_gpt.py $(echo $MODEL $TRAINING) --context-parallel-size $CONTEXT
EOM
