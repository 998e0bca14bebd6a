version: 1
description: TPU v5p chips in a 3D torus, cut to the job's size; it wraps around in whole 4x4x4 cubes

# Peaks, links and sizes are from docs.cloud.google.com/tpu/docs/v5p. The rest is an estimate.
# The job is still Megatron's, kernel by kernel, so this shows what a torus does and not what XLA does.
device:
  name: TPU v5p
  bf16: 459 TFLOP/s
  fp8: 459 TFLOP/s
  sms: 128  # a stand-in: there are two TensorCores, and transfers take next to nothing from them
  memory: 95 GiB
  memory_bandwidth: 2.765 TB/s
  kernels: {gemm_efficiency: 0.85, sustained_share: 0.95, fp8_efficiency: 1, partial_wave_cost: 0}

node:
  gpus: 6144  # the largest slice, 16x16x24
  scale_up:
    kind: torus
    dimensions: 3
    wrap_multiple: 4
    bandwidth: 100 GB/s
    efficiency: 0.9  # jax-ml/scaling-book uses 90 GB/s
    latency: 1 us
  nics: 1536  # 50 Gb/s a chip, and 4 chips to a host
  nic: {bandwidth: 200 Gb/s, latency: 2 us}
  # A compiled program launches nothing from the host. Its memory is that of all the slice's hosts.
  host: {launch: 1 us, library_call: 1 us, bandwidth: 16 GB/s, memory_bandwidth: 300 TB/s}

# Slices talk to each other through their hosts' network.
fabric:
  wiring: top_of_rack
  nodes_per_leaf: 1

collectives: {sms: 1, send_sms: 1, memory_per_communicator: 0}

calibration:
  sources:
    - name: data sheet, at docs.cloud.google.com/tpu/docs/v5p
      values: [
        device.bf16=459 TFLOP/s, device.fp8=459 TFLOP/s, device.memory=95 GiB,
        device.memory_bandwidth=2.765 TB/s, node.scale_up.bandwidth=100 GB/s, node.gpus=6144,
      ]
    - name: jax-ml/scaling-book
      values: [node.scale_up.efficiency=0.9]
