"""However input is mangled, it loads or raises InputError."""

import random
import re
from contextlib import suppress
from pathlib import Path

import pytest
import yaml

from clustersim.formats import load_topology, load_workload, show_preset
from clustersim.formats.megatron.flags import MODELLED
from clustersim.spec.errors import InputError
from clustersim.spec.workload import Workload

ROUNDS = 400
ARGS = Path(__file__).parents[2] / "benchmarks/data/deepseek-v3.args"
JUNK = [
    *(
        "0",
        "1",
        "2",
        "3",
        "-1",
        "1.5",
        "1e400",
        "nan",
        "9" * 5000,
        "010",
        "1:30",
        "true",
        "null",
        "full",
        "é",
    ),
    *(
        "",
        " ",
        "\n",
        "\t",
        "\0",
        "'",
        '"',
        "\\",
        "#",
        ":",
        "-",
        "--",
        "=",
        "$X",
        "&a",
        "*a",
        "!",
        "<<",
        "---",
    ),
    *("[", "]", "{", "}", "[]", "{}", "[[1]]", "{a: 1}", "[0]*99999", "Et|tL", "custom", "zbv"),
]


def mangled(text, rng):
    pieces = re.split(r"(\s+)", text)
    for _ in range(rng.randint(1, 3)):
        at, junk = rng.randrange(len(pieces)), rng.choice(JUNK)
        pieces[at] = rng.choice([junk, junk, pieces[at] + junk, pieces[at][:-1], rng.choice(pieces)])
    return "".join(pieces)


@pytest.mark.parametrize(
    ("name", "load", "original"),
    [
        ("job.args", load_workload, ARGS.read_text),
        ("job.yaml", load_workload, lambda: yaml.safe_dump(load_workload(ARGS).model_dump(mode="json"))),
        ("cluster.yaml", load_topology, lambda: show_preset("dgx-h100")),
    ],
)
def test_mangled_text(name, load, original, write):
    rng, text = random.Random(1), original()
    load(write(name, text))
    for _ in range(ROUNDS):
        with suppress(InputError):
            load(write(name, mangled(text, rng)))


def test_any_modelled_flags_with_any_values(write):
    rng, rows = random.Random(2), list(MODELLED.values())
    for _ in range(ROUNDS):
        extra = (
            row.flag if row.arity == "none" else f"{row.flag} {rng.choice(JUNK[:14])}"
            for row in rng.sample(rows, 2)
        )
        with suppress(InputError):
            load_workload(write("job.args", " ".join([ARGS.read_text(), *extra])))


def test_any_overrides(small):
    rng, leaves = random.Random(3), [key for key, _ in Workload.keys_and_fields()]
    keys = leaves + sorted({key.rpartition(".")[0] for key in leaves})
    for _ in range(ROUNDS):
        overrides = {rng.choice(keys): rng.choice(JUNK) for _ in range(rng.randint(1, 2))}
        with suppress(InputError):
            load_workload(rng.choice([small, ARGS]), overrides)
