version: 1
description: 8 H100 SXM on NVSwitch, 8 x 400 Gb/s, rail-optimised non-blocking fat tree

# Peaks are dense and link rates one-way, from NVIDIA's data sheets as compiled in stas00/ml-engineering.
device:
  name: H100 SXM
  bf16: 989 TFLOP/s
  fp8: 1979 TFLOP/s
  sms: 132
  memory: 79.1 GiB  # as the driver shows it (deepseek-ai/profile-data)
  memory_bandwidth: 3.35 TB/s
  kernels:
    gemm_efficiency: 0.66
    attention_efficiency: 0.55
    attention_backward_efficiency: 0.48
    attention: cudnn

node:
  gpus: 8
  scale_up: {bandwidth: 450 GB/s, efficiency: 0.8, latency: 0.3 us}
  nics: 8
  nic: {bandwidth: 400 Gb/s, efficiency: 0.92, latency: 0.6 us}
  host: {bandwidth: 50 GB/s}  # an estimate: 80% of PCIe 5 x16

# The DGX SuperPOD: 64-port switches, so 32 nodes to a leaf and 2,048 GPUs in two tiers.
fabric:
  wiring: rail
  nodes_per_leaf: 32
  nodes_per_pod: 256

collectives:
  in_switch_efficiency: 0.6
