"""A segment is the field that events are grouped by, or several fields: a cross."""

import json
from collections.abc import Collection, Iterable
from typing import TypeAlias

from streamkpi.errors import shown

Segment: TypeAlias = tuple[str, ...]

_BETWEEN_FIELDS = "\x1f"


def as_segment(given: str | list[str] | None) -> Segment:
    return (given,) if isinstance(given, str) else tuple(given or ())


def as_key(segment: Segment) -> str | list[str]:
    """As the configuration writes it."""
    return segment[0] if len(segment) == 1 else list(segment)


def segment_title(segment: Iterable[str]) -> str:
    return " \N{MULTIPLICATION SIGN} ".join(segment)


def column_name(segment: Segment) -> str:
    """Of the column that has the key of each event's slice."""
    return _BETWEEN_FIELDS.join(segment)


def segment_in(column: str) -> Segment:
    return tuple(column.split(_BETWEEN_FIELDS))


def with_fields(segments: Iterable[Segment], fields: Collection[str]) -> Segment | None:
    """The segment that has these fields, in any order."""
    return next((each for each in segments if set(each) == set(fields)), None)


def advice_to_add(fields: Iterable[str]) -> str:
    return f"add {json.dumps(as_key(tuple(fields)), ensure_ascii=False)} to segments"


def check_segments(given: list[str | list[str]]) -> None:
    segments = list(map(as_segment, given))
    for at, each in enumerate(segments):
        if not each or "" in each or len(set(each)) < len(each) or with_fields(segments[:at], each):
            raise ValueError(f"name each field once, and each cross once, got {shown(given)}")
