"""When the model got worse. The windows' rows point to a span, and merged panes must confirm it."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamkpi.analysis.declines import Run, worse_run
from streamkpi.analysis.intervals import chance_margin, standard_error
from streamkpi.metrics.base import Figures
from streamkpi.metrics.task import Metric
from streamkpi.query.summary.history import History, span_of
from streamkpi.state.windows import Window
from streamkpi.store.pane_table import Selection
from streamkpi.times import DAY

_ALPHA = 0.002  # a live page asks again with every window
_CYCLES = DAY, 7 * DAY
_REPEATS = 2  # so that a fault which began a cycle ago is not yet taken for a cycle
_LONGEST_PART = 0.8  # of a cycle: the rest is what its hard part is compared with
_SIMILAR = 0.5  # the share of a rise that counts as the same rise


class Decline(NamedTuple):
    metric: str
    before: Window
    during: Window
    levels: tuple[float, float]  # the metric in those two spans
    after: float | None  # and in the windows that follow, if it has ended
    has_ended: bool


def declines_in(history: History, rows: list[Figures], metrics: Sequence[Metric]) -> list[Decline]:
    """The clearest one in the first metric that has any, and then a later one that still lasts.

    `rows` are final windows in order.
    """
    for metric in metrics:
        if first := _decline(history, rows, metric, _ALPHA / len(metrics)):
            later = [row for row in rows if span_of(row).start >= first.during.end]
            return [first, *(x for x in declines_in(history, later, metrics) if not x.has_ended)]
    return []


def _decline(history: History, rows: list[Figures], metric: Metric, alpha: float) -> Decline | None:
    name = metric.name
    rows = [row for row in rows if row["metrics"][name] is not None]
    errors = np.array([standard_error(name, row) for row in rows])
    has_errors = bool(np.isfinite(errors).sum() > len(rows) / 2)
    run = worse_run(
        np.array([metric.badness(row["metrics"][name]) for row in rows]),
        np.array([row["metrics"]["count"] for row in rows], np.float64),
        np.nan_to_num(errors, posinf=0) if has_errors else None,
        alpha,
    )
    return _confirmed(history, rows, metric, run) if run else None


def _confirmed(history: History, rows: list[Figures], metric: Metric, run: Run) -> Decline | None:
    name, last, has_ended = metric.name, span_of(rows[-1]).end, run.end < len(rows)
    during = Window(span_of(rows[run.first]).start, span_of(rows[run.end - 1]).end)
    before = Window(span_of(rows[0]).start, during.start)
    old, new = _read(history, before), _read(history, during)
    if not old or not new:
        return None
    levels = old["metrics"][name], new["metrics"][name]
    if None in levels:
        return None
    margin = chance_margin(name, old, new, run.z)
    if math.isinf(margin) and not math.isinf(standard_error(name, rows[0])):
        return None  # too few events for an interval
    if metric.badness(levels[1]) - metric.badness(levels[0]) <= (
        margin if margin < math.inf else 0
    ):
        return None
    if any(_repeats(history, metric, during, cycle) for cycle in _CYCLES):
        return None
    after = _level(history, name, Window(during.end, last)) if has_ended else None
    return Decline(name, before, during, levels, after, has_ended)


def _repeats(history: History, metric: Metric, during: Window, cycle: int) -> bool:
    """Whether the model worsened likewise at this time of the last days, or weeks, on record."""
    if during.end - during.start > _LONGEST_PART * cycle or cycle % history.windows.length:
        return False

    def rise(cycles_ago: int) -> float | None:
        start, end = (history.windows.before(edge, cycles_ago * cycle) for edge in during)
        spans = Window(history.windows.before(end, cycle), start), Window(start, end)
        old, new = (_level(history, metric.name, span) for span in spans)
        return None if old is None or new is None else metric.badness(new) - metric.badness(old)

    if (now := rise(0)) is None or now <= 0:
        return False
    earlier = [x for x in map(rise, range(1, _REPEATS + 1)) if x is not None]
    return bool(earlier) and min(earlier) >= _SIMILAR * now


def _read(history: History, span: Window) -> Figures | None:
    pane = history.merged(Selection.of(history.which), span).get(history.which)
    return None if pane is None else history.figures(pane)


def _level(history: History, name: str, span: Window) -> float | None:
    figures = _read(history, span)
    return figures["metrics"][name] if figures else None
