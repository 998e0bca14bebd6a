"""Replays the traces of seeded jobs with a change, and fails unless that is near simulating the changed job.

    python benchmarks/replay.py [--cases N] [--first SEED] [--real FOLDER]

With --real it also replays the real traces that docs/traces.md lists.
"""

import argparse
import json
import random
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import mean

import clustersim
from clustersim import Faults, load_topology
from clustersim.studies.recording.reading import read_traces

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from benchmarks.diagnosis import draw_job

TARGETS = {"as traced": 0.03, "healed GPU": 0.03, "healed NIC": 0.03, "topology": 0.08}
FABRICS = (
    {"node.nic.bandwidth": "100 Gb/s"},
    {"node.nic.bandwidth": "800 Gb/s"},
    {"node.scale_up.bandwidth": "150 GB/s"},
    {"node.scale_up.bandwidth": "1800 GB/s", "node.gpus": 16, "node.nics": 16},
    {"fabric.wiring": "top_of_rack", "fabric.nodes_per_leaf": 1, "fabric.leaf_oversubscription": 4},
)
REAL = ("dlrm", "deepseek-v3-rank0.json.gz", "process-groups-rank0.json.gz")
TABLES = {"slow-worker": "slow-gpu", "heavy-last-stage": "uneven-stages"}
SLOWDOWN_TARGET = 0.05
READING_TARGET = 15


def traced(result: clustersim.Result, folder: str, sync_events: bool) -> str:
    clustersim.write_trace(result, f"{folder}/")
    for file in () if sync_events else Path(folder).iterdir():  # as most real profiles are
        file.write_text(file.read_text().replace('"cuda_sync"', '"unrecorded"'))
    return folder


def run_case(seed: int, sync_events: bool = True) -> Iterator[tuple[str, float]]:
    """What was tried, and its error."""
    draw = random.Random(seed)
    workload, kind = draw_job(draw), ("GPU", "NIC")[seed % 2]
    speed = draw.choice([0.9, 0.8, 0.5] if kind == "GPU" else [0.5, 0.25, 0.1])
    faults = Faults(**{f"slow_{kind.lower()}s": {draw.randrange(workload.cluster.gpus): speed}})
    fabric = load_topology(workload.cluster.topology, draw.choice(FABRICS))
    healthy, faulty = clustersim.simulate(workload), clustersim.simulate(workload, faults=faults)
    with tempfile.TemporaryDirectory() as folder:
        healed = clustersim.replay(traced(faulty, folder, sync_events), heal=True)
        yield "as traced", healed.replayed_step_time_s / faulty.step_time_s - 1
        yield f"healed {kind}", healed.step_time_s / healthy.step_time_s - 1
        moved = clustersim.replay(traced(healthy, folder, sync_events), fabric)
        yield "topology", moved.step_time_s / clustersim.simulate(workload, fabric).step_time_s - 1


def check_real(folder: Path) -> bool:
    passed, expected = True, json.loads((folder / "stragglers" / "expected.json").read_text())
    for name in (*REAL, *(f"stragglers/{table}.csv.gz" for table in TABLES)):
        found = clustersim.replay(folder / name)
        error = found.step_time_s / found.measured_step_time_s - 1
        passed &= abs(error) <= TARGETS["as traced"]
        print(f"{name:36} measured {found.measured_step_time_s:.6g} s, replayed {error:+.2%}")
    for name, cause in TABLES.items():
        diagnosis = clustersim.diagnose(folder / "stragglers" / f"{name}.csv.gz")
        error = diagnosis.slowdown / expected[name]["slowdown"] - 1
        passed &= abs(error) <= SLOWDOWN_TARGET and diagnosis.cause == cause
        print(f"{name:36} slowdown {diagnosis.slowdown:.4f} ({error:+.2%}): {diagnosis.causes[0].evidence}")
    return passed


def check_reading() -> bool:
    """Our own traces are the slowest to read, as they have no events that can be passed over."""
    with tempfile.TemporaryDirectory() as folder:
        traced(clustersim.simulate(clustersim.load_workload("llama3-8b")), folder, sync_events=True)
        gigabytes, began = (
            sum(file.stat().st_size for file in Path(folder).iterdir()) / 1e9,
            time.process_time(),
        )
        read_traces(folder)
        reading, began = (time.process_time() - began) / gigabytes, time.process_time()
        clustersim.diagnose(folder)
        in_all = (time.process_time() - began) / gigabytes
    print(
        f"reading takes {reading:.1f} s a gigabyte, target {READING_TARGET}; all of diagnose takes "
        f"{in_all:.0f}"
    )
    return reading <= READING_TARGET


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--cases", type=int, default=40)
    parser.add_argument("--first", type=int, default=0, metavar="SEED")
    parser.add_argument("--real", type=Path, metavar="FOLDER")
    options = parser.parse_args()
    passed = check_reading() & (not options.real or check_real(options.real))
    for sync_events in True, False:
        errors: dict[str, list[float]] = {what: [] for what in TARGETS}
        print("\nWith" + "out" * (not sync_events), "sync events")
        for seed in range(options.first, options.first + options.cases):
            for what, error in run_case(seed, sync_events):
                errors[what].append(abs(error))
                if abs(error) > TARGETS[what]:
                    print(f"  seed {seed}, {what}: {error:+.1%}", flush=True)
        for what, own in errors.items():
            within = sum(error <= TARGETS[what] for error in own)
            passed &= within == len(own)
            if own:
                print(
                    f"{what:11} mean {mean(own):.2%}, worst {max(own):.2%}; {within} of {len(own)} "
                    f"within {TARGETS[what]:.0%}"
                )
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())
