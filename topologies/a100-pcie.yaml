version: 1
description: 8 A100-80GB PCIe cards, four to a CPU socket, with no NVLink and one 200 Gb/s NIC

# Peaks are from NVIDIA's data sheets as compiled in stas00/ml-engineering and ArthurChiao's blog.
# Kernel figures without a comment are fitted, starting from dgx-a100, to the timings of SimuMax v1.2.
device:
  name: A100-80GB PCIe
  bf16: 312 TFLOP/s
  sms: 108
  memory: 79.1 GiB  # assumed to show as the 80 GB H100 does
  memory_bandwidth: 1.935 TB/s
  kernels:
    gemm_efficiency: 0.948  # an estimate: the SXM part's
    sustained_share: 0.812
    grouped_efficiency: 0.997
    tile_startup: 1.75 us
    small_tile_cost: 0.544
    partial_wave_cost: 0.48
    exposed_output: 0.356
    latency: 2.28 us
    flash: {efficiency: 0.841, backward_rate: 0.871, wide_head_rate: 0.854, startup_keys: 238}
    cudnn: {efficiency: 0.841, backward_rate: 0.871, wide_head_rate: 0.854, startup_keys: 238}  # as flash
    workspace: 4 MiB

# SimuMax's all-reduce has a bus bandwidth of 20.9 GB/s on 2 or 4 cards, and 12.5 on 8.
node:
  gpus: 8
  scale_up:
    kind: pcie_tree
    bandwidth: 31 GB/s  # PCIe 4 x16
    efficiency: 0.674
    latency: 0.5 us  # an estimate
    gpus_per_switch: 4
    uplink_share: 0.6
  nics: 1  # an estimate, as is the rest
  nic: {bandwidth: 200 Gb/s, efficiency: 0.92, latency: 0.6 us}
  host: {bandwidth: 25 GB/s}

fabric:
  wiring: top_of_rack
  nodes_per_leaf: 20
  nodes_per_pod: 400
  switch_ports: 40

collectives:
  sms: 4  # an estimate: PCIe needs few channels

calibration:
  gemm:
    data:
      - sustained GEMMs (195 of a100-pcie in training-kernels.csv)
    hardware: 312 TFLOP/s, 108 SMs, 1.935 TB/s
    fitted: [
      device.kernels.tile_startup=1.75 us, device.kernels.small_tile_cost=0.544,
      device.kernels.partial_wave_cost=0.48, device.kernels.latency=2.28 us,
      device.kernels.sustained_share=0.812, device.kernels.grouped_efficiency=0.997,
      device.kernels.exposed_output=0.356,
    ]
  attention:
    data:
      - FlashAttention-2 (24 of a100-pcie in training-kernels.csv)
    hardware: 312 TFLOP/s, 108 SMs, 1.935 TB/s
    fitted: [
      device.kernels.flash.efficiency=0.841, device.kernels.flash.backward_rate=0.871,
      device.kernels.flash.wide_head_rate=0.854, device.kernels.flash.startup_keys=238,
    ]
  sources:
    - name: A100 data sheet, in stas00/ml-engineering
      values: [device.bf16=312 TFLOP/s, device.sms=108, node.scale_up.bandwidth=31 GB/s]
    - name: A100 data sheet, in ArthurChiao/arthurchiao.github.io
      values: [device.memory_bandwidth=1.935 TB/s]
    - name: matched to SimuMax v1.2's all-reduce
      values: [node.scale_up.efficiency=0.674, node.scale_up.uplink_share=0.6]
    - name: Transformer Engine 2.7
      values: [device.kernels.workspace=4 MiB]
