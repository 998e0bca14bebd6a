"""A campaign in words, in the terminal and as a picture.

rich and matplotlib are slow to load, so only the functions that use them import them.
"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from clustersim.report.plot import write_figure
from clustersim.report.plot.boxes import BLUE, ORANGE
from clustersim.report.plot.style import ALARM, INK, MUTED, RULE, style_axes
from clustersim.report.wording import counted, duration, figure, job_title, layout, printable, shortfall
from clustersim.spec.campaign import DAY
from clustersim.studies.campaign.estimates import CONFIDENCE, RANGE
from clustersim.studies.campaign.failures import SPARES_COVER
from clustersim.studies.campaign.result import CAUSES, CampaignResult

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_COMPONENTS_NAMED = 4
_MODES = {"blocking": "blocking", "async": "asynchronous", "memory": "in-memory"}


def span(seconds: float) -> str:
    """A time of any length, in the unit that suits it."""
    for unit, size in (("days", DAY), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{figure(seconds / size)} {unit}"
    return duration(seconds) if seconds else "0 s"


def token_unit(tokens: float) -> tuple[str, float]:
    return ("T", 1e12) if tokens >= 1e12 else ("B", 1e9) if tokens >= 1e9 else ("M", 1e6)


def token_count(tokens: float) -> str:
    unit, size = token_unit(tokens)
    return f"{figure(tokens / size)}{unit}" if tokens else "0"


def goodput_with_margin(result: CampaignResult) -> str:
    return f"{result.goodput:.2%}" + (f" +/- {result.goodput_margin:.2%}" if result.goodput_margin else "")


def strategy(result: CampaignResult) -> str:
    recovery = result.settings.recovery
    spares = counted(recovery.spares, "spare node")
    policy = {
        "replace": "lost nodes are always replaced",
        "wait": "waits for repairs",
        "spares": spares,
        "elastic": f"elastic after {spares}" if recovery.spares else "elastic",
    }[recovery.policy]
    mode = _MODES[result.settings.checkpoint.mode]
    return f"{mode} checkpoints every {span(result.checkpoint_every_s)}, {policy}"


def losses(result: CampaignResult) -> dict[str, float]:
    """Seconds by cause in words, largest first."""
    ranked = sorted(result.lost_s.items(), key=lambda item: -item[1])
    return {CAUSES[cause]: seconds for cause, seconds in ranked if seconds}


def alarms(result: CampaignResult) -> dict[str, str]:
    """What makes the figures moot: a reason for each verdict."""
    found = {}
    if not result.fits:
        found["DOES NOT FIT"] = f"{shortfall(result.healthy)}. The figures assume enough memory."
    elif not all(state.fits for state in result.states):
        found["DOES NOT FIT"] = "once it has shrunk. The figures assume enough memory."
    if result.never_finishes:
        found["NEVER FINISHES"] = "it fails faster than it can restart and save a checkpoint."
    return found


def print_campaign(result: CampaignResult) -> None:
    from rich.console import Group
    from rich.table import Column, Table
    from rich.text import Text

    from clustersim.report.terminal import print_report, table_of

    banners = [
        Text.assemble((verdict, "bold white on red"), (f": {reason}", "bold red"))
        for verdict, reason in alarms(result).items()
    ]
    job = Group(Text(job_title(result.healthy), "bold"), *job_lines(result))
    table = Table.grid(Column(no_wrap=True), Column(overflow="fold"), padding=(0, 2))
    for question, (answer, detail) in answers(result).items():
        table.add_row(question, Text.assemble((answer, "bold cyan"), f"  {printable(detail)}"))
    time = Group(
        Text("Where the time went", "bold"), table_of([cells for _, cells in time_rows(result)], ["cause"])
    )
    notes = [Text(f"warning: {printable(warning)}", "yellow") for warning in result.warnings]
    print_report(*banners, job, table, time, *[Group(*notes)] * bool(notes))


def job_lines(result: CampaignResult) -> list[str]:
    return [
        f"{layout(result.healthy)}, {duration(result.step_time_s, digits=4)} a step",
        f"{counted(result.runs, 'run')} of {span(result.duration_s)}: {strategy(result)}",
    ]


def time_rows(result: CampaignResult) -> list[tuple[float, dict[str, str]]]:
    """The share of the campaign and the cells of what was kept, and then of each loss."""
    spent = {"steps that were kept": result.goodput * result.duration_s, **losses(result)}
    return [
        (share, {"cause": cause, "time": "-" * (seconds < 0) + span(abs(seconds)), "share": f"{share:.2%}"})
        for cause, seconds in spent.items()
        for share in [seconds / result.duration_s]
    ]


def answers(result: CampaignResult) -> dict[str, tuple[str, str]]:
    settings, commonest = result.settings, list(result.failures_by_component.items())[:_COMPONENTS_NAMED]
    answers = {
        "Goodput": (
            goodput_with_margin(result),
            f"for the mean, at {CONFIDENCE:.0%} confidence" * bool(result.goodput_margin),
        )
    }
    if result.goodput_range and result.goodput_margin:
        low, high = result.goodput_range
        answers["A single run"] = (
            f"{low:.2%} to {high:.2%}",
            f"in {RANGE:.0%} of runs; standard deviation {result.goodput_standard_deviation:.2%}",
        )
    answers["Tokens"] = (token_count(result.tokens), "")
    if settings.tokens:
        time, margin = result.time_to_tokens_s, result.time_to_tokens_margin_s
        details = [f"+/- {span(margin)}"] if margin else []
        if likely := result.time_to_tokens_range_s:
            details.append(f"likely {span(likely[0])} to {span(likely[1])}, with the step's range")
        answers[f"Time to {token_count(settings.tokens)}"] = (
            "never" if time is None else span(time),
            "; ".join(details),
        )
    answers["Failures"] = (
        f"{result.failures:,.1f}",
        ", ".join(f"{name} {count:,.1f}" for name, count in commonest),
    )
    if settings.slow_nodes.gpu_mtbf:
        answers["Slow nodes evicted"] = (f"{result.evictions:,.1f}", "")
    answers["Best interval"] = (
        span(result.best_checkpoint_every_s),
        f"for checkpoints of {figure(result.checkpoint_bytes / 1e9)} GB "
        f"that stall {span(result.checkpoint_stall_s)}",
    )
    answers["Spares needed"] = (
        counted(result.spares_needed, "node"),
        f"cover {SPARES_COVER:.0%} of losses, {_repairs(result)}",
    )
    return answers


def _repairs(result: CampaignResult) -> str:
    recovery, listed = result.settings.recovery, result.settings.failures.replay or ()
    words = f"if a repair takes {span(recovery.repair)}"
    if recovery.repair_median:
        words += f" on average, and half take under {span(recovery.repair_median)}"
    logged = [each.repair is not None for each in listed if each.loses_node]
    if any(logged):
        words = "with the logged repair times" + f", and otherwise {words}" * (not all(logged))
    if idle := result.idle_hosts_per_node:
        words += f"; a node first uses its own {counted(idle, 'idle host')}"
    return words


def plot_campaign(result: CampaignResult, path: str | Path) -> None:
    """Draw progress, goodput against checkpoint interval and the time lost, into a .png, .svg or .pdf."""
    write_figure(lambda: _draw_campaign(result), path)


def _draw_campaign(result: CampaignResult) -> Figure:
    from matplotlib.figure import Figure

    page = Figure(figsize=(15, 5.2))
    progress, intervals = page.subplots(
        1, 2, gridspec_kw={"left": 0.05, "right": 0.68, "top": 0.76, "bottom": 0.11, "wspace": 0.17}
    )
    lost = page.add_axes((0.81, 0.11, 0.17, 0.65))
    page.text(0.05, 0.93, job_title(result.healthy), color=INK, size=14, weight="bold", parse_math=False)
    summary = (
        f"{goodput_with_margin(result)} goodput, {result.failures:,.1f} failures   |   {strategy(result)}"
    )
    page.text(0.05, 0.885, summary, color=MUTED, size=10)
    alarm = "   ".join(f"{verdict}: {reason}" for verdict, reason in alarms(result).items())
    page.text(0.05, 0.84, alarm, color=ALARM, size=10, weight="bold")
    for axes, draw, caption in (
        (progress, _draw_progress, "Progress"),
        (intervals, _draw_intervals, "Goodput against checkpoint interval"),
        (lost, _draw_losses, "Time lost"),
    ):
        draw(result, axes)
        axes.set_title(caption, loc="left", color=INK, size=10, weight="bold")
    return page


def draw_curves(result: CampaignResult) -> Figure:
    """The first two panels alone, for a page that says the rest in text."""
    from matplotlib.figure import Figure

    page = Figure(figsize=(11, 3.4), layout="constrained")
    progress, intervals = page.subplots(1, 2)
    _draw_progress(result, progress)
    _draw_intervals(result, intervals)
    return page


def _draw_progress(result: CampaignResult, axes: Axes) -> None:
    days, ideal = result.duration_s / DAY, result.duration_s * result.healthy.tokens_per_s
    unit, size = token_unit(ideal)
    axes.plot([0, days], [0, ideal / size], color=MUTED, linestyle="--", linewidth=1, label="with no stops")
    for number, curve in enumerate(result.curves):
        label = None if number else counted(len(result.curves), "run")
        x, y = [each / DAY for each in curve.seconds], [each / size for each in curve.tokens]
        axes.plot(x, y, color=BLUE, linewidth=1, alpha=0.6, label=label)
    if (budget := result.settings.tokens) and budget <= ideal:
        axes.axhline(budget / size, color=ORANGE, linewidth=1, label="budget")
    axes.set(xlim=(0, days), ylim=(0, 1.02 * ideal / size))
    axes.legend(frameon=False, fontsize=8, loc="upper left")
    style_axes(axes, "days", f"tokens kept ({unit})")


def _draw_intervals(result: CampaignResult, axes: Axes) -> None:
    every = [each.checkpoint_every_s for each in result.intervals]
    goodput = [100 * each.goodput for each in result.intervals]
    margins = [100 * (each.goodput_margin or 0) for each in result.intervals]
    axes.errorbar(every, goodput, margins, color=BLUE, marker="o", markersize=4, label="by interval")
    axes.axvline(result.best_checkpoint_every_s, color=RULE, zorder=0, label="best")
    axes.plot(result.checkpoint_every_s, 100 * result.goodput, "D", color=ORANGE, label="this campaign")
    if result.goodput_range and result.goodput_margin:
        low, high = (100 * each for each in result.goodput_range)
        label = f"{RANGE:.0%} of its runs"
        axes.vlines(result.checkpoint_every_s, low, high, ORANGE, linewidth=7, alpha=0.35, label=label)
    axes.set_xscale("log")
    axes.set_xticks(every, list(map(span, every)), rotation=20)
    axes.minorticks_off()
    axes.legend(frameon=False, fontsize=8)
    style_axes(axes, "", "goodput (%)")


def _draw_losses(result: CampaignResult, axes: Axes) -> None:
    shares = {cause: 100 * seconds / result.duration_s for cause, seconds in losses(result).items()}
    bars = axes.barh(list(shares), list(shares.values()), color=ORANGE, height=0.6)
    axes.bar_label(bars, fmt=" %.2f", color=INK, fontsize=8)
    axes.margins(x=0.25)
    axes.invert_yaxis()
    style_axes(axes, "% of the campaign", "")
