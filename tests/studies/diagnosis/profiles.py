"""Traces made by hand in the style of PyTorch's profiler, with no help from the simulator.

Two hosts of two GPUs run a two-stage pipeline, twice over. Times are noisy whole microseconds, and the hosts'
clocks are seconds apart. The second stage has more layers, and no host is named.
"""

import gzip
import json
import random

KERNELS = [
    (
        "sm90_xmma_gemm_bf16bf16_bf16f32_f32_tn_n_tilesize128x256x64_execute_kernel__5x_cublas",
        [132, 1, 1],
        410,
    ),
    (
        "void flash::flash_fwd_kernel<Flash_fwd_kernel_traits<128, 128, 64, 4>, true>(params)",
        [32, 1, 32],
        620,
    ),
    (
        "sm90_xmma_gemm_bf16bf16_bf16f32_f32_tn_n_tilesize128x256x64_execute_kernel__5x_cublas",
        [132, 1, 1],
        1300,
    ),
    (
        "void at::native::vectorized_elementwise_kernel<4, at::native::CUDAFunctor_add>(int)",
        [16384, 1, 1],
        45,
    ),
]
SEND_RECV = "ncclDevKernel_SendRecv(ncclDevKernelArgsStorage<4096ul>)"
ELEMENTS, SEND_US, STEPS = 2**24, 700, 3


def profile(rank, gpu_speeds=None, nic_speeds=None, collective_args=True):
    stage, device = divmod(rank, 2)
    peer, draw = rank ^ 2, random.Random(rank)
    speed, now, events = (gpu_speeds or {}).get(rank, 1), 1_711_964_646_000_000 + 3_000_000 * stage, []
    send_us = SEND_US / min((nic_speeds or {}).get(each, 1) for each in (rank, peer))

    def run(name, grid, stream, microseconds, **more):
        nonlocal now
        dur, link = round(microseconds * draw.gauss(1, 0.02)), {"correlation": len(events)}
        launch = {"cat": "cuda_runtime", "name": "cudaLaunchKernel", "pid": 4242, "tid": "4242", "args": link}
        args = {"device": device, "stream": stream, "grid": grid, "block": [384, 1, 1], **link, **more}
        kernel = {"cat": "kernel", "name": name, "pid": device, "tid": stream, "args": args}
        events.append({"ph": "X", **launch, "ts": now - 50, "dur": 6})
        events.append({"ph": "X", **kernel, "ts": now, "dur": dur})
        events.append({"ph": "f", "id": len(events), "pid": device, "tid": stream, "ts": now, "cat": "ac2g"})
        now += dur + 2

    for _ in range(STEPS):
        for name, grid, microseconds in KERNELS * (4 + 2 * stage):
            run(name, grid, 7, microseconds / speed)
        args = {
            "Collective name": "recv" if stage else "send",
            "In msg nelems": ELEMENTS,
            "Out msg nelems": ELEMENTS,
            "Group size": 2,
            "dtype": "BFloat16",
            "Process Group Name": str(1 + device),
            "Process Group Ranks": str([device, device + 2]),
            "Src Rank" if stage else "Dst Rank": peer,
        }
        waiting = 0 if stage else draw.uniform(3000, 9000)
        name = SEND_RECV if collective_args else "void dpsk::ep::internode::dispatch<8>(int4*)"
        run(name, [20, 1, 1], 27, waiting + send_us, **args if collective_args else {})

    info = {"backend": "nccl", "rank": rank, "world_size": 4}
    if collective_args:
        info["pg_config"] = [
            {"pg_name": str(1 + device), "pg_desc": "undefined", "ranks": [device, device + 2]}
        ]
    devices = [{"id": each, "name": "NVIDIA H800"} for each in range(2)]
    return {"schemaVersion": 1, "deviceProperties": devices, "distributedInfo": info, "traceEvents": events}


def write_profiles(folder, ranks=range(4), **faults):
    """Named as `tensorboard_trace_handler` does, and gzipped on the second host."""
    for rank in ranks:
        content = json.dumps(profile(rank, **faults), indent=2).encode()
        name = f"worker_{977 - rank}.1711964646.pt.trace.json"
        (folder / (name + ".gz" * (rank > 1))).write_bytes(gzip.compress(content) if rank > 1 else content)
    return folder
