"""Colocated jobs in words and tables, for the terminal and the page."""

from clustersim.report.subject import heading
from clustersim.report.trust import caveats, caveats_by_name, step_range, table_key
from clustersim.report.wording import duration, printable
from clustersim.studies.colocate import Colocation

LINK_WORDS = ("Tier", "Shared by", "Busiest")
_NODES_LISTED = 4


def verdict(found: Colocation) -> str:
    worst = max(found.jobs, key=lambda job: job.slowdown)
    if worst.slowdown > 1:
        return f"{worst.workload} loses most: its step takes {worst.slowdown - 1:.2%} longer than alone"
    return "No job loses anything" + ": they share no link" * (not found.shared_links)


def job_rows(found: Colocation) -> list[dict[str, str]]:
    return [
        {
            "Job": job.workload + (" (tight)" * job.tight if job.fits else " (does not fit)"),
            "GPUs": f"{job.gpus:,}",
            "Nodes": _listed(job.nodes),
            "Alone": duration(job.alone_step_time_s, digits=4),
            "Together": duration(job.step_time_s, digits=4),
            "Range": step_range(job),
            "Step time": f"{job.slowdown - 1:+.2%}",
            "Steps": f"{job.steps:,}",
        }
        for job in found.jobs
    ]


def job_key(found: Colocation) -> list[str]:
    of_each = [(job.workload, caveats(job.uncovered, job.assumptions)) for job in found.jobs]
    return [table_key(any(job.tight for job in found.jobs)), *caveats_by_name(of_each)]


def link_rows(found: Colocation) -> list[dict[str, str]]:
    return [
        {
            "Tier": each.tier,
            "Shared by": ", ".join(found.jobs[job].workload for job in each.jobs),
            "Links": f"{each.links:,}",
            "Busiest": each.busiest,
            "Mean use": f"{each.mean_use:.1%}",
            "Can fill": "yes" if each.can_saturate else "no",
        }
        for each in found.shared_links
    ]


def print_colocation(found: Colocation) -> None:
    from rich.console import Group, RenderableType
    from rich.text import Text

    from clustersim.report.terminal import notes, print_report, table_of

    blocks: list[RenderableType | None] = [
        Group(
            Text(f"{heading(found)[0]}, {found.placement}", "bold"),
            Text(printable(verdict(found)), "bold cyan"),
        ),
        Group(table_of(job_rows(found), ["Job", "Nodes"]), *(Text(line, "dim") for line in job_key(found))),
        Group(Text("Shared links", "bold"), table_of(link_rows(found), LINK_WORDS))
        if found.shared_links
        else None,
        notes("Warnings", found.warnings, "yellow"),
    ]
    print_report(*(block for block in blocks if block is not None))


def _listed(nodes: tuple[int, ...]) -> str:
    if len(nodes) > 1 and nodes[-1] - nodes[0] == len(nodes) - 1:
        return f"{nodes[0]}-{nodes[-1]}"
    shown = nodes if len(nodes) <= _NODES_LISTED else (*nodes[: _NODES_LISTED - 1], "...", nodes[-1])
    return ",".join(map(str, shown))
