"""What a trace calls each operation and pass, and what it says about them."""

from clustersim.ops.collectives import Collective, Kind
from clustersim.ops.kernels import Kernel
from clustersim.spec.actions import Action, Overlapped, parts

Description = tuple[str, str, dict[str, object]]  # a slice's name, category and arguments

# Tools know communication by NCCL's kernel names. NCCL builds all-to-alls and shifts from sends and receives.
NCCL_KERNELS: dict[Kind, str] = {
    "all_reduce": "AllReduce",
    "all_gather": "AllGather",
    "reduce_scatter": "ReduceScatter",
    "broadcast": "Broadcast",
    "all_to_all": "SendRecv",
    "shift": "SendRecv",
    "send_recv": "SendRecv",
}
_HOST_WORK: dict[Kind, tuple[str, str]] = {
    "to_host": ("Memcpy DtoH", "gpu_memcpy"),
    "from_host": ("Memcpy HtoD", "gpu_memcpy"),
    "on_host": ("CPU", "cpu_op"),
}


def describe_kernel(kernel: Kernel) -> Description:
    arguments: dict[str, object] = {"shape": kernel.shape, "bytes": round(kernel.bytes)}
    if kernel.flops:
        arguments["flops"] = round(kernel.flops)
    if kernel.calls > 1:
        arguments["calls"] = kernel.calls
    return kernel.name, "kernel", arguments


def describe_collective(collective: Collective) -> Description:
    kind = collective.kind
    name, category = _HOST_WORK.get(kind) or (f"ncclDevKernel_{NCCL_KERNELS[kind]}", "kernel")
    arguments: dict[str, object] = {
        "collective": kind,
        "group": collective.group,
        "bytes": round(collective.bytes),
    }
    if collective.peers:
        arguments["stages"] = collective.peers
    return f"{name} ({collective.name})", category, arguments


def describe_task(label: Action | Overlapped | str) -> Description:
    if isinstance(label, str):
        return label, "gpu_user_annotation", {}
    name = " + ".join(f"{each.kind}{each.microbatch} (stage {each.stage})" for each in parts(label))
    if isinstance(label, Action):
        return name, "gpu_user_annotation", label._asdict()
    return name, "gpu_user_annotation", {role: each._asdict() for role, each in label._asdict().items()}
