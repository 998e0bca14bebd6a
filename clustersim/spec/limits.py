"""Bounds on input, well above real use. Anything beyond one is refused before work starts."""

import os
from functools import cache
from pathlib import Path

from clustersim.spec.errors import InputError

FILE_BYTES = 16 * 2**20
LOG_BYTES = 8 * 2**30
SCRIPT_BYTES = 256 * 2**10
SCRIPT_STEPS = 100_000  # statements and words followed, and 64 characters of what they expand to
SCRIPT_DEPTH = 64
SCRIPT_LAUNCHES = 16
YAML_NODES = 2_000_000
YAML_DEPTH = 32
ARGUMENT_WORDS = 200_000
UNKNOWN_FLAGS = 256
GPUS = 2**20
LAYERS = 4096
EXPERTS = 16_384
WIDTH = 2**24  # any one dimension of a tensor
SEQUENCE = 2**26
DOCUMENT = 2**32  # tokens
MICROBATCHES = 65_536
STAGE_PASSES = 2_000_000  # stages x microbatches
GRAPH_VERTICES = 65_536  # in a graph of the user's
ALL_TO_ALL_RANKS = 2048  # there is a flow for every pair
TRANSFER_BYTES = 2**50
KERNEL_SECONDS = 1_000_000  # of a kernel in a program of the user's
REPLAYED_OPERATIONS = 4_000_000  # on the GPUs of all traced ranks
REQUEST_BYTES = 2**20  # to the app
STEP_RATIO = 1000  # between the step times of colocated jobs


def require_memory(needed: float, what: str, remedy: str = "") -> None:
    """Refuse to start on something that needs more bytes than this machine has."""
    if needed > (memory := machine_memory()):
        remedy = remedy or "use fewer GPUs or microbatches, or no jitter, ECMP or other cause of unlike ranks"
        sizes = f"about {needed / 2**30:,.1f} GiB, and this machine has {memory / 2**30:,.1f}"
        raise InputError("memory", f"{what} would take {sizes}; {remedy}")


@cache
def machine_memory() -> float:
    """In bytes: the least of what is installed, what a container allows and what `ulimit -v` does."""
    if os.name != "posix":
        return float("inf")
    import resource

    bounds = [
        os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"),
        resource.getrlimit(resource.RLIMIT_AS)[0],
    ]
    if (container := Path("/sys/fs/cgroup/memory.max")).exists() and (
        text := container.read_text().strip()
    ).isdigit():
        bounds.append(int(text))
    return min(bound for bound in bounds if bound > 0)
