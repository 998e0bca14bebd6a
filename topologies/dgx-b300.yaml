version: 1
description: 8 B300 on NVSwitch, 8 x 800 Gb/s, rail-optimised non-blocking fat tree
base: dgx-b200

# Efficiencies, latencies and the host's costs are estimates: those fitted to the B200. The two have one peak in
# BF16 and FP8, and median bursts of 1,561 and 1,564 TFLOP/s (GEMM tables of ai-dynamo/aiconfigurator).
device:
  name: B300
  fp4: 14000 TFLOP/s
  memory: 267.7 GiB  # an estimate of what CUDA sees of nvidia-smi's 275,040 MiB
  memory_bandwidth: 7.75 TB/s

node:
  nic: {bandwidth: 800 Gb/s}
  host:
    bandwidth: 100 GB/s  # an estimate: 80% of PCIe 6 x16

calibration:
  sources:
    - name: B300 system file, in ai-dynamo/aiconfigurator
      values: [
        device.bf16=2250 TFLOP/s, device.fp8=4500 TFLOP/s, device.memory_bandwidth=7.75 TB/s,
        node.scale_up.bandwidth=900 GB/s, node.gpus=8, node.nics=8, node.nic.bandwidth=100 GB/s,
      ]
    - name: Transformer Engine 2.7
      values: [device.kernels.workspace=32 MiB]
