"""The page of a budget."""

from collections.abc import Iterator

from clustersim.report import budget as words
from clustersim.report.campaign import span
from clustersim.report.html.page import Detailed, Notes, Page, Section, Table, Tone, page_for, picture_of
from clustersim.report.html.search import to_launch
from clustersim.spec.campaign import DAY
from clustersim.studies.budget import Budget, Option


@page_for.register
def _budget_page(budget: Budget) -> Page:
    (verdict, *reasons), chosen = words.verdict(budget), budget.chosen
    is_doubtful = chosen and (chosen.layout.tight or words.may_be_late(budget, chosen))
    return Page(
        title=words.title(budget),
        verdict=verdict,
        tone="bad" if not chosen else "tight" if is_doubtful else "good",
        reasons=reasons,
        figures=_figures(chosen) if chosen else {},
        overview=list(_options(budget)),
        in_full=_sections(budget),
        warnings=budget.warnings,
    )


def _figures(chosen: Option) -> dict[str, str | Detailed]:
    figures: dict[str, str | Detailed] = {
        "Time": Detailed(span(chosen.days * DAY), remark=words.likely(chosen)),
        "GPUs": Detailed(f"{chosen.gpus:,}", remark=chosen.topology),
        "GPU hours": Detailed(words.amount(chosen.gpu_hours)),
    }
    if chosen.cost is not None:
        figures["Cost"] = Detailed(
            words.amount(chosen.cost), remark=f"at {chosen.gpu_hour_price:g} a GPU hour"
        )
    return figures | {"Goodput": Detailed(f"{chosen.goodput:.1%}")}


def _options(budget: Budget) -> Iterator[Section]:
    if budget.options:
        tones: list[Tone] = [
            "good" if each is budget.chosen else "plain" if each.in_time else "bad" for each in budget.options
        ]
        yield Section("Options", [Table(words.rows(budget), ["", "Topology"], tones)], words.SUMS)
    if budget.left_out:
        yield Section("Left out", [Notes(words.left_out(budget))])


def _sections(budget: Budget) -> Iterator[Section]:
    yield from _options(budget)
    if budget.options:
        what = "GPU hours" if budget.options[0].cost is None else "cost"
        picture = picture_of(lambda: words.draw_budget(budget), f"Each option's days against its {what}")
        yield Section(f"Days against {what}", [picture])
    chosen_first = sorted(budget.options, key=lambda each: each is not budget.chosen)
    yield from to_launch({f"On {each.name}": each.layout for each in chosen_first})
