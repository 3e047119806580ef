"""The estimates of the windows that lack labels, for a terminal."""

from collections.abc import Iterator

from rich.console import Group, RenderableType
from rich.text import Text

from streamkpi.analysis.estimates import ESTIMATED
from streamkpi.metrics.base import Figures
from streamkpi.outputs.text.formatting import UNDEFINED, minute, new_table

_MOST_ROWS = 12
_FEW_LABELS = 0.9


def estimate_sections(summary: Figures) -> Iterator[RenderableType]:
    windows = [x for x in summary["windows"] if "estimates" in x and (x["coverage"] < _FEW_LABELS)]
    if not (windows and (basis := summary.get("estimate_baseline"))):
        return
    table = new_table("estimated (UTC)", list(ESTIMATED))
    for window in windows[-_MOST_ROWS:]:
        table.add_row(minute(window["start"]), *(_cell(window, name) for name in ESTIMATED))
    caption = (
        "These are estimates from the scores alone, with 95% intervals, for the latest windows "
        f"that lack labels. Their baseline is {basis['count']:,} events from "
        f"{minute(basis['start'])} to {minute(basis['end'])}. {basis['caveat']}"
    )
    yield Group(table, Text(caption, "dim"))


def _cell(window: Figures, name: str) -> str:
    if (value := window["estimates"][name]) is None:
        return UNDEFINED
    low, high = window["estimate_intervals"][name]
    return f"≈{value:.3f} ±{max(high - value, value - low):.3f}"
