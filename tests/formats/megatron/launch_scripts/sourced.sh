#!/bin/bash
HERE="$(cd "$(dirname "${BASH_SOURCE[0]}")" > /dev/null && pwd)"
source /opt/miniforge/etc/profile.d/conda.sh
conda activate megatron

TP=1 PP=1
source "$HERE/conf/${RECIPE:-8b}.conf"

python -m torch.distributed.run --nnodes "$NODES" --nproc_per_node 8 "$HERE/pretrain_gpt.py" \
    $(echo $SHAPE) --tensor-model-parallel-size "$TP" --pipeline-model-parallel-size "$PP" \
    --bf16 --use-distributed-optimizer --micro-batch-size 1 --global-batch-size "${GBS:-64}"
