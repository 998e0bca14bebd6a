# The families of Hugging Face models, by model_type. An unknown type prefers the earlier of two that fit.
#
#   parts      the functions of families.py that read its keys, merged in order
#   model      what its code fixes, with no key for it
#   defaults   of its configuration class in transformers 5.27, for keys that are absent
#   harmless   keys that change only values, or that transformers does not read

llama:
  parts: decoder mlp any_heads llama_biases
mistral:
  parts: decoder mlp heads no_biases windows
  defaults: {sliding_window: 4096}
mixtral:
  parts: decoder mlp heads no_biases windows router

qwen2:
  parts: decoder mlp heads no_biases qwen_windows
  model: {qkv_bias: true}
qwen2_moe:
  parts: decoder mlp heads no_biases qwen_moe_windows qkv_bias qwen_experts gated_shared_expert
qwen3:
  parts: decoder mlp heads no_biases qwen_windows
  model: {qk_norm: true}
  defaults: {head_dim: 128}
  harmless: use_qk_norm
qwen3_moe:
  parts: decoder mlp heads no_biases qwen_moe_windows qwen_experts
  model: {qk_norm: true}
  harmless: use_qk_norm
qwen3_5:
  parts: decoder mlp heads no_biases delta_net
  defaults: &qwen3_5 {
    num_hidden_layers: 32, hidden_size: 4096, num_attention_heads: 16, num_key_value_heads: 4, head_dim: 256,
    intermediate_size: 12288, vocab_size: 248320, linear_conv_kernel_dim: 4, linear_key_head_dim: 128,
    linear_value_head_dim: 128, linear_num_key_heads: 16, linear_num_value_heads: 32}
  harmless: mamba_ssm_dtype
qwen3_5_moe:
  parts: decoder heads no_biases delta_net qwen_experts gated_shared_expert
  defaults: &qwen3_5_moe {
    <<: *qwen3_5, num_hidden_layers: 40, hidden_size: 2048, num_key_value_heads: 2, num_experts: 256,
    num_experts_per_tok: 8, moe_intermediate_size: 512, shared_expert_intermediate_size: 512,
    router_aux_loss_coef: 0.001}
  harmless: mamba_ssm_dtype intermediate_size
qwen3_next:
  parts: decoder mlp heads no_biases delta_net qwen_experts gated_shared_expert
  defaults: {
    <<: *qwen3_5_moe, num_hidden_layers: 48, intermediate_size: 5632, vocab_size: 151936, num_experts: 512,
    num_experts_per_tok: 10}

deepseek_v2:
  parts: decoder mlp no_biases latent_attention deepseek_experts
  defaults: {topk_method: greedy}
deepseek_v3:
  parts: decoder mlp no_biases latent_attention deepseek_experts
deepseek_v32:
  parts: decoder mlp no_biases latent_attention deepseek_experts indexer
  defaults: &deepseek_v32 {
    num_hidden_layers: 61, hidden_size: 7168, num_attention_heads: 128, intermediate_size: 18432,
    vocab_size: 129280, kv_lora_rank: 512, qk_nope_head_dim: 128, qk_rope_head_dim: 64, v_head_dim: 128,
    first_k_dense_replace: 3, moe_intermediate_size: 2048, n_routed_experts: 256, n_shared_experts: 1,
    num_experts_per_tok: 8, n_group: 8, topk_group: 4, index_n_heads: 64, index_head_dim: 128, index_topk: 2048}
  harmless: layer_types

glm4_moe:
  parts: decoder mlp heads glm_attention deepseek_experts
  defaults: {
    num_hidden_layers: 46, hidden_size: 4096, num_attention_heads: 96, num_key_value_heads: 8,
    intermediate_size: 10944, vocab_size: 151552, first_k_dense_replace: 1, moe_intermediate_size: 1408,
    n_routed_experts: 128, n_shared_experts: 1, num_experts_per_tok: 8}
glm_moe_dsa:
  parts: decoder mlp no_biases latent_attention deepseek_experts indexer
  defaults: {
    <<: *deepseek_v32, num_hidden_layers: 78, hidden_size: 6144, num_attention_heads: 64,
    intermediate_size: 12288, vocab_size: 154880, q_lora_rank: 2048, qk_nope_head_dim: 192, v_head_dim: 256,
    n_group: 1, topk_group: 1, index_n_heads: 32}
  harmless: layer_types index_share_for_mtp_iteration moe_router_dtype

gemma2:
  parts: gemma_decoder mlp heads no_biases windows softcaps
  model: {norm_position: sandwich}
  defaults: &gemma2 {
    num_hidden_layers: 26, hidden_size: 2304, num_attention_heads: 8, num_key_value_heads: 4, head_dim: 256,
    intermediate_size: 9216, vocab_size: 256000, tie_word_embeddings: true, sliding_window: 4096,
    sliding_window_pattern: 2, attn_logit_softcapping: 50, final_logit_softcapping: 30}
  harmless: &gemma query_pre_attn_scalar sliding_window_size rope_local_base_freq
gemma3:
  parts: gemma_decoder mlp heads no_biases windows softcaps
  model: {norm_position: sandwich, qk_norm: true}
  defaults: {
    <<: *gemma2, vocab_size: 262208, sliding_window_pattern: 6, attn_logit_softcapping: 0,
    final_logit_softcapping: 0}
  harmless: *gemma

gpt_oss:
  parts: decoder mlp heads windows router all_biases
  # Its gate is x * sigmoid(1.702 x), a quick GeLU.
  model: {activation: geglu, activation_clamp: true, attention_sinks: true}
  defaults: {
    num_hidden_layers: 36, hidden_size: 2880, num_attention_heads: 64, num_key_value_heads: 8, head_dim: 64,
    intermediate_size: 2880, vocab_size: 201088, sliding_window: 128, sliding_window_pattern: 2,
    num_local_experts: 128, num_experts_per_tok: 4, router_aux_loss_coef: 0.001}
  harmless: swiglu_* initial_context_length

llama4:
  parts: decoder heads no_biases chunks router llama4_experts
  defaults: {
    num_hidden_layers: 48, hidden_size: 5120, num_attention_heads: 40, num_key_value_heads: 8, head_dim: 128,
    intermediate_size: 8192, intermediate_size_mlp: 16384, vocab_size: 202048, use_qk_norm: true,
    attention_chunk_size: 8192, num_local_experts: 16, num_experts_per_tok: 1, router_aux_loss_coef: 0.001}
  harmless: attn_temperature_tuning attn_scale floor_scale

minimax_m2:
  parts: decoder mlp heads no_biases router minimax
  defaults: {
    num_hidden_layers: 62, hidden_size: 3072, num_attention_heads: 48, num_key_value_heads: 8, head_dim: 128,
    intermediate_size: 1536, vocab_size: 200064, num_local_experts: 256, num_experts_per_tok: 8,
    router_aux_loss_coef: 0.001}
  harmless: rotary_dim use_mtp mtp_transformer_layers layernorm_*_beta mlp_intermediate_size shared_moe_mode

nemotron_h:
  parts: widths heads no_biases hybrid
  model: {activation: squared_relu, positions: none}
  defaults: {
    hidden_size: 4096, num_attention_heads: 32, num_key_value_heads: 8, intermediate_size: 21504,
    vocab_size: 131072, mamba_num_heads: 128, mamba_head_dim: 64, n_groups: 8, ssm_state_size: 128,
    conv_kernel: 4, n_routed_experts: 8, num_experts_per_tok: 2, moe_intermediate_size: 7688,
    moe_shared_expert_intermediate_size: 7688}
  harmless: >
    num_hidden_layers intermediate_size *expand time_step_* mamba_dt_* *conv_bias mamba_hidden_act
    mamba_ssm_cache_dtype use_mamba_kernels num_logits_to_keep rescale_prenorm_residual n_shared_experts
    moe_shared_expert_overlap mamba_num_groups mamba_state_dim num_query_groups

olmo2:
  parts: decoder mlp any_heads no_biases
  model: &olmo {norm_position: post, qk_norm: true, qk_norm_kind: across_heads}
  defaults: &olmo2 {
    num_hidden_layers: 32, hidden_size: 4096, num_attention_heads: 32, intermediate_size: 11008, vocab_size: 50304}
olmo3:
  parts: decoder mlp any_heads no_biases windows
  model: *olmo
  defaults: {<<: *olmo2, sliding_window: 4096, sliding_window_pattern: 4}

phi3:
  parts: decoder mlp any_heads no_biases windows residual_dropout
  defaults: {
    num_hidden_layers: 32, hidden_size: 3072, num_attention_heads: 32, intermediate_size: 8192, vocab_size: 32064}
  harmless: embd_pdrop interpolate_factor full_attn_mod
