"""Finds the header of a CSV file: below any titles, and again wherever it is repeated."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from streamkpi.connectors.files.streams import ByteStream
from streamkpi.connectors.formats.column_names import choose_columns
from streamkpi.connectors.formats.csv_dialect import MOST_COLUMNS, Dialect, dialects_for
from streamkpi.errors import ConfigError, SourceError, shown
from streamkpi.ingest.projection import folded
from streamkpi.ingest.source import LARGEST_RECORD, TOO_LARGE, ReadRequest

_MOST_TITLES = 100
# A quoted name may span lines.
_LINE = re.compile(rb'(?:(?<![^,;|\t\n])"(?:[^"]++|"")*+"|[^\n])*+\n')
_SEPARATOR_HINT = re.compile(rb'"?sep=."?\s*', re.IGNORECASE)  # for Excel
_BLANK = re.compile(rb"\s*\n")


class Header(NamedTuple):
    dialect: Dialect
    names: list[str]
    wanted: dict[str, int]


class _TextLine(NamedTuple):
    text: bytes
    end: int


def find_header(
    stream: ByteStream, start: int, name: str, request: ReadRequest, *, growing: bool
) -> tuple[Header, int] | None:
    """The header and the offset after it. None if it has not been written yet."""
    lines: list[_TextLine] = []
    for line in _lines(stream, start, name, growing=growing):
        lines.append(line)
        if header := _as_header(line.text, name, request):
            break
    else:
        if not lines or (growing and not _has_rows(lines)):
            return None
        line = _likeliest(lines, request)
        dialect = dialects_for(line.text)[0]
        header = header_of(dialect, names_in(dialect, line.text, request), name, request)
    above = (each.text for each in lines[: lines.index(line)])
    if titles := [text for text in above if not _SEPARATOR_HINT.fullmatch(text)]:
        first = shown(titles[0].strip().decode(errors="replace"))
        request.warn(f"{name}: what is above its header is passed over, from {first} on.")
    return header, line.end


def header_of(dialect: Dialect, names: list[str], source: str, request: ReadRequest) -> Header:
    if len(names) > MOST_COLUMNS:
        raise SourceError(f"{source} has more columns than the limit of {MOST_COLUMNS:,}")
    return Header(dialect, names, choose_columns(request.projection, source, names))


def names_in(dialect: Dialect, line: bytes, request: ReadRequest) -> list[str]:
    try:
        line.decode(encoding := "utf-8")
    except UnicodeDecodeError:
        encoding = request.encoding or "cp1252"
    cells = dialect.split(line.removeprefix(b"\xef\xbb\xbf"))
    return [cell.decode(encoding, errors="replace").strip() for cell in cells]


def repeated_header(
    header: Header, line: bytes, source: str, request: ReadRequest
) -> Header | None:
    """The line as a header, if it is one. Concatenated files may order columns differently."""
    names = names_in(header.dialect, line, request)
    known = set(map(folded, header.names)) - {""}
    if 2 * len(known.intersection(map(folded, names))) <= len(known):
        return None
    try:
        return header_of(header.dialect, names, source, request)
    except ConfigError as error:
        # Its rows would be read by the wrong header.
        raise ConfigError(f"a later header of {error}") from None


def _lines(stream: ByteStream, start: int, name: str, *, growing: bool) -> Iterator[_TextLine]:
    for count in range(_MOST_TITLES):
        ahead = stream.peek(start + LARGEST_RECORD, enough=partial(_has_a_line, start))
        start = blank.end() if (blank := _BLANK.match(ahead, start)) else start
        if match := _LINE.match(ahead, start):
            text = match[0]
        elif len(ahead) >= LARGEST_RECORD and count:
            return
        elif len(ahead) >= LARGEST_RECORD:
            raise SourceError(f"{name}, line {ahead.count(10, 0, start) + 1}: {TOO_LARGE}")
        elif growing or not (text := ahead[start:]).strip():
            return
        start += len(text)
        yield _TextLine(text, start)
        if start > LARGEST_RECORD:
            return


def _has_a_line(start: int, text: bytes) -> bool:
    return b"\n" in text[start:].lstrip()


def _as_header(line: bytes, name: str, request: ReadRequest) -> Header | None:
    dialects = dialects_for(line)
    for dialect in dialects:
        if dialect is dialects[0] or dialect.delimiter in line:
            names = names_in(dialect, line, request)
            # A sample requires no column, so any line would fit.
            if not request.projection.sample_filter or _count_known_names(names, request) > 1:
                with suppress(ConfigError):
                    return header_of(dialect, names, name, request)
    return None


def _count_known_names(names: list[str], request: ReadRequest) -> int:
    sought = [*request.projection.keys, *request.projection.known_names]
    return len(set(map(folded, sought)).intersection(map(folded, names)))


def _has_rows(lines: list[_TextLine]) -> bool:
    """Whether there is more than titles, so that waiting would bring no other header."""
    widths = [len(dialects_for(line.text)[0].split(line.text)) for line in lines[-3:]]
    return len(lines) >= _MOST_TITLES or (len(widths) > 1 and widths[-1] == widths[-2] > 1)


def _likeliest(lines: list[_TextLine], request: ReadRequest) -> _TextLine:
    """The line with most of the names that are looked for, or else the first full one."""
    known, filled = [], []
    for line in lines:
        names = list(filter(None, names_in(dialects_for(line.text)[0], line.text, request)))
        known.append(_count_known_names(names, request))
        filled.append(len(names))
    usual = sorted(filled)[len(filled) // 2]
    full = [at for at, count in enumerate(filled) if count >= min(max(usual - 1, 2), usual)]
    return lines[max(full, key=lambda at: known[at] if known[at] > 1 else 0)]
