"""The grammar of CSV and its kin."""

import re
from functools import cache

MOST_COLUMNS = 250_000

_DELIMITERS = (b",", b"\t", b";", b"|")
_QUOTED = rb'"(?:[^"]++|"")*+"'


class Dialect:
    """RFC 4180, where a quote inside an unquoted value is only a character.

    Spaces around a quoted value are ignored.
    """

    def __init__(self, delimiter: bytes) -> None:
        self.delimiter = delimiter
        separator = re.escape(delimiter)
        bare = rb"[^%s\n]*+" % separator
        cell = rb'(?: *+%s *+(?=%s|\r?\n|\r?\Z)|(?!")%s)' % (_QUOTED, separator, bare)
        self.record = re.compile(rb"%s(?:%s%s)*+\r?(?:\n|\Z)" % (cell, separator, cell))
        self.unfinished = re.compile(rb'(?:%s%s)*+"(?:[^"]++|"")*+\Z' % (cell, separator))
        self._cells = re.compile(rb"%s(%s)" % (separator, cell))
        self._quoted = re.compile(rb" *+(%s) *+" % _QUOTED)
        self._plain = rb'(?:"(?:[^"\r\n]++|"")*+"|(?! *+")[^%s\r\n]*+)' % separator

    def plain_lines(self, width: int) -> re.Pattern[bytes]:
        """Matches a run of lines that Arrow can parse unrepaired, one row for each line."""
        parts = (self._plain, re.escape(self.delimiter), self._plain, width - 1)
        return re.compile(rb"(?:(?!\r?\n)%s(?:%s%s){%d}+\r?\n)*+" % parts)

    def split(self, record: bytes) -> list[bytes]:
        """A record's cells. Splitting stops once there are more than MOST_COLUMNS."""
        record = record.rstrip(b"\r\n")
        if b'"' not in record:
            return record.split(self.delimiter, MOST_COLUMNS)
        found = zip(range(MOST_COLUMNS + 1), self._cells.finditer(self.delimiter + record))  # noqa: B905
        return [self._unquoted(cell[1]) for _, cell in found]

    def join(self, cells: list[bytes]) -> bytes:
        return self.delimiter.join([b'"%s"' % cell.replace(b'"', b'""') for cell in cells]) + b"\n"

    def _unquoted(self, cell: bytes) -> bytes:
        quoted = self._quoted.fullmatch(cell)
        return quoted[1][1:-1].replace(b'""', b'"') if quoted else cell


def dialects_for(line: bytes) -> list[Dialect]:
    """Every dialect, with the likeliest for this line first."""
    return sorted(_dialects(), key=lambda dialect: -len(dialect.split(line)))


@cache
def _dialects() -> list[Dialect]:
    return list(map(Dialect, _DELIMITERS))
