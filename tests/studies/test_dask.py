import subprocess
import sys

import pytest

from clustersim import InputError, Workload, compare, search
from clustersim.studies.workers import Workers
from tests.report.jobs import SMALL
from tests.studies import calls

distributed = pytest.importorskip("distributed")

VARY = {"batch.total": [8, 16, 24, 32], "parallel.tensor": [1, 2, 3]}


@pytest.fixture
def cluster(tmp_path):
    """A scheduler's address, and two worker processes that nothing restarts."""
    with distributed.LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0") as local:
        address = local.scheduler_address
        options = "--no-nanny --no-dashboard --nthreads 1 --host 127.0.0.1 --dashboard-address 127.0.0.1:0"
        command = [sys.executable, "-m", "distributed.cli.dask_worker", address, *options.split()]
        command += ["--local-directory", str(tmp_path)]
        processes = [subprocess.Popen(command, stderr=subprocess.DEVNULL) for _ in range(2)]
        try:
            local.wait_for_workers(2, timeout=60)
            yield address, processes
        finally:
            for process in processes:
                process.kill()
                process.wait()


def test_a_dask_cluster_gives_what_one_process_does_until_its_last_worker_is_killed(
    cluster, tmp_path, monkeypatch
):
    (address, processes), job = cluster, Workload.from_dict(SMALL)

    def kill_one(done, _):
        if done == 3:
            processes[0].kill()

    alone = compare(job, vary=VARY, jobs=1).to_dict()
    assert compare(job, vary=VARY, scheduler=address).to_dict() == alone
    assert compare(job, vary=VARY, scheduler=address, progress=kill_one).to_dict() == alone
    assert processes[0].wait(10) != 0
    with Workers(scheduler=address) as workers, pytest.raises(InputError, match=r"^job\.yaml: gpus"):
        workers.map(calls.refuse, ["gpus"])

    def kill_last(*_):
        if len(journal.read_text().splitlines()) > 3:
            processes[1].kill()

    monkeypatch.setattr("clustersim.studies.workers._PATIENCE_S", 1.0)
    journal = tmp_path / "journal.jsonl"
    with pytest.raises(InputError, match="has lost its last worker"):
        search(job, top=20, scheduler=address, resume=journal, progress=kill_last)
    assert len(journal.read_text().splitlines()) > 3  # its heading, and what had finished
