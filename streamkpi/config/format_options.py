"""How a source writes its numbers, times and text, where there is more than one way."""

import codecs
import logging
import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import lru_cache
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

import numpy as np

from streamkpi.errors import near_miss, shown
from streamkpi.times import EARLIEST, LATEST, SECOND, Times

_OFFSET = re.compile(r"([+-])([01][0-9]):?([0-5][0-9])")
_QUARTER = 900 * SECOND  # clocks change only on a quarter of an hour
_MICROSECOND = timedelta(microseconds=1)
_EPOCH = datetime(1970, 1, 1)  # noqa: DTZ001
_ASCII = bytes(range(32, 127)).decode() + "\r\n\t"


@dataclass(frozen=True)
class FormatOptions:
    decimal: str | None = None
    date_order: str | None = None
    zone: tzinfo = UTC
    encoding: str | None = None
    has_serial_dates: bool = False  # numbers count days, as in a spreadsheet
    warn: Callable[[str], None] = logging.getLogger("streamkpi").warning

    def instants(self, wall_times: Times) -> Times:
        if self.zone is UTC:
            return wall_times
        instants, ambiguous = _from_wall_clock(wall_times, self.zone)
        if ambiguous:
            self.warn(
                f"The clocks of {self.zone} changed on {ambiguous.date()}, so some times without "
                "a zone are unclear. They are read with the offset from before the change."
            )
        return instants


def encoding_named(name: str) -> str:
    try:
        encoding = codecs.lookup(name).name
        # These are detected from a file's content, and converted to UTF-8 on reading.
        if encoding.startswith(("utf-8", "utf-16", "utf-32")):
            return "utf-8"
        if _ASCII.encode().decode(encoding) == _ASCII and "é".encode(encoding, "replace"):
            return encoding
    except (LookupError, ValueError):
        pass
    raise ValueError(
        f"{shown(name)} is not a supported encoding: give one that extends ASCII, such as cp1250"
    )


@lru_cache(64)
def zone_named(name: str) -> tzinfo:
    if name.upper() == "UTC":
        return UTC
    if offset := _OFFSET.fullmatch(name):
        length = timedelta(hours=int(offset[2]), minutes=int(offset[3]))
        return timezone(-length if offset[1] == "-" else length)
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        advice = (
            near_miss(name, available_timezones())
            or "give a name such as Europe/Berlin, or an offset such as +01:00"
        )
        raise ValueError(f"unknown zone {shown(name)}: {advice}") from None


def _from_wall_clock(times: Times, zone: tzinfo) -> tuple[Times, datetime | None]:
    """Converts to UTC. Also returns the first local time that a clock change made ambiguous."""
    known = (times >= EARLIEST) & (times < LATEST)
    quarters, codes = np.unique(times[known] // _QUARTER, return_inverse=True)
    walls = [_EPOCH + quarter * _QUARTER * _MICROSECOND for quarter in quarters.tolist()]
    offsets = [zone.utcoffset(wall) or timedelta() for wall in walls]
    ambiguous = (
        wall for wall in walls if zone.utcoffset(wall.replace(fold=1)) != zone.utcoffset(wall)
    )
    instants = times.copy()
    instants[known] = times[known] - np.array([x // _MICROSECOND for x in offsets], np.int64)[codes]
    return instants, next(ambiguous, None)
