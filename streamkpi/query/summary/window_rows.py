"""A summary's figures for each window."""

from collections.abc import Sequence
from dataclasses import replace

from streamkpi.metrics.base import Figures
from streamkpi.query.intervals import with_intervals, with_weights
from streamkpi.query.ranges import mature_before
from streamkpi.query.reader import PaneReader
from streamkpi.query.summary.sections import Section
from streamkpi.state.panes import METRICS, Pane
from streamkpi.state.windows import ALL_TIME, Slice, Window, Windowing
from streamkpi.store.pane_table import Selection
from streamkpi.store.store import Store
from streamkpi.times import format_duration

_LATEST = 100  # as many as any table shows


class WindowRows:
    """The windows that start before `counted_end` are in the range's own figures."""

    def __init__(
        self, store: Store, which: Slice, sections: Sequence[Section], counted_end: int
    ) -> None:
        self._store, self._which, self._sections = store, which, sections
        self._counted_end, self._mature_before = counted_end, mature_before(store)
        needed = [METRICS, *(name for section in sections for name in section.components)]
        self.selection = with_weights(store, replace(Selection.of(which), components=needed))
        self._reader = PaneReader(store, self.selection)

    def of(self, span: Window, groups: Windowing | None, most: int | None) -> Figures:
        """The summary's `windows`.

        Text and charts cannot show a great many. So past `most`, these are hours or days, and
        `abridged` has their `length`, and the `count` and the `latest` of the stored windows.
        """
        panes, lengths = self._store.panes, self._store.rollups.lengths
        if groups or most is None or not lengths or (count := self._count(span)) <= most:
            return {"windows": self.read(span, groups)}
        (last,) = panes.latest_starts(1, span.end, which=self._which)
        edges = self._store.windows.span(panes.first_start(span, which=self._which) or 0, last)
        length = next((x for x in lengths if edges.end - edges.start <= most * x), lengths[-1])
        counted, rest = self.split(span)
        groups = Windowing(length, is_global=False)
        merged = [row for x in (counted, rest) for row in self.read(x, groups, x.overlap(edges))]
        abridged = {
            "length": format_duration(length),
            "count": count,
            "counted": self._count(counted),
            "latest": [*self._latest(counted), *self._latest(rest)],
        }
        return {"windows": merged, "abridged": abridged}

    def read(
        self, span: Window, groups: Windowing | None = None, edges: Window = ALL_TIME
    ) -> list[Figures]:
        windows = groups or self._store.windows
        return [
            self.row(windows.span(start, start).overlap(edges), panes[self._which])
            for start, panes in self._reader.scan(span, groups)
        ]

    def row(self, window: Window, pane: Pane) -> Figures:
        is_mature = self._store.windows.start_of(window.end - 1) < self._mature_before
        figures = with_intervals(self._store, pane, pane.figures())
        row = window.to_json() | figures | {"mature": is_mature}
        for section in self._sections:
            is_counted = window.start < self._counted_end
            row |= section.of_window(window.start, pane, is_counted=is_counted)
        return row

    def split(self, span: Window) -> tuple[Window, Window]:
        """The counted windows and the rest, which no merged row may mix."""
        cut = min(max(self._counted_end, span.start), span.end)
        return Window(span.start, cut), Window(cut, span.end)

    def _count(self, span: Window) -> int:
        return self._store.panes.count_windows(span, self._which)

    def _latest(self, span: Window) -> list[Figures]:
        starts = self._store.panes.latest_starts(_LATEST, span.end, which=self._which)
        return self.read(span.overlap(Window(min(starts, default=span.end), span.end)))
