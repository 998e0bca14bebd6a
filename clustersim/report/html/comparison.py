"""The page of a comparison: for each workload its figures, why they differ, and what they rest on."""

from collections.abc import Iterator, Sequence

from clustersim.report import comparison as columns
from clustersim.report import differences
from clustersim.report.html.page import Bar, Notes, Page, Section, Segment, Table, Tone, page_for, rows_of
from clustersim.report.trust import cannot_tell, listed, step_range
from clustersim.report.wording import counted, duration
from clustersim.studies.comparison import Comparison, Row

_MOST_IN_VERDICT = 3


@page_for.register
def _comparison_page(comparison: Comparison) -> Page:
    groups = list(comparison.by_workload().values())
    fitting = sum(row.fits for row in comparison.rows)
    extent = f"{fitting:,} of {counted(len(comparison.rows), 'combination')} simulated fit in memory"
    alone = len(groups) == 1
    reasons = [
        f"{columns.title(rows)}. {' '.join([f'{_best(rows)}.', *_why(rows)[:1], *_rivals(rows)])}"
        for rows in groups
    ]
    is_tight = alone and any(best.tight for _, best in columns.ranking(groups[0])[:1])
    return Page(
        title=columns.title(groups[0]) if alone else f"{len(groups)} workloads compared",
        verdict=_best(groups[0]) if alone else extent,
        tone="tight" if is_tight else "good" if fitting else "bad",
        reasons=[*_why(groups[0]), *_rivals(groups[0]), f"{extent}."] if alone else reasons,
        overview=_sections(comparison, in_full=False),
        in_full=_sections(comparison, in_full=True),
        warnings=comparison.warnings,
    )


def _best(rows: Sequence[Row]) -> str:
    for label, best in columns.ranking(rows)[:1]:
        step = f"{duration(best.step_time_s, digits=4)} a step (range {step_range(best)})"
        return f"Fastest: {label}, with {step} at {best.mfu:.1%} MFU" + ", but tight in memory" * best.tight
    return "None fits"


def _rivals(rows: Sequence[Row]) -> list[str]:
    near = [label for label, row in columns.ranking(rows) if row.within_error]
    return [cannot_tell(near, "the fastest")] if near else []


def _why(rows: Sequence[Row]) -> list[str]:
    """The nearest few rows, and where their gaps come from."""
    return [
        f"{gap.label}: {gap.size}"
        + (f", from {listed([each.change for each in gap.causes], 'and')}." if gap.causes else ".")
        for gap in differences.gaps(columns.labels(rows), rows)[:_MOST_IN_VERDICT]
    ]


def _sections(comparison: Comparison, in_full: bool) -> Iterator[Section]:
    groups = comparison.by_workload()
    for rows in groups.values():
        heading = columns.title(rows) if len(groups) > 1 else "Side by side"
        labels = {"Case": columns.labels(rows)}
        tones: list[Tone] = [
            "bad" if not row.fits else "good" if row.over_best == 1 else "plain" for row in rows
        ]
        causes = [columns.bottleneck(row) for row in rows]
        figures = Table(rows_of(labels | columns.figures(rows)), ["Case"], tones)
        times = Table(
            rows_of({**labels, "Step": _bars(rows), "Bottleneck": causes}),
            ["Case", "Bottleneck"],
            caption="Where the time went",
            legend=dict(columns.PARTS[part] for part in columns.seconds_by_part(rows)),
        )
        key = Notes([*columns.tie_lines(rows), *columns.key_lines(rows)])
        yield Section(heading, [figures, key, times], "Over best is time per token, over the fastest's.")
        of = f": {rows[0].combination.workload}" * (len(groups) > 1)
        if len(rows) > 1:
            yield _differences(rows, differences.WHY_TITLE + of)
        if in_full:
            yield _basis(rows, differences.BASIS_TITLE + of)
    if comparison.rejected:
        yield Section(
            "Not legal", [Notes([f"{each.combination}: {each.reason}" for each in comparison.rejected])]
        )


def _differences(rows: Sequence[Row], title: str) -> Section:
    names, design = columns.labels(rows), differences.design_columns(rows)
    causes = [
        Notes(
            [f"{each.change}: {each.detail}" if each.detail else each.change for each in gap.causes]
            or ["no part of the step differs"],
            f"{gap.label}: {gap.size}",
        )
        for gap in differences.gaps(names, rows)
    ]
    designs = Table(rows_of({"Case": names, **design}), ["Case", *design], caption="How the designs differ")
    return Section(title, [*causes, *[designs] * bool(design)], differences.gap_key(names, rows))


def _basis(rows: Sequence[Row], title: str) -> Section:
    names, parts = columns.labels(rows), differences.basis_columns(rows)
    sources = differences.sources(names, rows)
    blocks = (
        Notes(differences.figure_lines(rows)),
        Table(rows_of({"Case": names, **parts}), ["Case", *parts], caption="The parts of each step"),
        Table(sources, list(sources[0]), caption="Their sources"),
    )
    return Section(title, blocks)


def _bars(rows: Sequence[Row]) -> list[Bar]:
    longest = max(row.step_time_s for row in rows)
    segments = [
        [Segment(spent / longest, colour, f"{name}, {duration(spent)}") for spent in seconds]
        for part, seconds in columns.seconds_by_part(rows).items()
        for name, colour in [columns.PARTS[part]]
    ]
    return [Bar(of_row) for of_row in zip(*segments, strict=True)]
