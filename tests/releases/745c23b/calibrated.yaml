version: 1
description: 8 H100 SXM on NVSwitch, 8 x 400 Gb/s, rail-optimised non-blocking fat tree
device:
  name: H100 SXM
  bf16: 989 TFLOP/s
  fp8: 1979 TFLOP/s
  sms: 132
  memory: 79.1 GiB
  memory_bandwidth: 3.35 TB/s
  context_memory: 1 GiB
  allocator_slack: 0.06
  kernels:
    gemm_efficiency: 0.829
    sustained_share: 0.771
    fp8_efficiency: 0.783
    block_scaled_efficiency: 0.92
    grouped_efficiency: 0.95
    unaligned_efficiency: 0.5
    tile_startup: 0.695 us
    small_tile_cost: 0.219
    partial_wave_cost: 0.01
    exposed_output: 0.446
    memory_efficiency: 0.9
    latency: 3.33 us
    attention: cudnn
    flash:
      efficiency: 0.478
      backward_rate: 0.849
      wide_head_rate: 0.8
      startup_keys: 241.0
    cudnn:
      efficiency: 0.736
      backward_rate: 0.85
      wide_head_rate: 1.0
      startup_keys: 183.0
    workspace: 32 MiB
  measured:
    hardware: 1979 FP8 and 989 TFLOP/s, 132 SMs, 3.35 TB/s
    gemm:
    - {time: 50 us, m: 2048, n: 3072, k: 2048}
    - {time: 1.7 ms, m: 8192, n: 8192, k: 8192}
node:
  gpus: 8
  scale_up:
    bandwidth: 450 GB/s
    efficiency: 0.821
    latency: 0.352 us
    kind: switch
    gpus_per_switch: 2
    uplink_share: 1.0
    dimensions: 3
    wrap_multiple: 1
  nics: 8
  nic:
    bandwidth: 50 GB/s
    efficiency: 0.92
    latency: 0.6 us
  host:
    launch: 34 us
    library_call: 173 us
    bandwidth: 50 GB/s
    memory_bandwidth: 200 GB/s
fabric:
  kind: fat_tree
  wiring: rail
  nodes_per_leaf: 32
  nodes_per_pod: 256
  leaf_oversubscription: 1.0
  pod_oversubscription: 1.0
  leaves_per_group: 8
  local_links: 32
  global_links: 16
  routing: spread
  flows_per_pair: 1
  switch_ports: 64
placement:
  scatter: none
collectives:
  algorithm: auto
  latency: 5.79 us
  local_step: 0.474
  pipeline_fill: 3.55 MB
  ll_bandwidth: 153 GB/s
  send_efficiency: 0.869
  tree_efficiency: 0.85
  sms: 16
  send_sms: 2
  max_sms: 32
  in_switch_efficiency: 0.636
  memory_per_communicator: 400 MiB
costs: {}
calibration:
  gemm:
    data:
    - GEMM bursts (2,394 of H100 80GB HBM3 in gemm-bursts.csv)
    - sustained GEMMs (2 in kernels.csv)
    hardware: 1979 FP8 and 989 TFLOP/s, 132 SMs, 3.35 TB/s
  attention:
    data:
    - cuDNN attention (6 of H100-SXM in attention.csv)
    - FlashAttention-2 (18 of H100-SXM in attention.csv)
    hardware: 1979 FP8 and 989 TFLOP/s, 132 SMs, 3.35 TB/s
  collectives:
    data:
    - collectives in a node (1 in collectives.csv)
    hardware: 450 GB/s scale-up, 400 Gb/s NICs
