version: 1
description: H100 nodes, two to a top-of-rack switch whose uplinks are 4:1 oversubscribed
base: dgx-h100

# A design to compare with, not a product. The rack is Meta's: 16 GPUs on one switch (arXiv:2407.21783).
fabric:
  wiring: top_of_rack
  nodes_per_leaf: 2
  leaf_oversubscription: 4
  nodes_per_pod: 384  # 3,072 GPUs, as in the same paper
