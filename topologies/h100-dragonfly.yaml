version: 1
description: H100 nodes on a dragonfly, two nodes to a switch and 8 switches to a group
base: dgx-h100

# A design to compare with, not a product. A 64-port switch is split 1:2:1 among NICs, its group and other
# groups, which is the balanced dragonfly.
fabric:
  kind: dragonfly
  wiring: top_of_rack
  nodes_per_leaf: 2
  nodes_per_pod: null
  leaves_per_group: 8
  local_links: 32
  global_links: 16
