"""The console that reports are printed through."""

import shutil
from collections.abc import Collection, Iterable, Mapping, Sequence

from rich.console import Console, Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from clustersim.report.wording import printable

_NARROWEST = 80  # below this rich would cut digits off figures; a wrapped line is the lesser harm
_WIDEST = 120


def print_report(*blocks: RenderableType) -> None:
    """Print blocks with a blank line between them. Strings are plain text, never markup."""
    width = min(max(shutil.get_terminal_size().columns, _NARROWEST), _WIDEST)
    console = Console(width=width, markup=False, emoji=False, highlight=False)
    with console.capture() as captured:
        for block in blocks:
            console.print(block)
            console.print()
    print("\n".join(line.rstrip() for line in captured.get().rstrip().split("\n")))


def table_of(rows: Sequence[Mapping[str, str]], words: Collection[str] = (), stress: str = "") -> Table:
    """From cells by heading. The columns in `words` wrap; the others are figures, which stay whole."""
    table = Table(box=None, pad_edge=False, header_style="none")
    for heading in rows[0] if rows else ():
        wraps, style = heading in words, "bold cyan" if heading == stress else ""
        table.add_column(
            heading, justify="left" if wraps else "right", no_wrap=not wraps, overflow="fold", style=style
        )
    for row in rows:
        table.add_row(*map(printable, row.values()))
    return table


def notes(title: str, lines: Iterable[str], style: str = "none") -> RenderableType | None:
    table = Table.grid(Column(), Column(overflow="fold"), padding=(0, 1))
    for line in lines:
        table.add_row(" -", printable(line), style=style)
    return Group(Text.assemble((title, "bold"), style=style), table) if table.rows else None
