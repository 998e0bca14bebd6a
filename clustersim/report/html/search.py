"""The page of a search."""

from collections.abc import Iterator

from clustersim.report import search as words
from clustersim.report.html.page import Code, Page, Section, Table, Tone, page_for, picture_of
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
    picture = picture_of(lambda: words.draw_search(search), "Each layout's step time against its memory")
    yield Section("Time against memory", [picture])
    for name, found in words.proposed(search).items():
        yield to_copy(name, found)
    if search.own and search.own.fits():
        yield to_copy("Your layout", search.own)
    yield _fates(search)


def to_copy(name: str, found: Found) -> Section:
    form, text = found.to_paste
    return Section(name, [Code(text)], f"{words.describe(found)}, as {form}.")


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
