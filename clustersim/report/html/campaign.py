"""The page of a campaign."""

from collections.abc import Iterator

from clustersim.report import campaign as words
from clustersim.report.html.page import (
    Bar,
    Cells,
    Detailed,
    Page,
    Section,
    Segment,
    Table,
    Tone,
    page_for,
    picture_of,
)
from clustersim.report.html.run_sections import trust
from clustersim.report.plot.boxes import BLUE, ORANGE
from clustersim.report.wording import job_title
from clustersim.studies.campaign.result import CampaignResult

_GOOD = 0.9  # goodput, as Llama 3 (arXiv:2407.21783) and MegaScale (arXiv:2402.15627) report
_POOR = 0.8  # twice their loss


@page_for.register
def _campaign_page(result: CampaignResult) -> Page:
    outcome = (
        f"{words.goodput_with_margin(result)} goodput: "
        f"{words.token_count(result.tokens)} tokens in {words.span(result.duration_s)}"
    )
    figures = {
        name: Detailed(answer, remark=detail) for name, (answer, detail) in words.answers(result).items()
    }
    figures["Failures"] = Detailed(figures["Failures"].text)  # their components have a section
    alarms = [f"{verdict.capitalize()}: {reason}" for verdict, reason in words.alarms(result).items()]
    return Page(
        title=job_title(result.healthy),
        verdict=alarms[0] if alarms else outcome,
        tone="bad" if alarms else _tone(result),
        reasons=alarms[1:] if alarms else _largest_loss(result),
        about=words.job_lines(result),
        figures=figures,
        overview=[_time_spent(result)],
        in_full=_sections(result),
        warnings=result.warnings,
    )


def _tone(result: CampaignResult) -> Tone:
    if result.goodput < _POOR:
        return "bad"
    return "good" if result.goodput - (result.goodput_margin or 0) >= _GOOD else "plain"


def _largest_loss(result: CampaignResult) -> list[str]:
    if result.goodput >= _GOOD:
        return []
    cause, seconds = next(iter(words.losses(result).items()))
    return [
        f"That is below the {_GOOD:.0%} that large runs report. "
        f"The largest loss is {cause}, with {seconds / result.duration_s:.1%} of the time."
    ]


def _sections(result: CampaignResult) -> Iterator[Section]:
    picture = picture_of(
        lambda: words.draw_curves(result), "Tokens kept by each day, and goodput by interval"
    )
    yield Section("Progress and checkpoint interval", [picture])
    yield _time_spent(result)
    if result.failures:
        rows: list[Cells] = [
            {
                "Component": name,
                "Failures": f"{count:,.1f}",
                "": Bar([Segment(count / result.failures, ORANGE)]),
            }
            for name, count in result.failures_by_component.items()
        ]
        yield Section("Failures", [Table(rows, ["Component"])], "The mean over runs.")
    yield trust(result.healthy)


def _time_spent(result: CampaignResult) -> Section:
    rows: list[Cells] = [
        {**cells, "": Bar([Segment(max(share, 0), ORANGE if number else BLUE)])}
        for number, (share, cells) in enumerate(words.time_rows(result))
    ]
    return Section("Where the time went", [Table(rows, ["cause"])])
