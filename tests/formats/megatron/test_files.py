"""Scripts and logs as people save them, and mangled."""

import random
import re
from contextlib import suppress
from pathlib import Path

import pytest

from clustersim.formats import load_workload
from clustersim.spec.errors import InputError
from clustersim.spec.workload import Workload

SAMPLES = sorted(Path(__file__).with_name("samples").iterdir())
SCRIPTS = sorted(Path(__file__).with_name("launch_scripts").glob("*.*"))
ROUNDS = 40
JUNK = [
    *"\"'`\\$(){}[]#;&|=\n\0é\U000f0000",
    "",
    "${",
    "$((",
    "fi",
    "0",
    "-1",
    "9" * 5000,
    "None",
    "$@",
    "eval",
]


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: path.name)
def test_a_file_saved_on_windows_is_the_same_job(write, sample):
    saved = write(sample.name, "\ufeff" + sample.read_text().replace("\n", "\r\n"))
    assert load_workload(saved) == load_workload(sample)


def test_colours_stray_bytes_and_ranks_that_all_print_change_nothing(write):
    log = SAMPLES[-1]
    lines = (
        b"\x1b[36m[default0]:\xff\x1b[0m" + line + b"\x1b[0m\n" for line in log.read_bytes().splitlines()
    )
    assert load_workload(write(log.name, b"".join(line * 2 for line in lines))) == load_workload(log)


@pytest.mark.parametrize("sample", SAMPLES + SCRIPTS, ids=lambda path: path.name)
def test_mangled_files_load_or_are_refused(write, sample):
    draw = random.Random(sample.name)
    for number in range(ROUNDS):
        pieces = re.findall(r"\w+|\W", sample.read_text())
        for _ in range(draw.randint(1, 3)):
            pieces[draw.randrange(len(pieces))] = draw.choice(draw.choice([JUNK, pieces]))
        with suppress(InputError):
            assert isinstance(load_workload(write(f"{number}{sample.suffix}", "".join(pieces))), Workload)
