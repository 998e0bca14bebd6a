version: 1
description: dgx-a100 with 4 x 200 Gb/s per node, so two GPUs share a NIC
base: dgx-a100

node:
  nics: 4
