"""Reads a text file in batches, from a saved position on."""

import codecs
import hashlib
import logging
import re
from collections.abc import Iterator
from pathlib import PurePath
from typing import Any

from streamkpi.connectors.delimited import Delimited
from streamkpi.connectors.json_records import is_json_object
from streamkpi.connectors.lines import JsonLines, LineFormat, Records
from streamkpi.connectors.streams import Stream
from streamkpi.errors import SourceError
from streamkpi.monitor.source import LARGEST_RECORD, TOO_LARGE, Batch, Request

__all__: list[str] = []

_BLOCK = 4 * 2**20
# A file is known by this many bytes after its header, and before the position.
_HEAD, _TAIL = 1024, 4096
_JSON_SUFFIXES = {".json", ".jsonl", ".ndjson"}
_HEADER = re.compile(rb'(?:(?<![^,;|\t])"[^"]*+"|[^\n])*+\n')  # a quoted name may span lines

log = logging.getLogger("streamkpi")


class Changed(SourceError):
    """What comes before the saved position is no longer what was read."""

    def __init__(self, name: str, *, is_shorter: bool = False) -> None:
        super().__init__(
            f"{name} is not the file that was read under this name before, though it may hold "
            "records that were counted"
        )
        self.is_shorter = is_shorter


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def tail_before(stream: Stream, offset: int) -> bytes | None:
    """Moves an unread stream to the offset, and gives the bytes before. None if it ends sooner."""
    size = min(offset, _TAIL)
    stream.skip_to(offset - size)
    tail = stream.read(len(stream.peek(size)))
    return tail if len(tail) == size else None


class TextFile:
    """With `growing`, a last line that has not ended is left for the next reading."""

    def __init__(self, stream: Stream, name: str, key: str, *, growing: bool) -> None:
        self._stream, self._name, self._key, self._growing = stream, name, key, growing
        self._offset = self._line = self._head_size = 0
        self._head = self._tail = b""
        self.held_back = 0

    def batches(self, request: Request, position: Any, *, resumable: bool) -> Iterator[Batch]:
        if not (line_format := self._read_format(request)):
            return
        self._head_size = self._offset + _HEAD
        self._head = self._stream.peek(self._offset)
        position = position if position and position.keys() & {"offset", "footer"} else None
        if position:
            self._offset, self._line = position.get("offset", 0), position.get("line", 0)
            self._head = self._stream.peek(min(self._offset, self._head_size))
        tail = tail_before(self._stream, self._offset)
        self._tail = tail or b""
        if position and digest(self._tail) != position.get("tail"):
            raise Changed(self._name, is_shorter=tail is None)
        if position and not self._tail.endswith(b"\n") and self._stream.peek(1).strip():
            log.warning(
                "%s, line %d was read while half written, and may have been counted wrongly. "
                "Only `run`, or a source that follows the file, waits for a line to end.",
                *(self._name, self._line + 1),
            )
        for records, first_line in self._records(line_format):
            yield self._batch(
                records, first_line, {self._key: self._position()} if resumable else {}
            )

    def _read_format(self, request: Request) -> LineFormat | None:
        """Looks at the first line, and sets the offset to the first record."""
        ahead = self._stream.peek(LARGEST_RECORD, enough=lambda ahead: b"\n" in _from_text(ahead))
        text = _from_text(ahead)
        first, ended, rest = text.partition(b"\n")
        may_go_on = self._growing and not ended and len(ahead) < LARGEST_RECORD
        if not text or (may_go_on and not is_json_object(first)):
            self.held_back = len(text)
            return None
        self._offset = len(ahead) - len(text)
        line_format: LineFormat
        if self._is_json(first.strip(), rest.partition(b"\n")[0].strip()):
            line_format = JsonLines(request.layout)
        elif b"\0" in first:
            raise SourceError(f"{self._name} is not UTF-8 text, nor any other format that is known")
        elif len(ahead) == LARGEST_RECORD and not ended:
            raise SourceError(f"{self._name}, line 1: {TOO_LARGE}")
        else:
            header = match[0] if (match := _HEADER.match(text)) else first + ended
            line_format = Delimited(self._name, header, request.layout)
            self._offset += len(header)
        self._line = ahead.count(b"\n", 0, self._offset)
        return line_format

    def _is_json(self, first: bytes, second: bytes) -> bool:
        if second.startswith(b'{"') and second.endswith(b"}") and first != b"[":
            return True  # even if the text starts in the middle of a record
        if first.startswith(b"[") and first[1:].lstrip()[:1] in (b"{", b"]", b""):
            raise SourceError(f"{self._name} is a JSON array: give JSON Lines, one object a line")
        if first == b"{":
            raise SourceError(f"{self._name} is indented JSON: give JSON Lines, one object a line")
        suffixes = PurePath(self._name.lower()).suffixes[-2:]
        return first.startswith(b"{") or not _JSON_SUFFIXES.isdisjoint(suffixes)

    def _records(self, line_format: LineFormat) -> Iterator[tuple[Records, int]]:
        """Each lot of records, with the number of its first line."""
        pending = b""
        while True:
            block = self._stream.read(_BLOCK)
            pending += block
            ended = not block and (not self._growing or line_format.is_whole(pending))
            text = pending if ended else pending[: pending.rfind(b"\n") + 1]
            first_line = self._line + 1
            if text:
                records = line_format.decode(text, final=ended or len(text) > LARGEST_RECORD)
                pending = pending[records.used :]
                self._pass(text[: records.used])
                yield records, first_line
            elif len(pending) > LARGEST_RECORD:
                start = [pending[:_TAIL]]
                if (rest := self._pass_line(pending)) is None:
                    return
                pending = rest
                yield Records({}, {0: TOO_LARGE}, [0], start.__getitem__, 0), first_line
            if not block:
                self.held_back = len(pending)
                return

    def _pass_line(self, block: bytes) -> bytes | None:
        """Passes a line too long to hold. Returns what follows, or None if the line may grow."""
        while block:
            end = block.find(b"\n") + 1
            self._pass(block[: end or None])
            if end:
                return block[end:]
            block = self._stream.read(_BLOCK)
        return None if self._growing else b""

    def _pass(self, text: bytes) -> None:
        self._offset += len(text)
        self._line += text.count(b"\n")
        self._head += text[: max(self._head_size - len(self._head), 0)]
        self._tail = (self._tail + text[-_TAIL:])[-_TAIL:]

    def _position(self) -> dict[str, Any]:
        head = [len(self._head), digest(self._head)]
        return {
            "offset": self._offset,
            "line": self._line,
            "head": head,
            "tail": digest(self._tail),
        }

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


def _from_text(data: bytes) -> bytes:
    """Without a byte-order mark and blank lines in front."""
    data = data.removeprefix(codecs.BOM_UTF8)
    blank = len(data) - len(data.lstrip())
    return b"" if blank == len(data) else data[data.rfind(b"\n", 0, blank) + 1 :]
