"""A range's figures as a whole, for readers that need none by window."""

from collections import defaultdict
from collections.abc import Hashable, Iterator

from streamkpi.join.pending import Cohorts
from streamkpi.metrics.base import Figures
from streamkpi.query.reader import parts_by_window
from streamkpi.state.panes import EVERYTHING, OVERALL, Extra, Pane, Slice, pane_in
from streamkpi.store.parts import Part
from streamkpi.store.store import Store
from streamkpi.times import NO_TIME

Panes = dict[Slice, Pane]

_CHANGING_WINDOWS = 2


def figures_of(pane: Pane) -> Figures:
    coverage = pane.metrics.get("count") / pane.predictions if pane.predictions else None
    return pane.metrics.figures() | {"coverage": coverage}


class Totals:
    """Merges panes slice by slice. For one thread at a time, inside a transaction.

    It keeps what it merged of all but the latest windows, and uses that while they stay as they
    were. So one who asks again and again pays only for what is new.
    """

    def __init__(self, most_kept: int = 1) -> None:
        self._most_kept = most_kept
        self._kept: dict[Hashable, tuple[object, Panes]] = {}

    def of_slice(self, store: Store, first: int, last: int, which: Slice) -> Figures:
        return self._of(store, first, last, (which.field,), (which.value,))[which]

    def of_every_slice(self, store: Store, first: int, last: int) -> dict[Slice, Figures]:
        return self._of(store, first, last, (EVERYTHING.field, *store.config.segments), ())

    def _of(
        self, store: Store, first: int, last: int, fields: tuple[str, ...], values: tuple[str, ...]
    ) -> dict[Slice, Figures]:
        def parts(since: int, until: int) -> Iterator[tuple[Slice, Part]]:
            for _, some in parts_by_window(
                store, since, until, list(fields), values, with_extras=False
            ):
                yield from ((Slice(part.field, part.value), part) for part in some)

        middle = max(first, min(store.latest_starts(_CHANGING_WINDOWS, last), default=NO_TIME))
        key, version = (first, middle, fields, values), _version(store, first, middle)
        kept_version, earlier = self._kept.pop(key, (None, {}))
        if kept_version != version:
            earlier = {}
            for which, part in parts(first, middle):
                pane = pane_in(earlier, which, store.config, which.field)
                store.merge_part(part, pane, Extra.NONE)
        if len(self._kept) >= self._most_kept:
            del self._kept[next(iter(self._kept))]  # the one that was used longest ago
        self._kept[key] = version, earlier

        latest: dict[Slice, list[Part]] = defaultdict(list)
        for which, part in parts(middle, last):
            latest[which].append(part)
        figures = {}
        # One pane at a time, which then stays in the processor's cache.
        for which in {Slice(fields[0], *values or [OVERALL]), *earlier, *latest}:
            pane = Pane.empty(store.config, which.field)
            if which in earlier:
                pane.merge(earlier[which])
            for part in latest[which]:
                store.merge_part(part, pane, Extra.NONE)
            figures[which] = figures_of(pane)
        return figures


def _version(store: Store, first: int, last: int) -> object:
    """Changes with any pane of these windows, since every event is in an overall one too."""
    cohorts = Cohorts(store.blobs).by_start.items()
    matches = {start: cohort.matches for start, cohort in cohorts if first <= start < last}
    return store.checksums(first, last), matches
