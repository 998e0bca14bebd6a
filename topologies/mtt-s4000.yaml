version: 1
description: 8 Moore Threads MTT S4000 cards on MTLink, 2 x 400 Gb/s; largely estimates

# Published figures are from a report of the launch at io-tech.fi. Whatever is not listed, every kernel
# efficiency included, is an estimate.
device:
  name: MTT S4000
  bf16: 100 TFLOP/s
  sms: 64  # an estimate
  memory: 47 GiB  # an estimate of what the driver shows of the nominal 48
  memory_bandwidth: 768 GB/s
  kernels:
    flash: {efficiency: 0.5}  # an estimate
    cudnn: {efficiency: 0.5}  # there is no cuDNN: as flash

node:
  gpus: 8
  # Estimates: the published 240 GB/s is read as both directions together, and the wiring as a switch.
  scale_up: {bandwidth: 120 GB/s, efficiency: 0.8, latency: 1 us}
  nics: 2  # an estimate, as is the rest
  nic: {bandwidth: 400 Gb/s, efficiency: 0.92, latency: 0.6 us}

fabric:
  wiring: rail
  nodes_per_leaf: 32
  nodes_per_pod: 1024

collectives: {sms: 8}  # an estimate

calibration:
  sources:
    - name: data sheet, as reported by io-tech.fi
      values: [device.bf16=100 TFLOP/s, device.memory_bandwidth=768 GB/s]
