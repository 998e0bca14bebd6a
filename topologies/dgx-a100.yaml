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
    gemm_efficiency: 0.8
    attention_efficiency: 0.65
    attention_backward_efficiency: 0.58
    workspace: 4 MiB

node:
  gpus: 8
  scale_up: {bandwidth: 300 GB/s, efficiency: 0.76, latency: 0.45 us}
  nics: 8
  nic: {bandwidth: 200 Gb/s, efficiency: 0.92, latency: 0.6 us}
  host: {bandwidth: 25 GB/s}  # an estimate: 80% of PCIe 4 x16

# 40-port switches, so 20 nodes to a leaf.
fabric:
  wiring: rail
  nodes_per_leaf: 20
  nodes_per_pod: 100
