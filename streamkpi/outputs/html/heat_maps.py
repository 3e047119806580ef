"""Segments and features over time, and the sentences that say when the model got worse.

A cell's level runs from 0 to 4. Levels differ in lightness, so they need no colour vision.
"""

from bisect import bisect
from collections.abc import Callable, Mapping
from itertools import pairwise
from statistics import median
from typing import Any, NamedTuple, TypeVar

from streamkpi.config.segments import segment_title
from streamkpi.metrics.task import Metric, Task
from streamkpi.outputs.html.rendering import span_text
from streamkpi.outputs.text.formatting import minute, number
from streamkpi.query.trends.declines import Decline
from streamkpi.query.trends.features import FeatureCell, FeatureTrend
from streamkpi.query.trends.segments import SegmentTrend
from streamkpi.query.trends.trends import Change, Column, Trends
from streamkpi.times import format_time

_PSI_STEPS = (0.1, 0.25, 0.5, 1)
_MISSING_STEPS = (0.01, 0.05, 0.2, 0.5)
_FEWEST_IN_A_CELL = 10
_NOISE_IN_A_FALL = 3  # a smaller one stays pale, unless its row has got worse
_MOST_NAMED = 3
_MOST_TICKS = 4

T = TypeVar("T")


class Cell(NamedTuple):
    classes: str
    title: str


class _Strips:
    """Draws rows of cells under one time axis. A gap in time takes one empty cell."""

    def __init__(self, columns: list[Column], zone: str) -> None:
        self._columns: list[Column | None] = [columns[0]]
        for last, column in pairwise(columns):
            self._columns += [column] if last.span.end == column.span.start else [None, column]
        self.titles = {x.key: span_text(x.span.to_json(), zone) for x in columns}
        cuts = {len(self._columns) * at // _MOST_TICKS for at in range(_MOST_TICKS + 1)}
        pieces = [self._columns[first:end] for first, end in pairwise(sorted(cuts))]
        # Each is a time, and how many cells there are until the next.
        self.ticks = [(_time(x[0].span.start, zone) if x[0] else "", len(x)) for x in pieces]

    def of(self, cells: Mapping[int, T], draw: Callable[[T, Column], Cell]) -> list[Cell]:
        def cell(column: Column | None) -> Cell:
            if not column or column.key not in cells:
                return Cell("none", "No events")
            classes, text = draw(cells[column.key], column)
            return Cell(classes, f"{self.titles[column.key]}: {text}")

        return list(map(cell, self._columns))


def heat_maps(task: Task, trends: Trends, zone: str) -> dict[str, Any]:
    strips, declines = _Strips(trends.columns, zone), trends.declines
    return {
        "sentences": [
            (_when(decline, zone), _how_much(decline) + _where(change))
            for decline, change in zip(declines, trends.changes, strict=False)
        ],
        "has_ended": all(decline.has_ended for decline in declines),
        "ticks": strips.ticks,
        "length": trends.column_length,
        "features": [_feature_row(each, strips) for each in trends.features],
        "feature_count": trends.feature_count,
        "psi_steps": _PSI_STEPS,
        "missing_steps": [f"{step:.0%}" for step in _MISSING_STEPS],
    } | (_segment_maps(task, trends, strips) if trends.changes else {"segments": []})


def _segment_maps(task: Task, trends: Trends, strips: _Strips) -> dict[str, Any]:
    name, spans, segments = trends.changes[0]
    metric = task.metric(name)
    steps = _steps(metric, [row for each in segments for row in each.rows])
    return {
        "metric": name,
        "spans": [span.to_json() for span in spans],
        "is_provisional": trends.is_provisional,
        "has_waiting": any(column.is_waiting for column in trends.columns),
        "steps": [f"{step:,g}" for step in steps],
        "fewest": _FEWEST_IN_A_CELL,
        "segments": [
            {
                "title": segment_title(each.segment),
                "rows": [_segment_row(row, metric, steps, strips, trends) for row in each.rows],
                "count": each.value_count,
            }
            for each in segments
            if any(map(_has_enough, each.rows))
        ],
    }


def _has_enough(row: SegmentTrend) -> bool:
    """Whether it has the labels for a change, or for any cell's shade."""
    return row.fall is not None or any(n >= _FEWEST_IN_A_CELL for _, n in row.cells.values())


def _time(instant: int, zone: str) -> str:
    return minute(format_time(instant), zone).removesuffix(" 00:00")


def _where(change: Change) -> str:
    rows = [row for each in change.segments for row in each.rows]
    fallen = [row for row in rows if (row.fall or 0) > 0 and row.is_beyond_chance is not False]
    named, fields = [], None
    for row in sorted(fallen, key=lambda row: -(row.fall or 0))[:_MOST_NAMED]:
        field = "" if row.which.fields == fields else f"{segment_title(row.which.fields)} = "
        figures, fields = f"{number(row.before)} to {number(row.after)}", row.which.fields
        named.append(f"{field}{segment_title(row.which.values)} ({figures})")
    return f" It worsened most for {', then '.join(named)}." if named else ""


def _when(decline: Decline, zone: str) -> str:
    if decline.has_ended:
        return f"The model was worse from {span_text(decline.during.to_json(), zone)}."
    return f"The model has been worse since {_time(decline.during.start, zone)} {zone}."


def _how_much(decline: Decline) -> str:
    before, during = decline.levels
    text = f"Its {decline.metric} {'rose' if during > before else 'fell'}"
    text += f" from {number(before)} to {number(during)}"
    return text + (f", and was {number(decline.after)} afterwards." if decline.has_ended else ".")


def _fall(metric: Metric, row: SegmentTrend, value: float | None, count: int) -> float | None:
    """How much worse a cell is than its row was before the change, or else after it."""
    usual = row.after if row.before is None else row.before
    if value is None or usual is None or count < _FEWEST_IN_A_CELL:
        return None
    return metric.badness(value) - metric.badness(usual)


def _noise(metric: Metric, row: SegmentTrend) -> float:
    """The usual step from one cell to the next, which is about one standard deviation."""
    falls = [x for cell in row.cells.values() if (x := _fall(metric, row, *cell)) is not None]
    return median([abs(after - before) for before, after in pairwise(falls)] or [0])


def _steps(metric: Metric, rows: list[SegmentTrend]) -> list[float]:
    """The least fall of each level. The row that fell most gets the third."""
    largest = max((row.fall or 0 for row in rows if row.is_beyond_chance), default=0)
    noise = median([_noise(metric, row) for row in rows] or [0])
    first = largest / 3.5 if largest > 0 else _NOISE_IN_A_FALL * noise or 0.01
    first = min(first, (metric.range[1] - metric.range[0]) / 5)  # a share cannot fall by 1.2
    return [float(f"{first:.2g}") * level for level in range(1, 5)]


def _segment_row(
    row: SegmentTrend, metric: Metric, steps: list[float], strips: _Strips, trends: Trends
) -> dict[str, Any]:
    has_fallen = row.is_beyond_chance and (row.fall or 0) > 0
    least = 0 if has_fallen else _NOISE_IN_A_FALL * _noise(metric, row)

    def draw(cell: tuple[float | None, int], column: Column) -> Cell:
        (value, count), fall = cell, _fall(metric, row, *cell)
        classes = "few" if fall is None else f"level-{bisect(steps, fall) * (fall > least)}"
        text = f"{metric.name} {number(value)}, of {count:,} with a label"
        if column.is_waiting:
            return Cell(f"{classes} waiting", f"{text} so far")
        return Cell(classes, text)

    verdict = ""
    if trends.is_provisional:
        verdict = "so far"
    elif row.fall and row.is_beyond_chance:
        verdict = "worse" if row.fall > 0 else "better"
    return {
        "name": segment_title(row.which.values),
        "segment": row.which.to_json(),
        "change": f"{number(row.before)} → {number(row.after)}",
        "verdict": verdict,
        "is_small": row.fall is None,
        "cells": strips.of(row.cells, draw),
    }


def _feature_row(feature: FeatureTrend, strips: _Strips) -> dict[str, Any]:
    def drift(cell: FeatureCell, _: Column) -> Cell:
        if cell.psi is None:
            return Cell("few", "no baseline yet")
        text = f"PSI {number(cell.psi)}, of {cell.events:,} values"
        return Cell(f"level-{bisect(_PSI_STEPS, cell.drift)}", text)

    def missing(cell: FeatureCell, _: Column) -> Cell:
        text = f"{cell.missing:.1%} of {cell.events:,} missing"
        return Cell(f"level-{bisect(_MISSING_STEPS, cell.missing)}", text)

    most_missing = max(cell.missing for cell in feature.cells.values())
    peak = None if feature.peak is None else feature.cells[feature.peak]
    return {
        "name": feature.name,
        "peak": peak and peak.psi,
        "peak_span": None if feature.peak is None else strips.titles[feature.peak],
        "drift": strips.of(feature.cells, drift),
        "most_missing": most_missing,
        "missing": strips.of(feature.cells, missing) if most_missing else None,
        "distribution": feature.distribution,
        "largest": max((max(shares) for _, shares in feature.distribution), default=1),
    }
