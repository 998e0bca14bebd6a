"""Warnings on what the figures rest on: too few runs, a shrunken job, a log that does not suit."""

from collections.abc import Iterator, Sequence

from clustersim.spec.campaign import DAY, CampaignSettings
from clustersim.spec.job import Job
from clustersim.spec.topology import Topology
from clustersim.studies.campaign.elastic import most_microbatches
from clustersim.studies.campaign.estimates import Estimate
from clustersim.studies.campaign.nodes import NodePool
from clustersim.studies.campaign.recovery import RunRecord
from clustersim.studies.campaign.result import Step

_LARGEST_HOST = 16  # GPUs
_UNLOGGED = 0.5  # of the campaign: with that much of it after the last failure, the log has surely ended


def of_margin(goodput: Estimate, runs: int, stress_runs: int) -> Iterator[str]:
    if goodput.weighted_mean is not None:
        yield (
            f"{runs:,} runs are too few to meet the rare, costly failures in proportion. The margin and the "
            f"spread come from {stress_runs} more with raised rates, weighted back, which put the goodput "
            f"near {goodput.weighted_mean:.2%}; use more runs"
        )


def of_shrinking(job: Job, states: Sequence[Step], records: Sequence[RunRecord]) -> Iterator[str]:
    """What elastic recovery assumes of the framework, and what it gives up."""
    met = {state.gpus for record in records for state in record.kept}
    whole, *others = states
    if not (shrunk := [step for step in others if step.gpus in met - {job.gpus} and not step.slow_node]):
        return
    least = min(shrunk, key=lambda step: step.gpus)
    groups = f", in groups of {least.group_size}" * (least.group_size != whole.group_size)
    sentences = [
        f"elastic recovery runs on as few as {least.gpus:,} of the {job.gpus:,} GPUs, where the busiest "
        f"replicas take {least.microbatches} microbatches instead of {whole.microbatches}{groups}"
    ]
    if any(step.microbatches * step.gpus != job.microbatches * job.gpus for step in shrunk):
        sentences.append("The framework must let replicas take unequal numbers")
    if standing_by := max(record.standing_by for record in records):
        sentences.append(f"Up to {standing_by:,} healthy GPUs stand by, as using them would shorten no step")
    yield ". ".join(sentences)
    if padded := [step for step in shrunk if step.microbatches > most_microbatches(job, step.gpus)]:
        step = max(padded, key=lambda step: step.gpus)
        needed = most_microbatches(job, step.gpus)
        yield (
            f"on {step.gpus:,} GPUs or fewer, the larger groups that {needed} interleaved microbatches need "
            f"do not fit in memory. A step takes as long as {step.microbatches}, which leaves "
            f"{1 - needed / step.microbatches:.0%} of it idle; add recovery.spares, or free memory"
        )


def of_nodes(settings: CampaignSettings, pool: NodePool, topology: Topology) -> Iterator[str]:
    size_matters = settings.recovery.policy in ("spares", "elastic")
    if size_matters and topology.node.host.gpus is None and pool.gpus_per_host > _LARGEST_HOST:
        yield (
            f"each failure takes a whole node of {pool.gpus_per_host:,} GPUs; "
            "if that is several hosts, set topology.node.host.gpus"
        )


def of_replay(settings: CampaignSettings, pool: NodePool) -> Iterator[str]:
    listed = settings.failures.replay or ()
    played = [each for each in listed if each.at < settings.seconds]
    if late := len(listed) - len(played):
        yield f"failures.replay: {late:,} left out, for coming after the {settings.days:g} days"
    names = {each.node for each in played if each.node}
    if len(names) > (hosts := (pool.nodes + settings.recovery.spares) * pool.hosts_per_node):
        yield (
            f"failures.replay names {len(names):,} nodes, and the job has only {hosts:,} hosts. Every "
            "failure strikes it all the same; keep only its own nodes' rows, or use as many GPUs as the log's"
        )
    if names and (last := max(each.at for each in listed)) < (1 - _UNLOGGED) * settings.seconds:
        yield f"failures.replay has no failure after day {last / DAY:.3g} of the {settings.days:g}"
    needs_a_time = settings.slow_nodes.gpu_mtbf or any(i.loses_node and i.repair is None for i in listed)
    given = sorted({"repair", "repair_median"} & settings.recovery.model_fields_set)
    if given and not needs_a_time and any(each.repair is not None for each in listed):
        yield f"recovery.{given[0]} has no effect: every replayed failure has its own repair time"
