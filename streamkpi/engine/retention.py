"""Which windows retention keeps. Deleting is for good, so a jump in time must be confirmed."""

from collections import Counter

from streamkpi.query.reader import PaneReader
from streamkpi.state.checkpoint import Delta
from streamkpi.state.panes import PaneKind
from streamkpi.state.windows import OVERALL, Window
from streamkpi.store.pane_table import Selection
from streamkpi.store.store import Store
from streamkpi.times import HOUR, NO_TIME, parse_duration

# Past a long gap, it takes this many predictions, or one for every so many that are stored.
_CONVINCING, _ONE_IN = 100, 20


def first_kept(store: Store, delta: Delta, present: int) -> int:
    """The start of the first window to keep. Call it inside a transaction."""
    assert store.config.retention
    length, windows = parse_duration(store.config.retention), store.windows
    # After a gap, the stream must go on for a while, in case a clock has only jumped.
    stay = windows.length + min(length, HOUR)
    starts = store.panes.latest_starts(1, present - stay + 1)
    starts += (key.start for key in delta.panes if key.start <= present - stay)
    if starts:
        present = min(present, windows.end_of(max(starts)) + stay)
    far_too_old = Window(NO_TIME, present - length - 2 * stay)
    if store.panes.first_start(far_too_old) is not None or any(
        key.start < far_too_old.end for key in delta.panes
    ):
        last = _last_before_strays(_latest_counts(store, delta, present), max(length // 4, stay))
        present = present if last is None else min(present, windows.end_of(last) + stay)
    return int(windows.start_of(present - length))


def _latest_counts(store: Store, delta: Delta, present: int) -> Counter[int]:
    """The predictions by window, going back until there are plenty."""
    counts = Counter[int]()
    for (kind, start, which), pane in delta.panes.items():
        if kind == PaneKind.FINAL and which == OVERALL and start <= present:
            counts[start] += pane.predictions
    reader, left = PaneReader(store, Selection(kinds=[PaneKind.FINAL])), _CONVINCING * _ONE_IN
    for start in store.panes.latest_starts(left, present + 1, which=OVERALL):
        counts[start] += (count := reader.overall(Window(start, start + 1)).predictions)
        if (left := left - count) <= 0:
            break
    return counts


def _last_before_strays(counts: Counter[int], gap: int) -> int | None:
    """The start of the window before a gap that only a few predictions have come after."""
    needed, found, later = min(_CONVINCING, counts.total() // _ONE_IN), None, NO_TIME
    for start in sorted(counts, reverse=True):
        if needed <= 0:
            break
        found = start if later - start > gap else found
        needed, later = needed - counts[start], start
    return found
