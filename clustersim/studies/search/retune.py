"""A workload in its best layout on a topology, so that hardware is compared at its best."""

from collections.abc import Set
from operator import attrgetter

from clustersim.spec.topology import Topology
from clustersim.spec.workload import Workload
from clustersim.studies.search.findings import Found
from clustersim.studies.search.search import SearchInterrupted, search
from clustersim.studies.search.space import KEYS


def retuned(workload: Workload, topology: Topology, gpus: int | None, given: Set[str], seed: int) -> Found:
    """The `given` keys keep their values. The workload's own layout stays if no other is better."""
    only = {key: [attrgetter(key)(workload)] for key in KEYS if key in given}
    try:
        found = search(workload, topology, gpus=gpus, top=1, only=only, seed=seed, jobs=1)
    except SearchInterrupted:
        raise KeyboardInterrupt from None  # its findings are of one combination only
    contenders = [each for each in (*found.layouts, found.closest, found.own) if each]
    return min(contenders, key=lambda each: (0, each.step_time_s) if each.fits() else (1, each.required_gib))
