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
    gemm_efficiency: 0.74
    sustained_share: 0.684
    fp8_efficiency: 0.98  # best GEMMs of 3,433 FP8 and 1,745 BF16 TFLOP/s (stas00/ml-engineering)
    grouped_efficiency: 0.9
    tile_startup: 0.287 us
    small_tile_cost: 0.274
    partial_wave_cost: 0.026
    exposed_output: 0.534
    latency: 2.38 us
    attention: cudnn
    flash: {efficiency: 0.2}  # an estimate: FlashAttention-2 uses only Ampere's instructions
    cudnn: {efficiency: 0.741, backward_rate: 0.877, wide_head_rate: 0.811, startup_keys: 27}

node:
  gpus: 8
  scale_up: {bandwidth: 900 GB/s, efficiency: 0.774, latency: 0.608 us}
  nics: 8
  nic: {bandwidth: 400 Gb/s, efficiency: 0.92, latency: 0.6 us}
  host: {bandwidth: 50 GB/s}  # an estimate: 80% of PCIe 5 x16

fabric:
  wiring: rail
  nodes_per_leaf: 32
  nodes_per_pod: 256

collectives:
  latency: 8.72 us
  local_step: 0.5
  pipeline_fill: 4.2 MB
  ll_bandwidth: 280 GB/s
  send_efficiency: 0.75
  in_switch_efficiency: 0.497
