"""Each segment's values, the worst first."""

from itertools import groupby
from typing import Any, NamedTuple

from streamkpi.config.custom_metrics import task_of
from streamkpi.config.segments import segment_title
from streamkpi.metrics.base import Figures
from streamkpi.metrics.task import Metric
from streamkpi.outputs.html.timeline import lead_metric
from streamkpi.outputs.text.formatting import metric_text
from streamkpi.query.trends.segments import FEW_EVENTS


class SegmentRow(NamedTuple):
    value: str
    figures: Figures
    is_small: bool
    cells: list[tuple[str, int]]  # each figure, and the row's rank when sorted by that figure


def segment_tables(summary: Figures) -> dict[str, Any]:
    task, lead = task_of(summary), lead_metric(summary)
    names = list(dict.fromkeys([lead, *task.headlines]))
    tables = {}
    for fields, group in groupby(summary["segments"], key=lambda row: tuple(row["segment"])):
        values = list(group)
        ranks = {name: _ranks(task.metric(name), values) for name in names}
        rows = []
        for at, figures in enumerate(values):
            cells = [(metric_text(figures, name), ranks[name][at]) for name in names]
            is_small = figures["metrics"]["count"] < FEW_EVENTS
            rows.append(
                SegmentRow(segment_title(figures["segment"].values()), figures, is_small, cells)
            )
        tables[segment_title(fields)] = sorted(rows, key=lambda row: row.cells[0][1])
    return {"names": names, "lead": lead, "tables": tables, "few": FEW_EVENTS}


def _ranks(metric: Metric, rows: list[Figures]) -> dict[int, int]:
    """Rows with few events come last, since chance would often make them the worst or best."""

    def order(at: int) -> tuple[bool, bool, float, int]:
        value, count = rows[at]["metrics"][metric.name], rows[at]["metrics"]["count"]
        return count < FEW_EVENTS, value is None, -metric.badness(value or 0), -count

    return {at: rank for rank, at in enumerate(sorted(range(len(rows)), key=order))}
