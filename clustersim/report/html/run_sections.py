"""The sections of a step's page."""

from collections.abc import Sequence

from clustersim.report import operators as operator_words
from clustersim.report.faults import is_slowed
from clustersim.report.html.page import Bar, Cells, Notes, Section, Segment, Table, Tone, interactive
from clustersim.report.plot.boxes import BLUE, GREY, ORANGE, PALE, lay_out
from clustersim.report.subject import rank_name
from clustersim.report.summary import (
    NEEDS,
    factor_lines,
    fault_lines,
    stage_rows,
    straggler_lines,
    tier_cells,
    time_by_cause,
    trust_by_part,
)
from clustersim.report.wording import duration, figure, fullest_stage
from clustersim.result.bottleneck import NOTABLE_LOSS
from clustersim.result.result import Result, StageResult
from clustersim.result.timeline import PathShare, Timeline

_MOST_ROWS = 8
_FAULTS_WITHIN = (
    "What faults cost is within these: a wait for a slow part is exposed communication or idle time."
)
_TIME_COLOURS = {"compute": BLUE, "exposed comm": ORANGE, "idle": GREY}
_MEMORY_COLOURS = {
    "weights": BLUE,
    "gradients": "#7fa6e6",
    "optimizer": "#4a5361",
    "activations": "#62bd78",
    "transients": "#ecc04e",
    "buffers": "#b565b8",
    "overhead": PALE,
}


def timeline(result: Result) -> Section:
    remark = (
        "A box for each pass. Its own exposed communication is inside it, and waits for stages are blank."
    )
    return Section("Timeline", [interactive(lay_out(result))], remark)


def time_spent(result: Result) -> Section:
    step = result.step_time_s
    rows: list[Cells] = []
    for title, (total, causes) in time_by_cause(result).items():
        for number, (cause, seconds) in enumerate(causes.items()):
            heading = "" if number else f"{title}, {total / step:.1%}"
            rows.append({"Part": heading, "Cause": cause, **timed(seconds, step, _TIME_COLOURS[title])})
    remarks = ["The mean over stages."] * (len(result.stages) > 1) + [_FAULTS_WITHIN] * is_slowed(result)
    return Section("Where the time went", [Table(rows, ["Part", "Cause"])], " ".join(remarks))


def fault_tone(result: Result | Timeline, otherwise: Tone) -> Tone:
    if not is_slowed(result):
        return otherwise
    return "bad" if 1 - 1 / result.slowdown >= NOTABLE_LOSS else "tight"


def faults(result: Timeline, path_shares: Sequence[PathShare]) -> Section:
    path: list[Cells] = [
        {
            "Rank": rank_name(result, each.rank).removeprefix("rank "),
            "Activity": each.activity,
            **timed(each.time_s, result.end_s, BLUE if each.activity == "compute" else ORANGE),
        }
        for each in path_shares[:_MOST_ROWS]
    ]
    caption = "The critical path: the longest parts of the chain of work that ended last"
    blocks = (
        Notes([*fault_lines(result), *straggler_lines(result)]),
        Table(path, ["Rank", "Activity"], (), caption),
    )
    return Section("Faults and stragglers" if blocks[0].lines else "Critical path", blocks)


def memory(result: Result) -> Section:
    widest, shown = (
        max(max(each.required_gib, each.capacity_gib) for each in result.stages),
        stage_rows(result),
    )
    rows: list[Cells] = [{**cells, "": _memory_bar(stage, widest)} for stage, cells in shown]
    tones: list[Tone] = ["bad" if each.required_gib > each.capacity_gib else "plain" for each, _ in shown]
    number, fullest = fullest_stage(result)
    tensors: list[Cells] = [
        {"Tensor": name, "GiB": figure(size), "": Bar([Segment(size / fullest.peak_allocated_gib, BLUE)])}
        for name, size in list(fullest.tensors_gib.items())[:_MOST_ROWS]
    ]
    blocks = (
        Table(rows, tones=tones, legend=_MEMORY_COLOURS),
        Table(tensors, ["Tensor"], caption=f"The largest tensors at the peak of stage {number}, by name"),
    )
    remark = f"GiB per GPU at the peak ({NEEDS}). The line marks a GPU's {result.capacity_gib:,.1f} GiB."
    return Section("Memory", blocks, remark)


def network(result: Timeline) -> Section:
    tiers: list[Cells] = [
        {**tier_cells(result, tier), "": _use_bar(tier.mean_use, tier.peak_use)} for tier in result.tiers
    ]
    links: list[Cells] = [
        {
            "link": link.link,
            "tier": link.tier,
            "mean": f"{link.mean_use:.1%}",
            "peak": f"{link.peak_use:.0%}",
            "": _use_bar(link.mean_use, link.peak_use),
        }
        for link in result.busiest_links
    ]
    blocks = (
        Table(tiers, ["tier", "crossed by"], legend={"mean": BLUE, "peak": PALE}),
        Table(links, ["link", "tier"], caption="The busiest links, one of each set that are alike"),
    )
    return Section("Link use", blocks, "Mean use of the links that carry anything, and peak of the busiest.")


def operators(result: Result) -> Section:
    found = result.operators()
    tables = [
        Table(rows[:_MOST_ROWS], operator_words.TEXT_COLUMNS, caption=title)
        for title, rows, _ in operator_words.listings(found)
    ]
    wasteful = [
        f"{duration(row.wasted_s)} in {operator_words.named_shape(row)}: {row.waste_cause}"
        for row in operator_words.most_wasteful(found.kernels)
    ]
    remark = f"Of stage {found.stage} (rank {found.rank}). {'. '.join(operator_words.KEY)}."
    return Section("Costliest operators", [*tables, Notes(wasteful, "Most wasteful shapes")], remark)


def trust(result: Result | Timeline, *notes: str) -> Section:
    rows = [{"Part": part, "Rests on": basis} for part, basis in trust_by_part(result).items()]
    factors = Notes([*factor_lines(result), *notes], "Assumptions")
    return Section("How far to trust it", [Table(rows, ["Part", "Rests on"]), factors])


def timed(seconds: float, step_s: float, colour: str) -> Cells:
    share = seconds / step_s
    return {"Time": duration(seconds), "Of the step": f"{share:.1%}", "": Bar([Segment(share, colour)])}


def _memory_bar(stage: StageResult, widest_gib: float) -> Bar:
    sizes = stage.memory_gib | {"overhead": sum(stage.overhead_gib.values())}
    segments = [
        Segment(size / widest_gib, _MEMORY_COLOURS[kind], f"{kind}, {figure(size)} GiB")
        for kind, size in sizes.items()
    ]
    return Bar(segments, limit=stage.capacity_gib / widest_gib)


def _use_bar(mean: float, peak: float) -> Bar:
    return Bar([Segment(mean, BLUE, "mean"), Segment(max(peak - mean, 0), PALE, "peak")])
