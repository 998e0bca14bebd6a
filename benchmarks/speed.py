"""Times whole `clustersim` processes, imports included, and fails if one is past its limit.

Machines differ, so costs are in units: the CPU time of a million bare SimPy timeouts, measured here.

    python benchmarks/speed.py [CASE...]
"""

import argparse
import compileall
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import NamedTuple

import simpy

import clustersim

DATA = Path(__file__).resolve().parent / "data"


class Case(NamedTuple):
    command: str
    units: float
    mebibytes: int
    simumax: float | None = None  # the units of SimuMax v1.2's event loop alone, where it can run the case
    is_stretch: bool = False  # its time is a goal, and missing it does not fail


def run(workload: str, gpus: int, options: str = "") -> str:
    return f"run {workload}.args --topology dgx-b200 --gpus {gpus} {options}"


ECMP = "--set topology.fabric.routing=ecmp"
PACKED = "--set batch.lengths=[120,300,300,700,1200,2500,20000]"
BATCH = "--set batch.sequence=8192 --set batch.total=1024"
NEW_LAYERS = ("gpt-oss-120b", "qwen3-next-80b", "nemotron-h-56b")
FABRICS = ("dgx-h100", "h100-oversubscribed", "h100-rail-only", "h100-dragonfly", "gb200-nvl72")
CASES = {
    "dense": Case(run("70b", 1024), 1.0, 300, 9.5),
    "traced": Case(run("70b", 1024, "--trace x.json"), 3, 600),
    "large": Case(run("405b", 16384), 1.5, 500, 7.1),
    "very-large": Case(run("405b-131k", 131072), 8, 2048),
    "moe": Case(run("deepseek-v3", 2048), 3, 500, 65),
    "one-straggler": Case(run("405b", 16384, "--slow-gpu 4242=0.8"), 4, 1024),
    "every-gpu-different": Case(run("70b", 1024, "--jitter 0.02"), 3, 1024),
    "hot-experts": Case(run("deepseek-v3", 2048, "--expert-imbalance 1.5"), 6, 2048),
    "five-fabrics": Case(
        f"compare deepseek-v3.args --gpus 2048 --topology {' --topology '.join(FABRICS)}", 15, 1024
    ),
    "campaign": Case("campaign 405b.args --topology dgx-b200 --gpus 16384 --days 54 --runs 200", 10, 1024),
    "search": Case("search 70b.args --topology dgx-b200 --gpus 1024 --jobs 1", 13, 1024),
    "search-moe": Case("search deepseek-v3.args --topology dgx-b200 --gpus 2048 --jobs 1", 60, 1024),
    "budget": Case(f"budget 70b-config.json --tokens 2T --gpus 512,1024 {BATCH} --jobs 1", 60, 1024),
    # Presets on their own clusters, where neither folding nor memoisation does much.
    "70b-jitter": Case("run llama3-70b --jitter 0.02", 2, 2048),
    "70b-slow-nic": Case("run llama3-70b --slow-nic 9=0.25", 2, 2048),
    "405b-long-step": Case("run llama3-405b --gpus 2048", 2.5, 2048),
    "qwen3-hot-experts": Case("run qwen3-235b --expert-imbalance 1.5", 6, 2048),
    "deepseek-hot-experts": Case("run deepseek-v3 --expert-imbalance 1.5", 8, 2048),
    "deepseek-jitter": Case("run deepseek-v3 --jitter 0.02", 20, 2048),
    "deepseek-ecmp": Case(f"run deepseek-v3 {ECMP}", 25, 2048),
    "405b-jitter": Case("run llama3-405b --jitter 0.02", 60, 6144),
    "405b-ecmp": Case(f"run llama3-405b {ECMP}", 120, 6144, is_stretch=True),
    "deepseek-search": Case("search deepseek-v3 --jobs 1", 30, 2048, is_stretch=True),
    **{name: Case(f"run {name}", 3, 2048) for name in NEW_LAYERS},
    **{f"{name}-packed": Case(f"run {name} {PACKED}", 8, 2048) for name in NEW_LAYERS},
}

# Jobs near the size at which the engines change places, and how much slower than the better one auto may be.
EITHER_ENGINE = [
    "run llama3-8b",
    "run llama3-8b --jitter 0.02",
    "run mixtral-8x7b",
    "run gpt3-175b",
    "run llama3-70b",
    "run llama3-405b",
    "run qwen3-235b",
    "run deepseek-v2",
    "run deepseek-v3",
    CASES["large"].command,
    CASES["one-straggler"].command,
]
AUTO_SLACK = 1.5
JITTER, HOT = CASES["every-gpu-different"].command, CASES["hot-experts"].command
# A case, the same made larger, and the most that its time or its memory may grow.
GROWTH = {
    "10 x the microbatches": (run("70b", 1024), run("70b", 1024, "--set batch.total=10240"), 10),
    "8 x the GPUs": (run("405b", 16384), run("405b-131k", 131072), 8),
    "with jitter, 10 x the microbatches": (JITTER, f"{JITTER} --set batch.total=10240", 10),
    "with jitter, 10 x the GPUs": (JITTER, run("70b", 10240, "--jitter 0.02 --set batch.total=10240"), 10),
    "with hot experts, 10 x the microbatches": (HOT, f"{HOT} --set batch.total=153600", 10),
    "with hot experts, 10 x the GPUs": (
        HOT,
        run("deepseek-v3", 20480, "--expert-imbalance 1.5 --set batch.total=153600"),
        10,
    ),
}


PROGRAM_RANKS, PROGRAM_CALLS = 1024, 100_000


def alike(program: clustersim.Program) -> None:
    everyone = range(PROGRAM_RANKS)
    for _ in range(PROGRAM_CALLS // 3):
        program.compute(everyone, 1e-4)
        program.wait(program.collective("all_reduce", everyone, 2**20))


def random_sends(program: clustersim.Program) -> None:
    draws = random.Random(0)
    for _ in range(PROGRAM_CALLS // 3):
        source, target = draws.sample(range(PROGRAM_RANKS), 2)
        program.compute(source, 1e-4)
        program.wait(program.send(source, target, 2**20))


def unlike(program: clustersim.Program) -> None:
    for rank in range(PROGRAM_RANKS):
        program.compute(rank, 1e-6 * (rank + 1))
    alike(program)


# Limits in units. In the last, nothing folds and every call names every rank.
PROGRAMS = {alike: 5, random_sends: 10, unlike: 120}


def unit_seconds() -> float:
    def tick(environment: simpy.Environment):
        for _ in range(10_000):
            yield environment.timeout(1)

    environment = simpy.Environment()
    for _ in range(100):
        environment.process(tick(environment))
    start = time.process_time()
    environment.run()
    return time.process_time() - start


def measure(command: str) -> tuple[float, float]:
    """CPU seconds and peak MiB of one process and its children."""
    words = [str(DATA / word) if (DATA / word).is_file() else word for word in command.split()]
    with tempfile.TemporaryDirectory() as scratch:
        process = subprocess.Popen(
            [sys.executable, "-m", "clustersim", *words], cwd=scratch, stdout=subprocess.DEVNULL
        )
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise SystemExit(f"clustersim {command} exited with {process.returncode}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def check_cases(names: list[str], unit: float) -> bool:
    print(f"{'case':<23}{'seconds':>8}{'units':>8}{'limit':>7}{'MiB':>7}{'limit':>7}  times SimuMax's speed")
    passed = True
    for name in names:
        case = CASES[name]
        seconds, mebibytes = measure(case.command)
        over = seconds / unit > case.units or mebibytes > case.mebibytes
        passed &= not over or (case.is_stretch and mebibytes <= case.mebibytes)
        figures = f"{seconds:8.2f}{seconds / unit:8.2f}{case.units:7g}{mebibytes:7.0f}{case.mebibytes:7}"
        faster = ""
        if case.simumax:
            whole, alone = (case.simumax * unit / each for each in (seconds, simulate_seconds(case.command)))
            faster = f"  {whole:.0f}, or {alone:.0f} for simulate alone"
        print(f"{name:<23}{figures}{faster}{'  OVER' * over}{', a stretch' * (over and case.is_stretch)}")
    return passed


def simulate_seconds(command: str) -> float:
    """The CPU time of a `run` case without imports and files."""
    _, workload, _, topology, _, gpus = command.split()
    simulate, inputs = (
        clustersim.simulate,
        (clustersim.load_workload(DATA / workload), clustersim.load_topology(topology)),
    )
    start = time.process_time()
    simulate(*inputs, gpus=int(gpus))
    return time.process_time() - start


def check_growth() -> bool:
    passed = True
    for name, (small, large, most) in GROWTH.items():
        seconds, memory = (
            after / before for before, after in zip(measure(small), measure(large), strict=True)
        )
        over = max(seconds, memory) > most
        passed &= not over
        print(f"{name}: {seconds:.1f} times the time and {memory:.1f} times the memory{'  OVER' * over}")
    return passed


def check_programs(unit: float) -> bool:
    passed = True
    for write, most in PROGRAMS.items():
        start = time.process_time()
        write(program := clustersim.Program(ranks=PROGRAM_RANKS))
        clustersim.run_program(program, clustersim.load_topology("dgx-h100"))
        seconds = time.process_time() - start
        over = seconds / unit > most
        passed &= not over
        print(f"program {write.__name__:<15}{seconds:8.2f}{seconds / unit:8.2f}{most:7g}{'  OVER' * over}")
    return passed


def check_engines() -> bool:
    print(f"{'seconds':<50}{'auto':>7}{'simpy':>7}{'compiled':>9}")
    passed = True
    for command in EITHER_ENGINE:
        auto, simpy, compiled = (  # the lesser of two, since one timing can be off by as much as the slack
            min(measure(f"{command} --engine {each}")[0] for _ in range(2))
            for each in ("auto", "simpy", "compiled")
        )
        over = auto > AUTO_SLACK * min(simpy, compiled)
        passed &= not over
        print(f"{command[:49]:<50}{auto:7.2f}{simpy:7.2f}{compiled:9.2f}{'  OVER' * over}")
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    known = [*CASES, "engines", "growth", "programs"]
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of {', '.join(known)}; default: all")
    names = parser.parse_args().cases or known
    if unknown := set(names) - set(known):
        parser.error(f"unknown case {', '.join(sorted(unknown))}")

    # An installed package is compiled, and a checkout may not be.
    compileall.compile_dir(Path(clustersim.__file__).parent, quiet=2)
    measure("run llama3-8b --engine compiled")  # fills the cache of the compiled loop, which is allowed
    unit = median(unit_seconds() for _ in range(3))
    print(f"one unit is {unit:.2f} s\n")
    passed = check_cases([name for name in names if name in CASES], unit)
    if "engines" in names:
        print()
        passed &= check_engines()
    if "growth" in names:
        print()
        passed &= check_growth()
    if "programs" in names:  # last, since a child's peak memory starts from this process's
        print()
        passed &= check_programs(unit)
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())
