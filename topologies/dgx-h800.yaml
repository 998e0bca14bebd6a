version: 1
description: dgx-h100 with NVLink cut to 200 GB/s, as in DeepSeek's cluster
base: dgx-h100

device:
  name: H800 SXM  # its memory bandwidth is assumed to be the H100's

node:
  scale_up: {bandwidth: 200 GB/s}  # about 160 GB/s achieved (arXiv:2505.09343)
