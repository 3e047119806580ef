"""CSV and TSV. Python repairs or rejects irregular lines, and then Arrow parses the whole text."""

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from streamkpi.connectors.formats.csv_header import Header, header_of, repeated_header
from streamkpi.connectors.formats.csv_repair import CsvRepairer, RowSpans
from streamkpi.connectors.formats.lines import Chunk, count_lines
from streamkpi.errors import InvalidEvent, shown
from streamkpi.ingest.columns import as_coded
from streamkpi.ingest.parsing.evidence import matching, start_with_digits
from streamkpi.ingest.projection import folded
from streamkpi.ingest.source import LARGEST_RECORD, Batch, ReadRequest
from streamkpi.metrics.inputs.columns import RowErrors, read_distinct

_TOTALS = {"total", "totals", "grand_total", "subtotal", "sum", "average", "mean", "all"}
_FALLBACK_ENCODING = "cp1252"
_MOST_NAMES_SOUGHT = 200
_GAP = "[^a-z0-9]*"


class CsvFormat:
    def __init__(self, name: str, header: Header, request: ReadRequest, position: Any) -> None:
        self._name, self._request, self._first = name, request, header
        if position and "columns" in position:
            header = header_of(header.dialect, position["columns"], name, request)
        self._use(header)

    @property
    def position(self) -> dict[str, Any]:
        return {} if self._header == self._first else {"columns": self._header.names}

    def is_whole(self, line: bytes) -> bool:
        return False  # 0.9 may be the start of 0.95

    def decode(self, text: bytes, first_line: int, *, final: bool) -> Chunk:
        lines, cells = self._parse_regular(text) or self._parse_repaired(text, final=final)
        row_errors = dict(lines.row_errors)
        is_record = np.ones(len(lines.numbers), np.bool_)
        dialect = self._header.dialect
        for row in self._possible_non_records(cells, lines):
            line = lines.raw(row)
            header = repeated_header(self._header, line, self._name, self._request)
            if header and not self._has_same_columns(header):
                start, end = lines.span(row)
                if row:
                    return self.decode(text[:start], first_line, final=True)
                self._use(header)
                return Chunk(Batch(), [], end)
            is_record[row] = not header and bool(line.strip(b'" \t\r' + dialect.delimiter))
        columns = {name: self._as_text(each, row_errors) for name, each in cells.items()}
        self._warn(lines, is_record, first_line)
        numbers, rows = lines.numbers, np.flatnonzero(is_record)
        if len(rows) > 1 and self._is_totals(text, lines.raw(int(rows[-1]))):
            row_errors.setdefault(int(rows[-1]), "the row holds the totals of the rows above it")
        if not is_record.all():
            numbers = np.asarray(numbers)[rows].tolist()
            columns = {name: column.take(rows) for name, column in columns.items()}
        kept_errors = {row: error for row, error in row_errors.items() if is_record[row]}
        batch = Batch(
            size=len(rows),
            columns=columns,
            decode_errors={
                int(rows.searchsorted(row)): error for row, error in kept_errors.items()
            },
            raw=lambda row: lines.raw(int(rows[row])),
            is_table=True,
            favours_commas=dialect.delimiter == b";",
        )
        return Chunk(batch, numbers, lines.used)

    def _use(self, header: Header) -> None:
        self._header = header
        self._repairer = CsvRepairer(header.dialect, len(header.names))
        names = {_name_pattern(name) for name in header.names[:_MOST_NAMES_SOUGHT]} - {""}
        self._has_numbered_name = any(name[0].isdigit() for name in names)
        self._any_name = f"(?i)^{_GAP}(?:{'|'.join(sorted(names))}){_GAP}$"

    def _has_same_columns(self, header: Header) -> bool:
        return (header.wanted, len(header.names)) == (self._header.wanted, len(self._header.names))

    def _parse_regular(self, text: bytes) -> tuple[RowSpans, dict[str, Any]] | None:
        if len(text) > LARGEST_RECORD or b'"' in text or not text.endswith(b"\n"):
            return None
        try:
            size, cells = self._parse(text)
        except pa.ArrowInvalid:
            return None
        has_lone_return = b"\r" in text and text.count(b"\r") != text.count(b"\r\n")
        is_row_for_line = size == count_lines(text) and not has_lone_return
        return (RowSpans(text, range(size), len(text)), cells) if is_row_for_line else None

    def _parse_repaired(self, text: bytes, *, final: bool) -> tuple[RowSpans, dict[str, Any]]:
        lines, repaired = self._repairer.repair(text, final=final)
        if not repaired:
            return lines, {name: pa.array([], pa.binary()) for name in self._header.wanted}
        return lines, self._parse(repaired)[1]

    def _parse(self, text: bytes) -> tuple[int, dict[str, Any]]:
        dialect, names, places = self._header
        wanted = [str(at) for at in places.values()]
        table = pyarrow.csv.read_csv(
            # At the very start Arrow would drop a byte-order mark, and misread a quote after it.
            pa.BufferReader(b"\n" + text if text.startswith(b"\xef") else text),
            pyarrow.csv.ReadOptions(
                column_names=[str(at) for at in range(len(names))],
                block_size=len(text) + 2,
                use_threads=False,
            ),
            pyarrow.csv.ParseOptions(delimiter=dialect.delimiter.decode(), newlines_in_values=True),
            # Nothing is converted, so that no guess at a type can change a value.
            pyarrow.csv.ConvertOptions(
                include_columns=wanted,
                column_types=dict.fromkeys(wanted, pa.binary()),
                null_values=[""],
                strings_can_be_null=True,
            ),
        )
        return table.num_rows, {
            name: table[str(at)].combine_chunks() for name, at in places.items()
        }

    def _possible_non_records(self, cells: dict[str, Any], lines: RowSpans) -> Sequence[int]:
        """The rows that may be blank, or a header."""
        is_blank = np.ones(len(lines.numbers), np.bool_)
        is_named = ~is_blank
        # Two columns, since a header in another order may put a new name over one.
        for column in list(cells.values())[:2]:
            is_blank &= np.asarray(column.is_null())
            among = None if self._has_numbered_name else ~start_with_digits(column, 1)
            is_named |= matching(column, self._any_name, among=among)
        return sorted({*np.flatnonzero(is_blank | is_named).tolist(), *lines.padded})

    def _as_text(self, cells: Any, row_errors: RowErrors) -> Any:
        try:
            return cells.cast(pa.string())
        except pa.ArrowInvalid:
            coded = as_coded(cells)
        encoding = self._request.encoding
        texts = read_distinct(coded, partial(_decoded, encoding), row_errors, None)
        if not encoding:
            self._request.warn(
                f"{self._name} has text that is not UTF-8, which is read as Windows-1252. "
                "The option encoding (--encoding) names another."
            )
        return pa.array(texts, pa.string()).take(coded.codes)

    def _warn(self, lines: RowSpans, is_record: Any, first_line: int) -> None:
        about = "has fewer cells than the header. Such rows lack their last values."
        for row in [row for row in lines.padded if is_record[row]][:1]:
            place = f"{self._name}, line {first_line + lines.numbers[row]}"
            self._request.warn(f"{place} {about}", about=f"{self._name} {about}")

    def _is_totals(self, text: bytes, last: bytes) -> bool:
        """A class, or a series with a time of its own, may have such a name too."""
        first = b"".join(self._header.dialect.split(last)[:1])
        if folded(first.decode(errors="replace").strip(": ")) not in _TOTALS:
            return False
        wanted, request = self._header.wanted, self._request
        roles = request.config.metric_fields().values()
        is_role = any(wanted.get(field) == 0 for field in roles)
        starts = re.findall(rb'(?m)^[ "]*' + re.escape(first), text)
        return len(starts) == 1 and not is_role and request.projection.time not in wanted


def _name_pattern(name: str) -> str:
    """A regex for the name, whatever its separators. Empty if a number could equal the name."""
    words = re.findall("[a-z0-9]+", name[:100].lower())
    return "" if "".join(words).isdigit() else _GAP.join(words)


def _decoded(encoding: str | None, cell: Any) -> str | None:
    for each in ("utf-8", encoding or _FALLBACK_ENCODING):
        with suppress(UnicodeDecodeError):
            return cell.decode(each) if cell else None
    others = f" or {encoding}" if encoding not in (None, "utf-8") else ""
    raise InvalidEvent(f"{shown(cell)} is not UTF-8{others}: see the option encoding")
