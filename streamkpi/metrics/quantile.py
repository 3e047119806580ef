"""The metrics of a model that forecasts quantiles, such as the 10%, 50% and 90% of a delay."""

import math
from collections.abc import Callable, Iterable
from typing import Any, Self, cast

import numpy as np

from streamkpi.accumulators.quantile import QuantileAccumulator, central_pairs
from streamkpi.errors import counted
from streamkpi.metrics import base
from streamkpi.metrics.base import Figures, finite
from streamkpi.metrics.binned.distribution import midpoints
from streamkpi.metrics.inputs.class_reader import ClassReader
from streamkpi.metrics.inputs.class_rows import Matrix
from streamkpi.metrics.inputs.columns import Floats, Mask, RowErrors
from streamkpi.metrics.inputs.forecasts import (
    Forecasts,
    as_forecasts,
    by_levels,
    places_of,
    read_forecast,
    read_forecasts,
)
from streamkpi.metrics.inputs.levels import Levels, checked_levels, listed_levels
from streamkpi.metrics.ratios import ratio, ratio_of
from streamkpi.metrics.task import (
    NON_NEGATIVE,
    SHARE,
    Columns,
    Loss,
    Metric,
    Task,
    ValueType,
    register,
)
from streamkpi.metrics.values import read_number, read_weight, required
from streamkpi.threads import map_on_two_threads

_MANY_VALUES = 2**20  # which repay a second thread


class QuantileMetrics(QuantileAccumulator, base.Metrics):
    """Pinball loss, the weighted interval score, and the coverage and width of intervals.

    Every forecast must have a value at each of `levels`. Without those, it must name its own.

    >>> metrics = QuantileMetrics(levels=[0.25, 0.5, 0.75])
    >>> metrics.update(10, [6, 9, 12])
    >>> metrics.update_many([4, 8], {"p25": [5, 7], "p50": [6, 8], "p75": [7, 9]})
    >>> metrics.get("mae"), round(metrics.get("interval_coverage"), 2)
    (1.0, 0.67)
    """

    def __init__(self, levels: Iterable[float] | None = None) -> None:
        checked = None if levels is None else checked_levels(levels)
        self.settings = {"levels": checked}
        self._fixed: Levels | None = None if checked is None else tuple(checked)
        QuantileAccumulator.__init__(self, checked)

    def update_many(self, y_true: Any, y_pred: Any, *, weight: Any = None) -> None:
        """Counts columns of events. `y_pred` has a column for each level, or a forecast a row.

        Raises InvalidEvent, and counts none of them, if any row is invalid.
        """
        self._update_many(
            {"y_true": y_true, "y_pred": self.as_output("y_pred", y_pred)}, weight=weight
        )

    def by_level(self) -> dict[float, dict[str, float]]:
        """Each level's `count`, `pinball_loss` and `quantile_coverage`, in rising order."""
        return {
            level: {
                "count": sums["events"],
                "pinball_loss": ratio(
                    level * sums["under"] + (1 - level) * sums["over"], sums["weight"]
                ),
                "quantile_coverage": _share(sums["below"], sums["weight"]),
            }
            for level, sums in self.level_totals().items()
        }

    def by_interval(self) -> dict[float, dict[str, float]]:
        """Each central interval's figures, by its nominal coverage, the widest first."""
        totals = self.level_totals()
        levels, found = list(totals), {}
        for low, high in ((levels[x], levels[y]) for x, y in central_pairs(levels)):
            sums, weight = totals[low], totals[low]["interval_weight"]
            found[round(high - low, 11)] = {
                "lower": low,
                "upper": high,
                "interval_coverage": _share(sums["covered"], weight),
                "interval_width": ratio(sums["width"], weight),
                "interval_score": ratio(sums["width"] + sums["outside"] / low, weight),
            }
        return found

    def wis_parts(self) -> dict[str, float]:
        """Three figures that add up to `wis`. NaN unless the levels are symmetric about 0.5."""
        totals, weight = self.level_totals(), self.total_weight()
        paired = 2 * len(central_pairs(list(totals))) + (0.5 in totals)
        scale = weight * paired / 2 if paired == len(totals) and not self._lacking() else 0
        sums = {"dispersion": 0.0, "overprediction": 0.0, "underprediction": 0.0}
        for level, own in totals.items():
            sums["dispersion"] += level * own["width"]
            part = 0.5 if level == 0.5 else 1
            sums["overprediction"] += part * own["over"] if level <= 0.5 else 0
            sums["underprediction"] += part * own["under"] if level >= 0.5 else 0
        return {name: ratio(total, scale) for name, total in sums.items()}

    def total_weight(self) -> float:
        return self.totals()["weight"]

    def details(self) -> Figures:
        def plain(figures: dict[str, float]) -> Figures:
            return {name: finite(value) for name, value in figures.items()}

        return {
            "levels": {str(level): plain(x) for level, x in self.by_level().items()},
            "central_intervals": {str(share): plain(x) for share, x in self.by_interval().items()},
            "wis_parts": plain(self.wis_parts()),
        }

    def _notes(self) -> list[str]:
        totals, notes = self.totals(), []
        if totals["crossed"]:
            notes.append(
                f"The quantiles cross in {counted(totals['crossed'], 'event')}: a higher level has "
                "a lower value. They are scored as given."
            )
        if lacking := self._lacking():
            notes.append(
                f"Some events lack the levels {listed_levels(lacking)}. Each is scored at its own "
                "levels, so a metric can move because their mix does."
            )
        if not totals["median_weight"]:
            notes.append("No forecast has the level 0.5, so mae is undefined.")
        if not totals["interval_weight"]:
            notes.append(
                "No two levels make a central interval, as 0.1 and 0.9 do, so interval_coverage "
                "and interval_width are undefined."
            )
        if not math.isfinite(totals["loss"] + totals["width"]):
            notes.append("Some values are so large that their sums overflow a 64-bit float.")
        return notes

    def _lacking(self) -> list[float]:
        events = self.totals()["events"]
        return [level for level, sums in self.level_totals().items() if sums["events"] < events]

    def as_output(self, field: str, values: Any, classes: Any = None) -> Any:
        return as_forecasts(field, values)

    @property
    def outputs_may_differ(self) -> bool:
        return self._fixed is None

    def find_unlike(self, first: Columns, second: Columns, row_errors: RowErrors) -> None:
        known: dict[Levels, int] = {(): 0}
        codes = np.zeros((2, len(first["y_pred"])), np.intp)
        for side, columns in zip(codes, (first, second), strict=True):
            for group in by_levels(columns["y_pred"]):
                side[group.rows] = known.setdefault(group.levels, len(known))
        texts = list(map(listed_levels, known))
        for row in np.flatnonzero((codes[0] != codes[1]) & codes.all(axis=0)).tolist():
            one, other = (texts[code] for code in codes[:, row])
            reason = f"the levels are {one} in one model and {other} in the other: set `levels`"
            row_errors.setdefault(row, reason)

    def add_columns(self, columns: Columns) -> None:
        truth, weight = columns["y_true"], columns["weight"]
        for rows, levels, values in by_levels(columns["y_pred"]):
            own_weight = None if weight is None else weight[rows]
            self.add_arrays(levels, truth[rows], list(values.T), own_weight)

    def add_arrays(
        self, levels: Levels, truth: Floats, values: list[Floats], weight: Floats | None
    ) -> bool:
        """False if a number is not valid, and the state is then of no use."""
        self._use_levels(levels)
        weight = None if weight is None else np.ascontiguousarray(weight)
        return self._add_forecasts(np.ascontiguousarray(truth), values, weight)

    def _read_event(self, y_true: object, y_pred: object, weight: object) -> tuple[Any, ...]:
        return (
            required("y_true", y_true, read_number),
            *read_forecast(y_pred, self._fixed),
            required("weight", weight, read_weight),
        )

    def _read_role(
        self, role: str, column: Any, reader: ClassReader, errors: RowErrors, optional: bool
    ) -> tuple[Any, Mask | None]:
        if role == "y_pred":
            return read_forecasts(column, self._fixed, errors), None
        return super()._read_role(role, column, reader, errors, optional)

    def _count_arrays(self, columns: Columns) -> Self | None:
        """The kernel checks each value as it counts it, so the arrays are read once."""
        table, weight = columns["y_pred"], columns.get("weight")
        if not isinstance(table, Matrix):
            return None
        levels, places = places_of(tuple(table.classes), self._fixed)
        arrays: list[Any] = [columns["y_true"], *(table.columns[at] for at in places)]
        arrays += [] if weight is None else [weight]
        if not all(isinstance(x, np.ndarray) and x.dtype.kind in "fiu" for x in arrays):
            return None

        def count(rows: slice) -> Any:
            truth, *values = (np.require(x[rows], np.float64, "A") for x in arrays)
            weights = None if weight is None else values.pop()
            counts = self.empty()
            return counts if counts.add_arrays(levels, truth, values, weights) else None

        middle = len(table) // 2
        if len(table) * len(levels) < _MANY_VALUES:
            return cast("Self | None", count(slice(None)))
        first, second = map_on_two_threads(count, [slice(middle), slice(middle, None)])
        return None if first is None or second is None else first.merge(second)


def _share(part: float, whole: float) -> float:
    return min(ratio(part, whole), 1.0)


def _interval_coverage(metrics: QuantileMetrics) -> float:
    totals = metrics.totals()
    return _share(totals["covered"], totals["interval_weight"])


def _for_each_row(columns: Columns, figure: Callable[[Forecasts], Any]) -> Floats:
    found = np.full(len(columns["y_pred"]), np.nan)
    for group in by_levels(columns["y_pred"]):
        found[group.rows] = figure(group)
    return found


def _pinball_losses(_: object, columns: Columns) -> Floats:
    def losses(group: Forecasts) -> Any:
        errors = columns["y_true"][group.rows, np.newaxis] - group.values
        return (errors * (np.array(group.levels) - (errors < 0))).mean(axis=1)

    return _for_each_row(columns, losses)


def _interval_misses(_: object, columns: Columns) -> Floats:
    def misses(group: Forecasts) -> Any:
        if not (pairs := central_pairs(group.levels)):
            return np.nan
        truth, (low, high) = columns["y_true"][group.rows], pairs[0]
        return (truth < group.values[:, low]) | (truth > group.values[:, high])

    return _for_each_row(columns, misses)


def _middles(columns: Columns) -> tuple[Floats, None]:
    """The median, or else the mean of the values at the levels that are nearest to it."""

    def middles(group: Forecasts) -> Any:
        distances = np.abs(np.array(group.levels) - 0.5)
        return group.values[:, distances < distances.min() + 1e-11].mean(axis=1)

    return _for_each_row(columns, middles), None


def _loss_distribution(metrics: QuantileMetrics) -> tuple[Floats, Floats]:
    bins = metrics.histogram.bins()
    return midpoints(bins), bins[:, 2]


_pinball_loss = ratio_of("loss", "weight")
_PINBALL_LOSS = Loss(
    "pinball_loss",
    "pinball loss",
    _pinball_losses,
    _pinball_loss,
    _loss_distribution,
    scale=ratio_of("absolute_target", "weight"),
    definition="the mean pinball loss of a forecast's levels",
)
_INTERVAL_MISS = Loss(
    "interval_miss",
    "share outside the interval",
    _interval_misses,
    lambda metrics: 1 - _interval_coverage(metrics),
    is_zero_one=True,
)

register(
    Task(
        name="quantile",
        accumulator=QuantileMetrics,
        roles={
            "y_true": ValueType.NUMBER,
            "y_pred": ValueType.QUANTILES,
            "weight": ValueType.NUMBER,
        },
        prediction=_middles,
        settings=("levels",),
        losses=(_PINBALL_LOSS, _INTERVAL_MISS),
        error_size=_PINBALL_LOSS,
        headlines=("pinball_loss", "mae", "interval_coverage", "interval_width"),
        trends=("pinball_loss", "interval_coverage"),
        also_compared=("wis",),
        groups={
            "losses": ["pinball_loss", "wis", "mae"],
            "interval": ["interval_coverage", "interval_width"],
        },
        undefined_without="a label, or the levels that the metric needs",
    ),
    [
        Metric("count", lambda metrics: metrics.totals()["events"], None, NON_NEGATIVE),
        Metric("pinball_loss", _pinball_loss, "lower", NON_NEGATIVE),
        Metric("wis", lambda metrics: 2 * _pinball_loss(metrics), "lower", NON_NEGATIVE),
        Metric("mae", ratio_of("median_error", "median_weight"), "lower", NON_NEGATIVE),
        # It is best at its nominal value, so neither way is better.
        Metric("interval_coverage", _interval_coverage, None, SHARE, loss=_INTERVAL_MISS),
        Metric("interval_width", ratio_of("width", "interval_weight"), "lower"),
    ],
)
