"""What can be settled before any run: the best interval, whether the job stands a chance, and the effort."""

import math
from dataclasses import replace

from clustersim.spec.campaign import CampaignSettings
from clustersim.spec.errors import check_seed, require
from clustersim.spec.job import Job
from clustersim.spec.topology import Topology
from clustersim.studies.campaign.checkpoints import size_checkpoints
from clustersim.studies.campaign.failures import Hazards
from clustersim.studies.campaign.fleet import Fleet
from clustersim.studies.campaign.run import Setup
from clustersim.studies.campaign.states import Sizes

SWEEP = (1 / 8, 1 / 4, 1 / 2, 1, 2, 4, 8)  # times the best interval

_MOST_RUNS_IN_SWEEP = 16
_HOPELESS = 1e-4  # a chance of getting from a failure to the next checkpoint
_MOST_FAULTS = 5_000_000  # in all runs together: a few minutes, and under a GiB
_FAULTS_IF_HOPELESS = 200  # a run; more would only repeat them
_SHORTEST_INTERVAL = 1e-3
_HALVINGS = 100


def set_up(job: Job, topology: Topology, settings: CampaignSettings, seed: int) -> Setup:
    check_seed(seed)
    require(
        settings.recovery.policy != "elastic" or topology.placement.gpus is None,
        "recovery.policy",
        "elastic cannot shrink a job that placement.gpus pins; try spares",
    )
    per_node = topology.placement.gpus_per_node or topology.node.gpus
    fleet = Fleet(job.gpus, per_node, settings.recovery, Sizes(job))
    hazards = Hazards(settings, job.gpus, seed)
    checkpoints = size_checkpoints(job, topology, fleet.nodes, settings.checkpoint)
    setup = Setup(settings, hazards, checkpoints, fleet, settings.seconds)
    if is_hopeless(setup):
        setup = replace(setup, horizon=min(setup.horizon, _FAULTS_IF_HOPELESS * hazards.mtbf()))

    faults = setup.horizon * (1 / hazards.mtbf() + hazards.slowdown_rate)
    runs = settings.runs + len(SWEEP) * runs_in_sweep(settings)
    require(
        faults * runs <= _MOST_FAULTS,
        "runs" if faults * (1 + len(SWEEP)) <= _MOST_FAULTS else "days",
        f"{runs:,} runs (counting those at other intervals) of {faults:,.0f} faults each are past the limit "
        f"of {_MOST_FAULTS:,} faults in all; use fewer runs or days, or check the failure rates' units",
    )
    fleet.gpus_to_run_on(settings.recovery.spares + 1)  # found here once, rather than by every worker
    return setup


def runs_in_sweep(settings: CampaignSettings) -> int:
    """Few are enough for the curve's shape, since every interval meets the same failures."""
    return min(math.ceil(settings.runs / 4), _MOST_RUNS_IN_SWEEP)


def best_every(setup: Setup, step_time: float = _SHORTEST_INTERVAL) -> float:
    """Restarts, repairs and background writes cost the same at any interval, so the closed form decides."""
    checkpoints, checkpoint = setup.checkpoints, setup.settings.checkpoint
    in_memory = checkpoint.mode == "memory"
    mtbf = setup.hazards.mtbf(only_if_node_stays=in_memory and not checkpoint.peer_copy)
    best = _peak_of_closed_form(mtbf, checkpoints.stall) if math.isfinite(mtbf) else setup.settings.seconds
    if in_memory:  # so that a whole number of them fit between writes to storage
        best = checkpoint.persist_every / max(round(checkpoint.persist_every / best), 1)
    return max(best, checkpoints.background, step_time)


def _peak_of_closed_form(mtbf: float, stall: float) -> float:
    """The T that maximises T / (exp((T + stall) / mtbf) - 1): roughly sqrt(2 x mtbf x stall)."""
    low, high = 0.0, math.nextafter(1, 0)
    for _ in range(_HALVINGS):
        x = (low + high) / 2  # T / mtbf
        still_rising = math.log1p(-x) + x + stall / mtbf > 0
        low, high = (x, high) if still_rising else (low, x)
    return high * mtbf


def quickest_restart(setup: Setup) -> float:
    restart = setup.settings.restart
    if restart.total is not None:
        return restart.total
    reload = setup.checkpoints.reload(from_memory=setup.settings.checkpoint.mode == "memory")
    reload = reload if restart.reload is None else restart.reload
    return restart.detection + restart.diagnosis + restart.setup + reload


def is_hopeless(setup: Setup, every: float | None = None) -> bool:
    """Whether failures come too fast to restart and reach a checkpoint, by default at the job's interval."""
    if setup.hazards.replayed:
        return False
    cadence = setup.checkpoints.cadence(every or setup.settings.checkpoint.every or best_every(setup))
    calm_needed = quickest_restart(setup) + cadence.every + cadence.stall + cadence.usable_after
    return math.exp(-calm_needed / setup.hazards.mtbf()) < _HOPELESS
