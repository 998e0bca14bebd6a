version: 1
slow_gpus: {5: 0.7}
slow_nics: {9: 0.5}
windows: [{start: 1 ms, end: 5 ms, paused_hosts: [2]}]
