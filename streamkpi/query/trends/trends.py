"""Gathers a page's figures over time. Windows are grouped by merging their panes."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from streamkpi.metrics.base import Figures
from streamkpi.query.summary.history import History, group_starts, span_of
from streamkpi.query.trends.declines import Decline, declines_in
from streamkpi.query.trends.features import FeatureTrend, feature_trends
from streamkpi.query.trends.segments import SegmentTrends, add_cells, segment_changes
from streamkpi.state.windows import OVERALL, Slice, Window
from streamkpi.times import latest_credible, now

MOST_POINTS = 200  # in a chart over time
_MOST_COLUMNS = 48  # in a heat map


class Column(NamedTuple):
    key: int  # the start of its group, which may be before the first window
    span: Window
    is_waiting: bool


class Change(NamedTuple):
    """Of one metric in each segment, from one span to a later one."""

    metric: str
    spans: tuple[Window, Window]
    segments: list[SegmentTrends]


class Trends(NamedTuple):
    points: list[Figures] | None  # the chart's rows, where the summary's windows are too many
    point_length: str
    columns: list[Column]
    column_length: str
    declines: list[Decline]
    changes: list[Change]  # in each decline, or else in the last quarter. The first has cells
    is_provisional: bool  # they are of windows that wait for labels
    features: list[FeatureTrend]
    feature_count: int


def is_waiting(row: Figures) -> bool:
    """Whether a window's metrics may still change, as its labels come."""
    return not row["mature"] and row["coverage"] != 1


def trends_of(history: History, summary: Figures) -> Trends | None:
    """None without windows. If `history` reads the store, call it in the summary's transaction."""
    # One record dated years ahead is no part of any trend.
    tomorrow = latest_credible(now())
    if not (starts := [start for start in history.starts(summary) if start <= tomorrow]):
        return None
    edges = history.windows.span(starts[0], starts[-1])
    history, task = replace(history, span=edges), history.store.config.shown_task
    groups, by_column = (history.groups(starts, most) for most in (MOST_POINTS, _MOST_COLUMNS))
    is_regrouped = "abridged" in summary or groups != history.windows
    rows = history.regrouped(groups) if is_regrouped else summary["windows"][: len(starts)]

    waiting = [x for x in rows if is_waiting(x) or (summary.get("mature_only") and not x["mature"])]
    final_end = span_of(waiting[0]).start if waiting else edges.end
    labelled = [row for row in rows if row["metrics"]["count"]]
    final = [row for row in labelled if span_of(row).end <= final_end]
    keys = group_starts(by_column, np.array(starts)).tolist()
    columns = [
        Column(key, span := by_column.span(key, key).overlap(edges), span.end > final_end)
        for key in keys
    ]

    metrics = [x for x in map(task.metric, task.headlines) if x.better and not x.is_total]
    metrics = [metric for metric in metrics if summary["metrics"][metric.name] is not None]
    declines = declines_in(history, final, metrics)
    changes = [Change(x.metric, (x.before, x.during), []) for x in declines]
    if not changes and metrics and len(compared := final if final[1:] else labelled) > 1:
        cut = span_of(compared[-max(len(compared) // 4, 1)]).start
        spans = Window(edges.start, cut), Window(cut, span_of(compared[-1]).end)
        changes = [Change(metrics[0].name, spans, [])]
    slices = [Slice.of(row["segment"]) for row in summary["segments"]]
    if changes and slices and history.which == OVERALL:
        for name, spans, segments in changes:
            segments += segment_changes(history, task.metric(name), spans, slices)
        for segment in changes[0].segments:
            add_cells(history, task.metric(changes[0].metric), segment, by_column)
    return Trends(
        rows if is_regrouped else None,
        groups.format(groups.length),
        columns,
        by_column.format(by_column.length),
        declines,
        changes,
        not final[1:],
        *feature_trends(history, by_column),
    )
