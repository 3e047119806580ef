"""Rows held in memory, for the analyses that need more than counts."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from streamkpi.analysis.fields import MOST_CATEGORIES, NO_CATEGORY, OTHER, Codes, Values
from streamkpi.metrics.classification.classifier import class_order
from streamkpi.metrics.inputs.columns import Floats

_PADDED = re.compile(r"\s*[0-9]+\.[0-9]*[1-9]0+\s*")


def is_padded(value: object) -> bool:
    """Whether it is text such as 5.10, which as a number would equal 5.1."""
    return isinstance(value, str) and bool(_PADDED.fullmatch(value))


@dataclass(frozen=True)
class Attribute:
    name: str
    values: Floats  # numbers, or indexes into the categories. NaN is missing
    categories: list[str] | None  # None for numbers

    @classmethod
    def of(cls, name: str, values: Values) -> "Attribute":
        """Where most values are numbers, the others are missing. A 5.10 shows that none is."""
        is_category = values.codes != NO_CATEGORY
        has_numbers = np.count_nonzero(~np.isnan(values.numbers)) > np.count_nonzero(is_category)
        if has_numbers and not any(map(is_padded, values.categories)):
            return cls(name, values.numbers, None)
        texts = [
            values.categories[code] if code != NO_CATEGORY else None if x != x else f"{x:.15g}"
            for code, x in zip(values.codes.tolist(), values.numbers.tolist(), strict=True)
        ]
        common = Counter(text for text in texts if text).most_common()
        names = [text for text, _ in common[:MOST_CATEGORIES]]
        names = sorted({*names, *[OTHER] * (len(common) > len(names))}, key=class_order)
        places = {text: float(at) for at, text in enumerate(names)}
        codes = [places.get(text, places.get(OTHER)) if text else np.nan for text in texts]
        return cls(name, np.array(codes, np.float64), names)


@dataclass(frozen=True)
class Rows:
    attributes: list[Attribute]
    class_names: list[str]
    classes: Codes
    weights: Floats


class Reservoir:
    """A seeded reservoir sample of rows, kept in their original order."""

    def __init__(self, size: int) -> None:
        self._size, self._random = size, np.random.default_rng(0)
        self._keys: Floats = np.zeros(0)
        self.columns: dict[object, Values] = {}
        self.seen = 0

    def add(self, count: int, columns: Mapping[object, Values]) -> None:
        """Every call must give the same columns."""
        keys = np.concatenate((self._keys, self._random.random(count)))
        kept = np.sort(np.argsort(keys)[: self._size])
        old, new = kept[kept < len(self._keys)], kept[kept >= len(self._keys)] - len(self._keys)
        for name, values in columns.items():
            self.columns[name] = _concatenate(self.columns.get(name, values)[old], values[new])
        self._keys, self.seen = keys[kept], self.seen + count


def _concatenate(first: Values, second: Values) -> Values:
    """The result keeps only the categories that its rows have."""
    names: dict[str, int] = {}
    codes = []
    for part in (first, second):
        places = np.full(len(part.categories) + 1, NO_CATEGORY)
        for code in np.unique(part.codes[part.codes != NO_CATEGORY]).tolist():
            places[code] = names.setdefault(part.categories[code], len(names))
        codes.append(places[part.codes])
    numbers = np.concatenate((first.numbers, second.numbers))
    return Values(numbers, list(names), np.concatenate(codes))
