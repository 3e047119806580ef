"""Repairs irregular CSV lines so that Arrow can parse them, and reports those beyond repair."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from streamkpi.connectors.formats.csv_dialect import Dialect
from streamkpi.connectors.formats.lines import count_lines, line_ends
from streamkpi.ingest.source import LARGEST_RECORD, TOO_LARGE
from streamkpi.metrics.inputs.columns import RowErrors

_TWO_LINES = re.compile(rb"(.*)\n(.*)")
_BLANK_LINES = re.compile(rb"[ \r\n]*\n")
_NUMBER = re.compile(rb"\s*-?[0-9.,]+(?:[eE][-+]?[0-9]+)?\s*")
_BAD_QUOTE = "a quoted value is not closed, or text follows its closing quote"


@dataclass
class RowSpans:
    """Where each row is in a text."""

    text: bytes
    numbers: Sequence[int]  # the line where each starts, counting from 0
    used: int
    row_errors: RowErrors = field(default_factory=dict)
    padded: list[int] = field(default_factory=list)  # the rows that had too few cells
    heights: dict[int, int] = field(default_factory=dict)  # line counts of multi-line rows

    def span(self, row: int) -> tuple[int, int]:
        line = self.numbers[row]
        return int(self._starts[line]), int(self._starts[line + self.heights.get(row, 1)])

    def raw(self, row: int) -> bytes:
        return self.text[slice(*self.span(row))].rstrip(b"\r\n")

    @cached_property
    def _starts(self) -> NDArray[np.intp]:
        return np.concatenate([[0], line_ends(self.text) + 1, [len(self.text)]])


class CsvRepairer:
    def __init__(self, dialect: Dialect, width: int) -> None:
        self._dialect, self._width = dialect, width
        self._plain = dialect.plain_lines(width)
        self._empty_row = dialect.join([b""] * width)

    def repair(self, text: bytes, *, final: bool) -> tuple[RowSpans, bytes]:
        """The repaired text has a row for each record. A rejected record's row is empty."""
        numbers: list[int] = []
        lines, pieces = RowSpans(text, numbers, 0), []
        at = line = 0
        while at < len(text):
            if plain := _matched(self._plain, text, at):
                pieces.append(plain)
                first, line, at = line, line + count_lines(plain), at + len(plain)
                numbers += range(first, line)
                continue
            if blank := _matched(_BLANK_LINES, text, at):
                consumed = blank
            elif found := self._record_at(text, at, final=final):
                consumed, error = found
                pieces.append(self._repaired(consumed, error, len(numbers), lines))
                numbers.append(line)
            else:
                break
            at += len(consumed)
            line += consumed.count(b"\n")
        lines.used = at
        return lines, b"".join(pieces)

    def _record_at(self, text: bytes, at: int, *, final: bool) -> tuple[bytes, str | None] | None:
        """The record that starts here, and its error. None if later text may continue it."""
        end = text.find(b"\n", at) + 1 or len(text)
        if b'"' not in (line := text[at:end]):
            return line, None
        match = self._dialect.record.match(text, at)
        if match and (match.end() == end or self._spans_lines(match[0])):
            return match[0], None
        return (line, _BAD_QUOTE) if match or final or not self._may_continue(text, at) else None

    def _repaired(self, record: bytes, error: str | None, row: int, lines: RowSpans) -> bytes:
        if height := record.count(b"\n", 0, -1):
            lines.heights[row] = height + 1
        error = error or (TOO_LARGE if len(record) > LARGEST_RECORD else None)
        cells = [] if error else self._dialect.split(record)
        missing = self._width - len(cells)
        # A last line that is short and has no end was most likely cut off.
        is_cut = missing > 0 and not record.endswith(b"\n")
        if not error and (is_cut or b"".join(cells[self._width :]).strip()):
            error = f"the header has {self._width} columns, and this row {len(cells)}"
        if error:
            lines.row_errors[row] = error
            return self._empty_row
        if missing > 0:
            lines.padded.append(row)
        return self._dialect.join(cells[: self._width] + [b""] * missing)

    def _spans_lines(self, record: bytes) -> bool:
        return len(self._dialect.split(record)) == self._width and not self._has_stray_quote(
            record, 0
        )

    def _may_continue(self, text: bytes, at: int) -> bool:
        return not self._has_stray_quote(text, at) and bool(
            self._dialect.unfinished.match(text, at)
        )

    def _has_stray_quote(self, text: bytes, at: int) -> bool:
        """Whether the line after an open quote is a row, with numbers where this line has them.

        A stray quote must cost its own line, and not swallow all up to the next one.
        """
        if not (lines := _TWO_LINES.match(text, at)):
            return False
        this, following = (line.split(self._dialect.delimiter) for line in lines.groups())
        below = [cell for top, cell in zip(this, following, strict=False) if _NUMBER.fullmatch(top)]
        return len(following) == self._width and bool(below) and all(map(_NUMBER.fullmatch, below))


def _matched(pattern: re.Pattern[bytes], text: bytes, at: int) -> bytes:
    # No further than a record may reach, so that a longer line is never taken as plain.
    match = pattern.match(text, at, at + LARGEST_RECORD)
    return match[0] if match else b""
