version: 1
description: MetaX C500 cards in full meshes of 4, 2 x 200 Gb/s to 8 cards; largely estimates

# Little is published. Whatever is not listed, every kernel efficiency included, is an estimate.
device:
  name: MetaX C500
  bf16: 280 TFLOP/s  # moark.com/docs/compute/clusters_gpu/mx_gpu, at second hand; it has no FP8
  sms: 104  # an estimate
  memory: 63 GiB  # an estimate of what the driver shows of the nominal 64 (FlagOpen/FlagPerf)
  memory_bandwidth: 1.8 TB/s  # an estimate: the C550's (FlagOpen/FlagPerf)
  kernels:
    gemm_efficiency: 0.83  # an estimate: the C550's (FlagOpen/FlagPerf)
    flash: {efficiency: 0.5}  # an estimate
    cudnn: {efficiency: 0.5}  # there is no cuDNN: as flash

# MetaXLink joins at most 4 cards, so a node here is half a server. The halves talk through their NICs,
# which is a little slower than the PCIe that a real server would use.
node:
  gpus: 4
  # An estimate, from MetaX's diagnostic threshold of 49 GB/s each way, read as per pair of cards.
  scale_up: {kind: mesh, bandwidth: 64 GB/s, efficiency: 0.77, latency: 1 us}
  nics: 1  # 2 x 200 Gb/s InfiniBand to a server (FlagOpen/FlagPerf)
  nic: {bandwidth: 200 Gb/s, efficiency: 0.92, latency: 0.6 us}  # efficiency and latency are estimates

fabric:  # an estimate
  wiring: top_of_rack
  nodes_per_leaf: 20
  nodes_per_pod: 400
  switch_ports: 40

calibration:
  sources:
    - name: data sheet, at second hand from moark.com
      values: [device.bf16=280 TFLOP/s]
