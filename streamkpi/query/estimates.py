"""Estimates each window's metrics from its scores, calibrated on the first labelled span.

The span is read when asked for, so that late labels count. Windows that expire are kept merged.
"""

from typing import Any

import msgspec

from streamkpi.accumulators.histogram import Histogram
from streamkpi.analysis.estimates import ESTIMATED, FEWEST_OF_A_CLASS, Calibration
from streamkpi.analysis.ledger import Ledger
from streamkpi.config.rules import LOSS, baseline_length
from streamkpi.errors import counted
from streamkpi.metrics.base import DEFAULT_BINS, Figures
from streamkpi.metrics.binary import BinaryMetrics
from streamkpi.query.ranges import counted_before
from streamkpi.query.reader import parts_by_window
from streamkpi.state.components import worth
from streamkpi.state.panes import EVENTS, OVERALL, Extra, Pane
from streamkpi.store.store import Store
from streamkpi.times import END_OF_TIME, NO_TIME, format_span

CALIBRATION = "calibration", "baseline"
CAVEAT = (
    "They take each score to mean what it did in the baseline, so they cannot see a change in "
    "what the scores mean. Only labels can."
)


_MOST_OUTSIDE = 0.05
_LEAST_COVERAGE = 0.9


class Gathered(msgspec.Struct):
    since: int = NO_TIME  # a new baseline takes no earlier window
    first: int = END_OF_TIME
    last: int = NO_TIME
    ends: int = NO_TIME  # or later, if it has too few of a class by then
    events: int = 0
    evidence: float = 0  # what those with a score are worth, by their weights
    predictions: int = 0
    histogram: bytes = b""


def keep_expiring(store: Store, before: int) -> dict[tuple[str, str], Any]:
    """The progress to save before the windows that start before this are deleted."""
    if not store.config.is_estimated:
        return {}
    gathered, histogram, is_news = _gather(store, before)
    if not is_news:
        return {}
    gathered.histogram = histogram.dump()
    return {CALIBRATION: msgspec.to_builtins(gathered)}


def _gather(store: Store, until: int) -> tuple[Gathered, Histogram, bool]:
    """The baseline, and whether any stored window has added to it."""
    config, (kind, name) = store.config, CALIBRATION
    rules = sorted((x for x in config.alerts if x.drift), key=lambda rule: rule.drift != LOSS)
    length = baseline_length(rules[0].baseline if rules else None, config.window_length or 1)
    state = msgspec.convert(store.progress(kind).get(name, {}), Gathered)
    histogram, is_news = Histogram(DEFAULT_BINS, True), False
    if state.histogram:
        histogram.merge_dump(state.histogram)
    for start, parts in parts_by_window(store, state.since, until, [OVERALL]):
        if start >= state.ends and _is_enough(state, histogram):
            break
        pane = Pane.empty(config, OVERALL)
        for part in parts if any(part.sums for part in parts) else ():
            store.merge_part(part, pane, Extra.SCORES)
        if pane.metrics.histogram:
            # A stray record from long before the stream does not start the clock.
            state.ends = start + length if start - state.last > length else state.ends
            state.first, state.last = min(state.first, start), max(state.last, start)
            state.events += int(pane.metrics.get("count"))
            state.evidence += (pane.metrics.get("count") - _unscored(pane)) * worth(pane.scores)
            state.predictions += pane.predictions
            histogram.merge(pane.metrics.histogram)
            is_news = True
    return state, histogram, is_news


def _unscored(pane: Pane) -> int:
    assert isinstance(pane.metrics, BinaryMetrics)
    return pane.metrics.totals()["unscored"]


def _is_enough(state: Gathered, histogram: Histogram) -> bool:
    classes = histogram.bins()[:, 2:].sum(axis=0)
    return bool(
        histogram and classes.min() / classes.sum() * state.evidence >= FEWEST_OF_A_CLASS - 1e-6
    )


class Estimates:
    """Of each window, and of all of them together. For use inside one transaction."""

    def __init__(self, store: Store) -> None:
        self._config = config = store.config
        self._calibration: Calibration | None = None
        self._scores, self._events, self._unlabelled = Ledger(), 0, 0
        if config.is_estimated:
            self._basis, histogram, _ = _gather(store, counted_before(store))
            if _is_enough(self._basis, histogram):
                self._calibration = Calibration(
                    histogram.bins(),
                    self._basis.evidence,
                    0.5 if config.threshold is None else config.threshold,
                )

    @property
    def needs(self) -> Extra:
        return Extra.SCORES if self._calibration else Extra.NONE

    def take(self, start: int, window: Pane, *, is_counted: bool) -> Figures:
        scores = window.scores
        if not (scores and scores.numbers):
            return {}
        if is_counted:
            self._scores.merge(scores)
            self._events += window.predictions
        self._unlabelled += window.predictions - int(window.metrics.get("count"))
        return self._of(scores)

    def figures(self, events: int) -> Figures:
        if not (self._calibration and self._events):
            return {}
        basis = self._basis
        end = basis.last + (self._config.window_length or 0)
        span = format_span(basis.first, end) | {"count": basis.events}
        return self._of(self._scores) | {"estimate_baseline": span | {"caveat": CAVEAT}}

    def notes(self) -> list[str]:
        """Only where some event has nothing better than an estimate."""
        if not (self._calibration and self._events and self._unlabelled):
            return []
        notes = []
        if unscored := self._events - int(self._scores.categories[EVENTS][0]):
            notes.append(f"The estimates leave out {counted(unscored, 'event')} without a score.")
        if (share := self._calibration.share_outside(self._scores.numbers.bins())) > _MOST_OUTSIDE:
            notes.append(
                f"{share:.0%} of the scores lie beyond any in the baseline, so the estimates "
                "may be further off than their intervals say."
            )
        if (share := self._basis.events / max(self._basis.predictions, 1)) < _LEAST_COVERAGE:
            notes.append(
                f"The estimates rest on the {share:.0%} of the baseline's predictions that have a "
                "label. If those are not a fair sample, the estimates are biased."
            )
        return notes

    def _of(self, scores: Ledger) -> Figures:
        assert self._calibration
        events = scores.categories[EVENTS][0] * worth(scores)
        found = self._calibration.estimate(scores.numbers.bins(), events)
        return {
            "estimates": {x: found[x].value if x in found else None for x in ESTIMATED},
            "estimate_intervals": {name: [each.low, each.high] for name, each in found.items()},
        }
