"""Adds events to the panes of their windows and slices."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from streamkpi.config.segments import segment_in
from streamkpi.ingest.events import Events
from streamkpi.state.panes import Pane, PaneKey, PaneKind, PaneSchema
from streamkpi.state.samples.component import EventSample
from streamkpi.state.windows import OVERALL, Slice


def aggregate(
    panes: dict[PaneKey, Pane],
    schema: PaneSchema,
    events: Events,
    kind: PaneKind = PaneKind.FINAL,
    examples: int | None = None,
) -> None:
    """`examples` is the size of each window's sample, where it is not the configuration's."""
    examples = schema.config.examples if examples is None else examples
    parts = [events]
    if (labelled := events.labelled) is not None:
        parts = [replace(events, labelled=None).where(labelled), events.where(~labelled)]
    parts = list(filter(len, parts))
    for part in map(schema.custom.with_values, parts) if schema.custom else parts:
        numbers = schema.windows.number_of(part.times)
        first = int(numbers.min())
        numbers -= first
        _add_to_slices(panes, schema, part, kind, [OVERALL], first, numbers)
        if schema.sampler and examples and part.labelled is None:
            keys = (
                (PaneKey(kind, schema.windows.start_at(first + number), OVERALL), rows)
                for number, rows in _groups(numbers)
            )
            samples = ((schema.pane_in(panes, x).component(EventSample.TYPE), y) for x, y in keys)
            # A pane of label time outlives the window of its predictions.
            schema.sampler.offer(part, samples, examples, is_anonymous=kind == PaneKind.FOR_RULES)
        for column, coded in part.segments.items():
            segment = segment_in(column)
            slices = [None if x is None else Slice.from_key(segment, x) for x in coded.distinct]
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
    needed = replace(events, segments={}, identities=None, crossed={})
    if segment:
        sketched = schema.sketched.get(segment, []) if events.are_new else []
        features = {
            x: events.features[x] for x in schema.features.chosen(sketched, events.features)
        }
        custom = {
            x.key: events.custom[x.key] for x in schema.config.metrics if x.key in events.custom
        }
        needed = replace(needed, features=features, challenger=None, custom=custom)
    order = _order_of(groups)
    ordered = needed[order]
    for group, rows in _runs(groups[order]):
        number, code = divmod(group, len(slices))
        if which := slices[code]:
            key = PaneKey(kind, schema.windows.start_at(first_window + number), which)
            pane, own = schema.pane_in(panes, key), ordered[rows]
            for name in names:
                pane.component(name).update(own)


def _order_of(groups: NDArray[np.intp]) -> NDArray[np.intp]:
    # NumPy sorts 16-bit integers by radix, in linear time.
    return np.argsort(groups.astype(np.uint16) if groups.max() < 2**16 else groups, kind="stable")


def _groups(groups: NDArray[np.intp]) -> Iterator[tuple[int, NDArray[np.intp] | slice]]:
    if (groups[1:] >= groups[:-1]).all():
        return _runs(groups)
    order = _order_of(groups)
    return ((group, order[rows]) for group, rows in _runs(groups[order]))


def _runs(groups: NDArray[np.integer]) -> Iterator[tuple[int, slice]]:
    starts = np.concatenate(([0], np.flatnonzero(groups[1:] != groups[:-1]) + 1))
    spans = pairwise([*starts.tolist(), len(groups)])
    return zip(groups[starts].tolist(), (slice(*span) for span in spans), strict=True)
