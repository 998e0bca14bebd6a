"""Files as people save them read as clean ones do, and mangled ones load or raise InputError."""

import json
import random
import re
from contextlib import suppress

import pytest

from clustersim import InputError, load_topology, load_workload
from tests.formats.test_mangled import JUNK, mangled

KINDS = ("config", "model", "strategy", "system")
VALUES = [
    *JUNK,
    None,
    True,
    False,
    0,
    1,
    3,
    -1,
    0.5,
    1e-320,
    1e308,
    float("nan"),
    10**30,
    [],
    [[]],
    {},
    {"a": 1},
]
SAVED = {
    "byte-order mark": lambda text: "\ufeff" + text,
    "windows and tabs": lambda text: json.dumps(json.loads(text), indent="\t").replace("\n", "\r\n"),
    "quoted": lambda text: re.sub(r": ([\d.]+|true|false)", r': "\1"', text),
    "exponents": lambda text: re.sub(r": (\d+)\b(?!\.)", r": \1e0", text),
    "points": lambda text: re.sub(r"(: |\[)(\d+)\b(?!\.)", r"\1\2.0", text),
    "separators": lambda text: re.sub(r": (\d+)(\d{3})\b", r': "\1_\2"', text),
    "dtype": lambda text: text.replace('"bf16"', '"BFloat16"'),
}


@pytest.fixture
def load(sample):
    def load(kind, path):
        if kind == "system":
            return load_topology(path, {"name": ""})
        return load_workload([sample("model"), path] if kind == "strategy" else path, {"name": ""})

    return load


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("how", SAVED)
def test_the_way_it_was_saved_changes_nothing(kind, how, sample, write, load):
    clean = sample(kind)
    saved = write("我的 file (2).JSON", SAVED[how](clean.read_text()))
    assert load(kind, saved).model_dump() == load(kind, clean).model_dump()


@pytest.mark.parametrize("kind", KINDS)
def test_the_kind_is_told_whatever_the_name(kind, sample, write, load):
    clean = sample(kind)
    assert load(kind, write("blob", clean.read_text())).model_dump() == load(kind, clean).model_dump()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"hidden_size": 1, "hidden_size": 2}', "hidden_size: is given twice"),
        ('{\n"hidden_size": 1,\n}', "line [23]: is not valid JSON"),
        ("[" * 100_000, "nested past the limit"),
        ("[" * 40 + "]" * 40, "nested past the limit"),
        ("9" * 5000, "thousands of digits"),
        ("[1]", "must be a JSON object"),
    ],
    ids=range(6),
)
def test_bad_json_is_explained(text, message, write):
    with pytest.raises(InputError, match=message):
        load_workload(write("config.json", text))


def with_a_value_changed(section, rng):
    key = rng.choice(list(section))
    goes_deeper = isinstance(section[key], dict) and section[key] and rng.random() < 0.9
    return section | {key: with_a_value_changed(section[key], rng) if goes_deeper else rng.choice(VALUES)}


@pytest.mark.parametrize("kind", KINDS)
def test_mangled_files(kind, sample, write, load):
    rng, text = random.Random(1), sample(kind).read_text()
    for _ in range(200):
        for changed in mangled(text, rng), json.dumps(with_a_value_changed(json.loads(text), rng)):
            with suppress(InputError):
                load(kind, write("mangled.json", changed))
