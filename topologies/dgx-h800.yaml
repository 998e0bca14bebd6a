version: 1
description: dgx-h100 with NVLink cut to 200 GB/s, as in DeepSeek's cluster
base: dgx-h100

device:
  name: H800 SXM  # its memory bandwidth is assumed to be the H100's

node:
  scale_up: {bandwidth: 200 GB/s}  # about 160 GB/s achieved (arXiv:2505.09343)

calibration:
  sources:
    - name: H800 data sheet, in ArthurChiao/arthurchiao.github.io
      values: [device.bf16=989 TFLOP/s, device.fp8=1979 TFLOP/s]
    - name: deepseek-ai/profile-data
      values: [device.sms=132, device.memory=79.1 GiB]
    - name: arXiv:2505.09343
      values: [node.scale_up.bandwidth=200 GB/s, node.gpus=8, node.nics=8, node.nic.bandwidth=50 GB/s]
    - name: matched to the H800's trace in deepseek-ai/profile-data
      values: [
        device.kernels.block_scaled_efficiency=0.92, device.kernels.cudnn.backward_rate=0.85,
        device.kernels.cudnn.wide_head_rate=1,
      ]
    - name: Transformer Engine 2.7
      values: [device.kernels.workspace=32 MiB]
