"""The one way that queries and rules read panes."""

from collections.abc import Iterator
from itertools import groupby
from operator import attrgetter

from streamkpi.join.matches import UnaggregatedMatches
from streamkpi.state.panes import PaneKind, Panes
from streamkpi.state.windows import Window
from streamkpi.store.pane_table import Selection
from streamkpi.store.parts import Part, parts_of
from streamkpi.store.store import Store


class PaneReader:
    """Reads the selected panes of the windows that start in a span. Use it inside a transaction.

    With the provisional panes come the matches that are in no pane yet, so results are current.
    """

    def __init__(self, store: Store, selection: Selection) -> None:
        self._store, self.selection = store, selection
        self.merge = store.panes.merge
        self._has_matches = bool(store.config.labels) and PaneKind.PROVISIONAL in selection.kinds

    def parts(self, span: Window) -> Iterator[tuple[int, list[Part]]]:
        """Each window's start and its parts, for `merge`."""
        matches = UnaggregatedMatches(self._store) if self._has_matches else None
        stored = self._store.panes.parts(span, self.selection)
        for start, parts in groupby(stored, attrgetter("start")):
            panes = matches.take(start).items() if matches else ()
            more = (part for key, pane in panes for part in parts_of(start, key.slice, pane))
            yield start, [*parts, *filter(self.selection.has, more)]

    def scan(self, span: Window) -> Iterator[tuple[int, Panes]]:
        """Each window's start and its panes."""
        return ((start, self.merge(parts, {})) for start, parts in self.parts(span))

    def merged(self, span: Window) -> Panes:
        """One pane for each slice, with all the windows in it."""
        return self.merge((part for _, parts in self.parts(span) for part in parts), {})

    def at(self, start: int) -> Panes:
        return self.merged(Window(start, start + 1))

    def first_start(self, span: Window) -> int | None:
        return self._store.panes.first_start(span, self.selection.kinds)

    def version(self, span: Window) -> object:
        """Changes whenever any pane in the span does."""
        matches = UnaggregatedMatches(self._store).version(span) if self._has_matches else None
        return self._store.panes.checksums(span), matches
