"""Where an event belongs: in a window of event time, and in one slice of each segment."""

import csv
import io
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from streamkpi.config.format_options import zone_named
from streamkpi.config.schema import Config
from streamkpi.config.segments import Segment as Segment
from streamkpi.ingest.validation.segments import slice_key, values_in
from streamkpi.state.calendars import Calendar
from streamkpi.times import END_OF_TIME, NO_TIME, format_duration, format_time, parse_duration

_MONTH = parse_duration("1mo")


class Window(NamedTuple):
    """The times from `start` up to, but not including, `end`. It may span several windows."""

    start: int
    end: int

    def overlap(self, other: "Window") -> "Window":
        """If there is none, its start is not before its end."""
        return Window(max(self.start, other.start), min(self.end, other.end))

    def to_json(self) -> dict[str, str]:
        return {"start": format_time(self.start), "end": format_time(self.end)}


ALL_TIME = Window(NO_TIME, END_OF_TIME)


@dataclass(frozen=True)
class Windowing:
    """Assigns times to tumbling windows, which follow a calendar or are aligned to the epoch.

    A window is known by its start. The methods take one time, or an array of times.
    """

    length: int = 1  # the usual one, for a calendar's
    is_global: bool = True  # a report without `window` has one window, which starts at 0
    calendar: Calendar | None = None

    @classmethod
    def of(cls, config: Config, window: str | None = None) -> Self:
        """The configuration's windows, or others in its zone."""
        if not (window := window or config.window):
            return cls()
        zone = zone_named(config.calendar_zone)
        return cls(parse_duration(window), is_global=False, calendar=Calendar.of(window, zone))

    @property
    def slack(self) -> int:
        """How far a window can be from `length`."""
        return self.calendar.slack if self.calendar else 0

    def number_of(self, times: Any) -> Any:
        """Neighbouring windows have consecutive numbers."""
        if self.calendar:
            return self.calendar.number_of(times)
        return times * 0 if self.is_global else times // self.length

    def start_at(self, numbers: Any) -> Any:
        return self.calendar.start_at(numbers) if self.calendar else numbers * self.length

    def start_of(self, times: Any) -> Any:
        return self.start_at(self.number_of(times))

    def shifted(self, time: int, count: int) -> int:
        """The start of the window that comes `count` windows after that of `time`."""
        return int(self.start_at(self.number_of(time) + count))

    def end_of(self, time: int) -> int:
        return self.shifted(time, 1)

    def span(self, first: int, last: int) -> Window:
        """From the window that starts at `first` to the end of the one that starts at `last`."""
        return Window(first, self.end_of(last))

    def numbered(self, first: int, end: int) -> Window:
        """The span of the windows from the number `first` up to, but not including, `end`."""
        return Window(self.start_at(first), self.start_at(end))

    def before(self, end: int, duration: int) -> int:
        """That long before the end of a window. Seven days are seven daily windows in any week."""
        count, rest = divmod(duration, self.length)
        return self.shifted(end, -count) - rest if self.calendar else end - duration

    def format(self, duration: int) -> str:
        is_monthly = self.calendar and self.calendar.unit == "mo" and not duration % _MONTH
        return f"{duration // _MONTH}mo" if is_monthly else format_duration(duration)

    def count_in(self, duration: int) -> int:
        """How many windows it takes to cover the duration."""
        return -(-duration // self.length)


ONE_WINDOW = Windowing()


class Slice(NamedTuple):
    """The events in which these fields have these values. With no fields, it is all of them."""

    fields: Segment = ()
    values: tuple[str, ...] = ()

    @classmethod
    def of(cls, values: Mapping[str, str]) -> "Slice":
        return cls(tuple(values), tuple(values.values()))

    @classmethod
    def from_key(cls, fields: Segment, key: str) -> "Slice":
        return cls(fields, values_in(key, len(fields)))

    @property
    def key(self) -> str:
        """Tells it from the other slices of its segment, in stored state."""
        return slice_key(self.values)

    def to_json(self) -> dict[str, str]:
        return dict(zip(self.fields, self.values, strict=True))

    def to_labels(self) -> dict[str, str]:
        """For Prometheus and Alertmanager. A cross's fields and values are each a row of CSV."""
        if not self.fields:
            return {}
        return {"segment": _joined(self.fields), "segment_value": _joined(self.values)}


OVERALL = Slice()


def _joined(texts: tuple[str, ...]) -> str:
    if len(texts) == 1:
        return texts[0]
    csv.writer(row := io.StringIO()).writerow(texts)
    return row.getvalue().removesuffix("\r\n")


def segments_of(config: Config) -> list[Segment]:
    """The whole stream, and then each configured segment."""
    return [OVERALL.fields, *config.all_segments]
