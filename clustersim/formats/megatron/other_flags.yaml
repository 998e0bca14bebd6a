# Every flag of Megatron-LM 0.14 to 0.21 that sets nothing in a workload, by reason. flags.py has the rest.
#
#   --flag           a switch
#   --flag=          takes one value
#   --flag=VALUE     takes one value, and at VALUE leaves the job as it is simulated
#   --flag=...       takes any number of values. VALUE may stand before the dots
#   since-0.19       the flags after it, in this group, came with that release. Marked from 0.18 on

refused:
  a model or its precision defined in another file: >
    --heterogeneous-layers-config-encoded-json= --heterogeneous-layers-config-path= --kitchen-config-file=
    --kitchen-recipe-number= --spec=... --te-precision-config-file= --yaml-cfg=
  models that are not a decoder alone: >
    --bert-no-binary-head --decoder-num-layers= --retro-add-retriever --retro-project-dir=
    --vision-pretraining
  compressed attention: >
    since-0.20 --csa-compress-ratios=
  layers with other weights or connections: >
    since-0.20 --enable-mhc-connections --moe-shortcut-connection --wide-residual=
  parts of the model in another number format: >
    --disable-fp8-wgrad --fp32-residual-connection --no-fp8-wgrad since-0.18 --fp8-output-proj since-0.20
    --keep-mtp-in-bf16 --moe-combine-bwd-dtype=bf16 --moe-dispatch-fwd-dtype=bf16 --output-logit-dtype=bf16
    since-0.21 --cross-entropy-mxfp8-grad
  frozen weights: >
    since-0.19 --freeze-all-layers since-0.20 --freeze-base-model-for-mtp

not modelled:
  settings kept in another file or in code: >
    --nccl-communicator-config-path= --use-checkpoint-args --use-mp-args-from-checkpoint-args
  an option of another kind of model: >
    --decoder-seq-length= --disable-mamba-mem-eff-path --relative-attention-max-distance=128
    --relative-attention-num-buckets=32 --retro-attention-gate=1 --retro-cyclic-train-iters=
    --retro-encoder-attention-dropout=0.1 --retro-encoder-hidden-dropout=0.1 --retro-encoder-layers=2
    --retro-no-verify-neighbor-count --retro-num-neighbors=2 --retro-num-retrieved-chunks=2
    --swin-backbone-type=tiny --vision-backbone-type=vit --vision-pretraining-type=classify since-0.19
    --mamba-training-ssm-states-dtype=
  a variant of attention: >
    --qk-clip since-0.19 --disable-dsa-indexer-rotate-activation --disable-dsa-indexer-scoring-relu
    --dsa-indexer-k-norm-epsilon= --dsa-indexer-k-norm-fp32 --dsa-indexer-rope-interleaved
    --dsa-indexer-skip-topk-offset=0 --no-dsa-indexer-rotate-activation --no-dsa-indexer-scoring-relu
    since-0.20 --attention-cp-layout=zigzag --csa-dense-mode --csa-window-size=128
    --disable-dsa-indexer-weights-proj-use-quantization --dsa-indexer-weights-proj-output-dtype=bf16
    --gdp-cutedsl-kernel --gdp-num-chunk-states-to-recompute=2 --gdp-num-householder=3
    --linear-cp-layout=zigzag --linear-cp-mode=headwise --no-dsa-indexer-weights-proj-use-quantization
    --output-projection-groups=8 --output-projection-lora-rank=1024 since-0.21
    --disable-dsa-indexer-kpool-always-select-tail --disable-dsa-indexer-qk-proj-use-quantization
    --dsa-fwd-use-dense-attn --dsa-indexer-kpool-use-quantization --dsa-indexer-kpool=1
    --dsa-indexer-mode=standard --gdn-conv-pad-alignment= --no-dsa-indexer-kpool-always-select-tail
    --no-dsa-indexer-qk-proj-use-quantization
  a variant of the layer: >
    --apply-residual-connection-post-layernorm --mtp-standalone --vocab-extra-ids=0 since-0.18
    --mlp-chunks-for-training=1 since-0.19 --mtp-detach-heads since-0.20 --mhc-init-gating-factor=0.01
    --mhc-num-residual-streams=4 --mhc-recompute-layer-num= --mhc-sinkhorn-iterations=20
    --moe-shortcut-parallel --moe-shortcut-post-norm --moe-use-norm-before-up-proj --mtp-hsm
    --residual-stream-recompute-num-layers= --wide-residual-learned-retention
    --wide-residual-retention-init=0.999 --wide-residual-retention-max-forget=0.1
    --wide-residual-streamwise-sigmoid-init-scale=0.01 since-0.21 --disable-mhc-learned-output-contract
    --mhc-keep-mappings-in-fp32 --mhc-norm-eps-inside-sqrt --moe-shortcut-disable-mtp --mtp-kl-loss-weight=0
    --no-mhc-learned-output-contract
  a choice of kernel: >
    --batch-invariant-mode --deterministic-mode --disable-jit-fuser --fused-residual-rmsnorm
    --kitchen-attention-backend=sdpa --mla-down-proj-fusion --moe-use-legacy-grouped-gemm --onnx-safe=
    --openai-gelu --use-fused-weighted-squared-relu --use-kitchen-attention --use-legacy-models
    --use-te-activation-func since-0.18 --moe-mlp-glu-interleave-size= --moe-single-grouped-bias
    --moe-single-grouped-weight --use-grouped-gemm-for-dense-mlp --use-transformer-engine-op-fuser since-0.19
    --flash-attention-version= --moe-shared-expert-glu-interleave-size= --use-grouped-gemm-for-shared-expert
    since-0.20 --batch-invariant-backend=te_native --batch-invariant-collective=ordered
    --disable-moe-router-aux-loss-fusion --gdn-gated-output-norm-fusion --gdn-kernel-backend=fla
    --gdn-pre-gated-delta-rule-fusion --mhc-fused-backend=auto --moe-megakernel-backend-config=
    --moe-megakernel-backend= --moe-use-grouped-tensor --no-moe-router-aux-loss-fusion --use-fused-mhc
    since-0.21 --batch-invariant-peer-tp-size= --mamba-kernel-backend=triton --moe-ep-invariant-combine
    --rmsnorm-impl=te
  a variant of CUDA graphs: >
    --optimizer-cuda-graph since-0.20 --cuda-graph-thd-max-packed-sequences= since-0.21
    --cuda-graph-pair-hybrid-layers --mhc-recompute-attn-cuda-graph-split
  a choice of precision: >
    --ddp-param-name-patterns-for-fp32-local-accumulation=... --ddp-reduce-scatter-with-fp32-accumulation
    --fp16-lm-cross-entropy --fp4-quantizer-factory= --fp8-quantizer-factory=
    --keep-fp8-transpose-cache
  tuning of overlap: >
    --disable-tp-comm-bulk-dgrad --disable-tp-comm-bulk-wgrad --disable-tp-comm-overlap-ag
    --disable-tp-comm-overlap-rs --disable-tp-comm-split-ag --disable-tp-comm-split-rs
    --ep-overlap-early-attn-memory-release --high-priority-stream-groups=... --no-tp-comm-bulk-dgrad
    --no-tp-comm-bulk-wgrad --no-tp-comm-overlap-ag --no-tp-comm-overlap-rs --no-tp-comm-split-ag
    --no-tp-comm-split-rs --overlap-param-gather-with-optimizer-step --tp-comm-overlap-cfg=
    --tp-comm-overlap-rs-dgrad since-0.18 --high-priority-a2a-comm-stream
    --overlap-dispatch-backward-with-experts-wgrad
  a choice of transport: >
    --create-all-gather-group --disable-symmetric-registration --distributed-backend=nccl --fake-process-group
    --pipeline-model-parallel-comm-backend= --sharp-enabled-group=
    --symmetric-ar-type= --use-nccl-ub --use-ring-exchange-p2p --use-sharp since-0.18
    --moe-hybridep-num-blocks-permute= --moe-hybridep-num-blocks-unpermute=
    --moe-hybridep-num-sms-preprocessing=108 --moe-permute-fusion-into-hybridep since-0.19
    --moe-hybridep-pad-uneven-dispatch-inputs --moe-ncclep-static-shape --moe-ncclep-zero-copy since-0.20
    --moe-hybridep-routing-map-mode=indices since-0.21 --create-separate-param-all-gather-groups
  a variant of sharding: >
    --enable-full-sharding-in-hsdp --fsdp-manual-registration
    --hierarchical-context-parallel-sizes=... --hybrid-context-parallel --max-seqlen-per-dp-cp-rank=
    --megatron-fsdp-grad-comm-dtype=auto --megatron-fsdp-main-grads-dtype=auto
    --megatron-fsdp-main-params-dtype=fp32 --no-gradient-reduce-div-fusion
    --outer-dp-sharding-strategy=no_shard
    --torch-fsdp2-no-reshard-after-forward since-0.18 --megatron-fsdp-enable-fine-grained-param-gather
    since-0.19 --expert-tensor-parallel-num-weight-shards=
    --fsdp-db-use-persist-buf-on-alloc-fail --megatron-fsdp-max-pool-double-buffer
    --tensor-parallel-num-weight-shards= since-0.20 --expert-data-parallel-sharding-strategy=
    --expert-outer-dp-sharding-strategy= --gtp-expert-remat-nccl-ub=... --gtp-remat-nccl-ub=...
    --gtp-remat-opt-in-modules=... --gtp-remat-reduce-scatter-with-fp32-accumulation
    --hfsdp-param-gather-overlap --megatron-fsdp-version=1 --tensor-parallel-num-sequence-shards= since-0.21
    --dynamic-context-parallel --expert-num-distributed-optimizer-instances=
    --no-megatron-fsdp-padded-shards --overlap-outer-communication
  tuning of offload or the allocator: >
    --empty-unused-memory-level=0 --min-offloaded-tensor-size=1048576
    --no-pin-cpu-grads --no-pin-cpu-params --overlap-cpu-optimizer-d2h-h2d
    --use-torch-optimizer-for-cpu-offload since-0.18 --fine-grained-offloading-max-inflight-offloads=
    --moe-paged-stash --moe-paged-stash-buffer-size-factor-cpu=0 --moe-paged-stash-buffer-size-factor-cuda=1.1
    --moe-paged-stash-page-size=64 since-0.19 --activation-offload-fraction=1 --delay-offload-until-cuda-graph
    --delta-offload-bytes-across-pp-ranks=0 since-0.21 --fine-grained-offloading-buffer-size-gib=0
    --mtp-loss-early-backward
  a change to routing: >
    --moe-enable-routing-replay --moe-router-force-biased= --moe-router-topk-limited-devices= since-0.18
    --moe-expert-rank-capacity-factor= since-0.20 --moe-num-hash-layers=0 since-0.21
    --moe-virtual-expert-load-balance
  a variant of Muon: >
    --muon-no-split-qkv --muon-scalar-optimizer=adam since-0.20 --moe-router-skip-muon --muon-ns-batch-size=1
    --muon-use-syrk since-0.21 --muon-split-mla-qkv --muon-split-qkv-per-head
  a batch or sequence of varying size: >
    --decrease-batch-size-if-needed --sft since-0.18 --step-batch-size-schedule= since-0.19
    since-0.20 --pad-packed-seq-alignment= --sequence-packing-scheduler=
    --use-varlen-dataset
  not a pretraining step: >
    --perform-rl-step --skip-train --test-mode since-0.19 --logits-load-dir= --logits-save-dir=

does not matter:
  ignored by Megatron, or now its default: >
    --DDP-impl= --data-impl= --delay-param-gather --enable-experimental --fp8-interval= --moe-extended-tp
    --no-async-tensor-model-parallel-allreduce --no-scatter-gather-tensors-in-pipeline
    --overlap-p2p-communication --use-flash-attn --use-mcore-models
  inference, and options of tasks that another flag turns on: >
    --bert-embedder-type= --bert-load= --biencoder-projection-dim= --biencoder-shared-query-context-model
    --block-data-path= --cache-mla-latents --classes-fraction= --cuda-graph-warmup-steps=
    --data-per-class-fraction= --decode-only-cuda-graphs --dino-bottleneck-size= --dino-freeze-last-layer=
    --dino-head-hidden-size= --dino-local-crops-number= --dino-local-img-size= --dino-norm-last-layer
    --dino-teacher-temp= --dino-warmup-teacher-temp-epochs= --dino-warmup-teacher-temp=
    --disable-chunked-prefill --embedding-path= --enable-chunked-prefill --evidence-data-path= --flash-decode
    --grpo-clamp-eps-lower= --grpo-clamp-eps-upper= --grpo-entropy-term-weight=
    --grpo-filter-groups-with-same-reward --grpo-group-size= --grpo-iterations= --grpo-kl-beta=
    --grpo-prompts-per-step= --head-lr-mult= --ict-head-size= --ict-load= --img-h= --img-w=
    --indexer-batch-size= --indexer-log-interval= --inference-batch-times-seqlen-threshold=
    --inference-coordinator-port= --inference-disable-triton-nvls-kernels --inference-dynamic-batching
    --inference-dynamic-batching-block-size= --inference-dynamic-batching-buffer-guaranteed-fraction=
    --inference-dynamic-batching-buffer-overflow-factor= --inference-dynamic-batching-buffer-size-gb=
    --inference-dynamic-batching-chunk-size= --inference-dynamic-batching-cuda-graph-max-tokens=
    --inference-dynamic-batching-cuda-graph-mixed-prefill-count=
    --inference-dynamic-batching-mamba-memory-ratio= --inference-dynamic-batching-max-requests-override=
    --inference-dynamic-batching-max-requests= --inference-dynamic-batching-max-tokens-override=
    --inference-dynamic-batching-max-tokens= --inference-dynamic-batching-num-cuda-graphs=
    --inference-dynamic-batching-paused-buffer-size-gb= --inference-dynamic-batching-prefix-caching
    --inference-dynamic-batching-prefix-caching-coordinator-policy=
    --inference-dynamic-batching-prefix-caching-eviction-policy=
    --inference-dynamic-batching-prefix-caching-mamba-gb=
    --inference-dynamic-batching-prefix-caching-routing-alpha=
    --inference-dynamic-batching-track-generated-token-events
    --inference-dynamic-batching-track-paused-request-events
    --inference-dynamic-batching-unified-memory-level= --inference-fuse-tp-communication
    --inference-grouped-gemm-backend= --inference-logging-step-interval= --inference-max-batch-size=
    --inference-max-requests= --inference-max-seq-length= --inference-moe-disable-fused-quant-kernels
    --inference-rng-tracker --inference-text-gen-server-logging --inference-use-synchronous-zmq-collectives
    --inference-wandb-logging --iter-per-epoch= --langrl-env-config= --langrl-external-server
    --langrl-inference-server-conversation-template= --langrl-inference-server-type= --lion-beta1=
    --lion-beta2= --mamba-inference-conv-states-dtype= --mamba-inference-ssm-states-dtype= --mask-factor=
    --mask-type= --max-tokens-to-oom= --mlp-chunks-for-prefill= --moe-pad-experts-for-cuda-graph-inference
    --mrope-section=... --muon-coefficient-type= --muon-extra-scale-factor= --muon-fp32-matmul-prec=
    --muon-momentum= --muon-scale-mode=
    --muon-use-nesterov --nccl-all-reduce-for-prefill
    --no-inference-dynamic-batching-prefix-caching --no-inference-text-gen-server-logging
    --no-inference-use-synchronous-zmq-collectives --no-inference-wandb-logging
    --no-rl-inference-logprobs-is-correction --no-rl-offload-inference-model-weights-when-idle
    --no-rl-partial-rollouts --no-rl-persist-cuda-graphs --no-rl-skip-bos-token --no-rl-training-cuda-graphs
    --no-rl-use-sequence-packing --no-rl-verify-model-weights-swap --num-channels= --num-classes=
    --num-speculative-tokens= --output-bert-embeddings --patch-dim= --qk-clip-alpha= --qk-clip-threshold=
    --query-in-block-prob= --refit-method= --retriever-report-topk-accuracies=... --retriever-score-scaling
    --retriever-seq-length= --rl-default-temperature= --rl-default-top-k= --rl-default-top-p=
    --rl-generation-batch-size= --rl-importance-sampling-truncation-coef=
    --rl-inference-expert-model-parallel-size= --rl-inference-expert-tensor-model-parallel-size=
    --rl-inference-logprobs-is-correction --rl-inference-model-unified-memory-level=
    --rl-inference-parsers=... --rl-inference-pipeline-model-parallel-size=
    --rl-inference-tensor-model-parallel-size= --rl-kv-cache-management-mode=
    --rl-num-parallel-generation-batches= --rl-num-parallel-generations=
    --rl-offload-inference-model-weights-when-idle --rl-offload-kv-cache-during-training
    --rl-offload-optimizer-during-inference --rl-parallel-generation-tasks= --rl-partial-rollouts
    --rl-persist-cuda-graphs --rl-prompts-per-eval= --rl-remove-kv-cache-during-training
    --rl-reset-cuda-graphs --rl-sequence-packing-algo= --rl-sequence-packing-max-sequences-per-bin=
    --rl-skip-bos-token --rl-training-cuda-graphs --rl-use-sequence-packing --rl-verify-model-weights-swap
    --titles-data-path= --use-legacy-static-engine --use-one-sent-docs since-0.18
    --inference-cuda-graph-all-prefills --inference-cuda-graph-scope= --inference-disable-ep-consensus
    --inference-dynamic-batching-sampling-backend= --inference-moe-token-dispatcher-type= --muon-nesterov
    --no-inference-disable-ep-consensus since-0.19 --inference-cuda-graph-max-tokens=
    --inference-dynamic-batching-async-sched-mode=
    --inference-dynamic-batching-cuda-graph-sizing-distribution= --inference-dynamic-batching-logprobs-mode=
    --inference-shards= --logits-load-decode-threads= --logits-load-ignore-errors --logits-load-kd-loss-alpha=
    --logits-load-msc-prefetch-depth= --logits-load-prefetch-factor= --logits-save-dtype= --logits-save-top-k=
    --logits-save-top-p-min-k= --logits-save-top-p= --rl-consumption-granularity= --rl-generation-lag=
    --rl-profile --rl-profile-dir= --rl-submission-granularity= --use-same-sampling-seed-across-dp-ranks
    since-0.20 --inference-dynamic-batching-allow-stale-multimodal-embeddings
    --inference-dynamic-batching-media-cache-coordinator-policy=
    --inference-dynamic-batching-media-cache-routing-weight=
    --inference-dynamic-batching-prefix-cache-ttl-seconds=
    --inference-dynamic-batching-vision-embedding-cache-max-bytes=
    --inference-flashinfer-mxfp8-token-capacity= --inference-kv-cache-management-mode=
    --inference-static-kv-memory-pointers --muon-no-concurrent-groups
    --no-inference-static-kv-memory-pointers
    --no-rl-offload-inference-model-weights --refit-execution-batch-bytes= --rl-durable-rollout-bank
    --rl-max-inflight-requests= --rl-offload-inference-model-weights --rl-rollout-bank-dir=
    --rl-rollout-bank-max-bytes= --sft-loss-log-mode= --sft-mock-dataset-config-json=
    --varlen-mock-dataset-config-json= --varlen-sbhd-validation since-0.21 --coordinator-host=
    --disagg-kv-transport-backend= --dsa-reset-indexer-on-load --host= --inference-gc-mode=
    --inference-moe-nvfp4-recipe= --inference-moe-router-backend= --inference-shortcut-moe-overlap
    --logits-load-ignore-hash --mamba-replay-buffer-len= --mamba-replay-ssm --max-seq-length-per-sample=
    --min-dynamic-context-parallel-size= --moe-router-qb-num-bins=
    --moe-router-quantile-balancing-estimation-scope= --moe-training-matches-inference
    --mtp-kd-logit-temperature= --mtp-kd-loss-scale=
    --no-inference-shortcut-moe-overlap --rl-rollout-only
  logging and profiling: >
    --app-tag-run-name= --app-tag-run-version= --config-logger-dir= --disable-flight-recorder-dump-on-timeout
    --disable-flight-recorder-extra-dump-on-exec --disable-flight-recorder-include-only-active
    --disable-log-loss-scale-to-tensorboard --disable-straggler-on-startup --dump-param-to-param-group-map=
    --flight-recorder-dump-path= --flight-recorder-include-stack-trace --flight-recorder-trace-buffer-size=
    --log-device-memory-used --log-energy --log-interval= --log-max-attention-logit --log-memory-interval=
    --log-memory-to-tensorboard --log-num-zeros-in-grad --log-params-norm --log-progress --log-straggler
    --log-throughput --log-timers-to-tensorboard --log-validation-ppl-to-tensorboard
    --log-world-size-to-tensorboard --logging-level= --memory-snapshot-path= --moe-per-layer-logging
    --no-barrier-with-level-1-timing --no-flight-recorder-dump-on-timeout
    --no-flight-recorder-extra-dump-on-exec --no-flight-recorder-include-only-active
    --no-log-loss-scale-to-tensorboard --no-one-logger --one-logger-async --one-logger-project=
    --one-logger-run-name= --profile --profile-ranks=... --profile-step-end= --profile-step-start=
    --pytorch-profiler-collect-callstack --pytorch-profiler-collect-chakra --pytorch-profiler-collect-shapes
    --record-memory-history --run-workload-inspector-server --straggler-ctrlr-port= --straggler-minmax-count=
    --tensorboard-dir= --tensorboard-log-interval= --tensorboard-queue-size= --timing-log-level=
    --timing-log-option= --use-pytorch-profiler --wandb-entity= --wandb-exp-name= --wandb-project=
    --wandb-save-dir= since-0.18 --nvtx-ranges --record-shapes since-0.19
    --moe-routing-trace-capture-hidden-states --moe-routing-trace-capture-logits
    --moe-routing-trace-dump-weights --moe-routing-trace-max-training-iters= --moe-routing-trace-path=
    since-0.20 --otel-enabled --otel-service-name= --otel-span-groups= since-0.21 --tensor-metrics=...
    --wandb-run-id=
  saving and loading checkpoints: >
    --async-ckpt-cpu-priority= --async-ckpt-io-priority= --async-save --async-strategy=
    --auto-detect-ckpt-format --ckpt-assume-constant-structure --ckpt-convert-format= --ckpt-convert-save=
    --ckpt-convert-update-legacy-dist-opt-format --ckpt-format= --ckpt-fully-parallel-load
    --ckpt-fully-parallel-load-exchange-algo= --ckpt-fully-parallel-load-process-group=
    --ckpt-fully-parallel-save --ckpt-fully-parallel-save-process-group= --ckpt-step=
    --disable-strict-fsdp-dtensor-load --disable-use-tokenizer-model-from-checkpoint-args --dist-ckpt-format=
    --dist-ckpt-optim-fully-reshardable --dist-ckpt-save-pre-mcore-014 --dist-ckpt-strictness=
    --dist-ckpt-workers= --distrib-optim-fully-reshardable-mem-efficient --exit-on-missing-checkpoint
    --finetune --load-main-params-from-ckpt --load-model-opt-format --load= --moe-upcycling-granularity=
    --moe-use-upcycling --no-ckpt-fully-parallel-save --no-load-optim --no-load-rng --no-save-optim
    --no-save-rng --no-strict-fsdp-dtensor-load --no-use-tokenizer-model-from-checkpoint-args
    --non-persistent-ckpt-type= --non-persistent-global-ckpt-dir= --non-persistent-local-ckpt-algo=
    --non-persistent-local-ckpt-dir= --non-persistent-save-interval= --persistent-save-interval=
    --pretrained-checkpoint= --replication --replication-factor= --replication-jump= --save-dgrads-interval=
    --save-interval= --save-retain-interval= --save-wgrads-interval= --save=
    --use-checkpoint-opt-param-scheduler --use-checkpoint-opt_param-scheduler --use-dist-ckpt
    --use-persistent-ckpt-worker since-0.18 --async-ckpt-use-cpu-shm
    --disable-ckpt-load-validate-sharding-integrity --no-ckpt-load-validate-sharding-integrity
    --save-activations-interval= --save-params-interval= --save-tokens-per-expert-interval= --verify-integrity
    since-0.19 --disable-stream-ckpt-dequant --no-stream-ckpt-dequant --override-ckpt-iteration= since-0.20
    --ckpt-drop-redundant-extra-state --ckpt-fully-parallel-load-per-rank-objects
    --ckpt-pg-tensors-cache-create --ckpt-pg-tensors-cache-path= --disable-save-tokenizer-assets
    --no-save-tokenizer-assets since-0.21 --async-write-results-mp-mode= --stream-ckpt-dequant
  faults, and checks between steps: >
    --adlr-autoresume --adlr-autoresume-interval= --calc-ft-timeouts --check-for-large-grads
    --check-for-spiky-loss --check-weight-hash-across-dp-replicas-interval= --distributed-timeout-minutes=
    --distributed-timeout-seconds-after-init= --enable-ft-package --error-injection-rate=
    --error-injection-type= --ft-num-warmup-iters= --inprocess-active-world-size= --inprocess-barrier-timeout=
    --inprocess-completion-timeout= --inprocess-empty-cuda-cache --inprocess-granularity=
    --inprocess-hard-timeout= --inprocess-heartbeat-interval= --inprocess-heartbeat-timeout=
    --inprocess-last-call-wait= --inprocess-max-iterations= --inprocess-monitor-process-interval=
    --inprocess-monitor-thread-interval= --inprocess-progress-watchdog-interval= --inprocess-restart
    --inprocess-soft-timeout= --inprocess-termination-grace-time= --rerun-mode=
    --result-rejected-tracker-filename= since-0.18 --fault-injector-delay-start-iteration=
    --fault-injector-fault-delay= --fault-injector-fault-probabilities= --fault-injector-fault-types=
    --fault-injector-mtti-seconds= --fault-injector-num-ranks= --fault-injector-offset-seconds=
    --fault-injector-ranks= --fault-injector-seed= --gpu-sniff-test-interval= since-0.21 --spiky-loss-factor=
  the data and the tokenizer: >
    --allow-ambiguous-pad-tokens --data-args-path= --data-cache-path= --data-path=...
    --dataloader-defer-npy-index-mmap --dataloader-fast-cache-load --dataloader-type= --disable-msc
    --eod-mask-loss --exit-signal-handler-for-dataloader --fim-data --fim-eod-token= --fim-fragment-rate=
    --fim-middle-token= --fim-no-prefix= --fim-pad-token= --fim-prefix-token= --fim-rate= --fim-split-sample=
    --fim-spm-rate= --fim-suffix-token= --legacy-tokenizer --mask-prob= --merge-file=
    --mid-level-dataset-surplus= --mock-data --no-data-sharding --no-mmap-bin-files
    --num-dataset-builder-threads= --num-workers= --object-storage-cache-path= --per-dataset-sequences-path=
    --per-split-data-args-path= --reset-attention-mask --reset-position-ids --sample-rate=
    --sft-tokenizer-prompt-format= --short-seq-prob= --split= --test-data-path=...
    --tiktoken-num-special-tokens= --tiktoken-pattern= --tiktoken-special-tokens=...
    --tokenizer-hf-include-special-tokens --tokenizer-hf-no-include-special-tokens --tokenizer-hf-no-use-fast
    --tokenizer-hf-use-fast --tokenizer-metadata= --tokenizer-model= --tokenizer-sentencepiece-legacy
    --tokenizer-special-tokens=... --train-data-path=... --trust-remote-code --valid-data-path=...
    --vocab-file= since-0.18 --chat-template= --disable-tokenizer-sentencepiece-ignore-extra-whitespaces
    --enable-msc --no-tokenizer-sentencepiece-ignore-extra-whitespaces --null-tokenizer-eod-id=
    --null-tokenizer-pad-id= since-0.20 --use-gigatoken since-0.21 --disable-data-sharding
    --disable-persistent-workers --disable-pin-memory --no-persistent-workers --no-pin-memory
  the length of the run, evaluation, and steps before the steady state: >
    --disable-manual-gc-eval --eval-interval= --eval-iters= --exit-duration-in-mins= --exit-interval=
    --exit-signal-handler --exit-signal-handler-for-training --exit-signal= --full-validation
    --iterations-to-skip=... --manual-gc --manual-gc-interval= --multiple-validation-sets --no-manual-gc-eval
    --phase-transition-iterations= --rampup-batch-size=... --train-iters= --train-samples=
    --train-sync-interval= since-0.18 --eval-global-batch-size= --eval-micro-batch-size= --start-eval-at-iter=
    --validation-set-names=... since-0.20 --train-full-dataset since-0.21 --eval-empty-cuda-cache --max-steps=
  start-up: >
    --data-parallel-random-init --disable-gloo-process-groups --embedding-init-method-std= --init-method-std=
    --init-method-xavier-uniform --init-model-with-meta-device --lazy-mpu-init=... --local-rank=
    --no-initialization --seed= --te-rng-tracker --tp-comm-bootstrap-backend= --use-cpu-initialization
    since-0.20 --triton-autotune-block-sizes=... --triton-autotune-chaos
    --triton-autotune-config-invariant=... --triton-autotune-enumerate-autotuners --triton-autotune-mode=
    --triton-autotune-modules=... --triton-autotune-on-miss= --triton-autotune-record-path=
    --triton-autotune-table-path=... --triton-autotune-verify-every= --triton-autotune-verify-strict
    since-0.21 --external-gpu-device-mapping
  the learning rate and the optimizer's constants: >
    --adam-beta1= --adam-beta2= --adam-eps= --apply-wd-to-qk-layernorm --decoupled-lr= --decoupled-min-lr=
    --end-weight-decay= --hysteresis= --initial-loss-scale= --loss-scale-window= --loss-scale=
    --lr-decay-iters= --lr-decay-samples= --lr-decay-style= --lr-warmup-fraction= --lr-warmup-init=
    --lr-warmup-iters= --lr-warmup-samples= --lr-wsd-decay-iters= --lr-wsd-decay-samples=
    --lr-wsd-decay-style= --lr= --min-loss-scale= --min-lr= --no-weight-decay-cond-type=
    --override-opt-param-scheduler --override-opt_param-scheduler --sgd-momentum= --start-weight-decay=
    --warmup= --weight-decay-incr-style= --weight-decay= since-0.21 --embedding-min-norm=
    --rmsnorm-weight-decay-mult= --step-lr-rescale-schedule= --step-lr-rescale-warmup-samples=
  values change, but not the size of any tensor: >
    --apply-layernorm-1p --apply-query-key-layer-scaling
    --attention-softmax-in-fp32 --calculate-per-token-loss --disable-bf16-reduced-precision-matmul
    --fp8-amax-compute-algo= --fp8-amax-history-len= --fp8-margin= --glu-linear-offset= --layernorm-epsilon=
    --moe-apply-probs-on-input --moe-input-jitter-eps= --moe-router-bias-update-rate= --moe-router-pre-softmax
    --moe-router-score-function= --moe-router-topk-scaling-factor= --moe-token-drop-policy=
    --moe-z-loss-coeff= --mscale-all-dim= --mscale= --mtp-loss-scaling-factor= --mup-attn-scale-power=
    --mup-base-head-dim= --mup-base-hidden-size= --mup-embedding-mult= --mup-output-mult= --mup-width-mult=
    --no-query-key-layer-scaling --norm-epsilon= --rope-scaling-factor= --rope-type= --rotary-base=
    --rotary-interleaved --rotary-percent= --rotary-scaling-factor= --rotary-seq-len-interpolation-factor=
    --use-mup --use-rope-scaling since-0.19 --moe-router-quantile-balancing-ema=
    --no-yarn-correction-range-round-to-int --yarn-beta-fast= --yarn-beta-slow=
    --yarn-correction-range-round-to-int --yarn-original-max-position-embeddings= since-0.20
    --activation-func-tanh-clamp-scale-linear= --activation-func-tanh-clamp-scale=
    --attention-latent-norm-epsilon= --csa-compress-rotary-base= --original-max-position-embeddings=
    since-0.21 --gdp-g-clamp-value= --mtp-ce-loss-weight= --mtp-normalize-loss-by-main-tokens
  routing is balanced unless the workload says otherwise: >
  too small to show: >
    --cpu-offloading-retain-pinned-cpu-buffers --ddp-pad-buckets-for-high-nccl-busbw
    --disable-clone-scatter-output-in-embedding --no-clone-scatter-output-in-embedding --no-persist-layer-norm
    since-0.21 --disable-check-optimizer-step-success --no-check-optimizer-step-success
    --skip-sync-grad-norm-across-mp
