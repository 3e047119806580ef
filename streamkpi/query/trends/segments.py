"""One metric of each segment's values over time, sorted by its change between two spans."""

import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple

from streamkpi.analysis.intervals import chance_margin
from streamkpi.config.segments import Segment
from streamkpi.metrics.base import finite
from streamkpi.metrics.task import Metric
from streamkpi.query.summary.history import History
from streamkpi.state.panes import Pane
from streamkpi.state.windows import Slice, Window, Windowing
from streamkpi.store.pane_table import Selection

FEW_EVENTS = 30
_MOST_VALUES = 15  # of each segment
_ALPHA = 0.01


class SegmentTrend(NamedTuple):
    which: Slice
    before: float | None
    after: float | None
    fall: float | None  # how much worse it got. None with few labels in either span
    is_beyond_chance: bool | None  # None if the metric has no intervals to tell by
    cells: dict[int, tuple[float | None, int]]  # the metric and the labels, by a column's start


class SegmentTrends(NamedTuple):
    segment: Segment
    rows: list[SegmentTrend]  # those that fell most
    value_count: int  # shown or not


def segment_changes(
    history: History,
    metric: Metric,
    spans: tuple[Window, Window],
    slices: Sequence[Slice],
) -> list[SegmentTrends]:
    """`spans` are before and after the change. The rows have no cells yet."""
    segments, schema = list(dict.fromkeys(x.fields for x in slices)), history.store.schema
    before, after = (history.merged(Selection(segments), span) for span in spans)
    z = -NormalDist().inv_cdf(_ALPHA / 2 / len(slices))

    def trend(which: Slice) -> SegmentTrend:
        panes = [schema.pane_in(each, which) for each in (before, after)]
        (old, old_count), (new, new_count) = (_cell(pane, metric) for pane in panes)
        if old is None or new is None or min(old_count, new_count) < FEW_EVENTS:
            return SegmentTrend(which, old, new, None, False, {})
        return SegmentTrend(which, old, new, metric.badness(new) - metric.badness(old), False, {})

    def judged(row: SegmentTrend) -> SegmentTrend:
        if not row.fall:
            return row
        old, new = (history.figures(each[row.which]) for each in (before, after))
        margin = chance_margin(metric.name, old, new, z)
        return row._replace(is_beyond_chance=abs(row.fall) > margin if margin < math.inf else None)

    found = []
    for segment in segments:
        rows = [trend(which) for which in slices if which.fields == segment]
        rows.sort(key=lambda x: (x.fall is None, -(x.fall or 0), -after[x.which].labelled))
        found.append(SegmentTrends(segment, list(map(judged, rows[:_MOST_VALUES])), len(rows)))
    return found


def add_cells(history: History, metric: Metric, trends: SegmentTrends, columns: Windowing) -> None:
    cells = {row.which: row.cells for row in trends.rows}
    selection = Selection([trends.segment], keys=[which.key for which in cells])
    for start, panes in history.scan(selection, history.span, columns):
        for which, pane in panes.items():
            cells[which][start] = _cell(pane, metric)


def _cell(pane: Pane, metric: Metric) -> tuple[float | None, int]:
    if not pane.labelled:
        return None, 0
    if metric.name in pane.metrics.task.metrics:  # far quicker than all of its figures
        return finite(pane.metrics.get(metric.name)), pane.labelled
    return pane.metric_figures()["metrics"][metric.name], pane.labelled
