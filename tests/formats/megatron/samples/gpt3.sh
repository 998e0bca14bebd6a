#!/bin/bash
# GPT-3 175B, in the manner of Megatron-LM's examples: arrays, and paths as arguments.

export CUDA_DEVICE_MAX_CONNECTIONS=1

GPUS_PER_NODE=8
MASTER_ADDR=localhost
NUM_NODES=16
WORLD_SIZE=$(($GPUS_PER_NODE*$NUM_NODES))

CHECKPOINT_PATH=$1 #<Specify path>
DATA_PATH=$2 #<Specify path and file prefix>_text_document

DISTRIBUTED_ARGS=(
    --nproc_per_node $GPUS_PER_NODE
    --nnodes $NUM_NODES
    --master_addr $MASTER_ADDR
)

GPT_MODEL_ARGS=(
    --num-layers 96
    --hidden-size 12288
    --num-attention-heads 96
    --seq-length 2048
    --max-position-embeddings 2048
    # --attention-backend unfused
)

TRAINING_ARGS=(
    --micro-batch-size 1
    --global-batch-size $((WORLD_SIZE * 12))
    --rampup-batch-size 16 16 5859375
    --fp16
    --lr 6.0e-5
    --checkpoint-activations
)

torchrun ${DISTRIBUTED_ARGS[@]} pretrain_gpt.py \
    ${GPT_MODEL_ARGS[@]} \
    ${TRAINING_ARGS[@]} \
    --model-parallel-size 8 --pipeline-model-parallel-size 16 \
    --tokenizer-type GPT2BPETokenizer --data-path $DATA_PATH --split 949,50,1 \
    --save $CHECKPOINT_PATH --load $CHECKPOINT_PATH
