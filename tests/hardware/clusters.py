"""Clusters with round rates and no latency, on which a collective's time can be worked out by hand."""

from clustersim import load_topology, time_collective

SIZE = 1e9
NEAR, FAR = 100e9, 10e9  # a scale-up link, and a NIC or cable

LIBRARY = {
    "collectives": {"latency": 0, "local_step": 0, "pipeline_fill": 0, "send_efficiency": 1},
    "collectives.in_switch_efficiency": None,
    "collectives.tree_efficiency": 1,
    "device.memory_bandwidth": 1e15,
}


def ideal(preset="dgx-h100", **changes):
    """`fabric__routing="ecmp"` sets fabric.routing."""
    links = {
        "node.scale_up": {"bandwidth": NEAR, "efficiency": 1, "latency": 0},
        "node.nic": {"bandwidth": FAR, "efficiency": 1, "latency": 0},
    }
    changes = {key.replace("__", "."): value for key, value in changes.items()}
    return load_topology(preset, LIBRARY | ({} if "graph" in changes else links) | changes)


def link(connect, to, bandwidth, **more):
    return {"connect": connect, "to": to, "bandwidth": bandwidth, "efficiency": 1, "latency": 0} | more


def islands(bridge=FAR):
    """Four GPUs on one switch and six on another, with one link between the switches."""
    gpus = [f"gpu{number}" for number in range(10)]
    return {
        "gpus": 10,
        "switches": ["west", "east"],
        "links": [
            link(gpus[:4], "west", NEAR, tier="scale_up"),
            link(gpus[4:], "east", NEAR, tier="scale_up"),
            link("west", "east", bridge, tier="bridge"),
        ],
    }


def seconds(op, topology, gpus, seed=0):
    return time_collective(op, topology, gpus, [SIZE], seed=seed).rows[0].time_s
