"""Collective timings as CSV: op, gpus, bytes, a time, and perhaps the nodes that share the GPUs."""

from clustersim.formats.timings.kinds import CollectiveTiming
from clustersim.formats.timings.records import Record

# nccl-tests' names, and ours.
OPERATIONS = {
    "all_reduce": "all_reduce",
    "all_gather": "all_gather",
    "reduce_scatter": "reduce_scatter",
    "alltoall": "all_to_all",
    "broadcast": "broadcast",
    "sendrecv": "send_recv",
}


def collective_timing(record: Record) -> CollectiveTiming:
    op = record.choice("op", [*OPERATIONS, *OPERATIONS.values()])
    hosts = record.count("nodes") if "nodes" in record.cells else None
    gpus, size = record.count("gpus"), record.count("bytes")
    return CollectiveTiming(OPERATIONS.get(op, op), gpus, hosts, size, record.seconds(), record.origin)
