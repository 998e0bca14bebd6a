version: 1
description: 8 MI300X in a full mesh of 64 GB/s links, 8 x 400 Gb/s, non-blocking

# Peaks, links and measurements are from stas00/ml-engineering. Whatever is not listed is an estimate.
device:
  name: MI300X
  bf16: 1307 TFLOP/s
  fp8: 2610 TFLOP/s
  sms: 304  # compute units
  memory: 191 GiB  # an estimate of what the driver shows of the nominal 192
  memory_bandwidth: 5.3 TB/s
  kernels:
    gemm_efficiency: 0.53  # the best GEMM measured is 668 TFLOP/s
    sustained_share: 0.9  # an estimate
    flash: {efficiency: 0.3, backward_rate: 0.75}  # an estimate
    cudnn: {efficiency: 0.3, backward_rate: 0.75}  # there is no cuDNN: as flash

node:
  gpus: 8
  # All-reduce has a bus bandwidth of 47.7 GB/s on 2 GPUs, over one link, and 312.9 on 8, over seven.
  scale_up: {kind: mesh, bandwidth: 64 GB/s, efficiency: 0.72, latency: 1 us}  # latency is an estimate
  nics: 8
  nic: {bandwidth: 400 Gb/s, efficiency: 0.956, latency: 2.27 us}  # fitted to many clusters at once
  host: {bandwidth: 50 GB/s}  # an estimate: 80% of PCIe 5 x16

fabric:  # an estimate: as dgx-h100
  wiring: rail
  nodes_per_leaf: 32
  nodes_per_pod: 256

collectives: {sms: 32, send_sms: 4, max_sms: 64, tree_efficiency: 0.92}  # estimates, and NCCL's figure

calibration:
  sources:
    - name: MI300X data sheet, in stas00/ml-engineering
      values: [
        device.bf16=1307 TFLOP/s, device.fp8=2610 TFLOP/s, device.sms=304, device.memory_bandwidth=5.3 TB/s,
        node.scale_up.bandwidth=64 GB/s, node.gpus=8,
      ]
    - name: matched to measurements in stas00/ml-engineering
      values: [device.kernels.gemm_efficiency=0.53, node.scale_up.efficiency=0.72]
