"""Finds the header of a CSV file, and with it the delimiter, by the columns that are wanted."""

import csv
import re
from contextlib import suppress
from itertools import islice
from statistics import median_high
from typing import NamedTuple

from streamkpi.connectors.formats.column_names import choose_columns
from streamkpi.connectors.formats.weka import weka_columns
from streamkpi.errors import ConfigError, SourceError, shown
from streamkpi.ingest.projection import folded
from streamkpi.ingest.source import ReadRequest

MOST_COLUMNS = 250_000
MOST_TITLES = 100
ROW_NAMES = "row.names"  # as R calls them

_DELIMITERS = b",", b"\t", b";", b"|", b" "
_LINE = re.compile(rb'(?:(?<![^,;|\t\n])"(?:[^"]++|"")*+"|[^\n])*+\n')  # a name may span lines
_SEPARATOR_HINT = re.compile(rb'"?sep=."?\s*', re.IGNORECASE)  # for Excel


class Header(NamedTuple):
    delimiter: bytes
    names: list[str]
    wanted: dict[str, list[int]]


def find_header(
    text: bytes, name: str, request: ReadRequest, *, growing: bool
) -> tuple[Header, int] | None:
    """The header and the offset after it. None if it may not have been written yet."""
    text = text[: text.rfind(b"\n") + 1] if growing else text + b"\n"
    found = list(islice((x for x in _LINE.finditer(text) if x[0].strip()), MOST_TITLES))
    lines, readings, chosen = [match[0] for match in found], [], None
    for at, line in enumerate(lines):
        below = lines[at + 1 : at + 11]
        options = [(x, _names(x, line, below)) for x in _delimiters(line, below, name)]
        readings.append(options[0])
        for delimiter, names in options:
            # A sample requires no column, so any line would fit.
            if not chosen and (not request.projection.sample_filter or count_known(names, request)):
                with suppress(ConfigError):
                    chosen = header_of(delimiter, names, name, request)
        if chosen:
            break
    else:
        widths = [len(list(filter(None, names))) for _, names in readings]
        has_rows = len(lines) == MOST_TITLES or (widths[1:] and widths[-1] == widths[-2] > 1)
        if not lines or (growing and not has_rows):
            return None
        usual = median_high(widths)
        full = [at for at, width in enumerate(widths) if width >= min(max(usual - 1, 2), usual)]
        at = max(full, key=lambda at: count_known(readings[at][1], request))
        chosen = header_of(*readings[at], name, request)
    if titles := [line for line in lines[:at] if not _SEPARATOR_HINT.fullmatch(line)]:
        first = shown(titles[0].strip().decode(errors="replace"))
        request.warn(f"{name}: what is above its header is passed over, from {first} on.")
    if chosen.names[0] == ROW_NAMES and not lines[at].startswith(b'"'):  # R would quote it
        request.warn(
            f"{name}: its rows have one more cell than its header, taken for R's row names."
        )
    return chosen, found[at].end()


def header_of(delimiter: bytes, names: list[str], source: str, request: ReadRequest) -> Header:
    wanted = choose_columns(request.projection, source, names) | weka_columns(names)
    return Header(delimiter, names, wanted)


def split_line(delimiter: bytes, line: bytes) -> list[str]:
    cells = line.decode(errors="replace").removeprefix("# ").rstrip("\r\n")
    with suppress(csv.Error):
        options = {"delimiter": delimiter.decode(), "skipinitialspace": delimiter != b" "}
        return [cell.strip() for cell in next(csv.reader([cells], **options))]  # type: ignore[arg-type]
    return []


def _delimiters(line: bytes, below: list[bytes], name: str) -> list[bytes]:
    """Those that the line may have, the likeliest first."""
    if max(map(line.count, _DELIMITERS[:-1])) >= MOST_COLUMNS:
        raise SourceError(f"{name} has more columns than the limit of {MOST_COLUMNS:,}")
    if found := [each for each in _DELIMITERS[:-1] if len(split_line(each, line)) > 1]:
        spaces = [b" "] if b'" "' in line else []  # a quoted name may hold a comma
        return sorted(found, key=lambda each: -len(split_line(each, line))) + spaces
    # Titles have spaces too, so the row below must show them.
    return [max(_DELIMITERS, key=lambda each: len(split_line(each, b"".join(below[:1]))))]


def _names(delimiter: bytes, line: bytes, below: list[bytes]) -> list[str]:
    """R starts each row with a distinct name, for which the header has no cell."""
    names = split_line(delimiter, line)
    rows = [split_line(delimiter, x[: 2**20].replace(b'\\"', b"")) for x in below]
    longer = [row for row in rows if len(row) == len(names) + 1 > 2]
    is_named = len({row[0] for row in longer}) == len(longer) > 1 and any(
        x[len(names) - (not names[-1])] for x in longer
    )
    # Bare decimal commas add a cell too.
    is_clear = delimiter != b"," or re.search(rb'(?m)^"|[0-9]\.[0-9]', b"".join(below))
    is_fraction = any(re.fullmatch(r"-?\d*[.,]\d*[1-9]", x[0]) for x in longer[:1])
    has_row_names = is_named and is_clear and not is_fraction and len(names) not in map(len, rows)
    return [ROW_NAMES, *names] if has_row_names else names


def count_known(names: list[str], request: ReadRequest) -> int:
    """How many of the names are looked for. One alone may be chance, and counts as none."""
    sought = [*request.projection.keys, *request.projection.known_names]
    count = len(set(map(folded, sought)).intersection(map(folded, names)))
    return count if count > 1 else 0
