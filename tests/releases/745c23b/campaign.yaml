version: 1
days: 3
runs: 2
tokens: 1B
failures: {replay: [{at: 36 h, component: HBM}, {at: 2 d, component: bad commit, loses_node: false}]}
checkpoint: {mode: async, every: 10 min, storage_bandwidth: 100 GB/s}
recovery: {policy: spares, spares: 4, repair: 2 d}
