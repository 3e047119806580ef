"""Ranks fields by their information gain about a class, in bounded memory."""

import json
import math
from collections.abc import Collection, Iterator, Mapping
from typing import Any, Self

import numpy as np

from streamkpi.analysis import information
from streamkpi.analysis.best_splits import MOST_TRIED_IN_FULL, best_cut, best_halves
from streamkpi.analysis.buffered import BUFFER_SIZE, BufferedAccumulator
from streamkpi.analysis.class_counts import ClassCounts, padded
from streamkpi.analysis.fields import MISSING, OTHER, Codes, Values, read_value
from streamkpi.errors import InvalidEvent, shown
from streamkpi.metrics.base import Figures
from streamkpi.metrics.classification.classifier import class_order, lookalike_warning, whole
from streamkpi.metrics.envelope import pack_parts, unpack_parts
from streamkpi.metrics.inputs.arguments import checked_columns, raise_first
from streamkpi.metrics.inputs.class_reader import ClassReader
from streamkpi.metrics.inputs.columns import Floats, RowErrors, read_weights
from streamkpi.metrics.values import read_weight, required

MOST_CLASSES = 1000


class Splits(BufferedAccumulator):
    """Class counts by field, for entropy, information gain, gain ratio and Gini impurity.

    A number is split at its best threshold, unless its field is `categorical`.

    >>> splits = Splits()
    >>> splits.update("late", {"road": "A1", "rain": 4.5})
    >>> splits.update_many(["on time", "on time"], {"road": ["A1", "M4"], "rain": [0.0, 1.5]})
    >>> best = splits.result()["splits"][0]
    >>> best["field"], best["threshold"], round(best["gain"], 3)
    ('rain', 1.5, 0.918)
    """

    KIND = "splits"

    def __init__(self, *, categorical: Collection[str] = ()) -> None:
        names = [categorical] if isinstance(categorical, str) else categorical
        self.settings = {"categorical": sorted(set(map(str, names)))}
        self._classes: dict[str, int] = {}
        self._totals: Floats = np.zeros(0)
        self._count = 0
        self._fields: dict[str, ClassCounts] = {}
        self._buffer: list[tuple[int, dict[str, Any], float]] = []

    def update(self, target: object, fields: Mapping[str, object], *, weight: object = 1.0) -> None:
        """Counts one event. A field that it lacks is missing, which is a branch of its own."""
        if not isinstance(fields, Mapping):
            raise InvalidEvent(f"fields must be a mapping, got {shown(fields)}")
        name = ClassReader((), math.inf).name("target", target)
        values = {
            str(field): read_value(str(field), value, self._is_categorical(str(field)))
            for field, value in fields.items()
        }
        checked_weight = required("weight", weight, read_weight)
        self._buffer.append((int(self.class_codes([name])[0]), values, checked_weight))
        if len(self._buffer) >= BUFFER_SIZE:
            self._flush()

    def update_many(self, target: Any, fields: Any, *, weight: Any = None) -> None:
        """Counts columns of events. `fields` is a table, or a mapping of names to columns.

        Raises InvalidEvent, and counts none of them, if any row is invalid.
        """
        names = getattr(fields, "column_names", None) or getattr(fields, "columns", fields)
        if names is fields and not isinstance(fields, Mapping):
            raise InvalidEvent(f"fields must be a table or a mapping, got {shown(fields)}")
        given = [("target", target), *((str(name), fields[name]) for name in names)]
        weights = [] if weight is None else [("weight", weight)]
        columns = checked_columns(given + weights)
        row_errors: RowErrors = {}
        classes = ClassReader((), math.inf).labels("target", columns[0], row_errors, optional=False)
        values = {
            name: Values.read(name, column, row_errors, is_categorical=self._is_categorical(name))
            for (name, _), column in zip(given[1:], columns[1:], strict=False)
        }
        checked_weights = read_weights(columns[-1] if weights else None, row_errors)
        raise_first(row_errors)
        self.add_validated(self.class_codes(classes.names)[classes.starts], values, checked_weights)

    def result(self, *, base: float | str = 2) -> Figures:
        """The classes' `entropy` and `gini`, and each field's split, by falling `gain`.

        `base` is 2, "e" or 10. An undefined figure is None.
        """
        unit = information.units_per_bit(base)
        self._flush()
        names = sorted(self._classes, key=class_order)
        order = [self._classes[name] for name in names]
        totals, is_defined = self._totals[order], bool(self._totals.any())
        splits, notes = [], lookalike_warning(names)
        for name in sorted(self._fields):
            field = _FieldSplit(self._fields[name], names, order, totals, unit)
            if is_defined:
                splits.append({"field": name} | field.figures())
            notes += field.notes(name)
        return {
            "count": self._count,
            "classes": _by_class(names, totals),
            "entropy": float(information.entropy(totals)) * unit if is_defined else None,
            "gini": float(information.gini(totals)) if is_defined else None,
            "splits": sorted(splits, key=lambda each: (-round(each["gain"], 12), each["field"])),
            "notes": notes,
        }

    def __repr__(self) -> str:
        self._flush()
        return f"<Splits: {self._count:,} events, {len(self._fields):,} fields>"

    def _is_categorical(self, field: str) -> bool:
        return field in self.settings["categorical"]

    def class_codes(self, names: list[str]) -> Codes:
        new = [name for name in names if name not in self._classes]
        if len(self._classes) + len(new) > MOST_CLASSES:
            raise InvalidEvent(
                f"target is {shown(new[-1])}, past the limit of {MOST_CLASSES:,} classes"
            )
        if new:
            self._classes |= {name: at for at, name in enumerate(new, len(self._classes))}
            self._totals = np.pad(self._totals, (0, len(new)))
        return np.array([self._classes[name] for name in names], np.intp)

    def add_validated(
        self, classes: Codes, values: Mapping[str, Values], weights: Floats | None
    ) -> None:
        weights = np.ones(len(classes)) if weights is None else weights
        self._count += len(classes)
        self._totals += np.bincount(classes, weights, len(self._totals))
        rows = weights > 0
        for name, column in values.items():
            counts = self._fields.setdefault(name, ClassCounts())
            counts.add(column[rows], classes[rows], weights[rows])

    def _flush(self) -> None:
        if self._buffer:
            classes, rows, weights = zip(*self._buffer, strict=True)
            self._buffer = []
            values = {
                name: Values.read(name, [row.get(name) for row in rows], {}, is_categorical=False)
                for name in dict.fromkeys(name for row in rows for name in row)
            }
            self.add_validated(np.array(classes, np.intp), values, np.array(weights))

    def _merge(self, other: Self) -> None:
        classes = self.class_codes(list(other._classes))
        self._totals[classes] += other._totals
        self._count += other._count
        for name, counts in other._fields.items():
            self._fields.setdefault(name, ClassCounts()).merge(counts, classes)

    def dump(self) -> tuple[bytes, bytes]:
        categories = {name: list(each.categories) for name, each in self._fields.items()}
        sums = [self._count, dict(zip(self._classes, self._totals, strict=True)), categories]
        parts = []
        for each in self._fields.values():
            tables = (padded(x, 0, len(self._classes)) for x in (each.by_bin, each.by_category))
            parts += [each.histogram.dump(), np.vstack(list(tables)).astype("<f8").tobytes()]
        return json.dumps(sums).encode(), pack_parts(parts)

    def load(self, sums: bytes, histogram: bytes) -> None:
        count, totals, categories = json.loads(sums)
        self.class_codes(list(totals))
        self._count, self._totals = int(count), np.array(list(totals.values()), np.float64)
        parts = unpack_parts(histogram)
        for name, bins, table in zip(categories, parts[::2], parts[1::2], strict=True):
            each = self._fields[name] = ClassCounts()
            each.histogram.merge_dump(bins)
            each.edges = each.histogram.bins()[:, 1].copy()
            each.categories = {category: at for at, category in enumerate(categories[name])}
            shape = len(each.edges) + len(each.categories), len(totals)
            counts = np.frombuffer(table, "<f8").reshape(shape).astype(np.float64)
            each.by_bin, each.by_category = np.vsplit(counts, [len(each.edges)])


class _FieldSplit:
    """Scores one field's splits, with the classes in their final order."""

    def __init__(
        self, counts: ClassCounts, classes: list[str], order: list[int], totals: Floats, unit: float
    ) -> None:
        self._classes, self._unit, self._edges = classes, unit, counts.edges
        self._by_bin = padded(counts.by_bin, 0, len(order))[:, order]
        rows = padded(counts.by_category, 0, len(order))[:, order]
        names = sorted(counts.categories, key=class_order)
        self._branches = {name: rows[counts.categories[name]] for name in names}
        missing = totals - self._by_bin.sum(axis=0) - rows.sum(axis=0)
        if (is_real := missing > 1e-9 * totals).any():  # and not the rounding of weights
            self._branches[MISSING] = missing * is_real

    def figures(self) -> Figures:
        others = list(self._branches.values())
        if len(self._edges) > 1:
            cut = best_cut(self._by_bin) + 1
            sides = [self._by_bin[:cut].sum(axis=0), self._by_bin[cut:].sum(axis=0)]
            threshold = {"threshold": float(self._edges[cut - 1]), "counts": self._counts(sides)}
            return self._scores([*sides, *others]) | threshold
        names = [*(f"{edge:.15g}" for edge in self._edges), *self._branches]
        table = np.array([*self._by_bin, *others])
        figures = self._scores(table) | {"values": len(names)}
        return figures | ({"two_way": self._two_way(names, table)} if len(names) > 1 else {})

    def notes(self, field: str) -> Iterator[str]:
        yield from lookalike_warning(list(self._branches), f"values of {field!r}")
        if OTHER in self._branches:
            yield f"{field!r} has too many values, or huge ones. Some are pooled under {OTHER}."
        if len(self._edges) > 1 and (texts := sorted(self._branches.keys() - {MISSING})):
            yield (
                f"{field!r} has text among its numbers, such as {shown(texts[0])}. "
                "Each such value is a branch of its own."
            )
        elif len(self._branches) > MOST_TRIED_IN_FULL and len(self._classes) > 2:
            yield f"The two-way split of {field!r} is the best of many, but not of all."

    def _two_way(self, names: list[str], table: Floats) -> Figures:
        left = best_halves(table)
        # The side with fewer values reads better.
        left = left if (left.sum(), not left[0]) < ((~left).sum(), left[0]) else ~left
        sides = [table[left].sum(axis=0), table[~left].sum(axis=0)]
        return {
            "left": [name for name, is_left in zip(names, left, strict=True) if is_left],
            "right": [name for name, is_left in zip(names, left, strict=True) if not is_left],
            **self._scores(sides),
            "counts": self._counts(sides),
        }

    def _scores(self, branches: Any) -> Figures:
        gain, ratio, gini = map(float, information.scores(np.array(branches)))
        ratio_or_none = None if math.isnan(ratio) else ratio
        return {"gain": gain * self._unit, "gain_ratio": ratio_or_none, "gini": gini}

    def _counts(self, sides: list[Floats]) -> list[dict[str, float]]:
        return [_by_class(self._classes, side) for side in sides]


def _by_class(names: list[str], counts: Floats) -> dict[str, float]:
    return dict(zip(names, map(whole, counts.tolist()), strict=True))
