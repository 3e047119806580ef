"""Days, weeks and months as a zone's clocks have them, each known by a number."""

import re
from dataclasses import dataclass
from datetime import UTC, date, timedelta, tzinfo
from functools import lru_cache
from typing import Any, Self

import numpy as np

from streamkpi.times import DAY, EARLIEST, END_OF_TIME, HOUR, LATEST, NO_TIME, instant_of

_CALENDAR_LENGTH = re.compile(r"([0-9]+)(d|w|mo)")
_MONDAY = -3  # the last one before 1 January 1970


@dataclass(frozen=True)
class Calendar:
    """Periods of `count` units, counted from 1970. The methods take one value or an array."""

    count: int
    unit: str
    zone: tzinfo

    @classmethod
    def of(cls, length: str, zone: tzinfo) -> Self | None:
        """None where the periods are counted from the epoch and never vary, as 24h is."""
        match = _CALENDAR_LENGTH.fullmatch(length)
        if not match or (match[2] == "d" and zone is UTC):
            return None
        return cls(int(match[1]), match[2], zone)

    @property
    def slack(self) -> int:
        """How much longer or shorter than the usual a period can be."""
        months = min(self.count + 1, self.count // 2 + 3) * DAY if self.unit == "mo" else 0
        return months + (0 if self.zone.utcoffset(None) is not None else 2 * HOUR)

    def number_of(self, times: Any) -> Any:
        days = times // DAY
        if self.unit == "mo":
            units = np.asarray(days).astype("datetime64[D]").astype("datetime64[M]").view(np.int64)
        else:
            units = (days - _MONDAY) // 7 if self.unit == "w" else days
        # That is its period in UTC. No zone is a whole day away.
        near = units // self.count
        number = near - (times < self.start_at(near)) + (times >= self.start_at(near + 1))
        return number if isinstance(times, np.ndarray) else int(number)

    def start_at(self, numbers: Any) -> Any:
        if not np.ndim(numbers):
            return _start(self, int(numbers))
        least, most = int(numbers.min(initial=2**62)), int(numbers.max(initial=-(2**62)))
        if most - least < min(len(numbers), 1000):
            distinct, places = range(least, most + 1), numbers - least
        else:
            distinct, places = np.unique(numbers, return_inverse=True)  # type: ignore[assignment]
        return np.array([_start(self, int(x)) for x in distinct], np.int64)[places]


@lru_cache(2**16)
def _start(calendar: Calendar, number: int) -> int:
    day = number * calendar.count
    if calendar.unit == "mo":
        day = int(np.datetime64(day, "M").astype("datetime64[D]").view(np.int64))
    elif calendar.unit == "w":
        day = 7 * day + _MONDAY
    if not EARLIEST <= day * DAY < LATEST:
        return min(max(day * DAY, NO_TIME), END_OF_TIME)
    return instant_of(date(1970, 1, 1) + timedelta(day), calendar.zone)
