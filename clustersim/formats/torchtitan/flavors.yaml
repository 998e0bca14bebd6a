# torchtitan 0.2.2's models by model.name and model.flavor, as keys of a workload's `model`.
# The shapes are those of torchtitan/models/*/__init__.py.
# `kernel` is fusion.attention: FlexAttention and the variable-length kernel are timed as FlashAttention.
# `masks`: attention stops at the ends of documents. `lacks`: the parallelism that it refuses, and `compile`
# if its blocks are never compiled.

llama3:
  debugmodel: &llama-debug {layers: 6, hidden: 256, heads: 16, ffn_hidden: 768, vocab: 2048}
  8B: &llama {layers: 32, hidden: 4096, heads: 32, kv_heads: 8, ffn_hidden: 14336, vocab: 128256}
  70B: {<<: *llama, layers: 80, hidden: 8192, heads: 64, ffn_hidden: 28672}
  405B: {<<: *llama, layers: 126, hidden: 16384, heads: 128, ffn_hidden: 53248}
  8B_flex: {<<: *llama, kernel: flash, masks: true}
  8B_varlen: {<<: *llama, kernel: flash, masks: true, lacks: [context]}
  debugmodel_flex_attn: {<<: *llama-debug, kernel: flash, masks: true}
  debugmodel_varlen_attn: {<<: *llama-debug, kernel: flash, masks: true, lacks: [context]}

deepseek_v3:
  debugmodel: &deepseek
    {layers: 6, hidden: 256, heads: 16, ffn_hidden: 1024, vocab: 2048, qk_norm: true, mla: {kv_rank: 512},
     moe: {experts: 8, top_k: 3, ffn_hidden: 256, shared_ffn_hidden: 512, layers: "[0]*1+[1]*5"}}
  debugmodel_flex_attn: &deepseek-flex {<<: *deepseek, kernel: flash, masks: true, lacks: [context]}
  16B:
    {<<: *deepseek-flex, layers: 27, hidden: 2048, ffn_hidden: 10944, vocab: 102400,
     moe: {experts: 64, top_k: 6, ffn_hidden: 1408, shared_ffn_hidden: 2816, layers: "[0]*1+[1]*26"}}
  236B:
    {<<: *deepseek-flex, layers: 60, hidden: 5120, heads: 128, ffn_hidden: 12288, vocab: 102400,
     mla: {q_rank: 1536},
     moe: {experts: 160, top_k: 6, ffn_hidden: 1536, shared_ffn_hidden: 3072, layers: "[0]*1+[1]*59",
           groups: 8, group_top_k: 3}}
  671B:
    {<<: *deepseek-flex, layers: 61, hidden: 7168, heads: 128, ffn_hidden: 18432, vocab: 129280,
     mla: {q_rank: 1536},
     moe: {experts: 256, top_k: 8, ffn_hidden: 2048, shared_ffn_hidden: 2048, layers: "[0]*3+[1]*58",
           groups: 8, group_top_k: 4}}

qwen3:
  8B: &qwen
    {layers: 36, hidden: 4096, heads: 32, kv_heads: 8, head_dim: 128, ffn_hidden: 12288, vocab: 151936,
     qk_norm: true, lacks: [pipeline]}
  0.6B: &qwen-small {<<: *qwen, layers: 28, hidden: 1024, heads: 16, ffn_hidden: 3072, tied_embeddings: true}
  1.7B: {<<: *qwen-small, hidden: 2048, ffn_hidden: 6144}
  4B: {<<: *qwen, hidden: 2560, ffn_hidden: 9728, tied_embeddings: true}
  14B: {<<: *qwen, layers: 40, hidden: 5120, heads: 40, ffn_hidden: 17408}
  32B: {<<: *qwen, layers: 64, hidden: 5120, heads: 64, ffn_hidden: 25600}
  30B-A3B:
    {<<: *qwen, layers: 48, hidden: 2048, kv_heads: 4, ffn_hidden: null,
     moe: {experts: 128, top_k: 8, ffn_hidden: 768}}
  235B-A22B:
    {<<: *qwen, layers: 94, heads: 64, kv_heads: 4, ffn_hidden: null,
     moe: {experts: 128, top_k: 8, ffn_hidden: 1536}}
  debugmodel: &qwen-debug {<<: *qwen-small, layers: 8, hidden: 256, vocab: 2048}
  debugmodel_moe:
    {<<: *qwen-debug, tied_embeddings: false, ffn_hidden: null, moe: {experts: 64, top_k: 8, ffn_hidden: 768}}

llama4:
  17bx16e: &scout
    {layers: 48, hidden: 5120, heads: 40, kv_heads: 8, vocab: 202048,
     moe: {experts: 16, top_k: 1, ffn_hidden: 8192, shared_ffn_hidden: 8192}}
  17bx128e: &maverick
    {<<: *scout, ffn_hidden: 16384,
     moe: {experts: 128, top_k: 1, ffn_hidden: 8192, shared_ffn_hidden: 8192, layers: "[0,1]*24"}}
  debugmodel: &llama4-debug
    {<<: *llama-debug, moe: {experts: 8, top_k: 1, ffn_hidden: 512, shared_ffn_hidden: 512, layers: "[0,1]*3"}}
  17bx16e_irope: {<<: [*scout, &irope {attention_chunk: 8192, window_layers: "4", rope_layers: "4", kernel: flash,
                                       masks: true, lacks: [context]}]}
  17bx128e_irope: {<<: [*maverick, *irope]}
  debugmodel_irope: {<<: [*llama4-debug, *irope], attention_chunk: 256}

gpt_oss:
  20b: &gpt-oss
    {layers: 24, hidden: 2880, heads: 64, kv_heads: 8, head_dim: 64, vocab: 201088, bias: true,
     sliding_window: 128, window_layers: "2", moe: {experts: 32, top_k: 4, ffn_hidden: 2880},
     activation: geglu, attention_sinks: true, kernel: flash, lacks: [pipeline, context, compile]}
  120b: {<<: *gpt-oss, layers: 36, moe: {experts: 128, top_k: 4, ffn_hidden: 2880}}
  debugmodel: {<<: *gpt-oss, layers: 4, hidden: 256, moe: {experts: 8, top_k: 4, ffn_hidden: 2880}}
