"""Turns field paths into the tables by which the compiled scanner follows them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from streamkpi.connectors.formats.json_scanner import EVERY_ITEM, NO_ITEM, NONE, Mode, Scanner
from streamkpi.ingest.paths import Step


@dataclass
class _Shape:
    """What is wanted of the objects and lists at one place in a record."""

    number: int
    slots: dict[str, int] = field(default_factory=dict)  # by key
    members: dict[str, "_Shape"] = field(default_factory=dict)
    items: "_Shape | None" = None
    lists_members: bool = False

    def slot(self, key: str | None) -> int:
        return NONE if key is None else self.slots.setdefault(key, len(self.slots))


class Plan:
    """Each `add` gives the scanner one more column. Paths that begin alike share their shapes."""

    def __init__(self) -> None:
        self._shapes: list[_Shape] = []
        self._record = self._new_shape()
        self._record.items = self._record  # a record may be an array of records
        self._steps: list[tuple[int, ...]] = []
        self._routes: list[tuple[int, ...]] = []
        self._fields: list[tuple[int, ...]] = []
        self._filters: list[Callable[[bytes], bool]] = []

    def add(
        self,
        routes: Sequence[Sequence[Step]],
        mode: Mode = Mode.PLAIN,
        *,
        is_always_read: bool = False,
        passes: Callable[[bytes], bool] | None = None,
    ) -> int:
        """The column takes the first of the routes that has a value. Returns its number.

        If `passes` refuses a value's JSON, the record has only the columns that are always read.
        """
        first = len(self._routes)
        for steps in routes:
            self._routes.append((len(self._steps), len(self._steps) + len(steps)))
            shape = self._record
            for step in steps:
                shape = self._add_step(shape, step)
            if mode != Mode.PLAIN:
                shape.lists_members, shape.items = True, shape.items or self._new_shape()
        filter_number = len(self._filters) if passes else NONE
        self._filters += [passes] if passes else []
        self._fields.append((first, len(self._routes), mode, is_always_read, filter_number))
        return len(self._fields) - 1

    def scanner(self) -> Scanner:
        shapes = [(len(x.slots), _number_of(x.items), x.lists_members) for x in self._shapes]
        keys = [
            (x.number, key.encode(errors="surrogatepass"), slot, _number_of(x.members.get(key)))
            for x in self._shapes
            for key, slot in x.slots.items()
        ]
        steps, routes, fields = map(_table, (self._steps, self._routes, self._fields))
        filters = self._filters
        return Scanner(_table(shapes), keys, steps, routes, fields, lambda at, x: filters[at](x))

    def _add_step(self, shape: _Shape, step: Step) -> _Shape:
        key, item, rest = step
        item = EVERY_ITEM if key is None else NO_ITEM if item is None else item
        encoding = "encoding" if key == "data" and shape is not self._record else None
        self._steps.append((shape.slot(key), item, shape.slot(rest), shape.slot(encoding)))
        # A step such as `1` leads into a list or an object, so both places have one shape.
        if key is None or (key.lstrip("-").isdecimal() and shape is not self._record):
            inner = shape.items = shape.items or self._new_shape()
        else:
            inner = shape.members.get(key) or self._new_shape()
        if key is not None:
            shape.members[key] = inner
        return inner

    def _new_shape(self) -> _Shape:
        self._shapes.append(_Shape(len(self._shapes)))
        return self._shapes[-1]


def _number_of(shape: _Shape | None) -> int:
    return shape.number if shape else NONE


def _table(rows: Sequence[tuple[int, ...]]) -> Any:
    return np.array(rows, np.int32, ndmin=2)
