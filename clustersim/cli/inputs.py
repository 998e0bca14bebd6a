"""From a command's arguments to the specs that they name."""

from clustersim.cli.parsing import parse_settings, parse_variables, record_once
from clustersim.formats import load_topology
from clustersim.formats.overrides import overridden_workload, split_overrides
from clustersim.simulation.simulate import DEFAULT_TOPOLOGY
from clustersim.spec.topology import Topology
from clustersim.spec.workload import Workload


def load_inputs(
    workload_source: str | list[str],
    topology_source: str | None,
    gpus: int | None,
    settings: list[str] | None,
    expert_imbalance: str | None = None,
    *,
    variables: list[str] | None = None,
) -> tuple[Workload, Topology]:
    of_workload, of_topology = split_overrides(parse_settings(settings))
    if expert_imbalance is not None:
        record_once(
            of_workload, "routing.imbalance", expert_imbalance, "routing.imbalance (--expert-imbalance)"
        )
    for key, option, value in (
        ("cluster.topology", "--topology", topology_source),
        ("cluster.gpus", "--gpus", gpus),
    ):
        if value is not None and key in of_workload:
            record_once(of_workload, key, str(value), f"{key} ({option})")

    workload = overridden_workload(workload_source, of_workload, parse_variables(variables), gpus)
    if topology_source is None:
        topology_source = workload.cluster.topology or DEFAULT_TOPOLOGY
    return workload, load_topology(topology_source, of_topology)
