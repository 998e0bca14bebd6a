"""What only the compiled loop has: its cache, its clock's range and its return to Python."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from pytest import approx

import clustersim
from clustersim import Faults, InputError, Program, run_program, simulate
from clustersim.engine import compiled_loop
from clustersim.spec import limits
from tests.jobs import workload

JOB = {"parallel__tensor": 2, "parallel__pipeline": 2, "batch__total": 64}
SCRIPT = """
import clustersim
program = clustersim.Program(1)
program.compute(0, 0.25)
print(clustersim.__file__, clustersim.run_program(program, topology, engine="compiled").end_s)
""".replace("topology", "clustersim.load_topology(r'{}')")


def test_a_step_past_the_range_of_femtoseconds_is_still_right():
    program = Program(2)
    for _ in range(3):
        program.compute(0, 4000.0)
        program.wait(program.send(0, 1, 0))
        program.compute(1, 1000.0)
    timeline = run_program(program, faults=Faults(slow_gpus={0: 0.001}), engine="compiled")
    assert (timeline.end_s, timeline.healthy_end_s) == approx((12_001_000, 13_000))
    assert timeline.critical_path[0].time_s == approx(12_000_000)


def test_more_transfers_in_flight_than_its_pools_began_with():
    program = Program(2)
    for _ in range(10_000):
        program.send(0, 1, 2**20)
    ends = [run_program(program, engine=engine).end_s for engine in ("simpy", "compiled")]
    assert ends[1] == approx(ends[0], rel=1e-9)


def test_the_work_of_one_wait_grows_in_step_with_its_transfers(monkeypatch):
    def reports(sends):
        program, seen = Program(2), []
        for _ in range(sends):
            program.send(0, 1, 2**20)
            program.collective("all_reduce", [0, 1], 2**20)
        run_program(program, engine="compiled", progress=lambda *_: seen.append(1))
        return len(seen)

    monkeypatch.setattr(compiled_loop, "_WORK_AT_ONCE", 2000)
    assert reports(1000) < 12 * reports(100)


def test_it_returns_to_python_for_progress_and_ctrl_c(monkeypatch):
    monkeypatch.setattr(compiled_loop, "_WORK_AT_ONCE", 1000)
    seen = []

    def interrupt(done, total):
        seen.append(done / total)
        if len(seen) == 5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        simulate(workload(**JOB), engine="compiled", progress=interrupt)
    assert seen == sorted(seen) and 0 < seen[-1] < 0.5


def test_auto_keeps_to_simpy_for_a_regular_job_and_leaves_it_for_jitter():
    job = clustersim.load_workload("llama3-8b", {"batch.total": 512})
    assert simulate(job).engine == "simpy"
    assert simulate(clustersim.load_workload("mixtral-8x7b"), faults=Faults(jitter=0.02)).engine == "compiled"


def test_a_regular_job_does_not_import_numba():
    code = "import sys, clustersim as c; c.simulate(c.load_workload('llama3-8b'))\n"
    code += "sys.exit('numba' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_an_unknown_engine_is_refused():
    with pytest.raises(InputError, match="engine: 'compield' is unknown; did you mean compiled"):
        simulate(workload(), engine="compield")


@pytest.mark.parametrize(
    ("gibibytes", "arguments", "cause"),
    [
        (1, {"gpus": 2**19}, "524,288 GPUs would take about 1.8 GiB, and this machine has 1.0; use fewer"),
        (0.008, {"gpus": 1024, "faults": Faults(jitter=0.02)}, "1,024 unlike GPUs .* no jitter"),
        (0.002, {"gpus": 64, "fold": False, "engine": "simpy"}, "SimPy's record .* use the compiled engine"),
    ],
)
def test_a_run_too_large_for_the_machine_is_refused_with_its_size(monkeypatch, gibibytes, arguments, cause):
    monkeypatch.setattr(limits, "machine_memory", lambda: gibibytes * 2**30)
    with pytest.raises(InputError, match=cause):
        simulate(workload(**JOB | {"batch__total": arguments["gpus"] * 2}), **arguments)


def test_two_first_runs_at_once_from_an_install_that_cannot_be_written(tmp_path):
    package = Path(clustersim.__file__).parent
    shutil.copytree(package, tmp_path / "clustersim", ignore=shutil.ignore_patterns("__pycache__"))
    (tmp_path / "clustersim/engine/compiled_loop/__pycache__").write_text(
        ""
    )  # even root cannot write in a file
    environment = {key: value for key, value in os.environ.items() if key != "NUMBA_CACHE_DIR"}
    environment |= {"HOME": str(tmp_path / "home"), "XDG_CACHE_HOME": str(tmp_path / "home")}
    command = [sys.executable, "-c", SCRIPT.format(package.parent / "topologies/dgx-h100.yaml")]

    def start():
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(command, cwd=tmp_path, env=environment, text=True, **pipes)

    first = [each.communicate() for each in [start(), start()]]
    answer = f"{tmp_path / 'clustersim/__init__.py'} 0.25\n"
    assert first == [(answer, "clustersim: compiling the event loop, which is done once\n")] * 2
    assert start().communicate() == (answer, "")
