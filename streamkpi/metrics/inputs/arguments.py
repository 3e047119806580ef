"""Checks the arguments of the accumulators' public methods."""

import numbers
from collections.abc import Collection, Container, Mapping
from typing import Any

from streamkpi.errors import InvalidEvent, shown
from streamkpi.metrics.inputs.columns import RowErrors, as_column


def checked_columns(given: Collection[tuple[str, Any]], compound: Container[str] = ()) -> list[Any]:
    columns = [x if field in compound else as_column(field, x) for field, x in given]
    if len({len(column) for column in columns}) > 1:
        lengths = (f"{field} has {len(x)}" for (field, _), x in zip(given, columns, strict=True))
        raise InvalidEvent(f"the columns differ in length: {', '.join(lengths)}")
    return columns


def raise_first(row_errors: RowErrors) -> None:
    if row_errors:
        others = f" ({len(row_errors):,} rows are invalid)" if len(row_errors) > 1 else ""
        raise InvalidEvent(f"row {min(row_errors)}: {row_errors[min(row_errors)]}{others}")


def check_same(settings: Mapping[str, Any], others: Mapping[str, Any]) -> None:
    for key, own in settings.items():
        if others[key] != own:
            raise ValueError(f"cannot merge: {key} is {own!r} here and {others[key]!r} there")


def checked_number(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or value != value:
        raise ValueError(f"{name} must be a number, got {shown(value)}")
    return float(value)


def checked_share(name: str, value: object) -> float:
    if not 0 <= (share := checked_number(name, value)) <= 1:
        raise ValueError(f"{name} must be from 0 to 1, got {share}")
    return share


def checked_whole(name: str, value: object, least: int, most: int) -> int:
    if (
        isinstance(value, numbers.Integral)
        and not isinstance(value, bool)
        and least <= int(value) <= most
    ):
        return int(value)
    raise ValueError(
        f"{name} must be a whole number from {least:,} to {most:,}, got {shown(value)}"
    )
