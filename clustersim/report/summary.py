"""A result for a person at a terminal, and the words that its page shares. Importing this imports rich."""

from collections.abc import Sequence
from dataclasses import dataclass

from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.table import Column, Table
from rich.text import Text

from clustersim.report.faults import fault_verdict
from clustersim.report.measured import (
    MEASURED_HEADINGS,
    MEASURED_TITLE,
    Measured,
    measured_key,
    measured_rows,
)
from clustersim.report.subject import rank_name
from clustersim.report.terminal import notes, print_report
from clustersim.report.trust import OTHER_JOBS, bases, caveats, fit_word, range_line, tightness
from clustersim.report.wording import (
    NEGLIGIBLE,
    counted,
    duration,
    figure,
    job_title,
    layout,
    printable,
    shortfall,
    time_unit,
)
from clustersim.result.assumptions import ESTIMATE, name_faults
from clustersim.result.bottleneck import mean_split
from clustersim.result.network_use import TierUse
from clustersim.result.result import Result, StageResult
from clustersim.result.timeline import Timeline
from clustersim.result.uncertainty import is_tight

_BAR_CELLS = 24
_COLOURS = ("green", "yellow", "red")
_NAMES = {"gemm": "GEMM", "memory_bound": "memory-bound"}
NEEDS = "needs: the peak, plus allocator slack, the CUDA context and transfer buffers"
_MOST_ROWS = 10
_KINDS = {"weights": "weights", "gradients": "grads", "optimizer": "optim", "activations": "activ"}
_SIZE_UNITS = (("PB", 1e15), ("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3))
_PATH_SHARES_NAMED = 3


def print_summary(result: Result, *, assumptions: bool = False, measured: Measured | None = None) -> None:
    blocks = [
        None if result.fits else _does_not_fit(result),
        Text(verdict, "bold yellow") if (verdict := fault_verdict(result)) else None,
        _tight(result) if result.tight else None,
        Group(Text(job_title(result), "bold"), *job_lines(result)),
        _headline(result),
        measured_table(result, measured) if measured else None,
        time_spent(result),
        stage_table(result),
        network_section(result),
        notes("Faults", fault_lines(result) + critical_path_lines(result)),
        notes("Stragglers", straggler_lines(result.internals.timeline)),
        notes("Packed sequences", packing_lines(result)),
        notes("Dropped tokens", dropped_token_lines(result)),
        notes("Assumptions", basis_lines(result, in_full=assumptions), "dim"),
        notes("Warnings", result.warnings, "yellow"),
    ]
    print_report(*(block for block in blocks if block is not None))


def _does_not_fit(result: Result) -> RenderableType:
    over = sum(stage.required_gib > stage.capacity_gib for stage in result.stages)
    extent = f"{over} of {len(result.stages)} stages are over. " if over > 1 else ""
    return Group(
        Text.assemble(("DOES NOT FIT", "bold white on red"), (f": {shortfall(result)}", "bold red")),
        Text(f"{extent}The times below assume enough memory.", "red"),
    )


def _tight(result: Result) -> RenderableType:
    return Text.assemble(("TIGHT", "bold black on yellow"), (f": {tightness(result)}", "bold yellow"))


def job_lines(result: Result) -> list[str]:
    workload = result.workload
    size = f"{_billions(result.parameters)} parameters"
    if result.active_parameters != result.parameters:
        size += f" ({_billions(result.active_parameters)} active)"
    batch = f"{counted(result.global_batch, 'sequence')} of {workload.batch.sequence:,} tokens a step"
    zero, fp8, recompute = workload.data_parallel.zero, workload.precision.fp8, workload.recompute.mode
    every = f" of 1 layer in {workload.recompute.layers}" * (workload.recompute.method == "interval")
    techniques = [
        workload.precision.dtype,
        *[f"{fp8} FP8"] * (fp8 != "none"),
        *[workload.precision.fp4.upper()] * (workload.precision.fp4 != "none"),
        *["FSDP2" if workload.uses_fsdp2 else f"ZeRO-{zero}"] * (zero > 0),
        *["Muon"] * (workload.optimizer.kind == "muon"),
        *["compiled"] * workload.is_compiled,
        *["sequence parallel"] * workload.sequence_parallel,
        *[f"{recompute} recompute{every}"] * (recompute != "none"),
    ]
    return [f"{size}, {batch}", layout(result), ", ".join(techniques)]


def _billions(number: int) -> str:
    return f"{figure(number / 1e9)}B" if number >= 1e9 else f"{figure(number / 1e6)}M"


def headline_figures(result: Result) -> dict[str, str]:
    return {
        "Step time": duration(result.step_time_s, digits=4),
        "Tokens/s": figure(result.tokens_per_s),
        "TFLOP/s/GPU": figure(result.tflops_per_gpu),
        "MFU": f"{result.mfu:.1%}",
        "Memory needed": f"{result.required_gib:,.1f} of {result.capacity_gib:,.1f} GiB",
    }


def _headline(result: Result) -> RenderableType:
    figures = headline_figures(result)
    if result.fits:  # otherwise the banner says all, and the figures may need the room
        figures["Memory needed"] += f": {fit_word(result.fits, result.tight)}"
    table = Table(*figures, box=None, pad_edge=False, padding=(0, 2), header_style="none")
    table.add_row(*figures.values(), style="bold cyan")
    lines = caveats(result.uncovered, result.assumptions)
    return Group(table, range_line(result), *(Text(line, "yellow") for line in lines))


def straggler_lines(result: Timeline) -> list[str]:
    return [
        f"{rank_name(result, each.rank)} keeps a peer's collectives waiting "
        f"for {duration(each.waited_for_s)}" + " a step" * (result.rank(each.rank).program.stage is not None)
        for each in result.stragglers
    ]


def packing_lines(result: Result) -> list[str]:
    if (packing := result.packing) is None:
        return []
    step, lost, gain = result.healthy_step_time_s, packing.lost_s, packing.balancing_gain_s
    lines = [
        f"uneven documents {'cost' if lost >= 0 else 'save'} {duration(abs(lost))} a step "
        f"({abs(lost) / step:.1%}), against {duration(packing.even_step_time_s, digits=4)} if all "
        "microbatches were alike",
        f"the documents' squares sum to {figure(100 * packing.attention_share)}% of the sequences'",
    ]
    if gain is not None:
        verb = "saves" if gain >= 0 else "costs"
        lines.append(f"balancing {verb} {duration(abs(gain))} of {duration(step + gain, digits=4)}")
    elif (planned := result.internals.plan.packing) and planned.can_balance:
        lines.append("--set batch.balance=true evens out the replicas, and shows what that saves")
    if 1 < packing.simulated_replicas < result.data_parallel:
        lines.append(f"{packing.simulated_replicas} unlike replicas stand for all {result.data_parallel}")
    return lines


def dropped_token_lines(result: Result) -> list[str]:
    share = result.dropped_token_fraction
    return [f"{figure(100 * share)}% of routed tokens exceed their expert's capacity"] if share else []


@dataclass(frozen=True)
class _Bar:
    share: float
    colour: str

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        whole, eighths = divmod(round(self.share * _BAR_CELLS * 8), 8)
        cells = "#" * whole if options.ascii_only else "█" * whole + " ▏▎▍▌▋▊▉"[eighths]
        yield Text(cells.rstrip(), self.colour)


def time_by_cause(result: Result) -> dict[str, tuple[float, dict[str, float]]]:
    """For each part of the step, its seconds and those of its notable causes, as means over stages."""
    stages, least = result.stages, NEGLIGIBLE * result.step_time_s
    splits = {
        "compute": mean_split([stage.compute_by_kind_s for stage in stages]),
        "exposed comm": mean_split([stage.exposed_by_axis_s for stage in stages]),
        "idle": mean_split([stage.idle_by_cause_s for stage in stages]),
    }
    return {
        part: (
            sum(split.values()),
            {_NAMES.get(name, name): spent for name, spent in split.items() if spent >= least},
        )
        for part, split in splits.items()
    }


def time_spent(result: Result) -> RenderableType:
    stages, step = result.stages, result.step_time_s
    table = Table.grid(padding=(0, 2))
    for justify in "left", "right", "left", "right", "right":
        table.add_column(justify=justify)
    table.add_column(width=_BAR_CELLS)
    for (title, (total, causes)), colour in zip(time_by_cause(result).items(), _COLOURS, strict=True):
        heading = f" {title}", f"{total / step:.1%}"
        for cause, spent in causes.items():
            table.add_row(*heading, cause, duration(spent), f"{spent / step:.1%}", _Bar(spent / step, colour))
            heading = "", ""
        if any(heading):
            table.add_row(*heading)
    scope = " (mean over stages)" if len(stages) > 1 else ""
    return Group(Text.assemble(("Where the time went", "bold"), scope), table)


def stage_rows(result: Result) -> list[tuple[StageResult, dict[str, str]]]:
    """The fullest of each run of like stages, and the cells that say which they are and what they hold."""
    rows = []
    for run in _runs_of_like_stages(result.stages):
        members = [result.stages[number] for number in run]
        stage = max(members, key=lambda member: member.required_gib)
        memory = {heading: stage.memory_gib[kind] for kind, heading in _KINDS.items()}
        memory["other"] = sum(size for kind, size in stage.memory_gib.items() if kind not in _KINDS)
        memory |= {"peak": stage.peak_allocated_gib, "needs": stage.required_gib}
        cells = {"stage": _span(run), "layers": _span([member.layers for member in members])}
        rows.append(
            (stage, cells | {name: _cell(size, result.required_gib) for name, size in memory.items()})
        )
    return rows


def stage_table(result: Result) -> RenderableType:
    (unit, per_second), rows = time_unit(result.step_time_s), stage_rows(result)
    headings = (*rows[0][1], "compute", "comm", "idle")
    columns = (Column(heading, justify="right", no_wrap=True) for heading in headings)
    table = Table(*columns, box=None, padding=(0, 0, 0, 1), header_style="none")
    for stage, cells in rows:
        times = (stage.compute_s, stage.exposed_comm_s, stage.idle_s)
        table.add_row(
            *cells.values(),
            *(_cell(seconds * per_second, result.step_time_s * per_second) for seconds in times),
            style=_stage_colour(stage),
        )
    key = [NEEDS, *["a range of like stages shows its fullest"] * (len(rows) < len(result.stages))]
    return Group(
        Text.assemble(("Stages", "bold"), f" (GiB per GPU at the peak; times in {unit})"),
        table,
        *(Text(f" {line}", "dim") for line in key),
    )


def _stage_colour(stage: StageResult) -> str | None:
    if stage.required_gib > stage.capacity_gib:
        return "red"
    return "yellow" if is_tight(stage.required_gib, stage.peak_allocated_gib, stage.capacity_gib) else None


def _cell(value: float, largest: float) -> str:
    """Five characters hold the largest value, and the others line up with it."""
    decimals = max(0, 4 - len(f"{largest:.0f}"))
    return f"{value:.{decimals}f}"


def _span(numbers: Sequence[int]) -> str:
    low, high = min(numbers), max(numbers)
    return str(low) if low == high else f"{low}-{high}"


def _runs_of_like_stages(stages: Sequence[StageResult]) -> list[list[int]]:
    """Loosen what counts as alike until the table is short, so that the oddest stages keep their own rows."""
    runs, tolerance = [[number] for number in range(len(stages))], 0.02
    while len(runs) > _MOST_ROWS:
        runs = [[0], [1]]  # the ends hold the embedding and the head, and always stand alone
        for number in range(2, len(stages) - 1):
            if _difference(stages[runs[-1][0]], stages[number]) <= tolerance:
                runs[-1].append(number)
            else:
                runs.append([number])
        runs.append([len(stages) - 1])
        tolerance *= 1.5
    return runs


def _difference(one: StageResult, other: StageResult) -> float:
    """From 0 for twins to 1, as between a stage that fits and one that does not."""

    def relative(a: float, b: float) -> float:
        return abs(a - b) / (max(a, b) or 1)

    if (one.required_gib > one.capacity_gib) != (other.required_gib > other.capacity_gib):
        return 1
    # Memory falls steadily along any pipeline, so it says less about a stage than its work does.
    memory = relative(one.required_gib, other.required_gib) / 5
    return max(relative(one.layers, other.layers), relative(one.compute_s, other.compute_s), memory)


def network_section(result: Result) -> RenderableType | None:
    lines: list[RenderableType] = []
    if result.tiers:
        busiest = result.busiest_links[0]
        use = f"{busiest.mean_use:.1%} mean, {busiest.peak_use:.0%} peak"
        lines += [_tiers(result), printable(f" busiest link: {busiest.link} ({busiest.tier}), {use}")]
    if result.unused_gpus:
        lines.append(f" the job leaves {counted(result.unused_gpus, 'GPU')} of its nodes unused")
    scope = " (mean use of the links that carry anything; peak of the busiest)" if result.tiers else ""
    return Group(Text.assemble(("Network", "bold"), scope), *lines) if lines else None


def _tiers(result: Result) -> Table:
    figures = (Column(name, justify="right", no_wrap=True) for name in ("carried", "mean", "peak"))
    tier_column = Column(" tier", overflow="fold")
    table = Table(tier_column, *figures, "crossed by", box=None, pad_edge=False, header_style="none")
    for tier in result.tiers:
        name, *cells = tier_cells(result, tier).values()
        table.add_row(f" {printable(name)}", *cells)
    return table


def tier_cells(result: Result | Timeline, tier: TierUse) -> dict[str, str]:
    return {
        "tier": tier.tier,
        "carried": _size(tier.bytes),
        "mean": f"{tier.mean_use:.1%}",
        "peak": f"{tier.peak_use:.0%}",
        "crossed by": ", ".join(group.group for group in result.groups if tier.tier in group.tiers),
    }


def _size(size: float) -> str:
    unit, scale = next(((unit, scale) for unit, scale in _SIZE_UNITS if size >= scale), ("B", 1.0))
    return f"{figure(size / scale)} {unit}"


def fault_lines(result: Result | Timeline) -> list[str]:
    return list(name_faults(result.faults))


def critical_path_lines(result: Result) -> list[str]:
    shares = result.critical_path[:_PATH_SHARES_NAMED]
    path = ", ".join(
        f"{each.time_s / result.step_time_s:.0%} rank {each.rank}'s {each.activity}" for each in shares
    )
    return [f"critical path: {path}"] * bool(shares)


def factor_lines(result: Result | Timeline) -> list[str]:
    faults = fault_lines(result)
    return [line for line in result.assumptions if line not in faults]


def trust_by_part(result: Result | Timeline) -> dict[str, str]:
    return bases(result.trust, result.uncovered if isinstance(result, Result) else ())


def basis_lines(result: Result, in_full: bool) -> list[str]:
    trust = trust_by_part(result)
    if in_full:
        return [*(f"{part}: {basis}" for part, basis in trust.items()), *factor_lines(result)]
    estimated = [part for part, basis in trust.items() if basis.startswith((ESTIMATE, OTHER_JOBS))]
    calibrated = [part for part in trust if part not in estimated]
    estimated = [part + " like this one" * trust[part].startswith(OTHER_JOBS) for part in estimated]
    kinds = {"calibrated on measurements": calibrated, "not calibrated": estimated}
    return [
        *(f"{kind}: {', '.join(parts)}" for kind, parts in kinds.items() if parts),
        *(f"{part}: {basis}" for part, basis in trust.items() if part == "rooflines"),
        "--assumptions lists the data, and every constant with its source",
    ]


def measured_table(result: Result, measured: Measured) -> RenderableType:
    columns = (Column(heading, justify="right" if heading else "left") for heading in MEASURED_HEADINGS)
    table = Table(*columns, box=None, padding=(0, 1), header_style="none")
    for row in measured_rows(result, measured):
        table.add_row(*row)
    key = (Text(f" {line}", "dim") for line in measured_key(result, measured))
    return Group(Text(MEASURED_TITLE, "bold"), *[table] * bool(table.rows), *key)
