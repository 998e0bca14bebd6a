"""Times whole `clustersim` processes, imports included, and fails if one is past its limit.

Machines differ, so costs are in units: the CPU time of a million bare SimPy timeouts, measured here.

    python benchmarks/speed.py [CASE...]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import simpy

DATA = Path(__file__).resolve().parent / "data"


class Case(NamedTuple):
    command: str
    units: float
    mebibytes: int


def run(workload: str, gpus: int, options: str = "") -> str:
    return f"run {workload}.args --topology dgx-b200 --gpus {gpus} {options}"


FABRICS = ("dgx-h100", "h100-oversubscribed", "h100-rail-only", "h100-dragonfly", "gb200-nvl72")
CASES = {
    "dense": Case(run("70b", 1024), 1.0, 300),
    "traced": Case(run("70b", 1024, "--trace x.json"), 3, 600),
    "large": Case(run("405b", 16384), 1.5, 500),
    "very-large": Case(run("405b-131k", 131072), 8, 2048),
    "moe": Case(run("deepseek-v3", 2048), 3, 500),
    "one-straggler": Case(run("405b", 16384, "--slow-gpu 4242=0.8"), 4, 1024),
    "every-gpu-different": Case(run("70b", 1024, "--jitter 0.02"), 15, 1024),
    "hot-experts": Case(run("deepseek-v3", 2048, "--expert-imbalance 1.5"), 20, 2048),
    "five-fabrics": Case(
        f"compare deepseek-v3.args --gpus 2048 --topology {' --topology '.join(FABRICS)}", 15, 1024
    ),
    "campaign": Case("campaign 405b.args --topology dgx-b200 --gpus 16384 --days 54 --runs 200", 10, 1024),
    "search": Case("search 70b.args --topology dgx-b200 --gpus 1024 --jobs 1", 13, 1024),
    "search-moe": Case("search deepseek-v3.args --topology dgx-b200 --gpus 2048 --jobs 1", 60, 1024),
}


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
    words = [str(DATA / word) if word.endswith(".args") else word for word in command.split()]
    with tempfile.TemporaryDirectory() as scratch:
        process = subprocess.Popen(
            [sys.executable, "-m", "clustersim", *words], cwd=scratch, stdout=subprocess.DEVNULL
        )
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise SystemExit(f"clustersim {command} exited with {process.returncode}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of {', '.join(CASES)}; default: all")
    names = parser.parse_args().cases or list(CASES)
    if unknown := set(names) - set(CASES):
        parser.error(f"unknown case {', '.join(sorted(unknown))}")

    unit = min(unit_seconds() for _ in range(3))
    print(f"one unit is {unit:.2f} s\n")
    print(f"{'case':<16}{'seconds':>8}{'units':>8}{'limit':>7}{'MiB':>7}{'limit':>7}")
    missed = False
    for name in names:
        case = CASES[name]
        seconds, mebibytes = measure(case.command)
        over = seconds / unit > case.units or mebibytes > case.mebibytes
        missed |= over
        print(
            f"{name:<16}{seconds:8.2f}{seconds / unit:8.2f}{case.units:7g}{mebibytes:7.0f}{case.mebibytes:7}"
            + "  OVER" * over
        )
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
