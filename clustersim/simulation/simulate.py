"""`simulate`: the one way to get from a workload and a topology to a result."""

from dataclasses import replace

from clustersim.engine.inputs import Progress
from clustersim.engine.run import Engine
from clustersim.formats import load_topology
from clustersim.formats.frameworks import framework_warnings
from clustersim.hardware.network import Indices
from clustersim.hardware.placement import place
from clustersim.plan.grid import Grid
from clustersim.plan.idle import idle_in_plan
from clustersim.plan.packing import Deal
from clustersim.plan.plan import make_plan
from clustersim.result.gather import gather_result
from clustersim.result.result import PackingResult, Result
from clustersim.simulation.cluster import devices_of
from clustersim.simulation.run import Options, collector_paused, run_programs
from clustersim.spec.errors import check_seed, require
from clustersim.spec.faults import Faults
from clustersim.spec.job import job_for
from clustersim.spec.limits import require_memory
from clustersim.spec.topology import Topology
from clustersim.spec.workload import Workload

DEFAULT_TOPOLOGY = "dgx-h100"
_BYTES_PER_PASS = 1800  # of this process, measured on an interleaved schedule


def own_topology(workload: Workload) -> Topology:
    return load_topology(workload.cluster.topology or DEFAULT_TOPOLOGY)


@collector_paused()
def simulate(
    workload: Workload,
    topology: Topology | None = None,
    *,
    gpus: int | None = None,
    faults: Faults | None = None,
    seed: int = 0,
    fold: bool = True,
    engine: Engine = "auto",
    progress: Progress | None = None,
) -> Result:
    """Simulate one steady-state training step.

    `topology` and `gpus` default to the workload's own. `seed` fixes whatever is drawn at random. With
    `fold=False` every rank runs operation by operation, which is slower and gives the same answer.
    So does either `engine`, "simpy" or "compiled"; "auto" takes the quicker.
    `progress` is called now and then with how much is done, and of how much.
    """
    topology = topology or own_topology(workload)
    warnings = [*workload.warnings, *topology.warnings]
    job = job_for(workload, gpus)
    if gpus is None and workload.cluster.gpus is None:
        warnings.append(f"no GPU count was given, so this is the fewest that the layout allows: {job.gpus}")
    warnings += framework_warnings(job)
    check_seed(seed)
    passes = len(job.stages) * job.microbatches
    require_memory(
        _BYTES_PER_PASS * passes, f"a schedule of {passes:,} stages x microbatches", "lower batch.total"
    )
    gpu_of_rank = place(topology, Grid(job).turns(topology.placement.order), seed)
    warnings += check_hardware(workload, topology, gpu_of_rank)
    plan = make_plan(job, topology.device.kernels, seed)
    warnings += idle_in_plan(plan)
    options = Options(seed, fold, progress=progress, engine=engine)
    result = gather_result(
        plan, run_programs(plan.programs, topology, gpu_of_rank, faults or Faults(), options), warnings
    )
    if (packing := plan.packing) is None:
        return result

    def step_s(deal: Deal) -> float:
        programs = make_plan(job, topology.device.kernels, seed, deal).programs
        quickest = Options(seed, engine="compiled" if result.engine == "compiled" else engine)
        return run_programs(programs, topology, gpu_of_rank, Faults(), quickest).end_s

    healthy = result.healthy_step_time_s
    even = step_s("even") if packing.levels > 1 else healthy
    gain = step_s("drawn") - healthy if packing.is_balanced else 0.0 if workload.batch.balance else None
    costs = PackingResult(packing.attention_share, even, healthy - even, gain, len(packing.patterns[0]))
    return replace(result, packing=costs)


def check_hardware(workload: Workload, topology: Topology, gpus: Indices) -> list[str]:
    """Refuses what these GPUs cannot run, and gives warnings of what they may not."""
    narrow, warnings = workload.precision.quantised, []
    for device in devices_of(topology, gpus)[1]:
        if narrow is None:
            break
        problem = f"the {device.name} has no {narrow.label}; set it to none"
        require(getattr(device, narrow.dtype), f"precision.{narrow.dtype}", problem)
        if narrow.native and narrow.native not in device.formats:
            warnings.append(
                f"the {device.name} does not list {narrow.native} in device.formats. Transformer Engine runs "
                "it only from Blackwell on, so these times are of a device that had it"
            )
    most = topology.collectives.max_sms
    require(
        not workload.experts.is_flex or workload.experts.sms <= most,
        f"experts.{workload.experts.dispatcher}_sms",
        f"is more than the topology's collectives.max_sms; use {most} or fewer, or raise that",
    )
    return list(dict.fromkeys(warnings))
