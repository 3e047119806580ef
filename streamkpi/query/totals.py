"""A range's figures as a whole, for readers that need none by window."""

from collections import defaultdict
from collections.abc import Hashable

from streamkpi.metrics.base import Figures
from streamkpi.query.reader import PaneReader
from streamkpi.state.panes import Panes
from streamkpi.state.windows import OVERALL, Slice, Window, segments_of
from streamkpi.store.pane_table import Selection
from streamkpi.store.parts import Part
from streamkpi.store.store import Store
from streamkpi.times import NO_TIME

_CHANGING_WINDOWS = 2


class RangeTotals:
    """For one thread at a time, inside a transaction.

    It caches the merge of all but the latest windows for as long as they stay unchanged, so a
    repeated request pays only for what is new.
    """

    def __init__(self, cache_size: int = 1) -> None:
        self._cache_size = cache_size
        self._cache: dict[Hashable, tuple[object, Panes]] = {}

    def of_slice(self, store: Store, span: Window, which: Slice) -> Figures:
        return self._of(store, span, Selection((which.fields,), keys=(which.key,)), which)[which]

    def of_every_slice(self, store: Store, span: Window) -> dict[Slice, Figures]:
        return self._of(store, span, Selection(tuple(segments_of(store.config))), OVERALL)

    def _of(
        self, store: Store, span: Window, selection: Selection, always: Slice
    ) -> dict[Slice, Figures]:
        reader = PaneReader(store, selection)
        changing = store.panes.latest_starts(_CHANGING_WINDOWS, span.end)
        middle = max(span.start, min(changing, default=NO_TIME))
        earlier = self._cached(reader, Window(span.start, middle))
        latest: dict[Slice, list[Part]] = defaultdict(list)
        for _, parts in reader.parts(Window(middle, span.end)):
            for part in parts:
                latest[part.slice].append(part)
        figures = {}
        # One pane at a time, which then stays in the processor's cache.
        for which in {always, *earlier, *latest}:
            pane = store.schema.new_pane(which)
            if which in earlier:
                pane.merge(earlier[which])
            reader.merge(latest[which], {which: pane})
            figures[which] = pane.figures()
        return figures

    def _cached(self, reader: PaneReader, span: Window) -> Panes:
        key, version = (span, reader.selection), reader.version(span)
        cached_version, panes = self._cache.pop(key, (None, {}))
        if cached_version != version:
            panes = reader.merged(span)
        if len(self._cache) >= self._cache_size:
            del self._cache[next(iter(self._cache))]  # the one that was used longest ago
        self._cache[key] = version, panes
        return panes
