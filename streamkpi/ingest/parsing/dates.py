"""Dates as people write them: 01/03/2024 9:30 PM, 1 Mar 2024, 20240301 and the like.

Arrow splits off each value's clock, so that dateutil reads each spelling of a day only once.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import date, datetime, time
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from dateutil import parser
from numpy.typing import NDArray

from streamkpi.config.format_options import FormatOptions
from streamkpi.times import DAY, NO_TIME, SECOND, Times, instant_of

NO_SUCH_DATE = NO_TIME + 1
WEEKDAY = r"(?i)^\s*(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,?\s+)?"
NUMERIC_DATE = r"\d{1,4}[./-] ?\d\d?[./-] ?\d{1,4}"

_SPLIT = (
    r"(?i)^(?P<day>.*?\d\.?)(?:(?:[T:_]|,?\s+(?:at\s+)?)(?P<hour>[012]?\d)"
    r"(?:(?P<colons>:[0-5]\d(?::[0-5]\d(?:[.,]\d+)?)?)|(?P<points>\.[0-5]\d(?:\.[0-5]\d(?:[.,]\d+)?)?))"
    r"(?:[\s\x{a0}\x{202f}]*(?P<half>[ap])\.?m\.?)?(?P<rest>[^\d.:].*)?)?\s*$"
)
_NUMERIC = re.compile(rf"({NUMERIC_DATE})\.?( 00:00.*)")
# dateutil would take GMT+1 for an hour behind, as POSIX does.
_NAMES_BY_AN_OFFSET = re.compile(r"(?i)(?:UTC?|GMT)?([+-][\d:]+)(?:\s*(?:[a-z]{3,5}|[\[(].*))?\s*$")


class _Calendar(parser.parserinfo):
    def convertyear(self, year: int, century_specified: bool = False) -> int:
        """From 1969 to 2068, as in POSIX. dateutil's own rule changes every year."""
        return year if century_specified or year > 99 else (year + 31) % 100 + 1969


_CALENDAR, _NO_YEAR = _Calendar(), datetime(1, 1, 1)  # noqa: DTZ001


def read_dates(text: Any, options: FormatOptions) -> Times:
    """NO_TIME where the text is no time. `date_order` decides only where several orders fit."""
    parts = pc.extract_regex(text, _SPLIT)
    day, hour, colons, points, half, rest = (part.fill_null("") for part in parts.flatten())
    spellings = _joined(day, rest, " 00:00").dictionary_encode()
    days = [_midnight(each, options.date_order) for each in spellings.dictionary.to_pylist()]
    starts, is_local = np.array(days, np.int64).reshape(-1, 2)[np.asarray(spellings.indices)].T
    hours, halves = _numbers(hour), np.asarray(pc.binary_length(half)) > 0
    is_time = (starts != NO_TIME) & (hours <= np.where(halves, 12, 24))
    hours = np.where(
        halves, hours % 12 + 12 * np.asarray(pc.starts_with(half, "p", ignore_case=True)), hours
    )
    clock = pc.binary_replace_slice(_joined(colons, points, ""), 0, 1, "")  # mm:ss.ffffff
    minutes, seconds = (_numbers(pc.utf8_slice_codeunits(clock, at, at + 2)) for at in (0, 3))
    clocks = ((hours * 60 + minutes) * 60 + seconds) * SECOND
    clocks += _numbers(pc.ascii_rpad(pc.utf8_slice_codeunits(clock, 6, 12), 6, "0"))
    times = np.where(is_time & (clocks <= DAY), starts + clocks, NO_TIME)
    times[is_local > 0] = options.instants(times[is_local > 0])
    return times


def read_compact(numbers: NDArray[Any]) -> Times | None:
    """20240301, 202403011230 or 20240301123000, if that is what most of the numbers are."""
    for scale in (1, 10**4, 10**6) if numbers.itemsize >= 4 else ():
        fits = (numbers >= 19_000_000 * scale) & (numbers < 21_000_000 * scale)
        if 2 * np.count_nonzero(fits) > len(numbers):
            whole = np.where(fits & (numbers % 1 == 0), numbers, 0).astype(np.int64)
            days, codes = np.unique(whole // scale, return_inverse=True)
            spelt = (f"{x // 10**4}-{x // 100 % 100}-{x % 100} 00:00" for x in days.tolist())
            starts = np.array([_midnight(each, "YMD")[0] for each in spelt])[codes]
            clock = whole % scale * (10**6 // scale) // np.array([[10**4], [100], [1]]) % 100
            is_time = (starts != NO_TIME) & (clock.T < [24, 60, 60]).all(axis=1)
            if 2 * np.count_nonzero(is_time) > len(numbers):
                times = starts + [3600, 60, 1] @ clock * SECOND
                return np.select([is_time, fits], [times, NO_SUCH_DATE], NO_TIME)
    return None


def dates_by_order(text: str, given: str | None = None) -> Iterator[tuple[str, date]]:
    """Each order in which three numbers are a date, with that date."""
    for order in ("DMY", "MDY", "YMD"):
        parts = dict(zip(order, re.findall(r"\d+", text), strict=True))
        # 24.03.01 for the year 2024 is so rare that it needs an explicit date_order.
        is_rare = order == "YMD" != given and text.find(".") == 2
        if len(parts["Y"]) in (2, 4) and len(parts["D"] + parts["M"]) <= 4 and not is_rare:
            year = _CALENDAR.convertyear(int(parts["Y"]), len(parts["Y"]) == 4)
            with suppress(ValueError):
                yield order, date(year, int(parts["M"]), int(parts["D"]))


@lru_cache(2**15)
def _midnight(spelling: str, order: str | None) -> tuple[int, bool]:
    """The start of the day, and whether that is wall-clock time for want of a zone."""
    with suppress(ValueError, ArithmeticError, LookupError):
        spelling = _NAMES_BY_AN_OFFSET.sub(r"\1", re.sub(WEEKDAY, "", spelling[:200]))
        if numeric := _NUMERIC.fullmatch(spelling):
            dates = dict(dates_by_order(numeric[1], order))
            day = dates.popitem()[1] if len({*dates.values()}) == 1 else dates[order or ""]
            if not numeric[2][6:]:
                return instant_of(day), True
            spelling = f"{day}{numeric[2]}"
        elif not re.search("(?i)jan|feb|ma[ry]|apr|ju[nl]|aug|sep|oct|nov|dec", spelling):
            return NO_TIME, False
        moment = parser.parse(
            spelling, _CALENDAR, default=_NO_YEAR, yearfirst=order == "YMD", tzinfos=_offset
        )
        if moment.time() == time.min and moment.year > 1:
            return instant_of(moment), not moment.tzinfo
    return NO_TIME, False


def _offset(name: str | None, offset: int | None) -> int | None:
    if name and offset is None:
        raise ValueError  # CST and IST each mean several zones
    return offset


def _joined(first: Any, second: Any, between: str) -> Any:
    return pc.binary_join_element_wise(first, second, pa.scalar(between, first.type))


def _numbers(text: Any) -> NDArray[np.int64]:
    return np.asarray(pc.ascii_lpad(text, 1, "0").cast(pa.int64()))
