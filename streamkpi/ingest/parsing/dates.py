"""Dates as people write them: 01/03/2024 9:30 PM, 1 Mar 2024, 20240301 and the like."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streamkpi.ingest.parsing.evidence import FormatEvidence, matching, start_with_digits
from streamkpi.metrics.inputs.columns import Mask
from streamkpi.times import DAY, NO_TIME, SECOND, Times

NO_SUCH_DATE = NO_TIME + 1

_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_MONTH = (
    "(?P<month>jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\.?"
)
_START = r"(?i)^\s*(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,?\s+)?"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?"
_YEAR = r"(?P<year>\d{4}|\d\d)"
_NUMERIC = (
    r"(?P<first>\d{4}|\d\d?)(?P<mark>[./-]) ?(?P<middle>\d\d?)[./-] ?(?P<last>\d{4}|\d\d?)\.?"
)
_CLOCK = (
    r"(?P<hour>\d\d?)(?P<colon>[:.])(?P<minute>\d\d)"
    r"(?:(?P<next_colon>[:.])(?P<second>\d\d)(?:[.,](?P<fraction>\d{1,6})\d*)?)?"
    r"(?:[\s\x{a0}\x{202f}]*(?P<half>[ap])\.?m\.?)?"
    r"\s*(?P<utc>z|utc?|gmt)?"
    # A zone's name counts only beside its offset: CST and IST each mean several.
    r"(?:(?P<sign>[+-])(?P<hours>\d\d?):?(?P<minutes>\d\d)?"
    r"(?:\s*(?:[a-z]{3,5}|\[[^\]]+\]|\([^)]+\)))?)?"
)
_TIME = rf"(?:(?:[T:_]|,?\s+(?:at\s+)?){_CLOCK})?\s*$"
_FORMS = [
    _START + _NUMERIC + _TIME,
    rf"{_START}{_DAY}[\s/-]*{_MONTH}[\s/,-]*{_YEAR}{_TIME}",
    rf"{_START}{_MONTH}[\s/-]*{_DAY}[\s/,-]+{_YEAR}{_TIME}",
    rf"{_START}(?P<year>\d{{4}})[\s/-]{_MONTH}[\s/-]{_DAY}{_TIME}",
    rf"{_START}{_MONTH}\s+{_DAY}\s+{_CLOCK}\s+(?P<year>\d{{4}})\s*$",
]

Numbers = NDArray[np.int64]
Parts = Mapping[str, Any]


class ParsedDates(NamedTuple):
    times: Times  # NO_TIME where the text is no time
    is_local: Mask  # the text names no time zone, so it is wall-clock time


def read_dates(text: Any, order: str | None) -> ParsedDates:
    """`order` decides only where more than one order gives a date."""
    times, is_local = np.full(len(text), NO_TIME), np.zeros(len(text), np.bool_)
    unread = np.arange(len(text))
    for form in _FORMS:
        fits, parts = _extract(text, form)
        if not fits.any():
            continue
        dates = _named_dates(parts, order) if "month" in parts else _numeric_dates(parts, order)
        clocks = _clocks(parts)
        is_time = (dates != NO_TIME) & (clocks != NO_TIME)
        times[unread[fits][is_time]] = (dates + clocks)[is_time]
        is_local[unread[fits]] = (_lengths(parts["utc"]) + _lengths(parts["sign"])) == 0
        text, unread = text.filter(~fits), unread[~fits]
    return ParsedDates(times, is_local)


def read_compact(numbers: NDArray[Any]) -> Times | None:
    """20240301, 202403011230 or 20240301123000, if that is what most of the numbers are.

    A number of that form that is no date, such as 20240230, gives NO_SUCH_DATE.
    """
    for scale in (1, 10**4, 10**6):
        fits = (numbers >= 19_000_000 * scale) & (numbers < 21_000_000 * scale)
        if 2 * np.count_nonzero(fits) <= len(numbers):
            continue
        whole = np.where(fits & (numbers % 1 == 0), numbers, 0).astype(np.int64)
        date, clock = np.divmod(whole * (10**6 // scale), 10**6)
        dates = _midnights(date // 10**4, date // 100 % 100, date % 100)
        clocks = _since_midnight(clock // 10**4, clock // 100 % 100, clock % 100)
        is_time = (dates != NO_TIME) & (clocks != NO_TIME)
        if 2 * np.count_nonzero(is_time) > len(numbers):
            return np.select([is_time, fits], [dates + clocks, NO_SUCH_DATE], NO_TIME)
    return None


def may_need_order(text: Any) -> Mask:
    pattern = _START + r"\d\d?[./-] ?\d\d?[./-]"
    return matching(text, pattern, among=~start_with_digits(text, 3))


def order_evidence(text: Any) -> FormatEvidence:
    fits, parts = _extract(text, _START + _NUMERIC + r"(?:\D|$)")
    candidates = _dates_by_order(parts)
    is_only = sum(dates != NO_TIME for dates in candidates.values()) == 1
    is_only &= _lengths(parts["first"]) < 4

    def of_all(some: Mask) -> Mask:
        rows = fits.copy()
        rows[fits] = some
        return rows

    evidence = {order: of_all(is_only & (dates != NO_TIME)) for order, dates in candidates.items()}
    return FormatEvidence(evidence, of_all(_differ(candidates)), np.zeros_like(fits))


def _extract(text: Any, form: str) -> tuple[Mask, Parts]:
    found = pc.extract_regex(text, form)
    parts = found.drop_null()
    return np.asarray(found.is_valid()), {part.name: parts.field(part.name) for part in parts.type}


def _dates_by_order(parts: Parts, order: str | None = None) -> dict[str, Times]:
    first, middle, last = (_numbers(parts[name]) for name in ("first", "middle", "last"))
    starts_with_year = _lengths(parts["first"]) == 4
    # 24.03.01 for the year 2024 is so rare that it needs an explicit date_order.
    is_year = starts_with_year | ~matching(parts["mark"], r"\.") | (order == "YMD")
    is_year &= _lengths(parts["last"]) < 4
    last_years = np.where(starts_with_year, 0, _years(parts["last"]))
    return {
        "DMY": _midnights(last_years, middle, first),
        "MDY": _midnights(last_years, first, middle),
        "YMD": _midnights(np.where(is_year, _years(parts["first"]), 0), middle, last),
    }


def _differ(candidates: Mapping[str, Times]) -> Mask:
    dates = np.array(list(candidates.values()))
    differ: Mask = ((dates != NO_TIME) & (dates != dates.max(axis=0))).any(axis=0)
    return differ


def _numeric_dates(parts: Parts, order: str | None) -> Times:
    candidates = _dates_by_order(parts, order)
    chosen = candidates[order] if order else NO_TIME
    return np.where(_differ(candidates), chosen, np.max(list(candidates.values()), axis=0))


def _named_dates(parts: Parts, order: str | None) -> Times:
    names = pc.ascii_lower(pc.utf8_slice_codeunits(parts["month"], 0, 3))
    months = np.asarray(pc.index_in(names, pa.array(_MONTHS, names.type)).fill_null(-1)) + 1
    dates = _midnights(_years(parts["year"]), months, _numbers(parts["day"]))
    if order != "YMD":
        return dates
    swapped = _midnights(_years(parts["day"]), months, _numbers(parts["year"]))
    return np.where(_lengths(parts["year"]) == 2, swapped, dates)


def _clocks(parts: Parts) -> Times:
    hour, minute, second, hours, minutes = (
        _numbers(parts[name]) for name in ("hour", "minute", "second", "hours", "minutes")
    )
    has_half = _lengths(parts["half"]) > 0
    is_valid = ~(has_half & (hour > 12)) & (hours < 24) & (minutes < 60)
    is_valid &= np.asarray(pc.equal(parts["colon"], parts["next_colon"])) | (second == 0)
    hour = np.where(has_half, hour % 12 + 12 * matching(parts["half"], "[pP]"), hour)
    clocks = _since_midnight(hour, minute, second)
    offsets = (hours * 60 + minutes) * 60 * SECOND * np.where(matching(parts["sign"], "-"), -1, 1)
    fractions = _numbers(pc.utf8_rpad(parts["fraction"], 6, "0"))
    return np.where(is_valid & (clocks != NO_TIME), clocks + fractions - offsets, NO_TIME)


def _since_midnight(hour: Numbers, minute: Numbers, second: Numbers) -> Times:
    seconds = (hour * 60 + minute) * 60 + second
    return np.where((seconds <= 86_400) & (minute < 60) & (second < 60), seconds * SECOND, NO_TIME)


def _midnights(year: Numbers, month: Numbers, day: Numbers) -> Times:
    months = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
    edges = months, months + np.timedelta64(1, "M")
    start, end = (each.astype("datetime64[D]").astype(np.int64) for each in edges)
    is_date = (year >= 1000) & (month >= 1) & (month <= 12) & (day >= 1) & (day <= end - start)
    return np.where(is_date, (start + day - 1) * DAY, NO_TIME)


def _years(text: Any) -> Numbers:
    """Two digits are from 1969 to 2068, as in POSIX."""
    years = _numbers(text)
    return np.where(_lengths(text) == 2, (years + 31) % 100 + 1969, years)


def _numbers(text: Any) -> Numbers:
    return np.asarray(pc.utf8_lpad(text, 1, "0").cast(pa.int64()))


def _lengths(text: Any) -> Numbers:
    return np.asarray(pc.binary_length(text))
