"""A segment is a list of fields that events are grouped by, and a slice is one of its groups."""

import json
from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

from streamkpi.config.schema import Config

Segment: TypeAlias = tuple[str, ...]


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
