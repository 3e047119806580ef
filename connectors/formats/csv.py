"""CSV and its kin: which rows are records, and which are blank, a header again or totals."""

import re
from typing import Any

import numpy as np
import pyarrow as pa

from streamkpi.connectors.formats.column_names import merged_columns
from streamkpi.connectors.formats.csv_header import ROW_NAMES, Header, header_of, split_line
from streamkpi.connectors.formats.csv_rows import CsvRows
from streamkpi.connectors.formats.lines import Chunk
from streamkpi.connectors.formats.weka import WekaClasses
from streamkpi.errors import ConfigError, shown
from streamkpi.ingest.json_text import NOT_DECODED
from streamkpi.ingest.parsing.matching import matching, start_with_digits
from streamkpi.ingest.projection import folded
from streamkpi.ingest.source import Batch, ReadRequest, renumbered
from streamkpi.metrics.inputs.columns import RowErrors

_TOTALS = {"total", "totals", "grand_total", "subtotal", "sum", "average", "mean", "all"}
_GAP = "[^a-z0-9]*"


class CsvFormat:
    def __init__(self, name: str, header: Header, request: ReadRequest, position: Any) -> None:
        self._name, self._request, self._first, self._header = name, request, header, header
        self._weka = WekaClasses(request.config.positive)
        if position and "columns" in position:
            self._header = header_of(header.delimiter, position["columns"], name, request)

    @property
    def position(self) -> dict[str, Any]:
        return {} if self._header == self._first else {"columns": self._header.names}

    def is_whole(self, line: bytes) -> bool:
        return False  # 0.9 may be the start of 0.95

    def decode(self, text: bytes, first_line: int, *, final: bool) -> Chunk:
        delimiter, names, wanted = self._header
        rows = CsvRows(text, delimiter, len(names), final=final)
        cells = rows.cells([at for places in wanted.values() for at in places])
        is_empty = np.asarray(cells[0].is_null())
        is_empty[[*rows.short, *rows.errors]] = True
        is_record = ~matching(rows.records, rf'^[\s"{delimiter.decode()}]*$', among=is_empty)
        for row in np.flatnonzero(self._may_be_header(cells, rows) & is_record).tolist():
            header = self._as_header(rows.raw(row))
            is_record[row] = not header
            if header and (header.wanted, len(header.names)) != (wanted, len(names)):
                if row:
                    return self.decode(text[: rows.starts[row]], first_line, final=True)
                self._header = header
                return Chunk(Batch(), [], int(rows.starts[1]))
        kept, errors = np.flatnonzero(is_record), rows.errors
        for row in [row for row in rows.short if is_record[row]][:1]:
            about = "has fewer cells than the header. Such rows lack their last values."
            place = f"{self._name}, line {first_line + rows.lines[row]}"
            self._request.warn(f"{place} {about}", about=f"{self._name} {about}")
        if len(kept) > 1 and self._is_totals(text, rows.raw(kept[-1])):
            errors.setdefault(int(kept[-1]), "the row holds the totals of the rows above it")
        incidental = self._request.projection.incidental
        owners = (name for name, places in wanted.items() for _ in places)
        texts = [
            _as_text(x, {} if y in incidental else errors)
            for x, y in zip(cells, owners, strict=True)
        ]
        texts = texts if is_record.all() else [column.take(kept) for column in texts]
        batch = Batch(
            size=len(kept),
            columns=merged_columns(wanted, texts, self._name),
            decode_errors=renumbered(errors, kept),
            raw=lambda row: rows.raw(kept[row]),
            is_table=True,
            favours_commas=delimiter == b";",
        )
        return Chunk(self._weka.read(batch, wanted), rows.lines[kept], int(rows.starts[-1]))

    def _may_be_header(self, cells: list[Any], rows: CsvRows) -> Any:
        words = (re.findall("[a-z0-9]+", name[:100].lower()) for name in self._header.names[:200])
        names = {_GAP.join(each) for each in words if re.search("[a-z]", "".join(each))}
        may_be = np.isin(np.arange(len(rows.lines)), [*rows.short, *rows.errors])
        # Two columns, since a header in another order may put a new name over one.
        for column in cells[:2]:
            among = None if any(x[0].isdigit() for x in names) else ~start_with_digits(column, 1)
            may_be |= matching(column, f"(?i)^{_GAP}(?:{'|'.join(names)}){_GAP}$", among=among)
        return may_be

    def _as_header(self, line: bytes) -> Header | None:
        """Concatenated files may order their columns differently."""
        delimiter, own, _ = self._header
        names, known = split_line(delimiter, line), set(map(folded, own)) - {""}
        if 2 * len(known.intersection(map(folded, names))) <= len(known):
            return None
        try:
            names = [ROW_NAMES, *names] if own[0] == ROW_NAMES else names
            return header_of(delimiter, names, self._name, self._request)
        except ConfigError as error:  # its rows would be read by the wrong header
            raise ConfigError(f"a later header of {error}") from None

    def _is_totals(self, text: bytes, last: bytes) -> bool:
        """A class, or a series with a time of its own, may have such a name too."""
        first = last.partition(self._header.delimiter)[0].strip(b'" ')
        if folded(first.decode(errors="replace").strip(": ")) not in _TOTALS:
            return False
        wanted, request = self._header.wanted, self._request
        is_role = any(0 in wanted.get(x, ()) for x in request.config.metric_fields().values())
        starts = re.findall(rb'(?m)^[ "]*' + re.escape(first), text)
        return len(starts) == 1 and not is_role and request.projection.time not in wanted


def _as_text(cells: Any, errors: RowErrors) -> Any:
    try:
        return cells.cast(pa.string())
    except pa.ArrowInvalid:
        values = cells.to_pylist()
    for row, value in enumerate(values):
        if value and value.decode(errors="ignore").encode() != value:
            errors.setdefault(row, f"{shown(value)} {NOT_DECODED}")
            values[row] = None
    return pa.array(values, pa.string())
