version: 1
description: dgx-h100 with the H200's 141 GB of faster memory
base: dgx-h100

# From NVIDIA's data sheet as compiled in stas00/ml-engineering. Efficiencies are estimates: the H100's.
device:
  name: H200 SXM
  memory: 139.8 GiB  # an estimate of what the driver shows of the nominal 141
  memory_bandwidth: 4.8 TB/s

calibration:
  sources:
    - name: H200 data sheet, in stas00/ml-engineering
      values: [
        device.bf16=989 TFLOP/s, device.fp8=1979 TFLOP/s, device.sms=132, device.memory_bandwidth=4.8 TB/s,
        node.scale_up.bandwidth=450 GB/s, node.gpus=8,
      ]
    - name: Transformer Engine 2.7
      values: [device.kernels.workspace=32 MiB]
