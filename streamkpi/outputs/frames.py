"""A summary as a pandas DataFrame."""

import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from operator import attrgetter
from typing import Any

import msgspec

from streamkpi.config.schema import Config
from streamkpi.config.segments import Segment, advice_to_add, segment_title, with_fields
from streamkpi.errors import shown, suggestion
from streamkpi.metrics.base import Figures
from streamkpi.query.intervals import with_weights
from streamkpi.query.reader import PaneReader
from streamkpi.query.summary.history import History
from streamkpi.state.panes import PaneKind, Panes, PaneSchema
from streamkpi.state.windows import Window, Windowing
from streamkpi.store.format1 import Format1Part
from streamkpi.store.pane_table import Selection
from streamkpi.store.parts import Part
from streamkpi.times import format_time

WINDOW = "window"
_MOST_BYTES_IN_MEMORY = 2**20


class SegmentPanes:
    """The segments' panes as a summary read them. Few users ask for their figures, which cost far
    more than the bytes, and by then the store may have moved on.
    """

    def __init__(self, config: Config) -> None:
        self.config = config.without_secrets()
        self._file = tempfile.SpooledTemporaryFile(_MOST_BYTES_IN_MEMORY)  # noqa: SIM115
        self._sizes: list[int] = []
        self._reading = threading.Lock()
        weakref.finalize(self, self._file.close)

    def copy(self, history: History, selection: Selection) -> None:
        reader = PaneReader(history.store, with_weights(history.store, selection))
        for start, parts in reader.parts(history.span, history.windows):
            self.keep(start, parts)

    def scan(
        self, selection: Selection, span: Window, groups: Windowing
    ) -> Iterator[tuple[int, Panes]]:
        """As `PaneReader.scan`."""
        schema = PaneSchema(self.config)
        inside = (x for x in self._windows() if span.start <= x[0] < span.end)
        for start, windows in groupby(inside, lambda window: groups.start_of(window[0])):
            panes: Panes = {}
            for part in (x for _, parts in windows for x in parts if selection.has(x)):
                part.add_to(schema.pane_in(panes, part.slice))
            if panes:
                yield start, panes

    def keep(self, start: int, parts: Iterable[Part]) -> None:
        """Takes those of one window."""
        self._sizes.append(self._file.write(msgspec.msgpack.encode((start, list(parts)))))

    def rows(self, segment: Segment) -> list[Figures]:
        return [
            {"start": start, "segment": which.to_json()} | pane.figures()
            for start, panes in self.by_window([segment])
            for which, pane in panes.items()
        ]

    def by_window(self, segments: Sequence[Segment]) -> Iterator[tuple[str, Panes]]:
        """Each window's start, as in JSON, and its panes in order of segment and then of value."""
        schema = PaneSchema(self.config)
        for start, parts in self._windows():
            panes: Panes = {}
            for part in (part for part in parts if part.slice.fields in segments):
                part.add_to(schema.pane_in(panes, part.slice))
            order = sorted(panes, key=lambda which: (segments.index(which.fields), which))
            yield format_time(start), {which: panes[which] for which in order}

    def __reduce__(self) -> tuple[Any, ...]:
        windows = [(start, list(map(tuple, parts))) for start, parts in self._windows()]
        return type(self), (self.config,), windows

    def __setstate__(self, windows: list[Any]) -> None:
        if windows and isinstance(windows[0], Format1Part):  # a pickle of format 1
            converted = (part for old in windows for part in old.converted(PaneKind.FINAL))
            windows = [
                (start, list(parts)) for start, parts in groupby(converted, attrgetter("start"))
            ]
        for start, parts in windows:
            self.keep(start, parts)

    def _windows(self) -> Iterator[tuple[int, list[Part]]]:
        offset = 0
        for size in self._sizes:
            with self._reading:  # never held across a yield, as a reader may stop halfway
                self._file.seek(offset)
                data = self._file.read(size)
            offset += size
            yield msgspec.msgpack.decode(data, type=tuple[int, list[Part]])


def as_frame(summary: Figures, panes: SegmentPanes, by: str | Sequence[str] | None) -> Any:
    try:
        import pandas as pd
    except ImportError:
        raise ImportError("to_frame needs pandas: pip install pandas") from None

    choices = [*([WINDOW] if panes.config.window else []), *panes.config.segment_fields]
    if by is None:
        by = choices[:1] if panes.config.window else []
    keys = [by] if isinstance(by, str) else list(dict.fromkeys(by))
    for key in keys:
        if key not in choices:
            advice = (
                suggestion(key, choices) if choices and key != WINDOW else "it was not asked for"
            )
            raise ValueError(f"the report is not by {shown(key)}: {advice}")
    fields = [key for key in keys if key != WINDOW or not panes.config.window]
    segment = with_fields(panes.config.all_segments, fields) or ()
    if fields and not segment:
        title = shown(segment_title(fields))
        raise ValueError(f"the report is not by {title}: {advice_to_add(fields)}")

    rows: list[Figures]
    if not keys:
        rows = [summary]
    elif not fields:
        rows = summary["windows"]
    elif keys == fields:
        rows = [row for row in summary["segments"] if tuple(row["segment"]) == segment]
    else:
        rows = panes.rows(segment)

    figures = [row["metrics"] | {"coverage": row["coverage"]} for row in rows]
    frame = pd.DataFrame(figures, columns=[*summary["metrics"], "coverage"], dtype=float)
    frame["count"] = frame["count"].astype("int64")
    if not fields and "estimates" in summary and summary["coverage"] != 1:
        for name in summary["estimates"]:
            estimates = [row.get("estimates", {}).get(name) for row in rows]
            frame[f"estimated_{name}"] = pd.Series(estimates, dtype=float)
    if panes.config.labels and len(keys) > len(fields):
        mature = {window["start"]: window["mature"] for window in summary["windows"]}
        frame["mature"] = pd.Series([mature[row["start"]] for row in rows], dtype=bool)
    for at, key in enumerate(keys):
        if key in fields:
            values = pd.Series([row["segment"][key] for row in rows], dtype=str)
        else:
            values = pd.to_datetime([row["start"] for row in rows], utc=True)
        frame.insert(at, key, values, allow_duplicates=True)
    return frame
