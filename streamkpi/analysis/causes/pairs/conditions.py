"""All that a cause may say of one field: a category, or a range of numbers."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from streamkpi.analysis.causes.breakdown import range_name
from streamkpi.analysis.causes.finding import Cause
from streamkpi.analysis.causes.pairs.events import WeightedEvents
from streamkpi.analysis.fields import NO_CATEGORY, Values
from streamkpi.analysis.sketch import differ_in_float32
from streamkpi.metrics.inputs.columns import Floats, Mask

_CUTS = np.array([2.5, *range(10, 100, 10), 97.5]) / 100
_RANGES_AS_TESTS = 15  # they overlap, so a field's 78 ranges are worth about so many tests


class Conditions:
    """Each is a run of one field's cells. The rows are those of both periods, in turn."""

    def __init__(
        self, periods: Sequence[WeightedEvents], fields: list[str], known: Sequence[Cause]
    ) -> None:
        """Ranges can also end where those of the `known` causes do."""
        self.fields = fields
        self._cells = [_Cells([x.fields[name] for x in periods], name, known) for name in fields]
        firsts = np.cumsum([0, *(cells.size for cells in self._cells)])
        self._size, sizes = int(firsts[-1]), [len(cells.starts) for cells in self._cells]
        self._places = np.stack([x.places for x in self._cells], axis=1) + firsts[:-1]
        self.field_of = np.repeat(np.arange(len(fields)), sizes)
        self._offsets = np.cumsum([0, *sizes])
        self._starts = np.concatenate([x.starts for x in self._cells]) + firsts[self.field_of]
        self._stops = np.concatenate([x.stops for x in self._cells]) + firsts[self.field_of]
        self.tests = np.array([cells.tests for cells in self._cells])  # for each field

    def sums(self, rows: Mask, values: Floats) -> Floats:
        """For each condition, of each column of `values`, in those of the rows that meet it."""
        places, width = self._places[rows].ravel(), len(self.fields)
        cells = [np.bincount(places, x.repeat(width), self._size) for x in values[rows].T]
        running = np.vstack(([0] * len(cells), np.cumsum(np.stack(cells, axis=1), axis=0)))
        sums: Floats = running[self._stops] - running[self._starts]
        return sums

    def rows(self, at: int) -> Mask:
        places = self._places[:, self.field_of[at]]
        rows: Mask = (self._starts[at] <= places) & (places < self._stops[at])
        return rows

    def name(self, at: int) -> dict[str, Any]:
        """Its `field` and `value`, and any `range`."""
        field = int(self.field_of[at])
        return {"field": self.fields[field]} | self._cells[field].name(at - self._offsets[field])


class _Cells:
    """One field's categories, then its ranges, and last a cell for the rows that have neither."""

    def __init__(self, periods: list[Values], field: str, known: Sequence[Cause]) -> None:
        used = ({x.categories[at] for at in np.unique(x.codes[x.codes >= 0])} for x in periods)
        self._names = sorted(set[str]().union(*used))
        numbers = np.concatenate([each.numbers for each in periods])
        self._edges = _ranges(numbers, [x.ranges[field] for x in known if field in x.ranges])
        count, order = len(self._names), {name: at for at, name in enumerate(self._names)}
        self.size = count + len(self._edges) + 1
        codes = np.concatenate(
            [np.array([order.get(y, -1) for y in x.categories] + [-1])[x.codes] for x in periods]
        )
        codes[codes == NO_CATEGORY] = self.size - 1
        in_ranges = count + np.searchsorted(self._edges[:, 1], numbers)
        self.places = np.where(np.isnan(numbers), codes, in_ranges)
        starts, stops = np.triu_indices(len(self._edges) + 1, 1)
        self.starts = np.concatenate((np.arange(count), count + starts))
        self.stops = np.concatenate((np.arange(count) + 1, count + stops))
        self.tests = count + min(len(starts), _RANGES_AS_TESTS)

    def name(self, at: int) -> dict[str, Any]:
        if at < (count := len(self._names)):
            return {"value": self._names[at]}
        return range_name(self._edges, int(self.starts[at]) - count, int(self.stops[at]) - count)


def _ranges(numbers: Floats, known: list[list[float | None]]) -> Floats:
    """Each one's least and greatest number."""
    distinct, counts = np.unique(numbers[~np.isnan(numbers)], return_counts=True)
    if not len(distinct):
        return np.zeros((0, 2))
    found = np.searchsorted(np.cumsum(counts), counts.sum() * _CUTS)
    lasts = {*found.tolist(), *(found[counts[found] > counts.sum() / 20] - 1).tolist()}
    for low, high in known:
        lasts |= set() if low is None else {int(distinct.searchsorted(low)) - 1}
        lasts |= set() if high is None else {int(distinct.searchsorted(high, "right")) - 1}
    ends = np.array(sorted(lasts - {-1, len(distinct) - 1}), np.intp)
    ends = np.append(ends[differ_in_float32(distinct[ends], distinct[ends + 1])], len(distinct) - 1)
    return np.stack((distinct[np.append(0, ends[:-1] + 1)], distinct[ends]), axis=1)
