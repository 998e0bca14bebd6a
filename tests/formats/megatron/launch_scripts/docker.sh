#!/bin/bash
export BATCH=48
TENSOR=4

docker run --rm --gpus all --ipc=host --ulimit memlock=-1 \
    -v "$PWD":/workspace -w /workspace -e BATCH -e TP="$TENSOR" --env NCCL_DEBUG=WARN \
    pytorch:latest bash -lc '
        pip install -q -e . &&
        torchrun --nproc_per_node=8 pretrain_gpt.py \
            --num-layers 28 --hidden-size 3072 --num-attention-heads 24 --padded-vocab-size 128512 \
            --seq-length 4096 --max-position-embeddings 4096 --bf16 --micro-batch-size 1 \
            --global-batch-size ${BATCH:-8} --tensor-model-parallel-size ${TP:-1} \
            --use-megatron-fsdp --ckpt-format fsdp_dtensor --eval-micro-batch-size 1 --no-pad-vocab-size
    '
