"""Tells what kind of values a sample's field holds, and so which task fits."""

import re
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Literal, cast

import numpy as np
from numpy.typing import NDArray

from streamkpi.errors import InvalidEvent
from streamkpi.ingest.columns import as_labels, as_numbers
from streamkpi.metrics.inputs.compounds import read_collection, read_mapping
from streamkpi.metrics.values import BinaryLabels

Kind = Literal["nothing", "binary", "whole numbers", "fractions", "text", "lists", "mappings"]

_AMOUNT = re.compile(r"[0-9][.,][0-9]")
_PLAIN = re.compile(r"[\w.-]+")
_MOSTLY = 0.9  # the rest may be bad values


def kind_of(values: list[Any]) -> Kind:
    if not values:
        return "nothing"
    shapes = Counter(map(_shape, values))
    for shape in ("lists", "mappings"):
        if shapes[shape] > len(values) / 2:
            return shape
    numbers, labels = numbers_in(values), binary_labels_in(values)
    is_number, is_label = np.isfinite(numbers), ~np.isnan(labels)
    # A number is no mere bad value: it is a third class, or a quantity.
    others = np.count_nonzero(is_number & ~is_label) + ({-1, 0, 1} <= set(numbers.tolist()))
    if is_label.mean() >= _MOSTLY and not others:
        return "binary"
    if is_number.mean() < _MOSTLY:
        return "text"
    return "fractions" if np.mean(numbers[is_number] % 1 > 0) > 1 - _MOSTLY else "whole numbers"


def has_amounts(values: list[Any]) -> bool:
    """Whether text such as "EUR 12.50" is common."""
    return sum(bool(_AMOUNT.search(str(value))) for value in values) > (1 - _MOSTLY) * len(values)


def numbers_in(values: list[Any]) -> NDArray[np.float64]:
    """NaN for whatever is no number."""
    numbers = np.full(len(values), np.nan)
    for row, value in enumerate(cast("list[Any]", as_numbers(values))):
        with suppress(TypeError, ValueError, OverflowError):
            numbers[row] = np.nan if _shape(value) else float(value)
    return numbers


def binary_labels_in(values: list[Any], positive: object = None) -> NDArray[np.float64]:
    """1, 0, or NaN for whatever is no such label."""
    coded, labels = as_labels(values), BinaryLabels(positive)
    readings = np.full(len(coded.distinct), np.nan)
    for code, value in enumerate(coded.distinct):
        with suppress(InvalidEvent):
            readings[code] = labels.read("y_true", value)
    return readings.take(coded.codes)


def _shape(value: Any) -> str | None:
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
