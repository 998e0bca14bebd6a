_target_: megatron.bridge.training.config.ConfigContainer
comm_overlap: null
dataset:
  sequence_length: 128
ddp:
  grad_reduce_in_fp32: false
  overlap_grad_reduce: true
  use_distributed_optimizer: true
mixed_precision: bf16_mixed
model:
  activation_func: {_call_: false, _target_: torch.nn.functional.silu}
  add_bias_linear: false
  attention_backend: {_args_: [1], _call_: true, _target_: megatron.core.transformer.enums.AttnBackend}
  gated_linear_unit: true
  hidden_size: 256
  num_attention_heads: 4
  num_layers: 4
  num_moe_experts: 8
  num_query_groups: 2
  pipeline_model_parallel_layout: [[embedding, decoder], [decoder, decoder, decoder, loss]]
  pipeline_model_parallel_size: 2
  position_embedding_type: rope
  seq_length: 4096
  share_embeddings_and_output_weights: false
  vocab_size: 1024
optimizer:
  exp_avg_dtype: {_call_: false, _target_: torch.float32}
  use_distributed_optimizer: false
train:
  global_batch_size: 16
  micro_batch_size: 2
