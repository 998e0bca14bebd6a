from clustersim import load_topology, simulate
from clustersim.report.wording import job_title
from tests.jobs import workload


def test_the_title_of_a_mixed_cluster_names_each_device():
    graph = {"gpus": 2, "links": [{"connect": "gpu0", "to": "gpu1", "bandwidth": 1e11}]}
    mixed = load_topology(
        "dgx-h100", {"graph": graph, "other_devices": [{"gpus": "gpu1", "device": "mi300x"}]}
    )
    assert "2 x H100 SXM or MI300X" in job_title(simulate(workload(), mixed, gpus=2))
