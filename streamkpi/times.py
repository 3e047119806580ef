"""Instants and durations, as whole microseconds. Instants count from the Unix epoch, in UTC."""

import re
import time
from datetime import UTC, date, datetime, timedelta, tzinfo
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamkpi.errors import InvalidEvent, shown
from streamkpi.metrics.values import is_missing_or_nan, read_number

Times = NDArray[np.int64]

SECOND = 1_000_000
HOUR = 3600 * SECOND
DAY = 24 * HOUR
NO_TIME = -(2**63)
END_OF_TIME = 2**63 - 1

_MONTH = re.compile(r"[0-9]{4}-[0-9]{2}")
# Narrower than Python, which takes any letter for the T, and drops the .5 of 14.5 hours.
_ISO = re.compile(
    r"[0-9]{4}[-W0-9]{3,6}"
    r"(?:[Tt ][0-9]{2}(?::?[0-9]{2}(?::?[0-9]{2}(?:[.,][0-9]+)?)?)? ?(?:Z|[+-][0-9:]+)?)?"
)
_UNCLEAR = {
    re.compile(r"^[0-9](?:[.,][0-9]{1,7})?[eE]\+?[01][0-9]$"): (
        "which has lost its last digits, as numbers do in a spreadsheet: export it in full"
    ),
    re.compile(r":[0-9]{2}(?: ?[AP]M)? [A-Z]{1,3}[A-Z]T(?<! GMT)$"): (
        "and several zones share each abbreviation: give the offset, or leave it out and set "
        "timezone"
    ),
}
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_UNITS = {"mo": 30 * DAY, "w": 7 * DAY, "d": DAY, "h": HOUR, "m": 60 * SECOND, "s": SECOND}
_DURATION_PART = re.compile(r"([0-9]{1,12})(mo|[wdhms])")
LONGEST_DURATION = 36_500 * DAY
_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]*)?([eE]\+?[0-9]+)?")

# Far enough inside the calendar that the edges of any window can be written as dates.
EARLIEST = (datetime(1000, 1, 1, tzinfo=UTC) - _EPOCH) // _MICROSECOND
LATEST = (datetime(9000, 1, 1, tzinfo=UTC) - _EPOCH) // _MICROSECOND


def now() -> int:
    return time.time_ns() // 1000


@lru_cache(64)
def parse_duration(text: str) -> int:
    parts = _DURATION_PART.findall(text)
    length = sum(int(count) * _UNITS[unit] for count, unit in parts)
    if "".join(map("".join, parts)) != text or not 0 < length <= LONGEST_DURATION:
        raise ValueError(
            f"{shown(text)} is not a duration from 1s to 100 years, such as 30s, 15m, 1h, 7d or 2w"
        )
    return length


def duration_text(duration: timedelta) -> str:
    """For `parse_duration`, which then rules on it."""
    return f"{duration.total_seconds():.15g}s"


def latest_credible(now: int) -> int:
    """A day ahead, for local times that are taken for UTC."""
    return now + DAY


def are_credible(times: Times, now: int) -> NDArray[np.bool_]:
    credible: NDArray[np.bool_] = (times != NO_TIME) & (times <= latest_credible(now))
    return credible


def format_duration(length: int) -> str:
    unit = next(unit for unit in "dhms" if length % _UNITS[unit] == 0)
    return f"{length // _UNITS[unit]}{unit}"


def format_time(instant: int) -> str:
    return (_EPOCH + instant * _MICROSECOND).strftime("%Y-%m-%dT%H:%M:%SZ").zfill(20)


def local_time(instant: int, zone: tzinfo = UTC) -> str:
    """As in 2024-03-01 04:00. An hour that comes twice has its offset the second time."""
    moment = (_EPOCH + instant * _MICROSECOND).astimezone(zone)
    text = moment.isoformat(" ", "seconds")
    return text[:19].removesuffix(":00") + text[19:] * moment.fold


def in_words(instant: int, zone: tzinfo = UTC) -> str:
    """For a sentence, as in 2024-03-01 04:00 UTC."""
    return f"{local_time(instant, zone)} {zone}"


def from_epoch(numbers: NDArray[Any]) -> Times:
    """Seconds, milli-, micro- or nanoseconds, told apart by size. NO_TIME where out of range."""
    if numbers.dtype == np.int64 and len(numbers):
        least, most = numbers.min(), numbers.max()
        for start, end, factor in ((0, 1e11, SECOND), (1e11, 1e14, 1000), (1e14, 1e17, 1)):
            if start <= least and most < end:  # the usual case, of one unit
                return np.asarray(numbers * factor)
    size = np.abs(numbers.astype(np.float64))
    # Each unit takes over in the year 5138 of the one before, which is its own 1973.
    scale = np.select([size < 1e11, size < 1e14], [SECOND, 1000], 1)
    nanoseconds = size >= 1e17
    known = size < 9e18
    numbers = np.where(known, numbers, 0)
    if numbers.dtype.kind == "f":
        numbers = np.where(nanoseconds, numbers // 1000, np.floor(numbers * scale))
    else:
        numbers = numbers.astype(np.int64)
        numbers = np.where(nanoseconds, numbers // 1000, numbers * scale)
    times = numbers.astype(np.int64)
    return np.where(known & (times >= EARLIEST) & (times < LATEST), times, NO_TIME)


def read_time(field: str, value: object, zone: tzinfo = UTC) -> int | None:
    """An ISO 8601 text, a datetime, a date or an epoch number. None if it is missing."""
    if is_missing_or_nan(value):
        return None
    for pattern, cause in _UNCLEAR.items() if isinstance(value, str) else ():
        if pattern.search(str(value).strip()):
            raise InvalidEvent(f"{field} is {shown(value)}, {cause}")
    try:
        instant = _instant(value, zone)
    except (ValueError, OverflowError):
        instant = NO_TIME
    if not EARLIEST <= instant < LATEST:
        raise InvalidEvent(
            f"{field} must be a time, such as 2026-03-01T12:00:00Z or an epoch number, from the "
            f"year 1000 to 8999, got {shown(value)}"
        )
    return instant


def instant_of(day: date, zone: tzinfo = UTC) -> int:
    """A date's start, or a datetime. The zone is that of a value which has none."""
    moment = day if isinstance(day, datetime) else datetime(*day.timetuple()[:3], tzinfo=zone)
    if moment.utcoffset() is None:
        moment = moment.replace(tzinfo=zone)
    return int((moment - _EPOCH) // _MICROSECOND)


def _instant(value: object, zone: tzinfo) -> int:
    if isinstance(value, np.datetime64):
        value = value.astype("datetime64[us]").item()
        if not isinstance(value, datetime):
            return NO_TIME
    if isinstance(value, str):
        text = value.strip()
        if text.isdecimal():
            value = int(text)
        elif _MONTH.fullmatch(text):
            value = date.fromisoformat(f"{text}-01")
        elif _ISO.fullmatch(text):
            value = datetime.fromisoformat(text)
        elif not _NUMBER.fullmatch(text):
            return NO_TIME
    if isinstance(value, date):
        return instant_of(value, zone)
    number = read_number("timestamp", value)
    # As a float, a count of nanoseconds could round into the next window.
    exact = isinstance(value, int | np.integer) and abs(int(value)) < 2**63
    return int(from_epoch(np.array([value if exact else number]))[0])
