# Every Megatron-LM flag that sets nothing in a workload, grouped by the reason. flags.py has the rest.
#
#   --flag           a switch
#   --flag=          takes one value
#   --flag=VALUE     takes one value, and at VALUE leaves the job as it is simulated
#   --flag=...       takes any number of values

not modelled:
  settings kept in another file or in code: >
    --heterogeneous-layers-config-encoded-json= --heterogeneous-layers-config-path=
    --nccl-communicator-config-path= --spec=... --te-precision-config-file= --use-checkpoint-args
    --use-mp-args-from-checkpoint-args --yaml-cfg=
  not a decoder-only transformer: >
    --bert-no-binary-head --decoder-num-layers= --decoder-seq-length= --disable-mamba-mem-eff-path
    --hybrid-attention-ratio=0 --hybrid-layer-pattern= --hybrid-mlp-ratio=0 --hybrid-override-pattern=
    --is-hybrid-model --mamba-head-dim=64 --mamba-num-groups=8 --mamba-num-heads= --mamba-state-dim=128
    --mamba-training-ssm-states-dtype= --mtp-hybrid-override-pattern= --relative-attention-max-distance=128
    --relative-attention-num-buckets=32 --retro-add-retriever --retro-attention-gate=1
    --retro-cyclic-train-iters= --retro-encoder-attention-dropout=0.1 --retro-encoder-hidden-dropout=0.1
    --retro-encoder-layers=2 --retro-no-verify-neighbor-count --retro-num-neighbors=2
    --retro-num-retrieved-chunks=2 --retro-project-dir= --swin-backbone-type=tiny --vision-backbone-type=vit
    --vision-pretraining --vision-pretraining-type=classify
  a variant of attention: >
    --attention-output-gate --disable-dsa-indexer-rotate-activation --disable-dsa-indexer-scoring-relu
    --dsa-indexer-head-dim= --dsa-indexer-k-norm-epsilon= --dsa-indexer-k-norm-fp32 --dsa-indexer-loss-coeff=
    --dsa-indexer-n-heads= --dsa-indexer-rope-interleaved --dsa-indexer-skip-topk-offset=0 --dsa-indexer-topk=
    --dsa-indexer-topk-freq=1 --dsa-indexer-use-sparse-loss --dsa-kernel-backend=none
    --experimental-attention-variant= --gdp-cutedsl-kernel --gdp-num-chunk-states-to-recompute=2
    --gdp-num-householder=3 --linear-attention-freq= --linear-conv-kernel-dim=4 --linear-key-head-dim=128
    --linear-num-key-heads=16 --linear-num-value-heads=32 --linear-value-head-dim=128
    --no-dsa-indexer-rotate-activation --no-dsa-indexer-scoring-relu --no-rope-freq= --qk-clip --qk-l2-norm
    --softmax-type=vanilla
  a variant of the layer: >
    --apply-residual-connection-post-layernorm --enable-mhc-connections --fp32-residual-connection
    --mhc-init-gating-factor=0.01 --mhc-num-residual-streams=4 --mhc-recompute-layer-num=
    --mhc-sinkhorn-iterations=20 --mlp-chunks-for-training=1 --moe-latent-size= --moe-shared-expert-gate
    --mtp-detach-heads --mtp-hsm --mtp-standalone --mtp-use-repeated-layer --vocab-extra-ids=0
  a choice of kernel: >
    --batch-invariant-backend=te_native --batch-invariant-mode --deterministic-mode --disable-jit-fuser
    --flash-attention-version= --fused-residual-rmsnorm --kitchen-attention-backend=sdpa
    --kitchen-config-file= --kitchen-recipe-number= --mla-down-proj-fusion --moe-mlp-glu-interleave-size=
    --moe-shared-expert-glu-interleave-size= --moe-single-grouped-bias --moe-single-grouped-weight
    --moe-use-grouped-tensor --moe-use-legacy-grouped-gemm --onnx-safe= --openai-gelu
    --use-fused-weighted-squared-relu --use-grouped-gemm-for-dense-mlp --use-grouped-gemm-for-shared-expert
    --use-kitchen-attention --use-legacy-models --use-te-activation-func --use-transformer-engine-op-fuser
  CUDA graphs: >
    --cuda-graph-impl=none --cuda-graph-modules=... --cuda-graph-scope=full --enable-cuda-graph
    --external-cuda-graph --optimizer-cuda-graph
  a choice of precision: >
    --ddp-param-name-patterns-for-fp32-local-accumulation=... --ddp-reduce-scatter-with-fp32-accumulation
    --disable-fp8-wgrad --fp16-lm-cross-entropy --fp4-format= --fp4-param-gather --fp4-quantizer-factory=
    --fp4-recipe=nvfp4 --fp8-output-proj --fp8-quantizer-factory= --keep-fp8-transpose-cache
    --moe-combine-bwd-dtype=bf16 --moe-dispatch-fwd-dtype=bf16 --moe-router-padding-for-fp8
    --moe-router-padding-for-quantization --no-fp8-wgrad --output-logit-dtype=
    --reuse-grad-buf-for-mxfp8-param-ag
  tuning of overlap: >
    --disable-tp-comm-bulk-dgrad --disable-tp-comm-bulk-wgrad --disable-tp-comm-overlap-ag
    --disable-tp-comm-overlap-rs --disable-tp-comm-split-ag --disable-tp-comm-split-rs
    --ep-overlap-early-attn-memory-release --high-priority-a2a-comm-stream --high-priority-stream-groups=...
    --no-tp-comm-bulk-dgrad --no-tp-comm-bulk-wgrad --no-tp-comm-overlap-ag --no-tp-comm-overlap-rs
    --no-tp-comm-split-ag --no-tp-comm-split-rs --overlap-dispatch-backward-with-experts-wgrad
    --overlap-param-gather-with-optimizer-step --tp-comm-overlap-cfg= --tp-comm-overlap-rs-dgrad
  a choice of transport: >
    --create-all-gather-group --disable-symmetric-registration --distributed-backend=nccl --fake-process-group
    --moe-hybridep-num-blocks-permute= --moe-hybridep-num-blocks-unpermute= --moe-hybridep-num-sms=
    --moe-hybridep-num-sms-preprocessing=108 --moe-hybridep-pad-uneven-dispatch-inputs --moe-ncclep-zero-copy
    --moe-permute-fusion-into-hybridep --pipeline-model-parallel-comm-backend= --sharp-enabled-group=
    --symmetric-ar-type= --use-nccl-ub --use-ring-exchange-p2p --use-sharp
  a variant of sharding: >
    --enable-full-sharding-in-hsdp --expert-tensor-parallel-num-weight-shards=
    --fsdp-db-use-persist-buf-on-alloc-fail --fsdp-double-buffer --fsdp-manual-registration
    --gtp-expert-remat-nccl-ub --gtp-remat-nccl-ub --gtp-remat-opt-in-modules=...
    --gtp-remat-reduce-scatter-with-fp32-accumulation --hierarchical-context-parallel-sizes=...
    --hybrid-context-parallel --max-seqlen-per-dp-cp-rank= --megatron-fsdp-enable-fine-grained-param-gather
    --megatron-fsdp-grad-comm-dtype=auto --megatron-fsdp-main-grads-dtype=auto
    --megatron-fsdp-main-params-dtype=fp32 --megatron-fsdp-max-pool-double-buffer --megatron-fsdp-version=1
    --no-gradient-reduce-div-fusion --no-use-layer-wise-param-layout --outer-dp-sharding-strategy=no_shard
    --suggested-communication-unit-size= --tensor-parallel-num-weight-shards=
    --torch-fsdp2-no-reshard-after-forward
  tuning of offload or the allocator: >
    --activation-offload-fraction=1 --delay-offload-until-cuda-graph --delta-offload-bytes-across-pp-ranks=0
    --empty-unused-memory-level=0 --fine-grained-activation-offloading
    --fine-grained-offloading-max-inflight-offloads= --min-offloaded-tensor-size=1048576 --moe-paged-stash
    --moe-paged-stash-buffer-size-factor-cpu=0 --moe-paged-stash-buffer-size-factor-cuda=1.1
    --moe-paged-stash-page-size=64 --no-pin-cpu-grads --no-pin-cpu-params --offload-modules=...
    --overlap-cpu-optimizer-d2h-h2d --use-torch-optimizer-for-cpu-offload
  a change to routing: >
    --moe-enable-routing-replay --moe-expert-rank-capacity-factor= --moe-router-force-biased=
  a batch or sequence of varying size: >
    --dataloader-inter-document-masking --decrease-batch-size-if-needed --sft --step-batch-size-schedule=
  not a pretraining step: >
    --freeze-all-layers --logits-load-dir= --logits-save-dir= --perform-rl-step --skip-train --test-mode

does not matter:
  ignored by Megatron 0.14, or now its default: >
    --DDP-impl= --data-impl= --delay-param-gather --enable-experimental --fp8-interval= --moe-extended-tp
    --no-async-tensor-model-parallel-allreduce --no-scatter-gather-tensors-in-pipeline
    --overlap-p2p-communication --use-flash-attn --use-mcore-models
  inference, and options of tasks that another flag turns on: >
    --bert-embedder-type= --bert-load= --biencoder-projection-dim= --biencoder-shared-query-context-model
    --block-data-path= --cache-mla-latents --classes-fraction= --cuda-graph-warmup-steps=
    --data-per-class-fraction= --decode-only-cuda-graphs --dino-bottleneck-size= --dino-freeze-last-layer=
    --dino-head-hidden-size= --dino-local-crops-number= --dino-local-img-size= --dino-norm-last-layer
    --dino-teacher-temp= --dino-warmup-teacher-temp= --dino-warmup-teacher-temp-epochs= --embedding-path=
    --enable-chunked-prefill --evidence-data-path= --flash-decode --grpo-clamp-eps-lower=
    --grpo-clamp-eps-upper= --grpo-entropy-term-weight= --grpo-filter-groups-with-same-reward
    --grpo-group-size= --grpo-iterations= --grpo-kl-beta= --grpo-prompts-per-step= --head-lr-mult=
    --ict-head-size= --ict-load= --img-h= --img-w= --indexer-batch-size= --indexer-log-interval=
    --inference-batch-times-seqlen-threshold= --inference-coordinator-port=
    --inference-cuda-graph-all-prefills --inference-cuda-graph-max-tokens= --inference-cuda-graph-scope=
    --inference-disable-ep-consensus --inference-disable-triton-nvls-kernels --inference-dynamic-batching
    --inference-dynamic-batching-async-sched-mode= --inference-dynamic-batching-block-size=
    --inference-dynamic-batching-buffer-guaranteed-fraction=
    --inference-dynamic-batching-buffer-overflow-factor= --inference-dynamic-batching-buffer-size-gb=
    --inference-dynamic-batching-chunk-size= --inference-dynamic-batching-cuda-graph-mixed-prefill-count=
    --inference-dynamic-batching-cuda-graph-sizing-distribution= --inference-dynamic-batching-logprobs-mode=
    --inference-dynamic-batching-mamba-memory-ratio= --inference-dynamic-batching-max-requests=
    --inference-dynamic-batching-max-requests-override= --inference-dynamic-batching-max-tokens=
    --inference-dynamic-batching-max-tokens-override= --inference-dynamic-batching-num-cuda-graphs=
    --inference-dynamic-batching-paused-buffer-size-gb= --inference-dynamic-batching-prefix-caching
    --inference-dynamic-batching-prefix-caching-coordinator-policy=
    --inference-dynamic-batching-prefix-caching-eviction-policy=
    --inference-dynamic-batching-prefix-caching-mamba-gb=
    --inference-dynamic-batching-prefix-caching-routing-alpha= --inference-dynamic-batching-sampling-backend=
    --inference-dynamic-batching-track-generated-token-events
    --inference-dynamic-batching-track-paused-request-events
    --inference-dynamic-batching-unified-memory-level= --inference-fuse-tp-communication
    --inference-grouped-gemm-backend= --inference-logging-step-interval= --inference-max-requests=
    --inference-max-seq-length= --inference-moe-disable-fused-quant-kernels
    --inference-moe-token-dispatcher-type= --inference-rng-tracker --inference-shards=
    --inference-text-gen-server-logging --inference-use-synchronous-zmq-collectives --inference-wandb-logging
    --iter-per-epoch= --langrl-env-config= --lion-beta1= --lion-beta2= --logits-load-decode-threads=
    --logits-load-ignore-errors --logits-load-kd-loss-alpha= --logits-load-msc-prefetch-depth=
    --logits-load-prefetch-factor= --logits-save-dtype= --logits-save-top-k= --logits-save-top-p=
    --logits-save-top-p-min-k= --mamba-inference-conv-states-dtype= --mamba-inference-ssm-states-dtype=
    --mask-factor= --mask-type= --max-tokens-to-oom= --mlp-chunks-for-prefill=
    --moe-pad-experts-for-cuda-graph-inference --mrope-section=... --muon-coefficient-type=
    --muon-extra-scale-factor= --muon-fp32-matmul-prec= --muon-momentum= --muon-nesterov --muon-no-split-qkv
    --muon-num-ns-steps= --muon-scalar-optimizer= --muon-scale-mode= --muon-tp-mode= --muon-use-syrk
    --nccl-all-reduce-for-prefill --no-inference-disable-ep-consensus
    --no-inference-dynamic-batching-prefix-caching --no-inference-text-gen-server-logging
    --no-inference-use-synchronous-zmq-collectives --no-inference-wandb-logging
    --no-rl-inference-logprobs-is-correction --no-rl-offload-inference-model-weights-when-idle
    --no-rl-partial-rollouts --no-rl-persist-cuda-graphs --no-rl-skip-bos-token --no-rl-training-cuda-graphs
    --no-rl-use-sequence-packing --no-rl-verify-model-weights-swap --num-channels= --num-classes=
    --num-speculative-tokens= --output-bert-embeddings --patch-dim= --qk-clip-alpha= --qk-clip-threshold=
    --query-in-block-prob= --refit-method= --retriever-report-topk-accuracies=... --retriever-score-scaling
    --retriever-seq-length= --rl-consumption-granularity= --rl-default-temperature= --rl-default-top-k=
    --rl-default-top-p= --rl-durable-rollout-bank --rl-generation-lag=
    --rl-importance-sampling-truncation-coef= --rl-inference-expert-model-parallel-size=
    --rl-inference-expert-tensor-model-parallel-size= --rl-inference-logprobs-is-correction
    --rl-inference-model-unified-memory-level= --rl-inference-parsers=...
    --rl-inference-pipeline-model-parallel-size= --rl-inference-tensor-model-parallel-size=
    --rl-kv-cache-management-mode= --rl-max-inflight-requests= --rl-offload-inference-model-weights-when-idle
    --rl-offload-optimizer-during-inference --rl-partial-rollouts --rl-persist-cuda-graphs --rl-profile
    --rl-profile-dir= --rl-prompts-per-eval= --rl-rollout-bank-dir= --rl-rollout-bank-max-bytes=
    --rl-sequence-packing-algo= --rl-sequence-packing-max-sequences-per-bin= --rl-skip-bos-token
    --rl-submission-granularity= --rl-training-cuda-graphs --rl-use-sequence-packing
    --rl-verify-model-weights-swap --titles-data-path= --use-legacy-static-engine --use-one-sent-docs
    --use-same-sampling-seed-across-dp-ranks
  logging and profiling: >
    --app-tag-run-name= --app-tag-run-version= --config-logger-dir= --disable-flight-recorder-dump-on-timeout
    --disable-flight-recorder-extra-dump-on-exec --disable-flight-recorder-include-only-active
    --disable-log-loss-scale-to-tensorboard --disable-straggler-on-startup --dump-param-to-param-group-map=
    --flight-recorder-dump-path= --flight-recorder-include-stack-trace --flight-recorder-trace-buffer-size=
    --log-device-memory-used --log-energy --log-interval= --log-max-attention-logit --log-memory-interval=
    --log-memory-to-tensorboard --log-num-zeros-in-grad --log-params-norm --log-progress --log-straggler
    --log-throughput --log-timers-to-tensorboard --log-validation-ppl-to-tensorboard
    --log-world-size-to-tensorboard --logging-level= --memory-snapshot-path= --moe-per-layer-logging
    --moe-routing-trace-capture-hidden-states --moe-routing-trace-capture-logits
    --moe-routing-trace-dump-weights --moe-routing-trace-max-training-iters= --moe-routing-trace-path=
    --no-barrier-with-level-1-timing --no-flight-recorder-dump-on-timeout
    --no-flight-recorder-extra-dump-on-exec --no-flight-recorder-include-only-active
    --no-log-loss-scale-to-tensorboard --no-one-logger --nvtx-ranges --one-logger-async --one-logger-project=
    --one-logger-run-name= --otel-enabled --otel-service-name= --otel-span-groups= --profile
    --profile-ranks=... --profile-step-end= --profile-step-start= --pytorch-profiler-collect-callstack
    --pytorch-profiler-collect-chakra --pytorch-profiler-collect-shapes --record-memory-history
    --record-shapes --run-workload-inspector-server --straggler-ctrlr-port= --straggler-minmax-count=
    --tensorboard-dir= --tensorboard-log-interval= --tensorboard-queue-size= --timing-log-level=
    --timing-log-option= --use-pytorch-profiler --wandb-entity= --wandb-exp-name= --wandb-project=
    --wandb-save-dir=
  saving and loading checkpoints: >
    --async-ckpt-cpu-priority= --async-ckpt-io-priority= --async-ckpt-use-cpu-shm --async-save
    --async-strategy= --auto-detect-ckpt-format --ckpt-assume-constant-structure --ckpt-convert-format=
    --ckpt-convert-save= --ckpt-convert-update-legacy-dist-opt-format --ckpt-drop-redundant-extra-state
    --ckpt-format= --ckpt-fully-parallel-load --ckpt-fully-parallel-load-exchange-algo=
    --ckpt-fully-parallel-load-per-rank-objects --ckpt-fully-parallel-load-process-group=
    --ckpt-fully-parallel-save --ckpt-fully-parallel-save-process-group= --ckpt-pg-tensors-cache-create
    --ckpt-pg-tensors-cache-path= --ckpt-step= --disable-ckpt-load-validate-sharding-integrity
    --disable-save-tokenizer-assets --disable-strict-fsdp-dtensor-load
    --disable-use-tokenizer-model-from-checkpoint-args --dist-ckpt-format= --dist-ckpt-optim-fully-reshardable
    --dist-ckpt-save-pre-mcore-014 --dist-ckpt-strictness= --dist-ckpt-workers=
    --distrib-optim-fully-reshardable-mem-efficient --exit-on-missing-checkpoint --finetune --load=
    --load-main-params-from-ckpt --load-model-opt-format --moe-upcycling-granularity= --moe-use-upcycling
    --no-ckpt-fully-parallel-save --no-ckpt-load-validate-sharding-integrity --no-load-optim --no-load-rng
    --no-save-optim --no-save-rng --no-save-tokenizer-assets --no-strict-fsdp-dtensor-load
    --no-use-tokenizer-model-from-checkpoint-args --non-persistent-ckpt-type=
    --non-persistent-global-ckpt-dir= --non-persistent-local-ckpt-algo= --non-persistent-local-ckpt-dir=
    --non-persistent-save-interval= --override-ckpt-iteration= --persistent-save-interval=
    --pretrained-checkpoint= --replication --replication-factor= --replication-jump= --save=
    --save-activations-interval= --save-dgrads-interval= --save-interval= --save-params-interval=
    --save-retain-interval= --save-tokens-per-expert-interval= --save-wgrads-interval=
    --use-checkpoint-opt-param-scheduler --use-checkpoint-opt_param-scheduler --use-dist-ckpt
    --use-persistent-ckpt-worker --verify-integrity
  faults, and checks between steps: >
    --adlr-autoresume --adlr-autoresume-interval= --calc-ft-timeouts --check-for-large-grads
    --check-for-spiky-loss --check-weight-hash-across-dp-replicas-interval= --distributed-timeout-minutes=
    --distributed-timeout-seconds-after-init= --enable-ft-package --error-injection-rate=
    --error-injection-type= --fault-injector-delay-start-iteration= --fault-injector-fault-delay=
    --fault-injector-fault-probabilities= --fault-injector-fault-types= --fault-injector-mtti-seconds=
    --fault-injector-num-ranks= --fault-injector-offset-seconds= --fault-injector-ranks=
    --fault-injector-seed= --ft-num-warmup-iters= --gpu-sniff-test-interval= --inprocess-active-world-size=
    --inprocess-barrier-timeout= --inprocess-completion-timeout= --inprocess-empty-cuda-cache
    --inprocess-granularity= --inprocess-hard-timeout= --inprocess-heartbeat-interval=
    --inprocess-heartbeat-timeout= --inprocess-last-call-wait= --inprocess-max-iterations=
    --inprocess-monitor-process-interval= --inprocess-monitor-thread-interval=
    --inprocess-progress-watchdog-interval= --inprocess-restart --inprocess-soft-timeout=
    --inprocess-termination-grace-time= --rerun-mode= --result-rejected-tracker-filename=
  the data and the tokenizer: >
    --allow-ambiguous-pad-tokens --chat-template= --data-args-path= --data-cache-path= --data-path=...
    --dataloader-defer-npy-index-mmap --dataloader-fast-cache-load --dataloader-type= --disable-msc
    --disable-tokenizer-sentencepiece-ignore-extra-whitespaces --enable-msc --eod-mask-loss
    --exit-signal-handler-for-dataloader --fim-data --fim-eod-token= --fim-fragment-rate= --fim-middle-token=
    --fim-no-prefix= --fim-pad-token= --fim-prefix-token= --fim-rate= --fim-split-sample= --fim-spm-rate=
    --fim-suffix-token= --mask-prob= --merge-file= --mid-level-dataset-surplus= --mock-data --no-data-sharding
    --no-mmap-bin-files --no-tokenizer-sentencepiece-ignore-extra-whitespaces --null-tokenizer-eod-id=
    --null-tokenizer-pad-id= --num-dataset-builder-threads= --num-workers= --object-storage-cache-path=
    --per-dataset-sequences-path= --per-split-data-args-path= --reset-attention-mask --reset-position-ids
    --sample-rate= --sft-tokenizer-prompt-format= --short-seq-prob= --split= --test-data-path=...
    --tiktoken-num-special-tokens= --tiktoken-pattern= --tiktoken-special-tokens=...
    --tokenizer-hf-no-include-special-tokens --tokenizer-hf-no-use-fast --tokenizer-metadata=
    --tokenizer-model= --tokenizer-sentencepiece-legacy --tokenizer-special-tokens=... --train-data-path=...
    --trust-remote-code --use-gigatoken --valid-data-path=... --vocab-file=
  the length of the run, evaluation, and steps before the steady state: >
    --disable-manual-gc-eval --eval-global-batch-size= --eval-interval= --eval-iters= --eval-micro-batch-size=
    --exit-duration-in-mins= --exit-interval= --exit-signal= --exit-signal-handler
    --exit-signal-handler-for-training --full-validation --iterations-to-skip=... --manual-gc
    --manual-gc-interval= --multiple-validation-sets --no-manual-gc-eval --phase-transition-iterations=
    --rampup-batch-size=... --start-eval-at-iter= --train-iters= --train-samples= --train-sync-interval=
    --validation-set-names=...
  start-up: >
    --data-parallel-random-init --disable-gloo-process-groups --embedding-init-method-std= --init-method-std=
    --init-method-xavier-uniform --init-model-with-meta-device --lazy-mpu-init= --local-rank=
    --no-initialization --seed= --te-rng-tracker --tp-comm-bootstrap-backend= --use-cpu-initialization
  the learning rate and the optimizer's constants: >
    --adam-beta1= --adam-beta2= --adam-eps= --apply-wd-to-qk-layernorm --decoupled-lr= --decoupled-min-lr=
    --end-weight-decay= --hysteresis= --initial-loss-scale= --loss-scale= --loss-scale-window= --lr=
    --lr-decay-iters= --lr-decay-samples= --lr-decay-style= --lr-warmup-fraction= --lr-warmup-init=
    --lr-warmup-iters= --lr-warmup-samples= --lr-wsd-decay-iters= --lr-wsd-decay-samples=
    --lr-wsd-decay-style= --min-loss-scale= --min-lr= --no-weight-decay-cond-type=
    --override-opt-param-scheduler --override-opt_param-scheduler --sgd-momentum= --start-weight-decay=
    --warmup= --weight-decay= --weight-decay-incr-style=
  values change, but not the size of any tensor: >
    --activation-func-clamp-value= --apply-layernorm-1p --apply-query-key-layer-scaling
    --attention-softmax-in-fp32 --calculate-per-token-loss --disable-bf16-reduced-precision-matmul
    --fp8-amax-compute-algo= --fp8-amax-history-len= --fp8-margin= --glu-linear-offset= --layernorm-epsilon=
    --moe-apply-probs-on-input --moe-input-jitter-eps= --moe-router-bias-update-rate= --moe-router-pre-softmax
    --moe-router-quantile-balancing-ema= --moe-router-score-function= --moe-router-topk-scaling-factor=
    --moe-token-drop-policy= --moe-z-loss-coeff= --mscale= --mscale-all-dim= --mtp-loss-scaling-factor=
    --mup-attn-scale-power= --mup-base-head-dim= --mup-base-hidden-size= --mup-embedding-mult=
    --mup-output-mult= --mup-width-mult= --no-query-key-layer-scaling --no-yarn-correction-range-round-to-int
    --norm-epsilon= --rope-scaling-factor= --rope-type= --rotary-base= --rotary-interleaved --rotary-percent=
    --rotary-scaling-factor= --rotary-seq-len-interpolation-factor= --use-mup --use-rope-scaling
    --yarn-beta-fast= --yarn-beta-slow= --yarn-correction-range-round-to-int
    --yarn-original-max-position-embeddings=
  routing is balanced unless the workload says otherwise: >
    --moe-router-force-load-balancing
  too small to show: >
    --cpu-offloading-retain-pinned-cpu-buffers --ddp-pad-buckets-for-high-nccl-busbw
    --disable-clone-scatter-output-in-embedding --no-clone-scatter-output-in-embedding --no-persist-layer-norm
