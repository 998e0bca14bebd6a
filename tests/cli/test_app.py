import os
import re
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
