"""CSV and TSV. Arrow reads text in which every line is a sound record, and Python the rest."""

import re
from functools import cache
from typing import Any

import pyarrow as pa
import pyarrow.csv

from streamkpi.connectors.lines import Records
from streamkpi.errors import shown
from streamkpi.metrics.columns import Faults
from streamkpi.monitor.layout import Layout
from streamkpi.monitor.source import LARGEST_RECORD, TOO_LARGE

__all__: list[str] = []

_DELIMITERS = (b",", b"\t", b";", b"|")
_QUOTED = rb'"(?:[^"]++|"")*+"'
_TWO_LINES = re.compile(rb"(.*)\n(.*)")
_NUMBER = re.compile(rb"\s*-?[0-9.]+(?:[eE][-+]?[0-9]+)?\s*")
_BAD_QUOTE = "a quoted value is not closed, or text follows its closing quote"


class Dialect:
    """RFC 4180, where a quote inside an unquoted value is only a character."""

    def __init__(self, delimiter: bytes) -> None:
        self.delimiter = delimiter
        separator = re.escape(delimiter)
        cell = rb'(?:%s|(?!")[^%s\n]*+)' % (_QUOTED, separator)
        record = rb"%s(?:%s%s)*+\r?(?:\n|\Z)" % (cell, separator, cell)
        self.record = re.compile(record)
        self.unfinished = re.compile(rb'(?:%s%s)*+"(?:[^"]++|"")*+\Z' % (cell, separator))
        self.one_line_records = re.compile(rb"(?:%s)*+" % record.replace(b'[^"]', rb'[^"\n]'))
        self._cells = re.compile(rb"(?:\A|%s)(%s)" % (separator, cell))

    def split(self, record: bytes) -> list[bytes]:
        record = record.rstrip(b"\r\n")
        if b'"' not in record:
            return record.split(self.delimiter)
        # The extra cell in front keeps an empty first cell from being passed over.
        cells = self._cells.findall(b"x" + self.delimiter + record)[1:]
        return [cell[1:-1].replace(b'""', b'"') if cell[:1] == b'"' else cell for cell in cells]


class Delimited:
    def __init__(self, name: str, header: bytes, layout: Layout) -> None:
        self._header = header.strip(b"\r\n")
        self._dialect = max(map(Dialect, _DELIMITERS), key=lambda each: len(each.split(header)))
        names = [cell.decode(errors="replace").strip() for cell in self._dialect.split(header)]
        fields = layout.fields
        lacking = {field.casefold(): field for field in fields if field not in names}
        names = [each if each in fields else lacking.get(each.casefold(), each) for each in names]
        self._width = len(names)
        chosen = set(layout.choose_columns(name, names))
        self._wanted = {column: at for at, column in enumerate(names) if column in chosen}

    def decode(self, text: bytes, *, final: bool) -> Records:
        return self._decode_sound(text) or self._decode_each(text, final=final)

    def is_whole(self, line: bytes) -> bool:
        return False  # 0.9 may be the start of 0.95

    def _decode_sound(self, text: bytes) -> Records | None:
        if len(text) > LARGEST_RECORD or self._header in text:
            return None
        if b'"' in text and not self._dialect.one_line_records.fullmatch(text):
            return None
        wanted = [str(at) for at in self._wanted.values()]
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(text),
                pyarrow.csv.ReadOptions(
                    column_names=[str(at) for at in range(self._width)],
                    block_size=len(text) + 1,
                    use_threads=False,
                ),
                pyarrow.csv.ParseOptions(delimiter=self._dialect.delimiter.decode()),
                # Everything stays text, so that no guess at a type can change a value.
                pyarrow.csv.ConvertOptions(
                    include_columns=wanted,
                    column_types=dict.fromkeys(wanted, pa.string()),
                    null_values=[""],
                    strings_can_be_null=True,
                ),
            )
        except pa.ArrowInvalid:
            return None
        if table.num_rows != text.count(b"\n") + (not text.endswith(b"\n")):
            return None
        columns = {field: table[str(at)].combine_chunks() for field, at in self._wanted.items()}
        lines = cache(lambda: text.split(b"\n"))
        return Records(columns, {}, range(table.num_rows), lambda row: lines()[row], len(text))

    def _decode_each(self, text: bytes, *, final: bool) -> Records:
        rows: list[list[str | None]] = []
        raws: list[bytes] = []
        lines: list[int] = []
        faults: Faults = {}
        at = line = 0
        while at < len(text):
            end = text.find(b"\n", at) + 1 or len(text)
            record, fault = text[at:end], None
            if b'"' in record:
                match = self._dialect.record.match(text, at)
                if match and (match.end() == end or self._spans_lines(match[0])):
                    record = match[0]
                elif match or final or not self._may_go_on(text, at):
                    fault = _BAD_QUOTE
                else:
                    break
            if record.strip() and record.strip(b"\r\n") != self._header:
                try:
                    rows.append(self._values(record, fault))
                except ValueError as error:
                    faults[len(rows)] = str(error)
                    rows.append([None] * len(self._wanted))
                raws.append(record.rstrip(b"\r\n"))
                lines.append(line)
            at += len(record)
            line += record.count(b"\n")
        columns: dict[str, Any] = {
            field: pa.array([row[index] for row in rows], pa.string())
            for index, field in enumerate(self._wanted)
        }
        return Records(columns, faults, lines, raws.__getitem__, at)

    def _spans_lines(self, record: bytes) -> bool:
        return len(self._dialect.split(record)) == self._width and not self._is_stray(record, 0)

    def _may_go_on(self, text: bytes, at: int) -> bool:
        return not self._is_stray(text, at) and bool(self._dialect.unfinished.match(text, at))

    def _is_stray(self, text: bytes, at: int) -> bool:
        """Whether the line after an open quote is a row, with numbers where this line has them.

        A stray quote must cost its own line, and not swallow all up to the next one.
        """
        if not (lines := _TWO_LINES.match(text, at)):
            return False
        this, following = (line.split(self._dialect.delimiter) for line in lines.groups())
        below = [cell for top, cell in zip(this, following, strict=False) if _NUMBER.fullmatch(top)]
        return len(following) == self._width and bool(below) and all(map(_NUMBER.fullmatch, below))

    def _values(self, record: bytes, fault: str | None) -> list[str | None]:
        if fault or len(record) > LARGEST_RECORD:
            raise ValueError(fault or TOO_LARGE)
        cells = self._dialect.split(record)
        if len(cells) != self._width:
            raise ValueError(f"the header has {self._width} columns, and this row {len(cells)}")
        try:
            return [cells[at].decode() or None for at in self._wanted.values()]
        except UnicodeDecodeError as error:
            raise ValueError(f"{shown(error.object)} is not UTF-8") from None
