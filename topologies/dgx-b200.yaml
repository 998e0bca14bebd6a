version: 1
description: 8 B200 on NVSwitch, 8 x 400 Gb/s, rail-optimised non-blocking fat tree

# Peaks are dense and link rates one-way, from NVIDIA's data sheets as compiled in stas00/ml-engineering.
# Efficiencies and latencies without a comment are fitted; benchmarks/parts.py has the commands.
device:
  name: B200
  bf16: 2250 TFLOP/s
  fp8: 4500 TFLOP/s
  fp4: 9000 TFLOP/s
  formats: [mxfp8]
  sms: 148
  memory: 178.35 GiB  # as CUDA shows it (pytorch/ao, pull request 4002)
  memory_bandwidth: 8 TB/s
  kernels:
    gemm_efficiency: 0.742
    sustained_share: 0.642
    fp8_efficiency: 1.29
    fp4_efficiency: 1
    block_scaled_efficiency: 0.95  # MXFP8 and per-tensor GEMMs of 2,680 and 2,820 TFLOP/s (NVIDIA/TransformerEngine)
    fp8_any_layout: true
    grouped_efficiency: 0.898
    tile_startup: 0.0717 us
    small_tile_cost: 0.276
    partial_wave_cost: 0.0322
    exposed_output: 0.569
    memory_efficiency: 0.463
    latency: 2.37 us
    attention: cudnn
    flash: {efficiency: 0.2}  # an estimate: FlashAttention-2 uses only Ampere's instructions
    cudnn: {efficiency: 0.751, backward_rate: 0.882, wide_head_rate: 0.814, startup_keys: 71.8}
    slice_latency: 25.4 us

node:
  gpus: 8
  scale_up: {bandwidth: 900 GB/s, efficiency: 0.799, latency: 0.608 us}
  nics: 8
  nic: {bandwidth: 400 Gb/s, efficiency: 0.956, latency: 2.27 us}  # fitted to many clusters at once
  host:
    launch: 15.9 us
    library_call: 180 us
    bandwidth: 50 GB/s  # an estimate: 80% of PCIe 5 x16

fabric:
  wiring: rail
  nodes_per_leaf: 32
  nodes_per_pod: 256

collectives:
  latency: 8.71 us
  local_step: 0.5
  pipeline_fill: 4.19 MB
  ll_bandwidth: 280 GB/s
  send_efficiency: 0.923
  tree_efficiency: 0.92  # NCCL's own figure
  in_switch_efficiency: 0.573

calibration:
  gemm:
    data:
      - GEMM bursts (2,394 of B200 in gemm-bursts.csv)
      - sustained GEMMs (603 of b200 in training-kernels.csv)
    hardware: 4500 FP8 and 2250 TFLOP/s, 148 SMs, 8 TB/s
    fitted: [
      device.kernels.gemm_efficiency=0.742, device.kernels.tile_startup=0.0717 us,
      device.kernels.small_tile_cost=0.276, device.kernels.partial_wave_cost=0.0322,
      device.kernels.latency=2.37 us, device.kernels.grouped_efficiency=0.898,
      device.kernels.exposed_output=0.569,
    ]
  attention:
    data:
      - cuDNN attention (46 of b200 in training-kernels.csv)
    hardware: 4500 FP8 and 2250 TFLOP/s, 148 SMs, 8 TB/s
    fitted: [
      device.kernels.cudnn.efficiency=0.751, device.kernels.cudnn.backward_rate=0.882,
      device.kernels.cudnn.wide_head_rate=0.814, device.kernels.cudnn.startup_keys=71.8,
    ]
  collectives:
    data:
      - collectives in a node (252 of B200 in nccl-one-node.csv)
      - published nccl-tests results (128 of 20 systems in collectives.jsonl)
    hardware: 900 GB/s scale-up, 400 Gb/s NICs
    fitted: [
      node.scale_up.efficiency=0.799, node.scale_up.latency=0.608 us, collectives.latency=8.71 us,
      collectives.local_step=0.5, collectives.pipeline_fill=4.19 MB, collectives.ll_bandwidth=280 GB/s,
      collectives.send_efficiency=0.923, collectives.in_switch_efficiency=0.573,
      node.nic.efficiency=0.956, node.nic.latency=2.27 us,
    ]
  steps:
    data:
      - whole steps (45 in benchmarks/data, with 70 on other Blackwell GPUs)
    hardware: 4500 FP8 and 2250 TFLOP/s, 148 SMs, 8 TB/s, 900 GB/s scale-up, 400 Gb/s NICs
    fitted: [
      device.kernels.slice_latency=25.4 us, node.host.launch=15.9 us, node.host.library_call=180 us,
      device.kernels.sustained_share=0.642, device.kernels.fp8_efficiency=1.29,
      device.kernels.fp4_efficiency=1, device.kernels.memory_efficiency=0.463,
    ]
    spreads:
      - within: 0.1
        covers: [dense, mla, mamba, 16-bit, delayed, tensorwise, mxfp8, nvfp4, cuda_graphs, context, fsdp, offload]
      - within: 0.12
        covers: [moe, hybridep]
  sources:
    - name: B200 data sheet, in stas00/ml-engineering
      values: [
        device.bf16=2250 TFLOP/s, device.fp8=4500 TFLOP/s, device.fp4=9000 TFLOP/s, device.memory_bandwidth=8 TB/s,
        node.scale_up.bandwidth=900 GB/s, node.gpus=8, node.nics=8, node.nic.bandwidth=50 GB/s,
      ]
    - name: jax-ml/scaling-book
      values: [device.sms=148]
    - name: a layer's GEMMs on B300, in NVIDIA/TransformerEngine
      values: [device.kernels.block_scaled_efficiency=0.95]
    - name: Transformer Engine 2.7
      values: [device.kernels.workspace=32 MiB]
