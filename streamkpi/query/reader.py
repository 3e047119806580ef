"""The one way that queries and rules read panes."""

import heapq
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from operator import attrgetter

from streamkpi.join.matches import UnaggregatedMatches
from streamkpi.state.components import ScoreDistribution
from streamkpi.state.panes import DISTRIBUTIONS, Pane, PaneKind, Panes
from streamkpi.state.windows import ONE_WINDOW, OVERALL, Window, Windowing
from streamkpi.store.pane_table import Selection
from streamkpi.store.parts import Part, parts_of
from streamkpi.store.store import Store

_WITHOUT_LABELS = {ScoreDistribution.TYPE, DISTRIBUTIONS}  # no match adds to these


class PaneReader:
    """Reads the selected panes of the windows that start in a span. Use it inside a transaction.

    With the provisional panes come the matches that are in no pane yet, so results are current.
    Where `groups` are given, the windows that start in each are read as one, through any rollups.
    """

    def __init__(self, store: Store, selection: Selection) -> None:
        self._store, self.selection = store, selection
        self.merge = store.panes.merge
        self._has_matches = bool(
            store.config.labels
            and PaneKind.PROVISIONAL in selection.kinds
            and not set(selection.components) <= _WITHOUT_LABELS
        )

    def parts(
        self, span: Window, groups: Windowing | None = None
    ) -> Iterator[tuple[int, Iterator[Part]]]:
        """Each window's start and its parts, for `merge`. Use them before asking for the next."""
        store, windows = self._store, groups or self._store.windows
        read = self._with_matches if self._has_matches else store.rollups.parts
        parts = read(span, self.selection, windows)
        return groupby(parts, lambda part: windows.start_of(part.start))

    def scan(self, span: Window, groups: Windowing | None = None) -> Iterator[tuple[int, Panes]]:
        """Each window's start and its panes."""
        return ((start, self.merge(parts, {})) for start, parts in self.parts(span, groups))

    def merged(self, span: Window) -> Panes:
        """One pane for each slice, with all the windows in it."""
        return dict(self.scan(span, ONE_WINDOW)).get(0, {})

    def overall(self, span: Window) -> Pane:
        return self._store.schema.pane_in(self.merged(span), OVERALL)

    def at(self, start: int) -> Panes:
        return self.merged(Window(start, start + 1))

    def first_start(self, span: Window) -> int | None:
        return self._store.panes.first_start(span, self.selection.kinds)

    def find(self, span: Window, test: Callable[[Pane], bool], *, last: bool = False) -> int | None:
        """The start of the first window, or the last, whose overall pane passes the test.

        A merge must pass whenever one of its windows does, so that whole days can be passed over.
        """

        def periods(rest: Window, length: int) -> Iterator[tuple[int, Window]]:
            """Those that have a window, each with the start of its first or last."""
            while (start := self._edge(rest, last=last)) is not None:
                period = Window(first := start - start % length, first + length)
                yield start, rest.overlap(period)
                rest = Window(rest.start, first) if last else Window(period.end, rest.end)

        def search(inside: Window, lengths: Sequence[int]) -> int | None:
            *finer, length = lengths
            for start, period in periods(inside, length):
                if test(self.overall(Window(start, start + 1))):
                    return start
                if finer and test(self.overall(period)):
                    return search(period, finer)
            return None

        return search(span, [1, *self._store.rollups.lengths])

    def _with_matches(
        self, span: Window, selection: Selection, groups: Windowing
    ) -> Iterator[Part]:
        stored, matches = self._store.rollups.parts, UnaggregatedMatches(self._store)

        def everything(piece: Window) -> Iterator[Part]:
            matched = (
                part
                for (_, start, which), pane in matches.panes(piece, groups, selection)
                for part in filter(selection.has, parts_of(start, which, pane))
            )
            return heapq.merge(stored(piece, selection, groups), matched, key=attrgetter("start"))

        final = replace(selection, kinds=[x for x in selection.kinds if x != PaneKind.PROVISIONAL])
        for start in matches.lacking_defaults(span):
            yield from everything(Window(span.start, start))
            yield from stored(Window(start, start + 1), final, groups)
            span = Window(start + 1, span.end)
        yield from everything(span)

    def _edge(self, span: Window, *, last: bool) -> int | None:
        if not last:
            return self.first_start(span)
        starts = self._store.panes.latest_starts(1, span.end, self.selection.kinds)
        return next((start for start in starts if start >= span.start), None)
