"""How many GPUs a launch uses, from its launcher's options and the script's #SBATCH lines."""

import re
import shlex
from collections.abc import Sequence
from contextlib import suppress
from itertools import takewhile
from pathlib import PurePosixPath

from clustersim.formats.shell.scope import Scope

_TORCH = ("torchrun", "torch.distributed.launch", "torch.distributed.run", "ft_launcher")
_MPI = ("mpirun", "mpiexec")


def slurm_environment(script: str) -> dict[str, str]:
    """The variables that sbatch would set. It stops reading directives at the first command."""
    words: list[str] = []
    for line in takewhile(lambda line: line.strip()[:1] in ("", "#"), script.split("\n")):
        if line.startswith("#SBATCH"):
            with suppress(ValueError):  # an odd quote, as in a job's name
                words += shlex.split(line.removeprefix("#SBATCH"), comments=True)
    nodes = _count(_option(words, "--nodes", "-N"))
    tasks, tasks_per_node = (
        _count(_option(words, "--ntasks", "-n")),
        _count(_option(words, "--ntasks-per-node")),
    )
    gres = re.search(r"gpu:[^,]*", _option(words, "--gres"))
    gpus = _count(_option(words, "--gpus", "-G"))
    gpus_per_node = (
        _count(_option(words, "--gpus-per-node") or (gres[0] if gres else ""))
        or _count(_option(words, "--gpus-per-task")) * tasks_per_node
        or (nodes and gpus // nodes)
    )
    nodes = nodes or (tasks_per_node and -(-tasks // tasks_per_node))
    tasks = tasks or nodes * tasks_per_node
    counts = {
        "SLURM_NNODES": nodes,
        "SLURM_JOB_NUM_NODES": nodes,
        "SLURM_NTASKS": tasks,
        "SLURM_NPROCS": tasks,
        "SLURM_NTASKS_PER_NODE": tasks_per_node,
        "SLURM_GPUS": gpus,
        "SLURM_GPUS_ON_NODE": gpus_per_node,
        "SLURM_GPUS_PER_NODE": gpus_per_node,
    }
    return {name: str(count) for name, count in counts.items() if count}


def gpu_factors(words: Sequence[str], scope: Scope) -> list[str]:
    """Texts whose product is the GPU count, one process to each. Empty if no launcher is named."""

    def after(*launchers: str) -> Sequence[str] | None:
        found = [at for at, word in enumerate(words) if PurePosixPath(word).name in launchers]
        return words[found[0] + 1 :] if found else None

    def slurm(name: str) -> str:
        return (scope.read(name) or {}).get("0", "")

    def allocated(name: str, what: str) -> str:
        return slurm(name) or scope.unknown(f"neither the launcher nor #SBATCH gives the {what}", name)

    def nodes() -> str:
        return allocated("SLURM_NNODES", "nodes")

    def gpus_per_node() -> str:
        return allocated("SLURM_GPUS_ON_NODE", "GPUs on a node")

    if (options := after(*_TORCH)) is not None:
        processes = _option(options, "--nproc-per-node") or "1"
        most_nodes = _option(options, "--nnodes").rpartition(":")[2] or "1"
        return [most_nodes, gpus_per_node() if processes in ("gpu", "auto") else processes]
    if (options := after("deepspeed")) is not None:
        if listed := re.findall(r"[:,]\d+", _option(options, "--include", "-i")):
            return [str(len(listed))]
        hosts = _option(options, "--num-nodes") or (nodes() if _option(options, "--hostfile", "-H") else "1")
        return [hosts, _option(options, "--num-gpus") or gpus_per_node()]
    if (options := after(*_MPI)) is not None:
        return [_option(options, "-np", "--np", "-n") or allocated("SLURM_NTASKS", "tasks")]
    if (options := after("srun")) is not None:
        if tasks := _option(options, "--ntasks", "-n"):
            return [tasks]
        hosts, per_node = _option(options, "--nodes", "-N"), _option(options, "--ntasks-per-node")
        if not (hosts or per_node) and (tasks := slurm("SLURM_NTASKS")):
            return [tasks]
        return [hosts or nodes(), per_node or allocated("SLURM_NTASKS_PER_NODE", "tasks on a node")]
    return []


def _option(words: Sequence[str], *names: str) -> str:
    """The last value given, as in --nodes=4, --nodes 4, -N4 or --nproc_per_node 8."""
    value = ""
    for word, following in zip(words, [*words[1:], ""], strict=False):
        name, equals, attached = word.partition("=")
        if name.replace("_", "-") in names:
            value = attached if equals else following
        elif word[:2] in names and not word[2:3].isalpha():
            value = word[2:]
    return value


def _count(text: str) -> int:
    """The number that ends 8, 4-8 or gpu:h100:8, or else 0."""
    number = re.search(r"(?:^|[:-])([0-9]{1,9})$", text)
    return int(number[1]) if number else 0
