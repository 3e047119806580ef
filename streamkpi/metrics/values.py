"""Reads single values: the one place that decides what is a number, a label or missing."""

import copy
import math
import numbers
import re
from collections.abc import Callable, Collection, Mapping, Set
from decimal import Decimal
from enum import Enum
from typing import Any, TypeVar
from unicodedata import normalize

import numpy as np

from streamkpi.accumulators.accumulator import LARGEST_NUMBER
from streamkpi.errors import InvalidEvent, shown, storable

T = TypeVar("T")

# Labels of these types can be cached: they are immutable, and equal ones mean the same.
SAFE_TO_REMEMBER = (str, int, float, np.number, np.bool_)
# What a spreadsheet saves in place of a value.
FORMULA_ERROR = r"#(?:DIV/0|VALUE|REF|NUM|NULL|SPILL|CALC|ERROR)!|#NAME\?|#{3,}|Err:5[0-9]{2}"

_MISSING_TEXT = frozenset({"", "na", "n/a", "#n/a", "<na>", "null", r"\n"})
_IMMUTABLE = frozenset({str, int, float, bool, type(None)})
_MISSING_TYPES = frozenset({"NoneType", "NAType", "NaTType", "MaskedConstant"})
_WHOLE_WITH_ZEROS = re.compile(r"(-?(?:0|[1-9][0-9]*))\.0+")
_FRACTION = re.compile(r"-?[0-9]*[.,][0-9]+(?:e-[0-9]+| ?%)?|-?[0-9]e-[0-9]+|[0-9]+ ?%")
_DEFAULT_LABELS = {"1": True, "yes": True, "0": False, "-1": False, "no": False}


def is_missing(value: object) -> bool:
    """Whether nothing was given. NaN is not included: an accumulator refuses it as a score."""
    if isinstance(value, str):
        return value.strip().lower() in _MISSING_TEXT
    return type(value).__name__ in _MISSING_TYPES


def is_nan(value: object) -> bool:
    if isinstance(value, str):
        return value.strip().lower() in ("nan", "-nan")  # C prints both
    if isinstance(value, float | np.floating):
        return math.isnan(value)
    return isinstance(value, Decimal) and value.is_nan()


def is_missing_or_nan(value: object) -> bool:
    return is_nan(value) or is_missing(value)


def missing(field: str, value: object) -> InvalidEvent:
    return InvalidEvent(f"{field} is missing" + ("" if value is None else f", got {shown(value)}"))


def required(field: str, value: object, read: Callable[[str, object], T | None]) -> T:
    if (parsed := read(field, value)) is None:
        raise missing(field, value)
    return parsed


def read_number(field: str, value: object) -> float | None:
    """A finite number, from a number or its text. None if it is missing."""
    if is_missing(value):
        return None
    value = _plain(value)
    if isinstance(value, bool):
        hint = ": a predicted label goes in y_pred" if field.startswith("y_score") else ""
        raise InvalidEvent(f"{field} must be a number, got {value}{hint}")
    try:
        # float() also takes bytes, one-element arrays and "1_000", none of which a user means.
        if not isinstance(value, numbers.Real | Decimal | str) or (
            isinstance(value, str) and "_" in value
        ):
            raise ValueError
        number = float(value)
    except OverflowError:
        number = math.inf
    except (ValueError, TypeError):
        is_list = isinstance(value, list) or (isinstance(value, str) and value.startswith("["))
        hint = ": pick the positive class's item, as in probability[1]"
        hint *= is_list and field == "y_score"
        raise InvalidEvent(f"{field} must be a number, got {shown(value)}{hint}") from None
    if not math.isfinite(number):
        raise InvalidEvent(f"{field} must be a finite number, got {shown(value)}")
    if abs(number) > LARGEST_NUMBER:
        raise InvalidEvent(f"{field} must be within ±{LARGEST_NUMBER:g}, got {shown(value)}")
    return number


def read_target(field: str, value: object) -> float | None:
    """As `read_number`, but NaN is missing too: that is how tables say "no label yet"."""
    return None if is_missing_or_nan(value) else read_number(field, value)


def read_weight(field: str, value: object) -> float | None:
    weight = read_number(field, value)
    if weight is not None and weight < 0:
        raise InvalidEvent(f"{field} must not be negative, got {shown(_plain(value))}")
    return weight


def text_of(field: str, value: object) -> str:
    """A single value as text, so that 1, 1.0 and "1" are one thing, while "07" and "7" are two."""
    value = _plain(value)
    if isinstance(value, str):
        return storable(value)
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, Collection):
        raise InvalidEvent(f"{field} must be a single value, got {shown(value)}")
    try:
        if isinstance(value, float | Decimal) and math.isfinite(value) and value == int(value):
            return str(int(value))
        return str(value)
    except ValueError:
        raise InvalidEvent(f"{field} cannot be written as text, got {shown(value)}") from None


def composed(text: str) -> str:
    """In Unicode's NFC, since macOS writes é as an e and an accent."""
    return normalize("NFC", text)


def canonical_text(field: str, value: object) -> str:
    """As `text_of`, but "1.0", "true" and 1 are one, since tables and JSON keys vary."""
    text = without_zero_decimals(text_of(field, value).strip())
    return {"true": "1", "false": "0", "-0": "0"}.get(text.lower(), text)


def without_zero_decimals(text: str) -> str:
    return whole[1] if (whole := _WHOLE_WITH_ZEROS.fullmatch(text)) else text


def class_name(field: str, value: object) -> str:
    return composed(canonical_text(field, value))


def refuse_formula_error(field: str, name: str) -> None:
    """It would count as a class of its own, or as a negative."""
    if name.startswith(("#", "Err:")) and re.fullmatch(FORMULA_ERROR, name):
        raise InvalidEvent(f"{field} is {shown(name)}, which is a spreadsheet's error, not a label")


def caseless(name: str) -> str:
    return composed(name.casefold())


class BinaryLabels:
    """Decides whether a label is the positive class."""

    def __init__(self, positive: object) -> None:
        self.positive = None if positive is None else class_name("positive", positive)
        self._has_fraction = any(mark in (self.positive or "") for mark in ".,%")

    def read(self, field: str, value: object) -> bool | None:
        """True or False, or None if the label is missing."""
        if field == "y_pred" and isinstance(value, Mapping):
            raise InvalidEvent(
                f"y_pred must be a label, got {shown(value)}: "
                "the positive class's probability goes in y_score"
            )
        # A class may really be called "NA", if the user says so.
        if is_missing_or_nan(value) and not (isinstance(value, str) and value == self.positive):
            return None
        name = class_name(field, value)
        if self.positive and caseless(name) == caseless(self.positive):
            return True
        refuse_formula_error(field, name)
        if field == "y_pred" and _FRACTION.fullmatch(name) and not self._has_fraction:
            raise InvalidEvent(
                f"y_pred must be a label, got {shown(_plain(value))}: a score goes in y_score"
            )
        if self.positive is not None:
            if name.lower() in ("inf", "-inf", "infinity", "-infinity"):
                raise InvalidEvent(f"{field} must be a label, got {shown(_plain(value))}")
            return False
        is_positive = _DEFAULT_LABELS.get(name.lower().removeprefix("+"))
        if is_positive is None:
            raise InvalidEvent(
                f"{field} must be 1, true or yes, or 0, -1, false or no, got "
                f"{shown(_plain(value))}: set `positive` to name the positive label, or use the "
                "task multiclass"
            )
        return is_positive


def has_named_index(value: Any) -> bool:
    """Whether it is a pandas Series, such as a row, whose index is more than positions."""
    is_series = hasattr(value, "to_dict") and hasattr(value, "index")
    return is_series and list(value.index) != list(range(len(value)))


def defensive_copy(value: object) -> object:
    """A copy of what the caller might change."""
    if type(value) in _IMMUTABLE or isinstance(value, str | bytes):
        return value
    if type(value) is dict or isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, np.ndarray):
        return value.copy()
    if isinstance(value, Set):  # as a list, it would seem to have an order
        return set(value)
    if not isinstance(value, Collection):
        return value
    return copy.copy(value) if has_named_index(value) else list(value)


def _plain(value: object) -> object:
    if isinstance(value, Enum):
        value = value.value
    if isinstance(value, np.generic | np.ndarray) and value.ndim == 0:
        # A time's item can be a bare count of nanoseconds.
        return str(value) if value.dtype.kind in "mM" else value.item()
    return value
