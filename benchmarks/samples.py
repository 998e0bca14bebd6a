"""Whether real Hugging Face and SimuMax files are read as they should be. Fails if one is not.

    python benchmarks/samples.py --data FOLDER

The files are other people's and are not in this repository. FOLDER has hf-configs/, with the files that
tests/oracles/params*.json name, and simumax-configs/, with {model,strategy,system}-*.json from SimuMax 1.2.
"""

import argparse
import json
import sys
from collections.abc import Iterator
from pathlib import Path

from clustersim import InputError, load_topology, load_workload, simulate

ORACLES = [Path(__file__).parents[1] / f"tests/oracles/{name}.json" for name in ("params", "params-2026")]


def check_configs(data: Path) -> Iterator[tuple[bool, str]]:
    older, newer = (json.loads(path.read_text(encoding="utf-8"))["models"] for path in ORACLES)
    totals = {model["config_file"]: model["total"] for model in older if model["config_file"]}
    totals |= {f"hf-configs/{file}": model["total"] for file, model in newer.items()}
    for file, total in totals.items():
        parameters = simulate(load_workload(data / file)).parameters
        yield parameters == total, f"{file}: {parameters:,} parameters"


def check_simumax(folder: Path) -> Iterator[tuple[bool, str]]:
    """Each strategy runs on each system with every model whose layers its stages can share."""
    models, strategies, systems = (
        sorted(folder.glob(f"{kind}-*.json")) for kind in ("model", "strategy", "system")
    )
    yield bool(models and strategies and systems), f"{folder.name}: has files of all three kinds"
    topologies = list(map(load_topology, systems))
    for strategy in strategies:
        layout = json.loads(strategy.read_bytes())
        for model in models:
            if json.loads(model.read_bytes())["layer_num"] % (
                layout["pp_size"] * layout["interleaving_size"]
            ):
                continue
            workload = load_workload([model, strategy])
            times = [simulate(workload, topology).step_time_s for topology in topologies]
            yield min(times) > 0, f"{model.stem}, {strategy.stem}: {', '.join(f'{t:.2f} s' for t in times)}"


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--data", type=Path, metavar="FOLDER")
    if (data := parser.parse_args().data) is None:
        print("not checked: give the samples' folder as --data")
        return 0
    try:
        checks = [*check_configs(data), *check_simumax(data / "simumax-configs")]
    except InputError as error:
        checks = [(False, str(error))]
    for passed, what in checks:
        print("ok    " if passed else "FAILED", what)
    return int(not all(passed for passed, _ in checks))


if __name__ == "__main__":
    sys.exit(main())
