"""How numbers, names and tables are written for a terminal."""

from rich import box
from rich.table import Table
from rich.text import Text

from streamkpi.errors import printable

UNDEFINED = "n/a"
_LONGEST_NAME = 32


def number(value: float | None) -> str:
    if value is None:
        return UNDEFINED
    size = abs(value)
    if size >= 1e12 or 0 < size < 1e-3:
        return f"{value:.3e}"
    return f"{value:,.{4 if size < 10 else 2 if size < 10_000 else 0}f}"


def new_table(corner: str, headers: list[str]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    table.add_column(Text(corner), overflow="fold")
    for header in headers:
        # On a narrow terminal the names wrap first, and a number is never cut without a mark.
        table.add_column(Text(header), justify="right", no_wrap=True, overflow="ellipsis")
    return table


def short_name(text: str) -> str:
    text = printable(text)
    return text if len(text) <= _LONGEST_NAME else text[: _LONGEST_NAME - 1] + "…"


def amount(weight: float | None) -> str:
    return f"{weight:,}" if isinstance(weight, int) else number(weight)
