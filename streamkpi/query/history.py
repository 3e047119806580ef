"""A summary's windows, to be read again in other groups."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import TypeAlias

import numpy as np

from streamkpi.metrics.base import Figures
from streamkpi.query.intervals import with_intervals, with_weights
from streamkpi.query.reader import PaneReader
from streamkpi.query.sections import DriftSection, compared_fields
from streamkpi.query.window_rows import WindowRows
from streamkpi.state.calendars import Calendar
from streamkpi.state.panes import DISTRIBUTIONS, Pane, Panes
from streamkpi.state.windows import ONE_WINDOW, Slice, Window, Windowing
from streamkpi.store.pane_table import Selection
from streamkpi.store.store import Store
from streamkpi.times import instant_of, parse_duration

Scan: TypeAlias = Callable[[Selection, Window, Windowing], Iterator[tuple[int, Panes]]]

_ROUND_LENGTHS = (
    *("5s", "15s", "30s", "1m", "2m", "5m", "10m", "15m", "30m", "1h", "2h", "3h", "6h", "12h"),
    *("1d", "2d", "3d", "1w", "2w", "1mo", "2mo", "3mo", "6mo", "12mo"),
)


def scan_of(store: Store) -> Scan:
    return lambda selection, span, groups: PaneReader(store, selection).scan(span, groups)


def span_of(row: Figures) -> Window:
    return Window(*(instant_of(datetime.fromisoformat(row[edge])) for edge in ("start", "end")))


@dataclass(frozen=True)
class History:
    """`scan` reads the store, or else panes that were kept, and then the store may be closed."""

    store: Store
    which: Slice
    span: Window
    windows: Windowing  # those of the summary
    rows: WindowRows
    drift: DriftSection | None
    scan: Scan

    @property
    def components(self) -> set[str]:
        """All that trends read of the overall panes."""
        has_fields = bool(compared_fields(self.store))
        return {*self.rows.selection.components, *[DISTRIBUTIONS] * has_fields}

    def starts(self, summary: Figures) -> list[int]:
        """Of the windows that have a pane, in order."""
        if abridged := summary.get("abridged"):
            latest = self.store.panes.latest_starts
            return latest(abridged["count"], self.span.end, which=self.which)[::-1]
        return [span_of(row).start for row in summary["windows"]]

    def groups(self, starts: Sequence[int], most: int) -> Windowing:
        """The shortest round length of which at most so many hold these windows."""
        times = np.array(starts)

        def count(groups: Windowing) -> int:
            return len(np.unique(groups.number_of(times)))

        if len(starts) <= most:
            return self.windows
        # Whole hours or days are far quicker to read, so they are used if there are enough.
        rolled_up = (Windowing(x, is_global=False) for x in self.store.rollups.lengths)
        unit = max((x.length for x in rolled_up if count(x) >= most // 4), default=1)
        own, found = self.windows, self.windows
        zone = own.calendar.zone if own.calendar else UTC
        multiples = (own.length * step * 10**power for power in range(7) for step in (2, 5, 10))
        if own.calendar:
            count_of, name = own.calendar.count, own.calendar.unit
            others = [f"{count_of * x // own.length}{name}" for x in multiples]
        else:
            others = list(map(own.format, multiples))
        for text in (*_ROUND_LENGTHS, *others):
            length = parse_duration(text)
            if length <= own.length or length % unit:
                continue
            groups = Windowing(length, is_global=False, calendar=Calendar.of(text, zone))
            edges = groups.start_at(np.unique(groups.number_of(times)))
            if (own.start_of(edges) == edges).all():  # no window is split
                found = groups
                if len(edges) <= most:
                    break
        return found

    def regrouped(self, groups: Windowing) -> list[Figures]:
        """The rows of longer windows."""
        return [
            self.rows.row(groups.span(start, start).overlap(part), panes[self.which])
            for part in self.rows.split(self.span)
            for start, panes in self.scan(self.rows.selection, part, groups)
        ]

    def merged(self, selection: Selection, span: Window) -> Panes:
        selection = with_weights(self.store, selection)
        return dict(self.scan(selection, span, ONE_WINDOW)).get(0, {})

    def figures(self, pane: Pane) -> Figures:
        return with_intervals(self.store, pane, pane.figures())
