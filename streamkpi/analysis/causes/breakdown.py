"""Two periods of events, cut into the same slices: a segment's values, or a feature's ranges."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import msgspec
import numpy as np

from streamkpi.accumulators.sketch import FieldSketch
from streamkpi.analysis.fields import RANGE_ENDS
from streamkpi.analysis.sketch import LOSS_BINS, Pair, SketchDump, differ_in_float32
from streamkpi.metrics.inputs.columns import Floats

_RANGES_AS_TESTS = 50  # they overlap, so a feature's 300 ranges are worth about so many tests


class Breakdown(msgspec.Struct):
    """One period: how many events each slice had, and the sum of their losses."""

    events: float
    loss: float
    spread: float | None = None  # the losses' variance over their squared mean. None for 0 or 1
    segments: dict[str, dict[str, Pair]] = {}
    features: dict[str, SketchDump] = {}  # in weights, and not in events
    largest: float = 0  # of the losses, unless each is 0 or 1
    count: int = 0  # with uneven weights, `events` is the effective sample size of these
    crosses: dict[tuple[str, ...], dict[tuple[str, ...], Pair]] = {}  # by fields, then values

    @property
    def rate(self) -> float:
        return self.loss / self.events


class Slices(NamedTuple):
    """Of one field. Each table has a row for each slice or cell, with its events and losses."""

    field: str
    name_of: Callable[[int], dict[str, Any]]  # a slice, by its row
    before: Floats
    after: Floats
    cells_before: Floats  # these two do not overlap, and hold every event
    cells_after: Floats
    tests: int
    is_feature: bool


def slices_of(before: Breakdown, after: Breakdown) -> Iterator[Slices]:
    for field in after.segments:
        if before.segments.get(field) and after.segments[field]:
            names, old, new = _aligned(before.segments[field], after.segments[field])
            yield Slices(field, names.__getitem__, old, new, old, new, len(names), is_feature=False)
    for field in after.features:
        if field in before.features and field not in after.segments:
            yield from _of_feature(field, before, after)


def _aligned(
    before: Mapping[str, Pair], after: Mapping[str, Pair]
) -> tuple[list[dict[str, Any]], Floats, Floats]:
    names = sorted({*before, *after})
    old, new = (np.array([x.get(name, (0, 0)) for name in names], float) for x in (before, after))
    return [{"value": name} for name in names], old.reshape(-1, 2), new.reshape(-1, 2)


def _of_feature(field: str, before: Breakdown, after: Breakdown) -> Iterator[Slices]:
    sketches = [FieldSketch(LOSS_BINS).load(period.features[field]) for period in (before, after)]
    names, *categories = _aligned(sketches[0].categories, sketches[1].categories)
    edges, ranges = _ranges(sketches)
    starts, stops = np.triu_indices(len(edges) + 1, 1)
    tables, cells = [], []
    for period, by_name, by_range in zip((before, after), categories, ranges, strict=True):
        both = np.vstack((by_name, by_range))
        if not (weight := both[:, 0].sum()):
            return
        sums = np.vstack(([[0, 0]], np.cumsum(by_range, axis=0)))
        tables.append(np.vstack((by_name, sums[stops] - sums[starts])) * period.events / weight)
        cells.append(both * period.events / weight)
    tests = len(names) + min(len(starts), _RANGES_AS_TESTS)

    def name_of(row: int) -> dict[str, Any]:
        at = row - len(names)
        return names[row] if at < 0 else range_name(edges, int(starts[at]), int(stops[at]))

    yield Slices(field, name_of, tables[0], tables[1], cells[0], cells[1], tests, is_feature=True)


def _ranges(sketches: list[FieldSketch]) -> tuple[Floats, list[Floats]]:
    """Each range's least and greatest number, and for each sketch, each range's sums."""
    joint = FieldSketch(LOSS_BINS).numbers
    for each in sketches:
        joint.merge(each.numbers)
    bins = joint.bins()
    tables = np.zeros((len(sketches), len(bins), 2))
    lasts = {len(bins) - 1}
    for table, each in zip(tables, sketches, strict=True):
        own = each.numbers.bins()  # each of these lies inside one of the joint bins
        np.add.at(table, np.searchsorted(bins[:, 1], own[:, 1]), own[:, 2:])
        if len(own):
            reached = np.cumsum(table[:, 0])
            found = np.searchsorted(reached, reached[-1] * RANGE_ENDS)
            heavy = found[table[found, 0] > reached[-1] / 20]  # such as a default for "unknown"
            # Where one period's numbers end, the other's may be wholly new.
            occupied = np.flatnonzero(table[:, 0])
            lasts |= {*found.tolist(), *(heavy - 1).tolist(), occupied[0] - 1, occupied[-1]}
    if not len(bins):
        return np.zeros((0, 2)), list(tables)
    ends = np.array(sorted(lasts - {-1}))
    ends = ends[np.append(differ_in_float32(bins[ends[:-1], 1], bins[ends[:-1] + 1, 0]), True)]
    firsts = np.concatenate(([0], ends[:-1] + 1))
    edges = np.stack((bins[firsts, 0], bins[ends, 1]), axis=1)
    return edges, [np.add.reduceat(table, firsts) for table in tables]


def range_name(edges: Floats, start: int, stop: int) -> dict[str, Any]:
    low, high = float(edges[start, 0]), float(edges[stop - 1, 1])
    digits = next((n for n in range(4, 17) if f"{low:.{n}g}" != f"{high:.{n}g}"), 15)
    first, last = (f"{float(f'{edge:.{digits}g}'):.15g}" for edge in (low, high))
    if low == high:
        return {"value": first, "range": [low, high]}
    if start == 0 and stop < len(edges):
        return {"value": f"up to {last}", "range": [None, high]}
    if start > 0 and stop == len(edges):
        return {"value": f"{first} or more", "range": [low, None]}
    return {"value": f"{first} to {last}", "range": [low, high]}
