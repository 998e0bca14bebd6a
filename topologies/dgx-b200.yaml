version: 1
description: 8 B200 on NVSwitch, 8 x 400 Gb/s, rail-optimised non-blocking fat tree

# Peaks are dense and link rates one-way, from NVIDIA's data sheets as compiled in stas00/ml-engineering.
device:
  name: B200
  bf16: 2250 TFLOP/s
  fp8: 4500 TFLOP/s
  sms: 148
  memory: 178 GiB  # an estimate of what the driver shows of the nominal 180
  memory_bandwidth: 8 TB/s
  kernels:
    gemm_efficiency: 0.49
    attention_efficiency: 0.52
    attention_backward_efficiency: 0.42
    attention: cudnn

node:
  gpus: 8
  scale_up: {bandwidth: 900 GB/s, efficiency: 0.72, latency: 0.5 us}
  nics: 8
  nic: {bandwidth: 400 Gb/s, efficiency: 0.92, latency: 0.6 us}
  host: {bandwidth: 50 GB/s}  # an estimate: 80% of PCIe 5 x16

fabric:
  wiring: rail
  nodes_per_leaf: 32
  nodes_per_pod: 256

collectives:
  in_switch_efficiency: 0.5
