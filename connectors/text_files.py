"""Reads a text file in batches, from a saved position on."""

import codecs
import hashlib
from collections.abc import Iterator
from pathlib import PurePath
from typing import Any

from streamkpi.connectors.delimited import Delimited
from streamkpi.connectors.lines import JsonLines, LineFormat, Records
from streamkpi.connectors.streams import Stream
from streamkpi.errors import SourceError
from streamkpi.monitor.source import LARGEST_RECORD, TOO_LARGE, Batch, Request

__all__: list[str] = []

_BLOCK = 4 * 2**20
_HEAD = 4096  # a file is recognised by this many bytes
_JSON_SUFFIXES = {".json", ".jsonl", ".ndjson"}


def changed(name: str) -> SourceError:
    return SourceError(
        f"{name} is not the file that was read under this name before, so its records may or may "
        "not have been counted: give the new file another name, or start a new state"
    )


class TextFile:
    """With `growing`, a last line that has not ended is left for the next reading."""

    def __init__(self, stream: Stream, name: str, key: str, *, growing: bool) -> None:
        self._stream, self._name, self._key, self._growing = stream, name, key, growing
        self._offset = self._line = 0
        self._head = b""

    def batches(self, request: Request, position: Any, *, resumable: bool) -> Iterator[Batch]:
        if resumable:
            self._head = self._stream.peek(_HEAD)
        if position and position.get("head") != self._digest(position.get("offset", 0)):
            raise changed(self._name)
        if not (line_format := self._read_format(request)):
            return
        if position:
            self._offset, self._line = position["offset"], position["line"]
        if not self._stream.skip_to(self._offset):
            raise changed(self._name)
        for records, first_line in self._records(line_format):
            position = {
                "offset": self._offset,
                "line": self._line,
                "head": self._digest(self._offset),
            }
            yield self._batch(records, first_line, {self._key: position} if resumable else {})

    def _read_format(self, request: Request) -> LineFormat | None:
        """Looks at the first line, and sets the offset to the first record."""
        ahead = self._stream.peek(LARGEST_RECORD, enough=lambda ahead: b"\n" in _from_text(ahead))
        text = _from_text(ahead)
        first, ended, _ = text.partition(b"\n")
        if not text or (self._growing and not ended and len(ahead) < LARGEST_RECORD):
            return None
        self._offset = len(ahead) - len(text)
        line_format: LineFormat
        start = first.lstrip()
        if start.startswith(b"[") and start[1:].lstrip()[:1] in (b"{", b"]", b""):
            raise SourceError(
                f"{self._name} is a JSON array: give JSON Lines, one object to a line"
            )
        if start.strip() == b"{":
            raise SourceError(
                f"{self._name} is indented JSON: give JSON Lines, one object to a line"
            )
        if start.startswith(b"{") or _JSON_SUFFIXES & set(
            PurePath(self._name.lower()).suffixes[-2:]
        ):
            line_format = JsonLines(request.fields)
        elif b"\0" in first:
            raise SourceError(f"{self._name} is not UTF-8 text, nor any other format that is known")
        elif len(ahead) == LARGEST_RECORD and not ended:
            raise SourceError(f"{self._name}, line 1: {TOO_LARGE}")
        else:
            line_format = Delimited(self._name, first, request)
            self._offset += len(first) + len(ended)
        self._line = ahead.count(b"\n", 0, self._offset)
        return line_format

    def _records(self, line_format: LineFormat) -> Iterator[tuple[Records, int]]:
        pending = b""
        while True:
            block = self._stream.read(_BLOCK)
            pending += block
            ended = not block and not self._growing
            text = pending if ended else pending[: pending.rfind(b"\n") + 1]
            if text:
                records = line_format.decode(text, final=ended or len(text) > LARGEST_RECORD)
                pending = pending[records.used :]
                yield records, self._advance(records.used, text.count(b"\n", 0, records.used))
            elif len(pending) > LARGEST_RECORD:
                start, size, pending = pending[:_HEAD], *self._skip_line(len(pending))
                if not size:
                    return
                yield (
                    Records({}, {0: TOO_LARGE}, [0], [start].__getitem__, 0),
                    self._advance(size, 1),
                )
            if not block:
                return

    def _skip_line(self, size: int) -> tuple[int, bytes]:
        """The size of a line too long to hold, or 0 if it may yet grow, and what follows it."""
        while block := self._stream.read(_BLOCK):
            if end := block.find(b"\n") + 1:
                return size + end, block[end:]
            size += len(block)
        return 0 if self._growing else size, b""

    def _advance(self, size: int, lines: int) -> int:
        first_line = self._line + 1
        self._offset += size
        self._line += lines
        return first_line

    def _batch(self, records: Records, first_line: int, positions: dict[str, Any]) -> Batch:
        return Batch(
            source=self._name,
            partition=self._key,
            size=len(records.lines),
            columns=records.columns,
            unreadable=records.unreadable,
            place=lambda row: f"{self._name}, line {first_line + records.lines[row]}",
            raw=records.raw,
            positions=positions,
        )

    def _digest(self, offset: int) -> str:
        return hashlib.sha256(self._head[:offset]).hexdigest()[:16]


def _from_text(data: bytes) -> bytes:
    """Without a byte-order mark and blank lines in front."""
    data = data.removeprefix(codecs.BOM_UTF8)
    blank = len(data) - len(data.lstrip())
    return b"" if blank == len(data) else data[data.rfind(b"\n", 0, blank) + 1 :]
