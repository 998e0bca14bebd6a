"""The page of a search."""

from collections.abc import Iterator, Mapping

from clustersim.report import search as words
from clustersim.report.html.page import Code, Notes, Page, Section, Table, Tone, page_for, picture_of
from clustersim.studies.search.findings import Found, Search


@page_for.register
def _search_page(search: Search) -> Page:
    verdict, *reasons = words.verdict(search)
    return Page(
        title=words.title(search),
        verdict=verdict,
        tone="bad" if not search.layouts else "tight" if search.layouts[0].tight else "good",
        reasons=reasons,
        overview=[*_layouts(search), _fates(search)],
        in_full=_sections(search),
        warnings=search.warnings,
    )


def _sections(search: Search) -> Iterator[Section]:
    yield from _layouts(search)
    yours = {"Your layout": search.own} if search.own and search.own.fits() else {}
    yield from to_launch(words.proposed(search) | yours)
    picture = picture_of(lambda: words.draw_search(search), "Each layout's step time against its memory")
    yield Section("Time against memory", [picture])
    yield _fates(search)


def to_launch(layouts: Mapping[str, Found]) -> Iterator[Section]:
    """The flags of each layout, under its name."""
    blocks: list[Notes | Code] = []
    for name, found in layouts.items():
        form, text = found.to_paste
        blocks += Notes([words.describe(found)], f"{name}, as {form}"), Code(text)
    if blocks:
        yield Section("To launch", blocks)


def _layouts(search: Search) -> Iterator[Section]:
    if shown := words.shown(search):
        rows = [{"": name, **words.figures(search, found)} for name, found in shown.items()]
        tones: list[Tone] = [
            "bad" if not found.fits(search.margin_gib) else "good" if name == "1" else "plain"
            for name, found in shown.items()
        ]
        yield Section("Layouts", [Table(rows, ["", "Layout"], tones)])


def _fates(search: Search) -> Section:
    rows = [{"Layouts": f"{count:,}", "Fate": fate} for count, fate in words.fates(search)]
    return Section("All that were tried", [Table(rows, ["Fate"])])
