"""Rows held in memory, for the analyses that need more than counts."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from streamkpi.analysis.fields import MOST_CATEGORIES, NO_CATEGORY, OTHER, Codes, Values
from streamkpi.metrics.classifier import class_order
from streamkpi.metrics.inputs.columns import Floats


@dataclass(frozen=True)
class Attribute:
    name: str
    values: Floats  # numbers, or places among the categories. NaN is missing
    categories: list[str] | None  # None for numbers

    @classmethod
    def of(cls, name: str, values: Values) -> "Attribute":
        """Where most values are numbers, the others are missing."""
        is_category = values.codes != NO_CATEGORY
        if np.count_nonzero(~np.isnan(values.numbers)) > np.count_nonzero(is_category):
            return cls(name, values.numbers, None)
        words = [
            values.categories[code] if code != NO_CATEGORY else None if x != x else f"{x:.15g}"
            for code, x in zip(values.codes.tolist(), values.numbers.tolist(), strict=True)
        ]
        common = Counter(word for word in words if word).most_common()
        names = [word for word, _ in common[:MOST_CATEGORIES]]
        names = sorted({*names, *[OTHER] * (len(common) > len(names))}, key=class_order)
        places = {word: float(at) for at, word in enumerate(names)}
        codes = [places.get(word, places.get(OTHER)) if word else np.nan for word in words]
        return cls(name, np.array(codes, np.float64), names)


@dataclass(frozen=True)
class Rows:
    attributes: list[Attribute]
    class_names: list[str]
    classes: Codes
    weights: Floats


class Reservoir:
    """A uniform, seeded sample of the rows that it is shown, in their order."""

    def __init__(self, size: int) -> None:
        self._size, self._random = size, np.random.default_rng(0)
        self._keys: Floats = np.zeros(0)
        self.columns: dict[object, Values] = {}
        self.seen = 0

    def add(self, count: int, columns: Mapping[object, Values]) -> None:
        """The columns are the same each time."""
        keys = np.concatenate((self._keys, self._random.random(count)))
        kept = np.sort(np.argsort(keys)[: self._size])
        old, new = kept[kept < len(self._keys)], kept[kept >= len(self._keys)] - len(self._keys)
        for name, values in columns.items():
            self.columns[name] = _joined(self.columns.get(name, values)[old], values[new])
        self._keys, self.seen = keys[kept], self.seen + count


def _joined(first: Values, second: Values) -> Values:
    """With only the categories that its rows have."""
    names: dict[str, int] = {}
    codes = []
    for part in (first, second):
        places = np.full(len(part.categories) + 1, NO_CATEGORY)
        for code in np.unique(part.codes[part.codes != NO_CATEGORY]).tolist():
            places[code] = names.setdefault(part.categories[code], len(names))
        codes.append(places[part.codes])
    numbers = np.concatenate((first.numbers, second.numbers))
    return Values(numbers, list(names), np.concatenate(codes))
