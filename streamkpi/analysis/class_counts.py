"""The weight of each class at each value of one field, in bounded memory."""

from typing import Self

import numpy as np

from streamkpi.accumulators.histogram import Histogram
from streamkpi.analysis.fields import MOST_CATEGORIES, NO_CATEGORY, OTHER, Codes, Values
from streamkpi.metrics.inputs.columns import Floats

_BINS = 4096


class ClassCounts:
    """A row for each bin of the numbers and for each category, and a column for each class."""

    def __init__(self) -> None:
        self.histogram = Histogram(_BINS, True)
        self.edges: Floats = np.zeros(0)  # each bin's greatest number
        self.by_bin: Floats = np.zeros((0, 0))
        self.categories: dict[str, int] = {}
        self.by_category: Floats = np.zeros((0, 0))

    def add(self, values: Values, classes: Codes, weights: Floats) -> None:
        width = int(classes.max(initial=-1)) + 1
        if (rows := ~np.isnan(values.numbers)).any():
            self.histogram.add(found := np.ascontiguousarray(values.numbers[rows]))
            self._rebin(width)
            np.add.at(self.by_bin, (self._bins_of(found), classes[rows]), weights[rows])
        if (rows := values.codes != NO_CATEGORY).any():
            present, codes = np.unique(values.codes[rows], return_inverse=True)
            places = self._category_rows([values.categories[code] for code in present], width)
            np.add.at(self.by_category, (places[codes], classes[rows]), weights[rows])

    def merge(self, other: Self, classes: Codes) -> None:
        """`classes` maps each of the other's class columns to a column here."""
        width = int(classes.max(initial=-1)) + 1
        edges, by_bin, by_category = other.edges, other.by_bin.copy(), other.by_category.copy()
        self.histogram.merge(other.histogram)
        self._rebin(width)
        rows = self._category_rows(list(other.categories), width)
        for own, places, counts in (
            (self.by_bin, self._bins_of(edges), by_bin),
            (self.by_category, rows, by_category),
        ):
            np.add.at(own, np.ix_(places, classes[: counts.shape[1]]), counts)

    def _bins_of(self, values: Floats) -> Codes:
        return np.searchsorted(self.edges, values)

    def _rebin(self, width: int) -> None:
        """Moves the counts to the histogram's current bins. Each old bin lies inside a new one."""
        old_edges, old = self.edges, self.by_bin
        self.edges = self.histogram.bins()[:, 1].copy()
        self.by_bin = np.zeros((len(self.edges), max(width, old.shape[1])))
        np.add.at(self.by_bin[:, : old.shape[1]], self._bins_of(old_edges), old)

    def _category_rows(self, names: list[str], width: int) -> Codes:
        known, places = self.categories, []
        for name in names:
            has_room = name in known or len(known) - (OTHER in known) < MOST_CATEGORIES
            places.append(known.setdefault(name if has_room else OTHER, len(known)))
        self.by_category = padded(self.by_category, len(known), width)
        return np.array(places, np.intp)


def padded(counts: Floats, rows: int, columns: int) -> Floats:
    """Adds zeros, to have at least that many rows and columns."""
    return np.pad(counts, [(0, max(rows - len(counts), 0)), (0, max(columns - counts.shape[1], 0))])
