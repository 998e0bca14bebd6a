version: 1
name: small
cluster:
  topology: dgx-h100
  gpus: 16
model:
  layers: 4
  hidden: 2048
  heads: 16
  vocab: 4096
  moe:
    experts: 4
batch:
  sequence: 2048
  total: 16
parallel:
  tensor: 2
  pipeline: 2
  expert: 2
  sequence: true
