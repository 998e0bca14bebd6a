#!/usr/bin/env bash
# A fine-grained MoE on Megatron-LM 0.21, whose dispatcher and grouped GEMM need no flag.
declare -i nodes=4 per_node=8
declare -A degree=([tensor]=1 [pipeline]=2 [expert]=8)

launcher=(--nnodes="$nodes" --nproc-per-node="$per_node" --rdzv-backend=c10d --rdzv-endpoint="${HEAD:-localhost}:29400")
model=(
    --num-layers 24 --hidden-size 2048 --num-attention-heads 32 --kv-channels 128
    --group-query-attention --num-query-groups 4 --qk-layernorm
    --swiglu --normalization RMSNorm --position-embedding-type rope --disable-bias-linear
    --tokenizer-type NullTokenizer --vocab-size 151936  # padded already
    --seq-length 4096 --max-position-embeddings 4096
)
moe=(--num-experts 64 --moe-router-topk 8 --moe-ffn-hidden-size 768 --moe-permute-fusion)
speed=(--cuda-graph-impl transformer_engine --cuda-graph-scope attn moe_router moe_preprocess --no-pin-memory)
layout=()
for axis in "${!degree[@]}"; do
    layout+=("--${axis}-model-parallel-size" "${degree[$axis]}")
done

torchrun "${launcher[@]}" pretrain_gpt.py "${model[@]}" "${moe[@]}" "${speed[@]}" "${layout[@]}" \
    --bf16 --use-distributed-optimizer --micro-batch-size 2 --global-batch-size 256 \
    ${WANDB_API_KEY:+--wandb-project moe} 2>&1 | tee "train_$(hostname).log"
