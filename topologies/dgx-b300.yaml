version: 1
description: 8 B300 on NVSwitch, 8 x 800 Gb/s, rail-optimised non-blocking fat tree
base: dgx-b200

# Its curves, latencies and host are the B200's: the two have median bursts of 1,561 and 1,564 TFLOP/s (GEMM tables of
# ai-dynamo/aiconfigurator). Its sustained rates are fitted with the GB200's, and come near the 1,460 and 2,820 TFLOP/s
# that a layer's GEMMs reached on it in BF16 and FP8 (NVIDIA/TransformerEngine).
device:
  name: B300
  fp4: 14000 TFLOP/s
  memory: 267.7 GiB  # an estimate of what CUDA sees of nvidia-smi's 275,040 MiB
  memory_bandwidth: 7.75 TB/s
  kernels: {sustained_share: 0.843, fp8_efficiency: 0.986, fp4_efficiency: 0.765}

node:
  nic: {bandwidth: 800 Gb/s}
  host:
    bandwidth: 100 GB/s  # an estimate: 80% of PCIe 6 x16

calibration:
  steps:
    data:
      - whole steps (10 in benchmarks/data, with 105 on other Blackwell GPUs)
    hardware: 4500 FP8 and 2250 TFLOP/s, 148 SMs, 7.75 TB/s, 900 GB/s scale-up, 800 Gb/s NICs
    fitted: [
      device.kernels.slice_latency=25.4 us, node.host.launch=15.9 us, node.host.library_call=180 us,
      device.kernels.sustained_share=0.843, device.kernels.fp8_efficiency=0.986,
      device.kernels.fp4_efficiency=0.765, device.kernels.memory_efficiency=0.463,
    ]
    spreads:
      - within: 0.1
        covers: [dense, mla, mamba, 16-bit, delayed, tensorwise, mxfp8, nvfp4, cuda_graphs, context, fsdp, offload]
      - within: 0.12
        covers: [moe, hybridep]
  sources:
    - name: B300 system file, in ai-dynamo/aiconfigurator
      values: [
        device.bf16=2250 TFLOP/s, device.fp8=4500 TFLOP/s, device.fp4=14000 TFLOP/s, device.memory_bandwidth=7.75 TB/s,
        node.scale_up.bandwidth=900 GB/s, node.gpus=8, node.nics=8, node.nic.bandwidth=100 GB/s,
      ]
    - name: Transformer Engine 2.7
      values: [device.kernels.workspace=32 MiB]
