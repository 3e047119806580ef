"""A summary's windows, to be read again in other groups."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, tzinfo
from typing import TypeAlias

import numpy as np

from streamkpi.config.format_options import zone_named
from streamkpi.metrics.base import Figures
from streamkpi.query.drift import DriftSection, compared_fields
from streamkpi.query.intervals import with_intervals, with_weights
from streamkpi.query.reader import PaneReader
from streamkpi.query.summary.window_rows import WindowRows
from streamkpi.state.calendars import Calendar
from streamkpi.state.panes import DISTRIBUTIONS, Pane, Panes
from streamkpi.state.windows import ONE_WINDOW, Slice, Window, Windowing
from streamkpi.store.pane_table import Selection
from streamkpi.store.store import Store
from streamkpi.times import DAY, LONGEST_DURATION, Times, instant_of, parse_duration

Scan: TypeAlias = Callable[[Selection, Window, Windowing], Iterator[tuple[int, Panes]]]

_ROUND_LENGTHS = (
    *("5s", "15s", "30s", "1m", "2m", "5m", "10m", "15m", "30m", "1h", "2h", "3h", "6h", "12h"),
    *("1d", "2d", "3d", "1w", "2w", "1mo", "2mo", "3mo", "6mo", "12mo"),
)


def scan_of(store: Store) -> Scan:
    return lambda selection, span, groups: PaneReader(store, selection).scan(span, groups)


def span_of(row: Figures) -> Window:
    return Window(*(instant_of(datetime.fromisoformat(row[edge])) for edge in ("start", "end")))


def group_starts(groups: Windowing, times: Times) -> Times:
    """Of the groups that hold any of these times, which ascend."""
    numbers = groups.number_of(times)
    return np.asarray(groups.start_at(numbers[np.append(True, numbers[1:] != numbers[:-1])]))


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
        times, found = np.array(starts), self.windows
        if len(starts) <= most:
            return found
        # Whole hours or days are far quicker to read, so they are used if there are enough.
        rolled_up = (Windowing(x, is_global=False) for x in self.store.rollups.lengths)
        enough = (x.length for x in rolled_up if len(group_starts(x, times)) >= most // 4)
        unit = max(enough, default=1)
        for groups in _longer_than(self.windows, self._zone_of_days(times)):
            # Windows such as 7m divide no rollup, so their groups cannot be whole ones.
            if groups.length % unit == 0 or unit % self.windows.length:
                found = groups
                if len(group_starts(groups, times)) <= most:
                    break
        return found

    def _zone_of_days(self, times: Times) -> tzinfo:
        """A monitor's rollups are days in UTC. A report's are local, if that splits nothing."""
        config, own = self.store.config, self.windows
        if own.calendar:
            return own.calendar.zone
        zone = zone_named(config.shown_zone) if config.is_report else UTC
        days = Windowing(DAY, is_global=False, calendar=Calendar.of("1d", zone))
        return UTC if (group_starts(days, times) % own.length).any() else zone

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


def _longer_than(windows: Windowing, zone: tzinfo) -> Iterator[Windowing]:
    """Those that split no window: round lengths, and then multiples, for windows such as 7h."""
    calendar = windows.calendar
    is_round = calendar.count == 1 if calendar else DAY % windows.length == 0
    for text in _ROUND_LENGTHS if is_round else ():
        if (length := parse_duration(text)) > windows.length and length % windows.length == 0:
            yield Windowing(length, is_global=False, calendar=Calendar.of(text, zone))
    for factor in (2**power for power in range(1, 16)):
        if (length := windows.length * factor) <= LONGEST_DURATION:
            own = calendar and replace(calendar, count=calendar.count * factor)
            yield Windowing(length, is_global=False, calendar=own)
