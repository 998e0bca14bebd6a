#!/bin/bash
set -Eeuo pipefail
IFS=$'\n\t'

log() { printf '[%s] %s\n' "$(date +%T)" "$*" >&2; }
die() { log "$@"; exit 1; }

add() {
    local -n list=$1
    shift
    list+=("$@")
}

shape() {
    local layers hidden heads
    IFS=x read -r layers hidden heads <<< "$1"
    add args --num-layers "$layers" --hidden-size "$hidden" --num-attention-heads "$heads"
}

main() {
    local -a args=()
    local gpus=${GPUS:-8}
    command -v torchrun > /dev/null || die "torchrun is missing"
    shape "${SHAPE:-24x2048x16}"
    add args --seq-length 2048 --max-position-embeddings 2048 --tokenizer-type GPT2BPETokenizer
    add args --micro-batch-size 4 --global-batch-size $((gpus * 8)) --fp16
    (( gpus > 4 )) && add args --use-distributed-optimizer
    trap 'log stopped' EXIT
    torchrun --standalone --nproc-per-node "$gpus" pretrain_gpt.py "${args[@]}" "$@"
}

main "$@"
