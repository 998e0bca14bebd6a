version: 1
description: 72 Blackwell Ultra GPUs on NVSwitch, of which a job uses 64; 800 Gb/s each, non-blocking
base: gb200-nvl72

# Efficiencies, latencies and the host's costs are estimates: the GB200's, scaled by kernels timed on both.
device:
  name: GB300
  fp4: 15000 TFLOP/s
  memory: 276.5 GiB  # an estimate of what CUDA sees of nvidia-smi's 284,208 MiB
  kernels:
    # At one peak, median BF16 bursts are 1,916 against 1,697 TFLOP/s (GEMM tables of ai-dynamo/aiconfigurator).
    gemm_efficiency: 0.787
    # At 8,192 tokens, 1,856 against 1,574 TFLOP/s forward, and 1,435 against 1,332 backward (NVIDIA/cudnn-frontend).
    cudnn: {efficiency: 0.886, backward_rate: 0.806}

node:
  nic: {bandwidth: 800 Gb/s}

calibration:
  sources:
    - name: GB300 system file, in ai-dynamo/aiconfigurator
      values: [
        device.bf16=2500 TFLOP/s, device.fp8=5000 TFLOP/s, device.memory_bandwidth=8 TB/s,
        node.scale_up.bandwidth=900 GB/s, node.gpus=72, node.nics=72, node.nic.bandwidth=100 GB/s,
      ]
    - name: Transformer Engine 2.7
      values: [device.kernels.workspace=32 MiB]
