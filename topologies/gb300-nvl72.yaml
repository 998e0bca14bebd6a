version: 1
description: 72 Blackwell Ultra GPUs on NVSwitch, of which a job uses 64; 800 Gb/s each, non-blocking
base: gb200-nvl72

# Its efficiencies are the GB200's, scaled by kernels timed on both, and by one factor fitted to whole steps.
device:
  name: GB300
  fp4: 15000 TFLOP/s
  memory: 276.5 GiB  # an estimate of what CUDA sees of nvidia-smi's 284,208 MiB
  kernels:
    # At one peak, median BF16 bursts are 1,916 against 1,697 TFLOP/s (GEMM tables of ai-dynamo/aiconfigurator).
    gemm_efficiency: 0.787
    # At 8,192 tokens, 1,856 against 1,574 TFLOP/s forward, and 1,435 against 1,332 backward (NVIDIA/cudnn-frontend).
    # The efficiency keeps that ratio at this sustained share.
    cudnn: {efficiency: 0.814, backward_rate: 0.806}
    sustained_share: 0.918
    memory_efficiency: 0.504

node:
  nic: {bandwidth: 800 Gb/s}

calibration:
  steps:
    data:
      - whole steps (15 in benchmarks/data, with 100 on other Blackwell GPUs)
    hardware: 5000 FP8 and 2500 TFLOP/s, 152 SMs, 8 TB/s, 900 GB/s scale-up in a switch of 72, 800 Gb/s NICs
    fitted: [
      device.kernels.slice_latency=25.4 us, node.host.launch=15.9 us, node.host.library_call=180 us,
      device.kernels.sustained_share=0.918, device.kernels.fp8_efficiency=0.986,
      device.kernels.fp4_efficiency=0.765, device.kernels.memory_efficiency=0.504,
      device.kernels.cudnn.efficiency=0.814,
    ]
    spreads:
      - within: 0.1
        covers: [dense, mla, mamba, 16-bit, delayed, tensorwise, mxfp8, nvfp4, cuda_graphs, context, fsdp, offload]
      - within: 0.12
        covers: [moe, hybridep]
  sources:
    - name: GB300 system file, in ai-dynamo/aiconfigurator
      values: [
        device.bf16=2500 TFLOP/s, device.fp8=5000 TFLOP/s, device.fp4=15000 TFLOP/s, device.memory_bandwidth=8 TB/s,
        node.scale_up.bandwidth=900 GB/s, node.gpus=72, node.nics=72, node.nic.bandwidth=100 GB/s,
      ]
    - name: Transformer Engine 2.7
      values: [device.kernels.workspace=32 MiB]
