"""Has Arrow parse CSV rows, in such a way that a bad one costs only itself."""

import re
from collections.abc import Collection
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import csv

from streamkpi.connectors.formats.json_records import binary_array
from streamkpi.connectors.formats.lines import line_starts
from streamkpi.ingest.parsing.matching import matching
from streamkpi.ingest.source import LARGEST_RECORD, TOO_LARGE
from streamkpi.metrics.inputs.columns import RowErrors

_QUOTED = rb'"(?:[^"]++|"")*+"'
_NUMBER = re.compile(rb"\s*-?[0-9.,]+(?:[eE][-+]?[0-9]+)?\s*")


class CsvRows:
    """The rows at the start of a text. Unless `final`, one with an open quote waits for more."""

    def __init__(self, text: bytes, delimiter: bytes, width: int, *, final: bool) -> None:
        self._text, self._delimiter, self._width = text, delimiter, width
        self._edits: dict[int, bytes] = {}  # what Arrow is given in place of a row
        self.errors: RowErrors = {}
        self.short: list[int] = []  # the rows that had too few cells
        starts = line_starts(text)
        is_start = np.ones(len(starts), np.bool_)
        has_lone_return = b"\r" in text and text.count(b"\r") != text.count(b"\r\n")
        if b'"' in text or has_lone_return or len(text) > LARGEST_RECORD:
            self._check_quotes(starts, is_start, final=final)
        self.lines, self.starts = np.flatnonzero(is_start)[:-1], starts[is_start]
        self.records = binary_array(text, self.starts[1:])

    def cells(self, places: Collection[int]) -> list[Any]:
        """The bytes in these columns. Nothing is converted, so no guess can change a value."""
        try:
            return self._parse(self._edited(), places, None)
        except pa.ArrowInvalid:
            # Arrow hands a ragged row to Python as text, so this pass needs valid UTF-8.
            self._parse(self._edited().decode(errors="replace").encode(), places, self._fit)
            return self._parse(self._edited(), places, None)

    def raw(self, row: int) -> bytes:
        return self._text[self.starts[row] : self.starts[row + 1]].rstrip(b"\r\n")

    def _parse(self, text: bytes, places: Collection[int], on_ragged: Any) -> list[Any]:
        names, wanted = list(map(str, range(self._width))), list(map(str, places))
        table = csv.read_csv(
            pa.BufferReader(text or b"\n"),
            csv.ReadOptions(column_names=names, block_size=len(text) + 2, use_threads=False),
            csv.ParseOptions(
                delimiter=self._delimiter.decode(),
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=on_ragged,
            ),
            csv.ConvertOptions(
                include_columns=wanted,
                column_types=dict.fromkeys(wanted, pa.binary()),
                null_values=[""],
                strings_can_be_null=True,
            ),
        )
        return [column[: len(self.lines)].combine_chunks() for column in table.columns]

    def _fit(self, ragged: Any) -> str:
        """Pads a short row, and drops the empty cells at the end of a long one."""
        row, missing = ragged.number - 1, self._width - ragged.actual_columns
        record = self._edits.get(row) or self.records[row].as_py()
        kept, *extra = record.rstrip(b"\r\n").rsplit(self._delimiter, max(-missing, 0))
        self._edits[row] = kept + self._delimiter * missing + b"\n"
        # A last line that is short and has no end was most likely cut off.
        if missing > 0 and (record.endswith(b"\n") or not record.strip()):
            self.short.append(row)
        elif missing > 0 or any(cell.strip() not in (b"", b'""') for cell in extra):
            counts = f"{self._width} columns, and this row {ragged.actual_columns}"
            self._reject(row, f"the header has {counts}")
        return "skip"

    def _reject(self, row: int, reason: str) -> None:
        self.errors[row], self._edits[row] = reason, b"\r\n"

    def _edited(self) -> bytes:
        pieces, at = list[bytes](), 0
        for row, edit in sorted(self._edits.items()):
            pieces += self._text[at : self.starts[row]], edit
            at = self.starts[row + 1]
        return b"".join([*pieces, self._text[at : self.starts[-1]]])

    def _check_quotes(self, starts: Any, is_start: Any, *, final: bool) -> None:
        """Joins the lines of a quoted value, and rejects a line whose quote has no partner."""
        text, mark = self._text, re.escape(self._delimiter)
        pad = b"" if self._delimiter == b" " else b" *"
        plain = rb'(?:"(?:[^"]|"")*"|%s(?:[^ "%s\r\n][^%s\r\n]*)?)' % (pad, mark, mark)
        cell = rb'(?:%s%s%s|(?!%s")[^%s\n]*+)' % (pad, _QUOTED, pad, pad, mark)
        one_line = re.compile(rb"%s(?:%s%s)*+\r*\n?" % (cell, mark, cell))
        whole = re.compile(rb"%s(?:%s%s){%d}\r*(?:\n|\Z)" % (cell, mark, cell, self._width - 1))
        unfinished = re.compile(rb'(?:%s%s)*+%s"(?:[^"]++|"")*+\Z' % (cell, mark, pad))
        padding = re.compile(rb"(?<![^%s])%s(%s)%s|\r" % (mark, pad, _QUOTED, pad))
        regular = rb"^%s(?:%s%s)*(?:\r?\n)?$" % (plain, mark, plain)
        is_odd = ~matching(binary_array(text, starts[1:]), regular.decode())
        joined = 0
        for line in np.flatnonzero(is_odd | (np.diff(starts) > LARGEST_RECORD)).tolist():
            if not is_start[line]:
                continue
            row, match = line - joined, one_line.fullmatch(text, starts[line], starts[line + 1])
            if not match:  # R and Spark put a backslash before a quote
                escaped = text[starts[line] : starts[line + 1]].replace(b'\\"', b'""')
                match = one_line.fullmatch(escaped)
            if not (match or self._is_stray_quote(starts[line : line + 3])):
                match = whole.match(text, starts[line])
                if not (match or final) and unfinished.match(text, starts[line]):
                    is_start[line + 1 :] = False
                    return
            if not match:
                self._reject(row, "a quoted value is not closed, or text follows its closing quote")
                continue
            breaks = match[0].count(b"\n", 0, -1)
            is_start[line + 1 : line + 1 + breaks], joined = False, joined + breaks
            if len(match[0]) > LARGEST_RECORD:
                self._reject(row, TOO_LARGE)
            else:
                self._edits[row] = padding.sub(rb"\1", match[0]) or b"\n"

    def _is_stray_quote(self, starts: Any) -> bool:
        """Whether the line after an open quote is a row, with numbers where this line has them."""
        this, after = (self._text[a:b].split(self._delimiter) for a, b in (starts[:2], starts[-2:]))
        below = [cell for top, cell in zip(this, after, strict=False) if _NUMBER.fullmatch(top)]
        is_row = len(starts) > 2 and len(after) == self._width
        return is_row and bool(below) and all(map(_NUMBER.fullmatch, below))
