"""Quantile forecasts that are spread over columns, named as "q*" or as ["p10", "p90"]."""

import re
from contextlib import suppress
from typing import Any

from streamkpi.config.class_columns import is_spread, listed_in, spread_over
from streamkpi.errors import ConfigError, shown
from streamkpi.metrics.inputs.levels import EXAMPLE, checked_levels, levels_named, prefix_of

_INTO_THE_LEVEL = re.compile(r"(?:^|(?<=[qpQP_ ]))(?!0\*)[0-9][0-9.]*\*")


def with_plain_columns(fields: Any) -> Any:
    """The keys of [fields], with a list of columns as text, and with q0.* as q0*."""
    if not isinstance(fields, dict):
        return fields
    plain = dict(fields)
    for role in plain.keys() & {"y_pred", "challenger"}:
        if isinstance(field := plain[role], list) and all(isinstance(x, str) for x in field):
            plain[role] = ",".join(field)
        elif isinstance(field, str):  # the point is a part of the level
            plain[role] = re.sub(r"(?:^|(?<=[qpQP_ ]))0\.\*", "0*", field)
    return plain


def lists_levels(field: object) -> bool:
    """Whether it is a list of columns that are named for levels."""
    names = listed_in(field) if isinstance(field, str) and "," in field else field
    return isinstance(names, list | tuple) and all(prefix_of(x) is not None for x in names)


def levels_listed(field: str | None) -> list[float] | None:
    """Those of a list of columns, or of one column."""
    with suppress(ValueError):
        if field and "*" not in field:
            return list(levels_named(listed_in(field))) or None
    return None


def level_read_by(name: str, field: str, levels: list[float] | None) -> float | None:
    """The level that `name` is the column, the key or the place of, if it is a part of `field`."""
    if is_spread(field):
        label = spread_over(field, [name], ()).get(name)
    else:
        steps = re.fullmatch(rf'{re.escape(field)}(?:\.(.+)|\["(.+)"\]|\[(-?[0-9]+)\])?', name)
        if steps and steps[3] and levels and -len(levels) <= int(steps[3]) < len(levels):
            return checked_levels(levels)[int(steps[3])]
        label = steps and (steps[1] or steps[2] or name)
    with suppress(ValueError):
        return next(iter(levels_named([label])), None)
    return None


def check_columns(key: str, field: str, levels: list[float] | None) -> None:
    if not is_spread(field):
        return
    if "*" in field:
        if _INTO_THE_LEVEL.search(field):
            raise ConfigError(f"{key}: the * of {shown(field)} must stand for the whole level")
        return
    for name in listed_in(field):
        if prefix_of(name) is None:
            raise ConfigError(f"{key}: the column {shown(name)} must name its level, {EXAMPLE}")
    try:
        listed = levels_named(listed_in(field))
    except ValueError as error:
        raise ConfigError(f"{key}: {error}") from None
    for level in sorted(set(checked_levels(levels) if levels else ()) - listed.keys()):
        raise ConfigError(f"{key}: no column is named for the level {level}")
