"""Each segment's values, the worst first."""

from itertools import groupby
from typing import Any, NamedTuple

from streamkpi.metrics.base import Figures
from streamkpi.metrics.task import TASKS
from streamkpi.outputs.html.timeline import lead_metric
from streamkpi.outputs.text.formatting import written

FEW_EVENTS = 30


class Row(NamedTuple):
    value: str
    figures: Figures
    is_small: bool
    cells: list[tuple[str, int]]  # each figure, and the row's place if they are sorted by it


def segment_tables(summary: Figures) -> dict[str, Any]:
    task, lead = summary["task"], lead_metric(summary)
    names = list(dict.fromkeys([lead, *TASKS[task].headlines]))
    tables = {}
    for field, group in groupby(summary["segments"], key=lambda row: next(iter(row["segment"]))):
        values = list(group)
        places = [_places(task, name, values) for name in names]
        rows = [
            Row(
                figures["segment"][field],
                figures,
                figures["metrics"]["count"] < FEW_EVENTS,
                [(written(figures, name), of[at]) for name, of in zip(names, places, strict=True)],
            )
            for at, figures in enumerate(values)
        ]
        tables[field] = sorted(rows, key=lambda row: row.cells[0][1])
    return {"names": names, "lead": lead, "tables": tables, "few": FEW_EVENTS}


def _places(task: str, name: str, rows: list[Figures]) -> dict[int, int]:
    """A few events would always be the worst or the best by chance, so such rows come last."""

    def order(at: int) -> tuple[bool, bool, float, int]:
        value, count = rows[at]["metrics"][name], rows[at]["metrics"]["count"]
        return (
            count < FEW_EVENTS,
            value is None,
            -TASKS[task].metric(name).badness(value or 0),
            -count,
        )

    return {at: place for place, at in enumerate(sorted(range(len(rows)), key=order))}
