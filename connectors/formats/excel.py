"""Excel and OpenDocument workbooks. A sheet is read as the CSV file that it would be saved as."""

import csv
import io
import re
import zipfile
from collections.abc import Container, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Any, BinaryIO

from streamkpi.connectors.files.fingerprint import is_same_table, table_fingerprint
from streamkpi.connectors.files.streams import ByteStream, unsupported
from streamkpi.connectors.files.text import FileChanged
from streamkpi.connectors.formats.csv import CsvFormat
from streamkpi.connectors.formats.csv_header import MOST_TITLES, Header, count_known, find_header
from streamkpi.connectors.formats.lines import count_lines
from streamkpi.connectors.formats.tables import BATCH_ROWS
from streamkpi.errors import ConfigError, SourceError, shown
from streamkpi.ingest.source import Batch, ReadRequest

_SIGNATURES = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_DIMENSION = re.compile(rb'<dimension ref="[A-Z0-9]+:([A-Z]{1,3})([0-9]{1,7})"')
_MOST_CELLS, _MOST_BYTES = 10_000_000, 512 * 2**20


def is_workbook(stream: ByteStream) -> bool:
    return stream.peek_line(4) in _SIGNATURES


def workbook_batches(
    file: BinaryIO, name: str, key: str, request: ReadRequest, position: Any
) -> Iterator[Batch]:
    from python_calamine import CalamineError

    fingerprint, position = table_fingerprint(file), position or {}
    if "offset" in position or not is_same_table(fingerprint, position):
        raise FileChanged(name)
    try:
        sheet, header, done = _choose_sheet(_opened(file, name), name, request)
    except CalamineError as error:
        raise EOFError(str(error)) from None
    table = CsvFormat(name, header, request, position)
    place = f"{name}, sheet {shown(sheet.name)}, row "
    rows = islice(sheet.iter_rows(), done := max(done, position.get("row", 0)), None)
    projection = request.projection
    numbers_at = {
        places[0]
        for field, places in header.wanted.items()
        if field in projection.numbers or projection.is_only_a_feature(field)
    }
    while text := _as_csv(islice(rows, BATCH_ROWS), numbers_at):
        while text:
            batch, lines, used = table.decode(text, done + 1, final=True)
            numbers, done, text = (
                [done + 1 + x for x in lines],
                done + count_lines(text[:used]),
                text[used:],
            )
            yield replace(
                batch,
                source=name,
                partition=key,
                place=lambda row, numbers=numbers: f"{place}{numbers[row]}",  # type: ignore[misc]
                positions={key: {"row": done, **fingerprint, **table.position}},
                done=done,
                total=sheet.end[0] + 1,
                unit="rows",
            )


def _opened(file: BinaryIO, name: str) -> Any:
    """A sheet is loaded whole, as a grid up to its last cell, so its size is checked first."""
    from python_calamine import CalamineWorkbook

    with suppress(zipfile.BadZipFile), zipfile.ZipFile(file) as archive:
        parts = archive.infolist()
        if not any(part.filename.startswith(("xl/", "content.xml")) for part in parts):
            raise unsupported(name, "a zip archive")
        sheets = (
            archive.open(x).read(4096) for x in parts if x.filename.startswith("xl/worksheets/")
        )
        sizes = [_column_number(x[1]) * int(x[2]) for x in map(_DIMENSION.search, sheets) if x]
        if max(sizes, default=0) > _MOST_CELLS or sum(x.file_size for x in parts) > _MOST_BYTES:
            raise SourceError(
                f"{name} is past the limit of {_MOST_CELLS:,} cells in a sheet, or of 512 MiB "
                "unpacked. Save the sheet as CSV"
            )
    file.seek(0)
    return CalamineWorkbook.from_filelike(file)


def _choose_sheet(book: Any, name: str, request: ReadRequest) -> tuple[Any, Header, int]:
    """The first visible one that has the wanted columns, its header, and the rows up to that."""
    from python_calamine import SheetTypeEnum, SheetVisibleEnum

    fitting, errors = [], []
    for about in book.sheets_metadata:
        if (about.typ, about.visible) != (SheetTypeEnum.WorkSheet, SheetVisibleEnum.Visible):
            continue
        sheet = book.get_sheet_by_name(about.name, load_merged_cells=False)
        text = _as_csv(islice(sheet.iter_rows(), MOST_TITLES)) if sheet.end else b""
        try:
            if found := find_header(
                text, f"{name}, sheet {shown(about.name)}", request, growing=False
            ):
                fitting.append((about.name, found[0], count_lines(text[: found[1]])))
        except ConfigError as error:
            errors.append(error)
    if not fitting:
        raise errors[0] if errors else SourceError(f"{name} has no visible sheet with a table")
    # A sample requires no column, so a cover sheet fits too.
    fitting.sort(key=lambda found: not count_known(found[1].names, request))
    if others := [shown(title) for title, *_ in fitting[1:]]:
        request.warn(
            f"{name}: only the sheet {shown(fitting[0][0])} is read, and not {', '.join(others)}."
        )
    return book.get_sheet_by_name(fitting[0][0], load_merged_cells=False), *fitting[0][1:]


def _as_csv(rows: Iterable[list[Any]], numbers_at: Container[int] = ()) -> bytes:
    text = io.StringIO()
    cells = ([_cell(x, is_number=at in numbers_at) for at, x in enumerate(row)] for row in rows)
    csv.writer(text, lineterminator="\n").writerows(cells)
    return text.getvalue().encode(errors="replace")


def _cell(value: Any, *, is_number: bool) -> Any:
    """A workbook keeps every number as a float. Each row must stay on one line."""
    if isinstance(value, str):
        return value.replace("\r", "").replace("\n", " ")
    if not isinstance(value, float):
        return value
    if value.is_integer() and abs(value) < 1e15:
        return int(value)
    # Beside text with decimal commas, 1.125 would be read as 1125.
    return (
        f"{value}0" if is_number and str(value)[-4:-3] == "." and "e" not in str(value) else value
    )


def _column_number(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**at for at, letter in enumerate(reversed(letters)))
