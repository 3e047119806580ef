"""A summary as one flat table, with a row for each window and slice, in CSV or Parquet."""

import csv
import re
from collections.abc import Iterator
from datetime import datetime
from itertools import islice
from typing import BinaryIO, NamedTuple

import pyarrow as pa

from streamkpi.errors import storable
from streamkpi.metrics.base import Figures
from streamkpi.outputs.frames import SegmentPanes
from streamkpi.state.windows import Slice

_TIME = pa.timestamp("us", "UTC")
_FIRST_COLUMNS = {
    "model": pa.string(),
    "window_start": _TIME,
    "window_end": _TIME,
    "segment": pa.string(),
    "segment_value": pa.string(),
    "predictions": pa.int64(),
    "coverage": pa.float64(),
    "mature": pa.bool_(),
    "positive_rate": pa.float64(),
    "mean_prediction": pa.float64(),
    "count": pa.int64(),
}
_ROWS_IN_A_GROUP = 16_384
# A spreadsheet may split at semicolons or tabs, and then it ignores our quotes. So a cell can also
# start after one of those, or after a line break. It may trim blanks, and read full-width signs.
# Apostrophes are passed over too, so that =a and '=a stay two values.
_FORMULA_START = re.compile(
    r"""(?:^|(?<=[;\t\r\n]))(?=[\s\x00-\x1f\ufeff'"]*[-=+@\uff0d\uff1d\uff0b\uff20])"""
)


class FlatTable(NamedTuple):
    """Its rows are worked out as they are read, since there may be millions."""

    schema: pa.Schema
    rows: Iterator[Figures]  # with values as in JSON


def flat_table(summary: Figures, panes: SegmentPanes) -> FlatTable:
    metrics = {name: pa.float64() for name in summary["metrics"] if name not in _FIRST_COLUMNS}
    model = storable(panes.config.name)  # a file's name need not be valid text
    rows = (
        {
            "model": model,
            "window_start": window.get("start"),
            "window_end": window.get("end"),
            "mature": window["mature"],
            "coverage": figures["coverage"],
            **which.to_labels(),
            **figures["traffic"],
            **figures["metrics"],
        }
        for window, which, figures in _slices(summary, panes)
    )
    return FlatTable(pa.schema(_FIRST_COLUMNS | metrics), rows)


def csv_lines(table: FlatTable) -> Iterator[str]:
    """The header and then each row, with its line ending."""
    writer, names = csv.writer(_Echo()), table.schema.names
    texts = {field.name for field in table.schema if field.type == pa.string()}
    yield writer.writerow(map(_as_text, names))
    for row in table.rows:
        row |= {name: _as_text(row[name]) for name in texts & row.keys()}
        row["mature"] = "true" if row["mature"] else "false"
        yield writer.writerow(map(row.get, names))


def write_parquet(table: FlatTable, file: BinaryIO) -> None:
    from pyarrow import parquet  # slow to import

    with parquet.ParquetWriter(file, table.schema) as writer:
        while rows := list(islice(table.rows, _ROWS_IN_A_GROUP)):
            for row in rows:
                for name in ("window_start", "window_end"):
                    row[name] = row[name] and datetime.fromisoformat(row[name])
            writer.write_table(pa.Table.from_pylist(rows, table.schema))


def _slices(summary: Figures, panes: SegmentPanes) -> Iterator[tuple[Figures, Slice, Figures]]:
    """Each row's window, its slice and its figures."""
    own = Slice.of(summary.get("where", {}))
    if not panes.config.window:
        all_time = {"mature": not summary["events"]["pending"]}
        yield all_time, own, summary
        for row in summary["segments"]:
            yield all_time, Slice.of(row["segment"]), row
        return
    # Under a filter, the summary's own windows are those of the only slice.
    by_window = panes.by_window([] if own.fields else panes.config.all_segments)
    start, slices = next(by_window, (None, {}))
    for window in summary["windows"]:
        yield window, own, window
        if start == window["start"]:  # a window that is older than the segments has none
            yield from ((window, which, pane.figures()) for which, pane in slices.items())
            start, slices = next(by_window, (None, {}))


def _as_text(cell: str) -> str:
    """Puts an apostrophe wherever a spreadsheet could see the start of a formula."""
    return _FORMULA_START.sub("'", cell)


class _Echo:
    """Makes `csv.writer` return each line."""

    def write(self, line: str) -> str:
        return line
