#!/usr/bin/env bash
set -euo pipefail

SIZE=${1:-8b}
DTYPE=${DTYPE:-bf16}
: "${TP:=2}"
ROOT="$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)"
RUN="llama3-${SIZE%b}B-$(date +%F)"

die() { echo "error: $*" >&2; exit 1; }
shape() {
    local layers=$1 hidden=$2
    MODEL_ARGS+=(--num-layers "$layers" --hidden-size "$hidden" --num-attention-heads $((hidden / 128)))
    MODEL_ARGS+=(--ffn-hidden-size $((hidden * 7 / 2)))
}

[ -f "$ROOT/pretrain_gpt.py" ] || die "run from Megatron-LM's root"
if [ -z "$TOKENIZER" ]; then
    die "set TOKENIZER"
fi

MODEL_ARGS=(--swiglu --normalization RMSNorm --position-embedding-type rope --disable-bias-linear)
case "$SIZE" in
    8b|8B) shape 32 4096; PP=1 ;;
    70b) shape 80 8192; PP=4 ;;
    *) die "unknown size $SIZE" ;;
esac

TRAINING_ARGS=(--bf16 --micro-batch-size 1 --global-batch-size 128 --use-distributed-optimizer)
if [[ "$DTYPE" == "fp8" ]]; then
    TRAINING_ARGS+=("--fp8-format hybrid" "--fp8-amax-history-len 1024")
fi
if [ "$TP" -gt 1 ]; then TRAINING_ARGS+=(--sequence-parallel); fi
if [ -d "checkpoints/$RUN" ]; then
    TRAINING_ARGS+=(--load "checkpoints/$RUN")
fi

torchrun --nproc-per-node=8 --nnodes="${NNODES:-1}" "$ROOT/pretrain_gpt.py" \
    "${MODEL_ARGS[@]}" ${TRAINING_ARGS[@]} \
    --group-query-attention --num-query-groups 8 --seq-length 8192 \
    `# the layout` \
    --tensor-model-parallel-size $TP --pipeline-model-parallel-size $PP \
    --vocab-size 128256 --tokenizer-model "$TOKENIZER" \
    ${WANDB_API_KEY:+--wandb-project llama --wandb-exp-name "$RUN"} \
    2>&1 | tee "logs/$RUN.log"
