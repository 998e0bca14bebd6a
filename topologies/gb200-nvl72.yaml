version: 1
description: 72 Blackwell GPUs on NVSwitch, of which a job uses 64; 400 Gb/s each, non-blocking
base: dgx-b200

# Peaks, memory and links are from NVIDIA's data sheets as compiled in stas00/ml-engineering.
# Its sustained rates are fitted to whole steps. The shapes of its kernels' curves and its collectives are the
# B200's, which were timed on 8 GPUs to a switch.
device:
  name: GB200
  bf16: 2500 TFLOP/s
  fp8: 5000 TFLOP/s
  fp4: 10000 TFLOP/s
  formats: [mxfp8]
  sms: 152  # an estimate
  memory: 184 GiB  # an estimate of what the driver shows of the nominal 186
  kernels:
    # The peak is 11% above the B200's, but the best GEMM only 4.4%: 1,822 against 1,745 TFLOP/s (same source).
    gemm_efficiency: 0.697
    sustained_share: 0.843
    fp8_efficiency: 0.986
    fp4_efficiency: 0.765

node:
  gpus: 72  # one NVLink domain: a rack of 18 hosts
  nics: 72  # 4 ConnectX-7 to a host (mlcommons/inference_results_v6.1)
  host:
    gpus: 4
    bandwidth: 180 GB/s  # an estimate: 80% of half of a Grace CPU's 450 GB/s
    memory_bandwidth: 10 TB/s  # an estimate, for the rack's 36 CPUs together

# An estimate. Four racks' 288 NICs fill nine 64-port leaves, which count as one here.
fabric:
  wiring: top_of_rack
  nodes_per_leaf: 4
  nodes_per_pod: 28

# Groups whose sizes are powers of two then never straddle two racks.
placement:
  gpus_per_node: 64

calibration:
  steps:
    data:
      - whole steps (45 in benchmarks/data, with 70 on other Blackwell GPUs)
    hardware: 5000 FP8 and 2500 TFLOP/s, 152 SMs, 8 TB/s, 900 GB/s scale-up in a switch of 72, 400 Gb/s NICs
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
    - name: GB200 data sheet, in stas00/ml-engineering
      values: [
        device.bf16=2500 TFLOP/s, device.fp8=5000 TFLOP/s, device.fp4=10000 TFLOP/s, device.memory_bandwidth=8 TB/s,
        node.scale_up.bandwidth=900 GB/s, node.gpus=72, node.nic.bandwidth=50 GB/s,
      ]
    - name: mlcommons/inference_results_v6.1
      values: [node.nics=72]
    - name: Transformer Engine 2.7
      values: [device.kernels.workspace=32 MiB]
