"""How numbers, names and tables are written for a terminal."""

import io
import math
from collections.abc import Iterable, Sequence
from datetime import datetime

from rich import box
from rich.console import Console, Group, RenderableType
from rich.table import Table
from rich.text import Text

from streamkpi.config.format_options import zone_named
from streamkpi.errors import printable
from streamkpi.metrics.base import Figures
from streamkpi.query.summary.notes import rough_metrics
from streamkpi.times import instant_of, local_time

UNDEFINED = "n/a"
_LONGEST_NAME = 32


def number(value: float | None) -> str:
    if value is None:
        return UNDEFINED
    size = abs(value)
    if size >= 1e12 or 0 < size < 1e-3:
        return f"{value:.3e}"
    return f"{value:,.{4 if size < 10 else 2 if size < 10_000 else 0}f}"


def metric_text(figures: Figures, name: str) -> str:
    """A metric's value as text, with a ~ if its bounds are wide."""
    value = figures["metrics"][name]
    if name == "count":
        return f"{value:,}"
    return "~" * (name in rough_metrics(figures)) + number(value)


def counted_windows(summary: Figures) -> list[Figures]:
    """The windows that the overall figures cover."""
    return [each for each in summary["windows"] if each["mature"] or not summary.get("mature_only")]


def listed_windows(summary: Figures) -> tuple[list[Figures], int]:
    """For a table: the latest counted windows as they are stored, and how many there are in all."""
    if abridged := summary.get("abridged"):
        return counted_windows(summary | {"windows": abridged["latest"]}), abridged["counted"]
    return (windows := counted_windows(summary)), len(windows)


def new_table(headers: Sequence[str], rows: Iterable[Iterable[str]] = ()) -> Table:
    """A column of names, and then columns of figures. No cell of `rows` is read as markup."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    table.add_column(Text(headers[0]), overflow="fold")
    for header in headers[1:]:
        # On a narrow terminal the names wrap first, and a number is never cut without a mark.
        table.add_column(Text(header), justify="right", no_wrap=True, overflow="ellipsis")
    for row in rows:
        table.add_row(*map(Text, row))
    return table


def short_name(text: str) -> str:
    text = printable(text)
    return text if len(text) <= _LONGEST_NAME else text[: _LONGEST_NAME - 1] + "…"


def amount(weight: float | None) -> str:
    return f"{weight:,}" if isinstance(weight, int) else number(weight)


def percent(share: float) -> str:
    return f"{math.floor(share * 100 + 1e-9)}%"  # rounded down, so that 100% means all


def minute(time: str, zone: str) -> str:
    return local_time(instant_of(datetime.fromisoformat(time)), zone_named(zone))


def origin(baseline: Figures, zone: str) -> str:
    """Where a baseline's events are from: a span of time, or reference data."""
    if "source" in baseline:
        return printable(baseline["source"])
    return f"{minute(baseline['start'], zone)} to {minute(baseline['end'], zone)}"


def notes_text(notes: list[str]) -> list[Text]:
    return [Text("\n".join(map(printable, notes)), "yellow")] if notes else []


def spaced(sections: Iterable[RenderableType]) -> RenderableType:
    return Group(*[piece for section in sections for piece in (Text(), section)][1:])


def as_plain_text(shown: RenderableType) -> str:
    output = io.StringIO()
    Console(file=output, width=120, color_system=None, force_jupyter=False).print(shown)
    return "\n".join(line.rstrip() for line in output.getvalue().splitlines())
