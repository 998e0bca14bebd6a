"""Traces and tables written by hand, in microseconds, with no help from the simulator."""

import json
import random


class Trace:
    """Each call takes the host's time at which it is made."""

    def __init__(self, rank=0, world=1, clock=0, sms=None):
        self.events, self.clock, self.correlation = [], clock, 0
        self.header = {"distributedInfo": {"rank": rank, "world_size": world}, "host_name": f"host{rank}"}
        self.header["deviceProperties"] = [{"id": 0, "numSms": sms}] if sms else []

    def span(self, category, name, start, end, **args):
        times = {"ts": self.clock + start, "dur": end - start}
        self.events.append({"ph": "X", "cat": category, "name": name, "tid": 1, **times, "args": args})

    def call(self, name, start, end=None):
        self.correlation += 1
        self.span("cuda_runtime", name, start, end or start, correlation=self.correlation)
        return self.correlation

    def kernel(self, launch, start, end, name="gemm", stream=7, returns=None, **args):
        correlation = self.call("cudaLaunchKernel", launch, returns)
        self.span("kernel", name, start, end, stream=stream, correlation=correlation, **args)

    def all_reduce(self, launch, start, end, size=2**20, **more):
        world = self.header["distributedInfo"]["world_size"]
        args = {
            "Collective name": "allreduce",
            "In msg nelems": size,
            "Out msg nelems": size,
            "dtype": "Byte",
        }
        args |= {"Process Group Name": "0", "Process Group Ranks": str(list(range(world)))}
        self.kernel(launch, start, end, "ncclDevKernel_AllReduce", 20, **args, **more)

    def wait(self, time, stream, on, recorded=True):
        record = self.call("cudaEventRecord", time)
        awaited = {"wait_on_stream": on, "wait_on_cuda_event_record_corr_id": record}
        correlation = self.call("cudaStreamWaitEvent", time)
        if recorded:
            self.span(
                "cuda_sync",
                "Stream Wait Event",
                time,
                time,
                stream=stream,
                correlation=correlation,
                **awaited,
            )

    def step(self, start, end, number=1):
        self.span("user_annotation", f"ProfilerStep#{number}", start, end)

    def save(self, folder):
        rank = self.header["distributedInfo"]["rank"]
        (file := folder / f"rank{rank}.json").write_text(
            json.dumps(self.header | {"traceEvents": self.events})
        )
        return file


def data_parallel(folder, late=(0, 0), clocks=(0, 0), recorded=True, ranks=(0, 1)):
    """Each rank begins when `late` says, computes for 10 ms, all-reduces for 2 and updates for 1."""
    for rank in ranks:
        trace, begin, met = Trace(rank, 2, clocks[rank]), late[rank], max(late) + 10_000
        trace.kernel(begin, begin, begin + 10_000)
        trace.wait(begin + 10, 20, 7, recorded)
        trace.all_reduce(begin + 10, begin + 10_000, met + 2000)
        trace.wait(begin + 20, 7, 20, recorded)
        trace.kernel(begin + 20, met + 2000, met + 3000, "adam")
        trace.step(begin, begin + 30)
        trace.save(folder)
    return folder


def pipeline_table(file, cost, replicas=2, stages=2, chunks=1, microbatches=2, steps=4, send=0.01):
    """GPipe. `cost(step, replica, chunk, microbatch, is_backward)` gives a pass's seconds."""
    lines, depth = ["dp_rank,stage,rank,step,optype,start_ts,duration,seq_id,mb_id,gmc"], stages * chunks
    for step in range(steps):
        free, counts = {}, {}

        def row(replica, stage, kind, start, end, microbatch=-1, chunk=-1, step=step, counts=counts):
            turn = counts[replica, stage, kind] = counts.get((replica, stage, kind), -1) + 1
            cells = (
                replica,
                stage,
                stage * replicas + replica,
                step,
                kind,
                start,
                end - start,
                turn,
                microbatch,
                chunk,
            )
            lines.append(",".join(map(str, cells)))

        for replica in range(replicas):
            for way, order in ("forward", range(depth)), ("backward", range(depth)[::-1]):
                arrived = [0.0] * microbatches
                for place, chunk in enumerate(order):
                    stage = chunk % stages
                    for each in range(microbatches):
                        start = max(free.get((replica, stage), 0), arrived[each])
                        end = free[replica, stage] = start + cost(
                            step, replica, chunk, each, way == "backward"
                        )
                        row(replica, stage, f"{way}-compute", start, end, each, chunk)
                        if place + 1 < depth:
                            arrived[each] = end + (
                                send(replica, chunk, way == "backward") if callable(send) else send
                            )
                            row(replica, stage, f"{way}-send", end, arrived[each])
                            row(replica, order[place + 1] % stages, f"{way}-recv", end, arrived[each])
        met = max(free.values())
        for (replica, stage), start in free.items():
            row(replica, stage, "optimizer-clip-main-grad", start, met)
            row(replica, stage, "optimizer", met, met + 0.5)
    header, *rows = lines
    random.Random(0).shuffle(rows)
    file.write_text("\n".join([header, *rows]) + "\n")
    return file
