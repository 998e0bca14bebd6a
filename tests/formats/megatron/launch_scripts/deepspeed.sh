#!/bin/bash
# Megatron-DeepSpeed, with flags of that fork.
ZERO=1; MICRO=2; GLOBAL=128
DS_CONFIG=$(mktemp)

cat <<EOT > $DS_CONFIG
{
  "train_batch_size": $GLOBAL,
  "train_micro_batch_size_per_gpu": $MICRO,
  "zero_optimization": {"stage": $ZERO},
  "bf16": {"enabled": true}
}
EOT

ds_args=""
ds_args=" --deepspeed ${ds_args}"
ds_args=" --deepspeed_config=$DS_CONFIG --zero-stage=$ZERO ${ds_args}"

run_cmd="deepspeed --num_nodes 2 --num_gpus 8 --hostfile hosts pretrain_gpt.py \
    --num-layers 22 --hidden-size 2048 --ffn-hidden-size 5632 --num-attention-heads 32 --num-key-value-heads 4 \
    --seq-length 2048 --max-position-embeddings 2048 --micro-batch-size $MICRO --global-batch-size $GLOBAL \
    --use-rotary-position-embeddings --swiglu --normalization rmsnorm --disable-bias-linear --bf16 \
    --vocab-size 32000 --use-flash-attn-v2 --no-query-key-layer-scaling --optimizer adamw $ds_args"
echo ${run_cmd}
eval ${run_cmd}
