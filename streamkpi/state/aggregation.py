"""Adds events to the panes of their windows and slices."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from streamkpi.ingest.events import Events
from streamkpi.state.panes import Pane, PaneKey, PaneKind, PaneSchema
from streamkpi.state.windows import OVERALL, Slice


def aggregate(
    panes: dict[PaneKey, Pane], schema: PaneSchema, events: Events, kind: PaneKind = PaneKind.FINAL
) -> None:
    parts = [events]
    if (labelled := events.labelled) is not None:
        parts = [replace(events, labelled=None).where(labelled), events.where(~labelled)]
    for part in filter(len, parts):
        numbers = schema.windows.number_of(part.times)
        first = int(numbers.min())
        numbers -= first
        _add_to_slices(panes, schema, part, kind, [OVERALL], first, numbers)
        for field, coded in part.segments.items():
            slices = [None if x is None else Slice((field,), (x,)) for x in coded.distinct]
            groups = numbers * len(slices) + coded.codes
            _add_to_slices(panes, schema, part, kind, slices, first, groups)


def _add_to_slices(
    panes: dict[PaneKey, Pane],
    schema: PaneSchema,
    events: Events,
    kind: PaneKind,
    slices: list[Slice | None],
    first_window: int,
    groups: NDArray[np.intp],
) -> None:
    """For one segment. An event's group numbers its window, from the first, and then its slice."""
    segment = next(filter(None, slices), OVERALL).fields
    names = schema.components(segment, events)
    # Only the columns that some component reads are sorted.
    needed = replace(events, segments={})
    if segment:
        sketched = schema.sketched.get(segment, []) if events.are_new else []
        features = {
            x: events.features[x] for x in schema.features.chosen(sketched, events.features)
        }
        needed = replace(needed, features=features, challenger=None)
    # NumPy sorts 16-bit integers by radix, in linear time.
    keys = groups.astype(np.uint16) if groups.max() < 2**16 else groups
    order = np.argsort(keys, kind="stable")
    ordered = needed[order]
    for group, rows in _runs(keys[order]):
        number, code = divmod(group, len(slices))
        if which := slices[code]:
            key = PaneKey(kind, schema.windows.start_at(first_window + number), which)
            pane, own = schema.pane_in(panes, key), ordered[rows]
            for name in names:
                pane.component(name).update(own)


def _runs(groups: NDArray[np.integer]) -> Iterator[tuple[int, slice]]:
    starts = np.concatenate(([0], np.flatnonzero(groups[1:] != groups[:-1]) + 1))
    spans = pairwise([*starts.tolist(), len(groups)])
    return zip(groups[starts].tolist(), (slice(*span) for span in spans), strict=True)
