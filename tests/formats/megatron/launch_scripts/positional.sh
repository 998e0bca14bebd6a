#!/bin/bash
# usage: positional.sh SIZE TP
SIZE=$1
TP=$2
HOSTS=($(scontrol show hostnames "$SLURM_JOB_NODELIST"))

case $SIZE in
    7B | 7b) LAYERS=32; HIDDEN=4096; HEADS=32 ;;
    13B | 13b) LAYERS=40; HIDDEN=5120; HEADS=40 ;;
    *) echo "unknown size $SIZE"; exit 1 ;;
esac

DISTRIBUTED_ARGS="--nproc_per_node 8 --nnodes ${#HOSTS[@]} --master_addr ${HOSTS[0]}"
torchrun $DISTRIBUTED_ARGS pretrain_gpt.py --num-layers $LAYERS --hidden-size $HIDDEN \
    --num-attention-heads $HEADS --seq-length 4096 --max-position-embeddings 4096 \
    --tensor-model-parallel-size $TP --sequence-paralel --micro-batch-size 1 --global-batch-size 64 --bf16 \
    --tokenizer-type HuggingFaceTokenizer --tokenizer-model "$HOME/tokenizer" --patch-tokenizer-type Llama
