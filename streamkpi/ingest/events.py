"""Validated events, as columns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamkpi.alerts.profiles import Profile
from streamkpi.analysis.ledger import Ledger
from streamkpi.metrics.inputs.class_rows import ClassRows
from streamkpi.metrics.inputs.columns import NO_LABEL, Floats


@dataclass(frozen=True)
class FieldValues:
    """Each row has a number, or else NaN and some categories."""

    numbers: Floats | None
    categories: ClassRows | None = None

    @classmethod
    def of(cls, values: Sequence[float | str | None]) -> "FieldValues":
        """Text is a category, and None is neither."""
        names: dict[str, int] = {}
        codes = [
            names.setdefault(x, len(names)) if isinstance(x, str) else NO_LABEL for x in values
        ]
        numbers = np.array([None if isinstance(x, str) else x for x in values], np.float64)
        return cls(numbers, ClassRows.single(list(names), np.array(codes)))

    def __getitem__(self, rows: Any) -> "FieldValues":
        numbers, categories = self.numbers, self.categories
        return FieldValues(
            None if numbers is None else numbers[rows],
            None if categories is None else categories[rows],
        )

    def add_to(self, profile: Profile) -> None:
        numbers, categories = self.numbers, self.categories
        if numbers is not None:
            profile.add_numbers(numbers)
        if categories is not None:
            codes, counts = np.unique(categories.entry_codes(), return_counts=True)
            names = map(categories.names.__getitem__, codes.tolist())
            profile.add_categories(dict(zip(names, counts.tolist(), strict=True)))

    def weigh(self, ledger: Ledger, weights: Floats, losses: Floats) -> None:
        """Of a feature, whose rows have one category at most."""
        if self.numbers is not None:
            ledger.numbers.add(self.numbers, weights, losses)
        if (categories := self.categories) is not None:
            rows = categories.is_filled & (weights > 0)
            codes, places = np.unique(categories[rows].entry_codes(), return_inverse=True)
            sums = (np.bincount(places, each[rows]).tolist() for each in (weights, losses))
            names = map(categories.names.__getitem__, codes.tolist())
            ledger.add_categories(zip(names, zip(*sums, strict=True), strict=True))
