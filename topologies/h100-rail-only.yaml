version: 1
description: H100 nodes with a fat tree for each rail; traffic changes rail over NVLink
base: dgx-h100

# The design of arXiv:2307.12169. Two tiers of 64-port switches hold 2,048 NICs of a rail, so a third is
# added above 16,384 GPUs.
fabric:
  kind: rail_only
  nodes_per_leaf: 32
  nodes_per_pod: 2048
