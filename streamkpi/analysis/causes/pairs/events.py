"""Weighted events with several fields: a sample, or the cells of a cross."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from streamkpi.analysis.causes.finding import Cause
from streamkpi.analysis.causes.significance import Dispersion
from streamkpi.analysis.fields import Values
from streamkpi.analysis.sketch import Pair
from streamkpi.metrics.inputs.columns import Floats, Mask, encode


@dataclass(frozen=True)
class WeightedEvents:
    fields: Mapping[str, Values]
    losses: Floats
    weights: Floats  # of each copy
    copies: Floats  # how many independent events a row stands for

    @classmethod
    def of_cross(
        cls, fields: tuple[str, ...], cells: Mapping[tuple[str, ...], Pair], spread: Dispersion
    ) -> Self:
        """A cell's losses become 0 and one other value, which keep their mean and spread."""
        keys = sorted(cells)
        events, losses = np.array([cells[key] for key in keys], np.float64).T
        high = np.ones(len(keys)) if spread is None else losses / events * (1 + spread)
        wrong = np.divide(losses, high, out=np.zeros(len(keys)), where=high > 0).clip(0, events)
        columns = {x: categories([key[at] for key in keys] * 2) for at, x in enumerate(fields)}
        copies = np.concatenate((wrong, events - wrong))
        return cls(columns, np.concatenate((high, 0 * high)), np.ones(len(copies)), copies)[
            copies > 0
        ]

    def __len__(self) -> int:
        return len(self.losses)

    def __getitem__(self, rows: Any) -> Self:
        fields = {name: values[rows] for name, values in self.fields.items()}
        return type(self)(fields, self.losses[rows], self.weights[rows], self.copies[rows])

    def have(self, fields: Iterable[str]) -> Mask:
        """The rows from when all of these fields were read."""
        own = (self.fields[name] for name in fields)
        rows: Mask = np.logical_and.reduce([(x.codes >= 0) | ~np.isnan(x.numbers) for x in own])
        return rows

    def within(self, cause: Cause) -> Mask:
        """No row is in a cause whose field it lacks."""
        rows = np.full(len(self), cause.segment.keys() <= self.fields.keys())
        for field, value in cause.segment.items() if rows.any() else ():
            values = self.fields[field]
            if ends := cause.ranges.get(field):
                rows &= values.numbers >= (-np.inf if ends[0] is None else ends[0])
                rows &= values.numbers <= (np.inf if ends[1] is None else ends[1])
            else:
                rows &= values.are(value)
        return rows


def categories(names: list[str]) -> Values:
    coded = encode(names)
    return Values(np.full(len(names), np.nan), coded.distinct, coded.codes.astype(np.intp))
