import os
import re
import shlex
import subprocess
import sys

import pytest

from clustersim.cli import CLOSED
from clustersim.cli.app import COMMANDS


def python(*arguments, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    return subprocess.run([sys.executable, *arguments], text=True, **options)


def test_version(cli):
    assert re.fullmatch(r"clustersim \d+\.\d+\.\d+\n", cli("--version").stdout)


@pytest.mark.parametrize("name", COMMANDS)
def test_every_commands_help_has_an_example(cli, name):
    assert re.search(rf"Examples?:\n( +clustersim .*\n)* +clustersim {name}", cli(f"{name} --help").stdout)


def test_a_json_run_imports_nothing_heavy(cli):
    done = python("-X", "importtime", "-m", "clustersim", "run", "small.yaml", "--json")
    assert done.returncode == 0
    assert not re.search(r"\| +(matplotlib|rich|scipy)$", done.stderr, re.MULTILINE)


def test_a_closed_pipe_is_no_failure(cli):
    reader, writer = os.pipe()
    os.close(reader)
    done = python("-m", "clustersim", "run", "small.yaml", stdout=writer)
    os.close(writer)
    assert (done.returncode, done.stderr) == (0, CLOSED + "\n")


def test_an_ascii_terminal_gets_ascii(cli):
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    done = python("-m", "clustersim", "run", "small.yaml", "--set", "name=é", env=environment)
    assert done.stdout.startswith(r"\xe9 on 8")
    assert "#" in done.stdout


@pytest.mark.parametrize(
    ("shell", "status", "message"),
    [
        ("{} convert small.yaml > /dev/full", 1, "error: standard output: the disk is full"),
        ("{} --help > /dev/full", 1, "error: standard output: the disk is full"),
        ("{} convert small.yaml >&-", 0, CLOSED),
        (
            "ulimit -f 0; {} convert small.yaml -o x.yaml",
            2,
            "error: x.yaml: cannot be written: it would be larger",
        ),
    ],
)
@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_an_answer_that_cannot_be_written_gives_one_line_and_no_file(cli, tmp_path, shell, status, message):
    line = shell.format(f"{shlex.quote(sys.executable)} -B -m clustersim")
    done = subprocess.run(["sh", "-c", line], capture_output=True, text=True)
    assert done.returncode == status and done.stderr.startswith(message) and done.stderr.count("\n") == 1
    assert [path.name for path in tmp_path.iterdir()] == ["small.yaml"]


def test_exhausted_memory_gives_one_line_and_no_half_written_file(cli, tmp_path):
    code = (
        "import types, clustersim.cli, clustersim.formats.conversion as c\n"
        "huge = types.SimpleNamespace(encode=lambda: bytes(2**62))\n"
        "c.convert = lambda *_, **__: c.Conversion(huge, ())\n"
        "clustersim.cli.main()"
    )
    done = python("-c", code, "convert", "small.yaml", "-o", "x.yaml")
    assert (done.returncode, done.stderr.partition(";")[0]) == (1, "error: out of memory")
    assert [path.name for path in tmp_path.iterdir()] == ["small.yaml"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("rn small.yaml", "rn: is not a command; did you mean run?"),
        ("run", "WORKLOAD: is missing; see clustersim run --help"),
        ("run small.yaml more", "more: belongs to no option; see clustersim run --help"),
        ("run small.yaml --sed 1", "--sed: is not an option of run; did you mean --seed or --set?"),
        ("run small.yaml --gpus", "--gpus: needs a value, as in --gpus N"),
        ("run small.yaml --gpus 1,024", "--gpus: must be a whole number, such as 8, not '1,024'"),
        ("run small.yaml --json=yes", "--json: takes no value; give it alone"),
        ("convert small.yaml --to xml", "--to: must be yaml, megatron or torchtitan, not 'xml'"),
        ("convert small.yaml -o a --output b", "--output: is given twice, as a and as b; keep one"),
        ("search small.yaml --memory-margin 4", "--memory-margin: 4 needs a unit, as in 4GiB"),
    ],
)
def test_a_wrong_command_line_is_explained_in_our_words(cli, line, message):
    done = cli(line)
    assert (done.exit_code, done.stderr) == (2, f"error: {message}\n")
