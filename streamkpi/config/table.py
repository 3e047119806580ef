"""The base class of the configuration's tables, and the types that they share."""

import sys
from functools import cache
from typing import Annotated, Any, get_args

from msgspec import Meta, Struct, structs

from streamkpi.errors import ConfigError
from streamkpi.times import parse_duration

_LARGEST = sys.float_info.max
Finite = Annotated[float, Meta(ge=-_LARGEST, le=_LARGEST, description="must be a finite number")]
Duration = Annotated[str, parse_duration]


class Table(Struct, frozen=True, forbid_unknown_fields=True):
    """A key's annotation says what is valid: a type, a `Literal`, a `Meta` or a function.

    A `Meta`'s description is its error message, and a function raises ValueError with its own.
    Functions run on every copy, in Spark's executors too, so slow checks belong in checks/.
    """

    def __post_init__(self) -> None:
        for key, value in self.given().items():
            for part in annotations_of(type(self))[key]:
                try:
                    if callable(part) and not isinstance(part, type):
                        part(value)
                except ValueError as error:
                    raise ConfigError(f"{key}: {error}") from None

    def given(self) -> dict[str, Any]:
        """The values that are not None, by the keys that a user writes."""
        pairs = zip(self.__struct_encode_fields__, structs.astuple(self), strict=True)
        return {key: value for key, value in pairs if value is not None}


@cache
def annotations_of(table: type[Struct]) -> dict[str, list[Any]]:
    """For each key, the types, choices and constraints in its annotation."""
    return {field.encode_name: _parts_of(field.type) for field in structs.fields(table)}


def _parts_of(annotation: Any) -> list[Any]:
    return [part for each in get_args(annotation) for part in _parts_of(each)] or [annotation]
