version: 1
description: 8 A100-40GB SXM, 8 x 200 Gb/s InfiniBand of which NCCL reaches two thirds
base: dgx-a100

device:
  name: A100-40GB SXM
  memory: 39.4 GiB  # an estimate of what the driver shows
  memory_bandwidth: 1.555 TB/s  # NVIDIA's A100 data sheet

# Fitted to the all-reduce logs on 8 and 16 GPUs in NetX-lab/Echo; benchmarks/parts.py has the command.
node:
  scale_up: {efficiency: 0.805, latency: 0.709 us}
  nic: {efficiency: 0.664, latency: 0.829 us}

collectives:
  latency: 11.8 us
  local_step: 0.279
  pipeline_fill: 3.85 MB
  tree_efficiency: 0.801

calibration:
  collectives:
    data:
      - collectives in a node (9 in nccl_8.log)
      - collectives across nodes (25 in nccl_16.log)
    hardware: 300 GB/s scale-up, 200 Gb/s NICs
    fitted: [
      node.scale_up.efficiency=0.805, node.scale_up.latency=0.709 us, collectives.latency=11.8 us,
      collectives.local_step=0.279, collectives.pipeline_fill=3.85 MB, node.nic.efficiency=0.664,
      node.nic.latency=0.829 us, collectives.tree_efficiency=0.801,
    ]
  sources:
    - name: A100 data sheet, in stas00/ml-engineering
      values: [device.bf16=312 TFLOP/s, device.sms=108, node.scale_up.bandwidth=300 GB/s, node.gpus=8]
    - name: Transformer Engine 2.7
      values: [device.kernels.workspace=4 MiB]
