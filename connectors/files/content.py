"""Looks into a file to compare it with a position. One that cannot be read matches nothing."""

import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from pyarrow import ArrowException

from streamkpi.connectors.files.fingerprint import (
    Position,
    TextFingerprint,
    digest,
    line_digest,
    table_fingerprint,
    tail_before,
)
from streamkpi.connectors.files.streams import ByteStream, as_lines_of_text, decompressed
from streamkpi.connectors.formats.excel import is_workbook
from streamkpi.connectors.formats.parquet import is_parquet
from streamkpi.errors import SourceError
from streamkpi.ingest.source import LARGEST_RECORD

UNREADABLE = (OSError, EOFError, ValueError, zlib.error, ArrowException, SourceError)
OPENING_LINES = 3
_BLOCK_BYTES = 2**20


@contextmanager
def _opened(path: Path) -> Iterator[tuple[io.FileIO, ByteStream]]:
    if not path.is_file():  # opening a named pipe would wait for its writer
        raise FileNotFoundError
    with io.FileIO(path) as file:
        yield file, decompressed(ByteStream(file.read, file), str(path))


@contextmanager
def opened_text(path: Path) -> Iterator[ByteStream]:
    with _opened(path) as (_, stream):
        yield as_lines_of_text(stream)[0]


@contextmanager
def opened_table(path: Path) -> Iterator[BinaryIO]:
    with _opened(path) as (file, stream):
        if not (is_parquet(stream) or is_workbook(stream)):
            raise ValueError
        yield file if stream.is_file else io.BytesIO(stream.peek(2**62))


def read_up_to(stream: ByteStream, seen: TextFingerprint, position: Position) -> None:
    """Stops early at the stream's end, or once the text differs from the position's."""
    while seen.agrees_with(position) and (
        block := stream.read(min(position["offset"] - seen.offset, _BLOCK_BYTES))
    ):
        seen.advance(block)


def fingerprint_of(path: Path, size: int = 2**62, lines: int | None = None) -> dict[str, Any]:
    """Of a table, or of a text's first bytes or lines."""
    with suppress(*UNREADABLE), opened_table(path) as file:
        return table_fingerprint(file)
    with suppress(*UNREADABLE), opened_text(path) as stream:
        seen = TextFingerprint()
        if lines:
            start = stream.peek(LARGEST_RECORD, enough=lambda text: text.count(b"\n") >= lines)
            seen.advance(b"\n".join(start.split(b"\n", lines)[:lines]))
        else:
            read_up_to(stream, seen, {"offset": size})
        return seen.position() if seen.offset else {}
    return {}


def head_of(path: Path, size: int) -> str | None:
    with suppress(*UNREADABLE), opened_text(path) as stream:
        return digest(stream.peek(size))
    return None


def tail_of(path: Path, position: Position) -> bytes | None:
    """The bytes before the position, if they are those that were read."""
    with suppress(*UNREADABLE), opened_text(path) as stream:
        tail = tail_before(stream, position.get("offset", 0))
        return tail if digest(tail or b"") == position.get("tail") else None
    return None


def has_more(path: Path, position: Position) -> bool:
    with suppress(*UNREADABLE), opened_text(path) as stream:
        stream.skip_to(position["offset"])
        return bool(stream.peek(1))
    return True


def has_last_line(path: Path, position: Position) -> bool:
    """Whether the last line that was read is anywhere in this text, as in an overlapping export."""
    with suppress(*UNREADABLE), opened_text(path) as stream:
        rest = b""
        while "last" in position and (block := stream.read(_BLOCK_BYTES)):
            lines = (rest + block).split(b"\n")
            if position["last"] in map(line_digest, lines):
                return True
            rest = lines[-1][-_BLOCK_BYTES:]
    return False


def ends_within_a_line(path: Path) -> bool:
    with suppress(*UNREADABLE), _opened(path) as (file, stream):
        file.seek(-1, 2)
        return stream.is_file and file.read(1) != b"\n"
    return False
