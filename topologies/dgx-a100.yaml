version: 1
description: 8 A100-80GB SXM on NVSwitch, 8 x 200 Gb/s InfiniBand, non-blocking

# Peaks are dense and link rates one-way, from NVIDIA's data sheets as compiled in stas00/ml-engineering.
device:
  name: A100-80GB SXM
  bf16: 312 TFLOP/s
  sms: 108
  memory: 79.1 GiB  # assumed to show as the 80 GB H100 does
  memory_bandwidth: 2.039 TB/s
  kernels:
    gemm_efficiency: 0.964
    sustained_share: 0.88  # an estimate; the PCIe card, with less power, keeps 0.82
    tile_startup: 4.3 us
    small_tile_cost: 0.262
    partial_wave_cost: 1.0
    latency: 3.1 us
    flash: {efficiency: 0.688, backward_rate: 0.939, startup_keys: 245}
    cudnn: {efficiency: 0.688, backward_rate: 0.939, startup_keys: 245}  # an estimate: as flash
    workspace: 4 MiB

node:
  gpus: 8
  scale_up: {bandwidth: 300 GB/s, efficiency: 0.705, latency: 0.392 us}
  nics: 8
  nic: {bandwidth: 200 Gb/s, efficiency: 0.92, latency: 0.6 us}
  host: {bandwidth: 25 GB/s}  # an estimate: 80% of PCIe 4 x16

# 40-port switches, so 20 nodes to a leaf.
fabric:
  wiring: rail
  nodes_per_leaf: 20
  nodes_per_pod: 100

collectives:
  latency: 10.8 us
  local_step: 0.29
  pipeline_fill: 4.13 MB
  ll_bandwidth: 91 GB/s
  send_efficiency: 0.943
