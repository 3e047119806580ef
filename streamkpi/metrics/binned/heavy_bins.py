"""Splits the bins that hold much of the weight, by a histogram's sample of its distinct values."""

from typing import NamedTuple, Self

import numpy as np

from streamkpi.accumulators.histogram import Histogram
from streamkpi.metrics.inputs.columns import Floats

# In a bin with less of a column than this share, or than so many sampled values stand for, an even
# spread is closer than the sample.
_HEAVY_SHARE = 0.02
_FEWEST_VALUES = 16
_OUTLIER = 4  # times the weight of the heavier neighbour
_STANDARD_ERRORS = 4


class _SampledValues(NamedTuple):
    values: Floats  # rising
    weights: Floats
    rate: float  # each distinct value's chance of being here

    def between(self, least: float, greatest: float) -> Self:
        inside = (least <= self.values) & (self.values <= greatest)
        return type(self)(self.values[inside], self.weights[inside], self.rate)


def refined(histogram: Histogram, bins: Floats) -> Floats:
    """The histogram's `bins`, with many narrow rows in place of each heavy one.

    The new rows are estimates that add up to their bin, so bounds must come from `bins`.
    """
    if not histogram.sample_size:
        return bins
    share = max(_HEAVY_SHARE, _FEWEST_VALUES / histogram.sample_size)
    columns = np.ascontiguousarray(bins.T[2:])
    is_heavy = columns > share * columns.sum(axis=1, keepdims=True)
    if is_heavy.any():  # one event of a rare class is a large share of it, but no crowd
        is_heavy &= columns >= _FEWEST_VALUES * columns[columns > 0].min()
    if not (heavy := np.flatnonzero(is_heavy.any(axis=0) & (bins[:, 0] < bins[:, 1])).tolist()):
        return bins
    samples = [_SampledValues(*histogram.sample(column)) for column in (0, 1)]
    pieces, done = [], 0
    for at in heavy:
        pieces += [bins[done:at], _split(bins[at], samples)]
        done = at + 1
    return np.concatenate([*pieces, bins[done:]])


def _split(whole: Floats, samples: list[_SampledValues]) -> Floats:
    """A row for each sampled value in the bin, and one for each gap beside them."""
    least, greatest, *totals = whole.tolist()
    samples = [each.between(least, greatest) for each in samples]
    values = np.concatenate([each.values for each in samples])
    starts = np.unique(np.concatenate(([least], values, np.nextafter(values, greatest))))
    ends = np.append(np.nextafter(starts[1:], least), greatest)
    weights = [total * _shares(x, total, starts) for x, total in zip(samples, totals, strict=True)]
    rows = np.column_stack([starts, ends, *weights])
    return rows[rows[:, 2:].any(axis=1)] if rows[:, 2:].any() else whole[None]


def _shares(sample: _SampledValues, total: float, starts: Floats) -> Floats:
    """Each row's share of the bin's `total` in one column."""
    places, count = np.searchsorted(starts, sample.values), len(starts)
    own = sample.weights / max(total, sample.weights.sum())
    shares: Floats = np.bincount(places, own, count).astype(float)
    if (unsampled := 1 - float(own.sum())) < 1e-12:
        return shares
    # A much repeated value stands for itself, and says nothing of those that were not sampled.
    padded = np.pad(own, 1)
    typical = np.minimum(own, _OUTLIER * np.maximum(padded[:-2], padded[2:]))
    # The sample may fall short by more than chance: it lacks such a value, or events came without
    # a sample. That weight is spread alike in both columns, and so ranks as a tie.
    expected = own * (1 / sample.rate - 1)
    margin = _STANDARD_ERRORS * np.linalg.norm(expected)
    explained = unsampled if expected.sum() + margin > unsampled else float(expected.sum())
    if not typical.any():
        return shares + unsampled / count
    middles = (np.cumsum(typical) - typical / 2) / typical.sum()
    below: Floats = np.interp(np.arange(count + 1), [0, *(places + 0.5), count], [0, *middles, 1])
    return shares + explained * np.diff(below) + (unsampled - explained) / count
