"""Memory and time by pipeline stage. In a long pipeline, neighbours that are alike share a row."""

from collections.abc import Sequence

from rich.console import Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from clustersim.report.wording import time_unit
from clustersim.result.result import Result, StageResult

NEEDS = "needs: the peak, plus allocator slack, the CUDA context and NCCL's buffers"
_MOST_ROWS = 10
_KINDS = {"weights": "weights", "gradients": "grads", "optimizer": "optim", "activations": "activ"}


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
            style="red" if stage.required_gib > stage.capacity_gib else None,
        )
    key = [NEEDS, *["a range of like stages shows its fullest"] * (len(rows) < len(result.stages))]
    return Group(
        Text.assemble(("Stages", "bold"), f" (GiB per GPU at the peak; times in {unit})"),
        table,
        *(Text(f" {line}", "dim") for line in key),
    )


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
