version: 1
description: 8 A100-80GB SXM on NVSwitch, 8 x 200 Gb/s InfiniBand, non-blocking

# Peaks are dense and link rates one-way, from NVIDIA's data sheets as compiled in stas00/ml-engineering.
# Efficiencies and latencies without a comment are fitted; benchmarks/parts.py has the commands.
device:
  name: A100-80GB SXM
  bf16: 312 TFLOP/s
  sms: 108
  memory: 79.1 GiB  # assumed to show as the 80 GB H100 does
  memory_bandwidth: 2.039 TB/s
  kernels:
    gemm_efficiency: 0.948
    sustained_share: 0.873
    tile_startup: 4.92 us
    small_tile_cost: 0.255
    partial_wave_cost: 0.709
    exposed_output: 0.27  # an estimate, from the PCIe card's weight gradients
    memory_efficiency: 0.817
    latency: 3.07 us
    flash: {efficiency: 0.782, backward_rate: 0.937, startup_keys: 243}
    cudnn: {efficiency: 0.782, backward_rate: 0.937, startup_keys: 243}  # an estimate: as flash
    workspace: 4 MiB

node:
  gpus: 8
  scale_up: {bandwidth: 300 GB/s, efficiency: 0.702, latency: 0.392 us}
  nics: 8
  nic: {bandwidth: 200 Gb/s, efficiency: 0.956, latency: 2.27 us}  # fitted to many clusters at once
  host:
    launch: 18 us  # this and the next are the H100 runs', whose software is alike
    library_call: 210 us
    bandwidth: 25 GB/s  # an estimate: 80% of PCIe 4 x16

# 40-port switches, so 20 nodes to a leaf.
fabric:
  wiring: rail
  nodes_per_leaf: 20
  nodes_per_pod: 100
  switch_ports: 40

collectives:
  latency: 10.8 us
  local_step: 0.281
  pipeline_fill: 4.09 MB
  ll_bandwidth: 90.9 GB/s
  send_efficiency: 0.943
  tree_efficiency: 0.92  # NCCL's own figure

calibration:
  gemm:
    data:
      - GEMM bursts (1,800 of A100-SXM4-80GB in gemm-bursts.csv)
    hardware: 312 TFLOP/s, 108 SMs, 2.039 TB/s
    fitted: [
      device.kernels.gemm_efficiency=0.948, device.kernels.tile_startup=4.92 us,
      device.kernels.small_tile_cost=0.255, device.kernels.partial_wave_cost=0.709,
      device.kernels.latency=3.07 us,
    ]
  attention:
    data:
      - FlashAttention-2 (12 of A100-80GB in attention.csv)
    hardware: 312 TFLOP/s, 108 SMs, 2.039 TB/s
    fitted: [
      device.kernels.flash.efficiency=0.782, device.kernels.flash.backward_rate=0.937,
      device.kernels.flash.startup_keys=243,
    ]
  collectives:
    data:
      - collectives in a node (252 of A100-SXM4-80GB in nccl-one-node.csv)
      - published nccl-tests results (128 of 20 systems in collectives.jsonl)
    hardware: 300 GB/s scale-up, 200 Gb/s NICs
    fitted: [
      node.scale_up.efficiency=0.702, node.scale_up.latency=0.392 us, collectives.latency=10.8 us,
      collectives.local_step=0.281, collectives.pipeline_fill=4.09 MB, collectives.ll_bandwidth=90.9 GB/s,
      collectives.send_efficiency=0.943,
      node.nic.efficiency=0.956, node.nic.latency=2.27 us,
    ]
  steps:
    data:
      - whole steps (4 in runs.jsonl)
    hardware: 312 TFLOP/s, 108 SMs, 2.039 TB/s, 300 GB/s scale-up, 200 Gb/s NICs
    fitted: [device.kernels.sustained_share=0.873, device.kernels.memory_efficiency=0.817]
    spreads:
      - within: 0.1  # of the 82 runs on A100, of which 73 are from another cluster and framework
        covers: [dense, 16-bit]
  sources:
    - name: A100 data sheet, in stas00/ml-engineering
      values: [device.bf16=312 TFLOP/s, device.sms=108, node.scale_up.bandwidth=300 GB/s, node.gpus=8]
    - name: A100 data sheet, in ArthurChiao/arthurchiao.github.io
      values: [device.memory_bandwidth=2.039 TB/s]
    - name: Transformer Engine 2.7
      values: [device.kernels.workspace=4 MiB]
