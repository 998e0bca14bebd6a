"""The console that reports are printed through."""

import shutil
from collections.abc import Iterable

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


def notes(title: str, lines: Iterable[str], style: str = "none") -> RenderableType | None:
    table = Table.grid(Column(), Column(overflow="fold"), padding=(0, 1))
    for line in lines:
        table.add_row(" -", printable(line), style=style)
    return Group(Text.assemble((title, "bold"), style=style), table) if table.rows else None
