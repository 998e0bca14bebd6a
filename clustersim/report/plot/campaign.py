"""A campaign's picture: progress over time, goodput against checkpoint interval, and the time lost."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from clustersim.report.campaign import alarms, goodput_with_margin, losses, span, strategy, token_unit
from clustersim.report.plot.boxes import BLUE, ORANGE
from clustersim.report.plot.style import ALARM, INK, MUTED, RULE, style_axes
from clustersim.report.wording import counted, job_title
from clustersim.spec.campaign import DAY
from clustersim.studies.campaign.outcome import CampaignResult


def draw_campaign(result: CampaignResult) -> Figure:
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
