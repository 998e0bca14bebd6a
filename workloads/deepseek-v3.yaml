version: 1
description: DeepSeek-V3 671B on 2,048 H800s with DualPipe, DeepEP and FP8 (arXiv:2412.19437)
cluster: {topology: dgx-h800, gpus: 2048}

model:
  layers: 61
  hidden: 7168
  ffn_hidden: 18432
  heads: 128
  vocab: 129280
  qk_norm: true
  mtp_layers: 1
  mla: {q_rank: 1536, kv_rank: 512, qk_dim: 128, rope_dim: 64, v_dim: 128}
  moe:
    experts: 256
    top_k: 8
    ffn_hidden: 2048
    shared_ffn_hidden: 2048
    layers: "[0]*3+[1]*58"
    groups: 8
    group_top_k: 4
    expert_bias: true

batch: {sequence: 4096, micro: 1, total: 15360}
parallel: {pipeline: 16, expert: 64, sequence: true}
pipeline: {schedule: dualpipe, layout: "E(tttt|)*15tmL"}  # the split of layers is not published
data_parallel: {zero: 1}
precision: {fp8: blockwise, fp8_params: true, fp8_dispatch: true, fp8_activation_input: true}
optimizer: {precision_aware: true, first_moment_dtype: bf16, second_moment_dtype: bf16}
recompute: {mode: selective, modules: [mla_up_proj, moe_act, layernorm]}
fusion: {cross_entropy: te, permute: true, router: true}
experts: {dispatcher: deepep}
overlap: {delay_wgrad: true}
dormant: [parallel.sequence=true]  # for a larger tensor size
