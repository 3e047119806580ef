"""A quantile forecast's levels and central intervals, as tables."""

from collections.abc import Iterator
from typing import NamedTuple

from rich.console import RenderableType

from streamkpi.metrics.base import Figures
from streamkpi.outputs.text.formatting import new_table, number


class TableText(NamedTuple):
    headers: list[str]
    cells: list[list[str]]


def quantile_report(summary: Figures) -> Iterator[RenderableType]:
    for headers, cells in (interval_rows(summary), level_rows(summary)):
        if cells:
            yield new_table(headers, cells)


def interval_rows(summary: Figures) -> TableText:
    cells = [
        [
            f"{nominal(share)} ({each['lower']} to {each['upper']})",
            number(each["interval_coverage"]),
            *(number(each[name]) for name in ("interval_width", "interval_score")),
        ]
        for share, each in summary["central_intervals"].items()
    ]
    return TableText(["central interval", "y_true inside", "width", "interval score"], cells)


def level_rows(summary: Figures) -> TableText:
    cells = [
        [level, number(each["quantile_coverage"]), number(each["pinball_loss"])]
        for level, each in summary["levels"].items()
    ]
    return TableText(["level", "y_true at or below", "pinball loss"], cells)


def nominal(share: str) -> str:
    return f"{100 * float(share):.10g}%"
