"""Where an event belongs: in a window of event time, and in one slice of each segment."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, TypeAlias

from streamkpi.config.schema import Config
from streamkpi.times import END_OF_TIME, NO_TIME, format_time, parse_duration

Segment: TypeAlias = tuple[str, ...]  # the fields that events are grouped by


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
    """Assigns times to tumbling windows, which are aligned to the epoch.

    A window is known by its start. The methods take one time, or an array of times.
    """

    length: int = 1
    is_global: bool = True  # a report without `window` has one window, which starts at 0

    @classmethod
    def of(cls, config: Config) -> Self:
        return cls(parse_duration(config.window), is_global=False) if config.window else cls()

    def number_of(self, times: Any) -> Any:
        """Neighbouring windows have consecutive numbers."""
        return times * 0 if self.is_global else times // self.length

    def start_at(self, numbers: Any) -> Any:
        return numbers * self.length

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
        return cls(fields, tuple(json.loads(key)) if len(fields) > 1 else (key,) * len(fields))

    @property
    def key(self) -> str:
        """Tells it from the other slices of its segment, in stored state."""
        return json.dumps(self.values) if len(self.values) > 1 else "".join(self.values)

    def to_json(self) -> dict[str, str]:
        return dict(zip(self.fields, self.values, strict=True))


OVERALL = Slice()


def segments_of(config: Config) -> list[Segment]:
    """The whole stream, and then each configured segment."""
    return [OVERALL.fields, *((field,) for field in config.segments)]
