version: 1
description: dgx-h100 with the H200's 141 GB of faster memory
base: dgx-h100

# From NVIDIA's data sheet as compiled in stas00/ml-engineering. Efficiencies are estimates: the H100's.
device:
  name: H200 SXM
  memory: 139.8 GiB  # an estimate of what the driver shows of the nominal 141
  memory_bandwidth: 4.8 TB/s
