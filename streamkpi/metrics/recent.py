"""Metrics over exactly the latest events."""

import numbers
from itertools import islice
from typing import Any

from streamkpi.accumulators.ranked import RankedWindow
from streamkpi.accumulators.recent import RecentSums
from streamkpi.errors import shown
from streamkpi.metrics.base import FEWEST_BINS, MOST_BINS, Metrics
from streamkpi.metrics.binary import BinaryMetrics
from streamkpi.metrics.values import defensive_copy

_Event = tuple[tuple[Any, ...], dict[str, Any]]
_MOST_SAVED_BYTES = 2**24


class Recent(RecentSums):
    """`update`, `get`, `result` and `bounds` over the last `events` valid events.

    `metrics` is an empty accumulator, which gives the task and the settings.

    >>> from streamkpi import RegressionMetrics
    >>> recent = Recent(RegressionMetrics(), events=2)
    >>> for truth in (3e17, 5, 7):
    ...     recent.update(truth, 4)
    >>> recent.get("mae")
    2.0
    """

    def __init__(self, metrics: Metrics, events: int) -> None:
        if not isinstance(metrics, Metrics) or metrics.get("count"):
            raise ValueError(f"metrics must be an empty accumulator, got {shown(metrics)}")
        if isinstance(events, bool) or not isinstance(events, numbers.Integral) or events < 1:
            raise ValueError(f"events must be a whole number, at least 1, got {shown(events)}")
        self._template: Metrics = metrics.empty()
        self._replayed: tuple[int, Metrics] = (-1, self._template)
        self._ranked: RankedWindow = RankedWindow()
        self._ranked_until: int = 0
        super().__init__(int(events), defensive_copy, _MOST_SAVED_BYTES)

    def bounds(self, name: str) -> tuple[float, float]:
        """An interval that holds the metric's exact value."""
        low, high = self._replay().bounds(name)
        return (self.get(name),) * 2 if low == high else (low, high)

    def result(self) -> dict[str, float]:
        """Every metric, by name."""
        return self._replay().result()

    def __repr__(self) -> str:
        return f"<Recent, at most {self._size:,}: {repr(self._replay())[1:]}"

    def _repr_html_(self) -> str:
        return self._replay()._repr_html_()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._template, self._size), list(self._events)

    def __setstate__(self, events: list[_Event]) -> None:
        for args, kwargs in events:
            self.update(*args, **kwargs)

    def _get_binned(self, name: str) -> float:
        if name == "roc_auc" and isinstance(self._template, BinaryMetrics):
            return self._roc_auc(self._template)
        return self._replay().get(name)

    def _sums_only(self) -> Any:
        return self._template.empty(FEWEST_BINS)

    def _replay(self) -> Metrics:
        if self._replayed[0] != self._taken:
            bins = max(self._template.settings.get("bins", 0), min(self._size, MOST_BINS))
            metrics: Any = self._template.empty(bins)
            for args, kwargs in self._events:
                metrics.update(*args, **kwargs)
            self._replayed = (self._taken, metrics)
        return self._replayed[1]

    def _roc_auc(self, reader: BinaryMetrics) -> float:
        arrivals = []
        newest_first = islice(reversed(self._events), self._taken - self._ranked_until)
        for age, (args, kwargs) in enumerate(newest_first):
            truth, score, _, weight = reader.read_event(*args, **kwargs)
            if score == score:  # not NaN
                arrivals.append((score, self._taken - age, truth, weight))
        self._ranked.slide(arrivals, self._taken - len(self._events) + 1)
        self._ranked_until = self._taken
        return self._ranked.roc_auc()
