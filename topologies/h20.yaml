version: 1
description: 8 H20 on NVSwitch, with the H100's links and 15% of its FLOPs
base: dgx-h100

# Peaks, memory and NVLink are from the data sheets compiled in ArthurChiao/arthurchiao.github.io.
# The rest is an estimate: the H100's, NICs and fabric included, except as below.
device:
  name: H20
  bf16: 148 TFLOP/s
  fp8: 296 TFLOP/s
  sms: 78  # an estimate
  memory: 95 GiB  # an estimate of what the driver shows of the nominal 96
  memory_bandwidth: 4 TB/s
  kernels:  # estimates: so few tensor cores are easy to feed, and draw little power
    gemm_efficiency: 0.93
    sustained_share: 0.98
    fp8_efficiency: 0.97
    flash: {efficiency: 0.6}
    cudnn: {efficiency: 0.85}

calibration:
  sources:
    - name: H20 data sheet, in ArthurChiao/arthurchiao.github.io
      values: [
        device.bf16=148 TFLOP/s, device.fp8=296 TFLOP/s, device.memory_bandwidth=4 TB/s,
        node.scale_up.bandwidth=450 GB/s,
      ]
    - name: Transformer Engine 2.7
      values: [device.kernels.workspace=32 MiB]
