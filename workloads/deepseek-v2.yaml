version: 1
description: DeepSeek-V2 236B on 1,024 H800s, in the layout of arXiv:2405.04434 but with 1F1B
cluster: {topology: dgx-h800, gpus: 1024}

model:
  layers: 60
  hidden: 5120
  ffn_hidden: 12288
  heads: 128
  vocab: 102400
  qk_norm: true
  mla: {q_rank: 1536, kv_rank: 512, qk_dim: 128, rope_dim: 64, v_dim: 128}
  moe:
    experts: 160
    top_k: 6
    ffn_hidden: 1536
    shared_ffn_hidden: 3072
    layers: "[0]*1+[1]*59"
    groups: 8
    group_top_k: 3
    aux_loss: true

batch: {sequence: 4096, micro: 1, total: 4608}
parallel: {pipeline: 16, expert: 8, sequence: true}
pipeline: {layout: "Ettt|(tttt|)*13ttt|ttL"}
data_parallel: {zero: 1}
recompute: {mode: selective, modules: [mla_up_proj, moe_act, layernorm]}
fusion: {cross_entropy: te, permute: true}
overlap: {shared_experts: true}
dormant: [parallel.sequence=true, model.moe.groups=8]  # for a larger tensor size, and for DeepEP
