"""What pictures and traces show of an answer: its timeline, its heading, and the ranks worth a row."""

from typing import NamedTuple

import networkx as nx

from clustersim.hardware.network import edge_named
from clustersim.report.trust import step_range
from clustersim.report.wording import duration, figure, job_title, layout, printable, title_of
from clustersim.result.peers import peers_of, pipeline_of
from clustersim.result.result import Result
from clustersim.result.timeline import Timeline
from clustersim.spec.errors import require
from clustersim.spec.faults import Condition
from clustersim.studies.colocate import Colocation

_MOST_RANKS, _MOST_CULPRITS = 16, 4  # of a program


Drawable = Result | Timeline | Colocation


class Row(NamedTuple):
    rank: int
    place: str  # in words
    label: str = ""  # empty where the rows are simply the stages
    is_culprit: bool = False
    shows_waits: bool = False


def timeline_of(answer: Drawable) -> Timeline:
    if isinstance(answer, Result):
        return answer.internals.timeline
    if isinstance(answer, Colocation):
        return answer.timeline
    require(isinstance(answer, Timeline), "result", f"a {type(answer).__name__} has no timeline to show")
    return answer


def heading(answer: Drawable) -> tuple[str, str]:
    """A title, and a line of figures."""
    if isinstance(answer, Result):
        figures = (
            f"{duration(answer.step_time_s, digits=4)} a step (range {step_range(answer)}), "
            f"{figure(answer.tokens_per_s)} tokens/s, "
            f"{figure(answer.tflops_per_gpu)} TFLOP/s/GPU, {answer.mfu:.1%} MFU   |   {layout(answer)}"
        )
        return job_title(answer), figures
    timeline = timeline_of(answer)
    title = title_of(timeline.name, timeline.ranks, timeline.topology)
    if isinstance(answer, Colocation):
        losses = ", ".join(
            f"{job.workload} {job.slowdown - 1:+.1%} (range {step_range(job)}{', tight' * job.tight})"
            for job in answer.jobs
        )
        return title, printable(f"{answer.placement}   |   step time against running alone: {losses}")
    cost = f", {timeline.slowdown - 1:+.1%} against a healthy cluster" * bool(timeline.critical_path)
    return title, f"finishes in {duration(timeline.end_s, digits=4)}{cost}"


def choose_rows(answer: Drawable) -> list[Row]:
    if isinstance(answer, Result):
        return _rows_of_step(answer)
    timeline = timeline_of(answer)
    unlike = timeline.internals.classes.first.tolist()
    if isinstance(answer, Colocation):
        first = {
            (each.job, each.stage): rank for rank in unlike[::-1] for each in [timeline.rank(rank).program]
        }
        places = {rank: printable(f"{job}, stage {stage}") for (job, stage), rank in first.items()}
        return [Row(rank, f"{place}, rank {rank}", place) for rank, place in sorted(places.items())]
    culprits = find_culprits(timeline)[:_MOST_CULPRITS]
    others = (
        range(timeline.ranks) if timeline.ranks <= _MOST_RANKS else unlike[:: -(-len(unlike) // _MOST_RANKS)]
    )
    return [
        Row(rank, f"rank {rank}", f"rank {rank}", rank in culprits[:1])
        for rank in sorted({*culprits, *others})
    ]


def _rows_of_step(result: Result) -> list[Row]:
    """One for each stage, or where there is a fault, those that show it."""
    if not (culprits := find_culprits(result.internals.timeline)):
        return [
            Row(each.rank, f"stage {stage}, rank {each.rank}") for stage, each in enumerate(result.stages)
        ]
    rows = []
    for stage, rank in enumerate(pipeline_of(result, culprits[0])):
        is_culprit = rank == culprits[0]
        rows.append(
            Row(rank, place := f"stage {stage}, rank {rank}", place, is_culprit, shows_waits=is_culprit)
        )
        if is_culprit:
            peers = peers_of(result, rank).items()
            rows += [
                Row(peer, f"stage {stage}, rank {peer}", f"{axis} peer, rank {peer}", shows_waits=True)
                for axis, peer in peers
            ]
    return rows


def find_culprits(result: Timeline) -> list[int]:
    """The ranks behind a slowed link, then those that others waited for. Empty for an untroubled step."""
    faults = result.faults
    behind_links = [rank for each in (faults, *faults.windows) for rank in _behind_links(result, each)]
    named = [
        rank
        for each in (faults, *faults.windows)
        for rank in (*each.slow_gpus, *getattr(each, "paused_hosts", ()))
    ]
    return list(dict.fromkeys(behind_links + ([each.rank for each in result.stragglers] or named[:1])))


def _behind_links(result: Timeline, condition: Condition) -> list[int]:
    """The ranks with slow NICs, and those nearest to the first slow or dead link or switch."""
    network = result.internals.network_use.network
    links = [*condition.dead_links, *condition.slow_links]
    places = [min(edge_named(network.graph, name, "")) for name in links[:1]] + list(condition.slow_switches)
    if not places:
        return list(condition.slow_nics)
    rank_at = {network.vertices[gpu]: rank for rank, gpu in enumerate(result.internals.gpu_of_rank.tolist())}
    layers = (
        sorted(rank_at[v] for v in layer if v in rank_at) for layer in nx.bfs_layers(network.graph, places[0])
    )
    return [*condition.slow_nics, *next(filter(None, layers), [])]


def rank_name(timeline: Timeline, rank: int) -> str:
    program = timeline.rank(rank).program
    about = ", ".join(
        [program.job] * bool(program.job) + [f"stage {program.stage}"] * (program.stage is not None)
    )
    return f"rank {rank} ({about})" if about else f"rank {rank}"
