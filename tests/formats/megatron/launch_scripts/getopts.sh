#!/bin/sh
usage() { echo "usage: $0 [-t tensor] [-p pipeline] [-n nodes] [-8]" >&2; exit 2; }

tensor=2 pipeline=2 nodes=2
precision="--bf16"
while getopts "t:p:n:8h" option; do
    case "$option" in
        t) tensor=$OPTARG ;;
        p) pipeline=$OPTARG ;;
        n) nodes=$OPTARG ;;
        8) precision="$precision --fp8-format hybrid" ;;
        *) usage ;;
    esac
done
shift $((OPTIND - 1))

replicas=`expr $nodes \* 8 / $tensor / $pipeline`
exec torchrun --nnodes $nodes --nproc_per_node 8 pretrain_gpt.py $precision \
    --num-layers 24 --hidden-size 4096 --num-attention-heads 32 --vocab-size 50257 --seq-length 2048 \
    --max-position-embeddings 2048 --micro-batch-size 2 --global-batch-size $((replicas * 32)) \
    --tensor-model-parallel-size $tensor --pipeline-model-parallel-size $pipeline "$@"
