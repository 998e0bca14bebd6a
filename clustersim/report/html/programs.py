"""The pages of a program of the user's, and of colocated jobs."""

from collections.abc import Iterator

from clustersim.report import colocation
from clustersim.report.faults import fault_verdict
from clustersim.report.html import run_sections as sections
from clustersim.report.html.page import (
    Bar,
    Cells,
    Notes,
    Page,
    Section,
    Segment,
    Table,
    interactive,
    page_for,
)
from clustersim.report.plot.boxes import BLUE, GREY, ORANGE, lay_out
from clustersim.report.subject import choose_rows, heading
from clustersim.report.wording import duration
from clustersim.result.timeline import Timeline
from clustersim.studies.colocate import Colocation

_COLOURS = {"Compute": BLUE, "Exposed comm": ORANGE, "Idle": GREY}


@page_for.register
def _program_page(timeline: Timeline) -> Page:
    def in_full() -> Iterator[Section]:
        yield Section(
            "Timeline", [interactive(lay_out(timeline))], "A box for each kernel and each transfer."
        )
        yield _time_spent(timeline)
        yield sections.faults(timeline, timeline.critical_path or timeline.find_critical_path())
        if timeline.tiers:
            yield sections.network(timeline)
        yield sections.trust(timeline)

    fault, end = fault_verdict(timeline), f"It finishes in {duration(timeline.end_s, digits=4)}"
    return Page(
        title=heading(timeline)[0],
        verdict=fault or end,
        tone=sections.fault_tone(timeline, "plain"),
        reasons=[f"{end}."] * bool(fault),
        overview=[_time_spent(timeline)],
        in_full=in_full(),
        warnings=timeline.warnings,
    )


def _time_spent(timeline: Timeline) -> Section:
    rows: list[Cells] = []
    for row in choose_rows(timeline):
        rank = timeline.rank(row.rank)
        times = dict(zip(_COLOURS, (rank.compute_s, rank.exposed_comm_s, rank.idle_s), strict=True))
        bar = Bar(
            [Segment(each / (timeline.end_s or 1), _COLOURS[name], name) for name, each in times.items()]
        )
        rows.append(
            {"Rank": str(row.rank), **{name: duration(each) for name, each in times.items()}, "": bar}
        )
    remark = f"{len(rows)} of the {timeline.ranks:,} ranks are shown." * (len(rows) < timeline.ranks)
    return Section("Where the time went", [Table(rows, legend=_COLOURS)], remark)


@page_for.register
def _colocation_page(found: Colocation) -> Page:
    jobs = Table(colocation.job_rows(found), ["Job", "Nodes"])
    overview = [Section("Jobs", [jobs, Notes(colocation.job_key(found))])]
    if found.shared_links:
        remark = "Each direction counts as a link. One that is as wide as all that feeds it cannot fill."
        overview.append(
            Section("Shared links", [Table(colocation.link_rows(found), colocation.LINK_WORDS)], remark)
        )

    def in_full() -> Iterator[Section]:
        yield from overview
        yield Section("Timeline", [interactive(lay_out(found))], "The first steps, with a box for each pass.")
        rows = [{"Part": part, "Rests on": basis} for part, basis in found.trust.items()]
        of_jobs = [f"{job.workload}: {line}" for job in found.jobs for line in job.assumptions]
        yield Section(
            "How far to trust it",
            [Table(rows, ["Part", "Rests on"]), Notes([*found.assumptions, *of_jobs], "Assumptions")],
        )

    return Page(
        title=f"{heading(found)[0]}, {found.placement}",
        verdict=colocation.verdict(found),
        tone="bad" if any(job.slowdown > 1 for job in found.jobs) else "good",
        overview=overview,
        in_full=in_full(),
        warnings=found.warnings,
    )
