"""Infers what kind of values a sampled field holds, from which the task is inferred."""

import re
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Literal, cast

import numpy as np
from numpy.typing import NDArray

from streamkpi.errors import InvalidEvent
from streamkpi.ingest.columns import as_labels, as_numbers
from streamkpi.metrics.inputs.columns import read_distinct
from streamkpi.metrics.inputs.compounds import read_collection, read_mapping
from streamkpi.metrics.values import BinaryLabels

ValueKind = Literal["nothing", "binary", "whole numbers", "fractions", "text", "lists", "mappings"]

_AMOUNT = re.compile(r"[0-9][.,][0-9]")
_PLAIN = re.compile(r"[\w.-]+")
_MIN_SHARE = 0.9  # of the values that must be of a kind; the rest may be invalid

MIN_VALUES = 20  # fewer may have a pattern by chance


def value_kind(values: list[Any]) -> ValueKind:
    if not values:
        return "nothing"
    shapes = Counter(map(_compound_kind, values))
    for shape in ("lists", "mappings"):
        if shapes[shape] > len(values) / 2:
            return shape
    numbers, labels = numbers_in(values), binary_labels_in(values)
    is_number, is_label = np.isfinite(numbers), ~np.isnan(labels)
    # A number that is not a binary label is a third class or a quantity, not an invalid value.
    others = np.count_nonzero(is_number & ~is_label) + ({-1, 0, 1} <= set(numbers.tolist()))
    if is_label.mean() >= _MIN_SHARE and not others:
        return "binary"
    if is_number.mean() < _MIN_SHARE:
        return "text"
    return "fractions" if np.mean(numbers[is_number] % 1 > 0) > 1 - _MIN_SHARE else "whole numbers"


def has_amounts(values: list[Any]) -> bool:
    """Whether text such as "EUR 12.50" is common."""
    amounts = sum(bool(_AMOUNT.search(str(value))) for value in values)
    return amounts > (1 - _MIN_SHARE) * len(values)


def numbers_in(values: list[Any]) -> NDArray[np.float64]:
    """The values as floats, with NaN for each that is not a number."""
    numbers = np.full(len(values), np.nan)
    for row, value in enumerate(cast("list[Any]", as_numbers(values, "."))):
        with suppress(TypeError, ValueError, OverflowError):
            numbers[row] = np.nan if _compound_kind(value) else float(value)
    return numbers


def binary_labels_in(values: list[Any], positive: object = None) -> NDArray[np.float64]:
    """The values as 1 and 0, with NaN for each that is not a binary label."""
    coded, labels = as_labels(values, ","), BinaryLabels(positive)
    parsed = read_distinct(coded, lambda value: labels.read("y_true", value), {}, None)
    return np.array(parsed, np.float64).take(coded.codes)


def _compound_kind(value: Any) -> str | None:
    if isinstance(value, int | float) or (isinstance(value, str) and _PLAIN.fullmatch(value)):
        return None
    with suppress(InvalidEvent):
        if isinstance(read_mapping("", value), Mapping):
            return "mappings"
    with suppress(InvalidEvent):
        if read_collection("", value) is not None:
            return "lists"
    # A list in a form that we cannot read must not pass for a class's name.
    return "lists" if isinstance(value, str) and value[:1] + value[-1:] in ("[]", "{}") else None
