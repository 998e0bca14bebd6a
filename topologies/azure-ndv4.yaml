version: 1
description: 8 A100-40GB SXM, 8 x 200 Gb/s InfiniBand of which NCCL reaches two thirds
base: dgx-a100

device:
  name: A100-40GB SXM
  memory: 39.4 GiB  # an estimate of what the driver shows
  memory_bandwidth: 1.555 TB/s  # NVIDIA's A100 data sheet

node:
  scale_up: {efficiency: 0.78}
  nic: {efficiency: 0.657}
