version: 1
description: 8 H100 SXM on NVSwitch, 8 x 400 Gb/s, rail-optimised non-blocking fat tree

# Peaks are dense and link rates one-way, from NVIDIA's data sheets as compiled in stas00/ml-engineering.
# Efficiencies and latencies without a comment are fitted; benchmarks/parts.py has the commands.
device:
  name: H100 SXM
  bf16: 989 TFLOP/s
  fp8: 1979 TFLOP/s
  sms: 132
  memory: 79.1 GiB  # as the driver shows it (deepseek-ai/profile-data)
  memory_bandwidth: 3.35 TB/s
  kernels:
    gemm_efficiency: 0.829
    sustained_share: 0.817
    fp8_efficiency: 0.843
    block_scaled_efficiency: 0.92  # to match the weight-gradient phases in deepseek-ai/profile-data
    tile_startup: 0.644 us
    small_tile_cost: 0.219
    partial_wave_cost: 0.01
    exposed_output: 1
    memory_efficiency: 0.9  # an estimate
    latency: 2.5 us
    attention: cudnn
    flash: {efficiency: 0.478, backward_rate: 0.849, startup_keys: 241}
    # Heads of 192 run at full rate, and backward at 0.85 of forward, in deepseek-ai/profile-data.
    cudnn: {efficiency: 0.736, backward_rate: 0.85, wide_head_rate: 1.0, startup_keys: 183}
    slice_latency: 25.4 us

node:
  gpus: 8
  scale_up: {bandwidth: 450 GB/s, efficiency: 0.821, latency: 0.352 us}
  nics: 8
  nic: {bandwidth: 400 Gb/s, efficiency: 0.956, latency: 2.27 us}  # fitted to many clusters at once
  host:
    launch: 18.5 us
    library_call: 210 us
    bandwidth: 50 GB/s  # an estimate: 80% of PCIe 5 x16

# The DGX SuperPOD: 64-port switches, so 32 nodes to a leaf and 2,048 GPUs in two tiers.
fabric:
  wiring: rail
  nodes_per_leaf: 32
  nodes_per_pod: 256

collectives:
  latency: 5.79 us
  local_step: 0.474
  pipeline_fill: 3.55 MB
  ll_bandwidth: 153 GB/s
  send_efficiency: 0.869
  tree_efficiency: 0.92  # NCCL's own figure
  in_switch_efficiency: 0.697

calibration:
  gemm:
    data:
      - GEMM bursts (2,394 of H100 80GB HBM3 in gemm-bursts.csv)
    hardware: 1979 FP8 and 989 TFLOP/s, 132 SMs, 3.35 TB/s
    fitted: [
      device.kernels.gemm_efficiency=0.829, device.kernels.tile_startup=0.644 us,
      device.kernels.small_tile_cost=0.219, device.kernels.partial_wave_cost=0.01,
      device.kernels.latency=2.5 us,
    ]
  attention:
    data:
      - cuDNN attention (6 of H100-SXM in attention.csv)
      - FlashAttention-2 (18 of H100-SXM in attention.csv)
    hardware: 1979 FP8 and 989 TFLOP/s, 132 SMs, 3.35 TB/s
    fitted: [
      device.kernels.flash.efficiency=0.478, device.kernels.flash.backward_rate=0.849,
      device.kernels.flash.startup_keys=241, device.kernels.cudnn.efficiency=0.736,
      device.kernels.cudnn.startup_keys=183,
    ]
  collectives:
    data:
      - collectives in a node (252 of H100 80GB HBM3 in nccl-one-node.csv)
      - published nccl-tests results (128 of 20 systems in collectives.jsonl)
    hardware: 450 GB/s scale-up, 400 Gb/s NICs
    fitted: [
      node.scale_up.efficiency=0.821, node.scale_up.latency=0.352 us, collectives.latency=5.79 us,
      collectives.local_step=0.474, collectives.pipeline_fill=3.55 MB, collectives.ll_bandwidth=153 GB/s,
      collectives.send_efficiency=0.869, collectives.in_switch_efficiency=0.697,
      node.nic.efficiency=0.956, node.nic.latency=2.27 us,
    ]
  steps:
    data:
      - whole steps (79 in benchmarks/data)
    hardware: 1979 FP8 and 989 TFLOP/s, 132 SMs, 3.35 TB/s, 450 GB/s scale-up, 400 Gb/s NICs
    fitted: [
      device.kernels.slice_latency=25.4 us, node.host.launch=18.5 us, node.host.library_call=210 us,
      device.kernels.sustained_share=0.817, device.kernels.fp8_efficiency=0.843,
      device.kernels.exposed_output=1,
    ]
    spreads:
      - within: 0.1
        covers: [dense, mamba, 16-bit, delayed, tensorwise, blockwise, cuda_graphs, context, fsdp]
      - within: 0.12
        covers: [moe, deepep, hybridep]
  sources:
    - name: H100 data sheet, in stas00/ml-engineering
      values: [
        device.bf16=989 TFLOP/s, device.fp8=1979 TFLOP/s, device.sms=132, device.memory_bandwidth=3.35 TB/s,
        node.scale_up.bandwidth=450 GB/s, node.gpus=8, node.nics=8, node.nic.bandwidth=50 GB/s,
      ]
    - name: an H800's driver, in deepseek-ai/profile-data
      values: [device.memory=79.1 GiB]
    - name: matched to the H800's trace in deepseek-ai/profile-data
      values: [
        device.kernels.block_scaled_efficiency=0.92, device.kernels.cudnn.backward_rate=0.85,
        device.kernels.cudnn.wide_head_rate=1,
      ]
    - name: Transformer Engine 2.7
      values: [device.kernels.workspace=32 MiB]
