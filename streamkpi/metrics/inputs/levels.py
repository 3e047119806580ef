"""The levels of quantiles, as numbers and in names such as q0.05 or p90."""

import numbers
import re
from collections.abc import Iterable, Mapping, Sequence, Set
from typing import TypeAlias

import numpy as np

from streamkpi.errors import shown

Levels: TypeAlias = tuple[float, ...]

_MOST_LEVELS = 1000
EXAMPLE = "such as q0.05 or p90"

_NUMBER = r"[0-9]{1,9}(?:\.[0-9]{1,20})?(?:e-[0-9]{1,2})?|\.[0-9]{1,20}"
# After a word for it, or alone, any number is a level. After other text, only a fraction is.
_NAME = re.compile(
    rf"(?i)(?P<prefix>(?:.*[_. -])?(?:q|p|quantile|percentile)[_ ]?|_?|.*[_ ](?=0\.))"
    rf"(?P<number>{_NUMBER})(?P<percent> ?%)?"
)
_FRACTION_WITH_UNDERSCORE = re.compile(r"(?<![0-9.])0[_,](?=[0-9]+$)")  # where no dot may stand


def checked_levels(levels: object) -> list[float]:
    if isinstance(levels, str | bytes | Mapping | Set) or not isinstance(levels, Iterable):
        raise ValueError(f"levels must be a list such as [0.1, 0.5, 0.9], got {shown(levels)}")
    given = list(levels)
    for level in given:
        if not isinstance(level, numbers.Real) or not 0 < _rounded(level) < 1:
            raise ValueError(f"levels must be above 0 and below 1, got {shown(level)}")
    if not 0 < len(given) <= _MOST_LEVELS:
        raise ValueError(f"levels must have 1 to {_MOST_LEVELS:,} items, got {len(given):,}")
    checked = list(map(_rounded, given))
    if len(set(checked)) < len(checked):
        raise ValueError(f"levels must differ, got {shown(checked)}")
    return checked


def prefix_of(name: object) -> str | None:
    """What comes before the level in a name. None if it has no level."""
    return match["prefix"] if (match := _match(name)) else None


def levels_named(names: Sequence[object]) -> dict[float, int]:
    """Each level that these names have, rising, with its name's index. Other names are passed over.

    A number of 1 or more is a percentage, and then so are the others with its prefix.
    """
    matches = {at: match for at, name in enumerate(names) if (match := _match(name))}
    in_percent = {x["prefix"] for x in matches.values() if float(x["number"]) >= 1}
    if len(matches) > 1 and all(
        len(x["number"]) == 1 and not x["percent"] for x in matches.values()
    ):
        listed = shown([names[at] for at in matches])
        raise ValueError(f"{listed} could be quartiles or percentiles: name them as q0.25")
    found: dict[float, int] = {}
    for at, match in matches.items():
        is_percent = match["percent"] or match["prefix"] in in_percent
        level = _rounded(float(match["number"]) / (100 if is_percent else 1))
        if not 0 < level < 1 or (len(match["number"]) > 2 and match["number"].isdecimal()):
            raise ValueError(f"{shown(names[at])} is no level between 0 and 1, {EXAMPLE}")
        if found.setdefault(level, at) != at:
            raise ValueError(f"{shown(names[found[level]])} and {shown(names[at])} are one level")
    if len(found) > _MOST_LEVELS:
        raise ValueError(f"there are more than {_MOST_LEVELS:,} levels")
    return dict(sorted(found.items()))


def listed_levels(levels: Iterable[float]) -> str:
    return shown(list(levels))


def _match(name: object) -> re.Match[str] | None:
    if isinstance(name, bool) or not isinstance(name, str | numbers.Real):
        return None
    text = name if isinstance(name, str) else str(name)  # `str` would give an enum's name
    return _NAME.fullmatch(_FRACTION_WITH_UNDERSCORE.sub("0.", text.strip()[-100:]))


def _rounded(level: object) -> float:
    """So that 0.1 + 0.2 is 0.3, and a float32's 0.1 is 0.1, even once it has been widened."""
    try:
        number = float(str(level))
    except ValueError:  # a bool or a Fraction
        return 0 if isinstance(level, bool) else _rounded(float(level))  # type: ignore[arg-type]
    rounded = float(f"{number:.12g}")
    if rounded != number and 0 < number < 1 and float(narrow := np.float32(number)) == number:
        return float(str(narrow))
    return rounded
