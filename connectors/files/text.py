"""Reads a text file in batches, from a saved position on."""

import codecs
import logging
import re
from collections.abc import Iterator
from copy import copy
from dataclasses import replace
from functools import partial
from pathlib import PurePath
from typing import Any

from streamkpi.connectors.files.fingerprint import HEAD_BYTES, TAIL_BYTES, TextFingerprint
from streamkpi.connectors.files.streams import ByteStream, as_lines_of_text, as_utf8
from streamkpi.connectors.formats.csv import CsvFormat
from streamkpi.connectors.formats.csv_header import Header, find_header
from streamkpi.connectors.formats.json_documents import is_decided
from streamkpi.connectors.formats.json_records import is_whole_record
from streamkpi.connectors.formats.lines import (
    Chunk,
    JsonLines,
    LineFormat,
    count_lines,
    line_starts,
)
from streamkpi.errors import SourceError
from streamkpi.ingest.source import LARGEST_RECORD, TOO_LARGE, Batch, Positions, ReadRequest

BLOCK_BYTES, SAMPLE_BYTES = 2**21, 2**18
_LONGEST_SKIPPED = 256 * 2**20
_JSON_SUFFIXES = {".json", ".jsonl", ".ndjson"}
_JSON_START = re.compile(rb"\{|\[\s*[{\]]")

log = logging.getLogger("streamkpi")


class FileChanged(SourceError):
    """What comes before the saved position is no longer what was read."""

    def __init__(self, name: str, *, is_shorter: bool = False) -> None:
        super().__init__(
            f"{name} is not the file that was read under this name before, though it may hold "
            "records that were counted"
        )
        self.is_shorter = is_shorter


class TextFile:
    """With `growing`, a last line that has not ended is left for the next read."""

    def __init__(
        self, stream: ByteStream, name: str, key: str, request: ReadRequest, *, growing: bool
    ) -> None:
        self._name, self._key, self._request, self._growing = name, key, request, growing
        self._stream, found = as_lines_of_text(stream)
        is_certain = found.startswith(("utf-16", "utf-32", "utf-8-sig"))
        self._encoding = found if is_certain else request.encoding or found
        if found == "cp1252" and not request.encoding:
            request.warn(
                f"{name} is not UTF-8, and is read as Windows-1252. "
                "The option encoding (--encoding) names another."
            )
        self._start = 0  # of the first record
        self._seen = TextFingerprint()
        self.held_back = 0

    def batches(self, position: Any) -> Iterator[Batch]:
        if not (line_format := self._read_format(position)):
            return
        self._seen = seen = TextFingerprint(self._start + HEAD_BYTES)
        if not (position and position.keys() & {"offset", "footer"}):
            seen.advance(self._stream.read(len(self._stream.peek(self._start))))
        elif not seen.resume(self._stream, position):
            raise FileChanged(self._name, is_shorter=bool(seen.offset and not seen.tail))
        elif not seen.tail.endswith(b"\n") and self._stream.peek(1).strip():
            log.warning(
                "%s, line %d was read while half written, and may have been counted wrongly. "
                "Only `run`, or a source that follows the file, waits for a line to end.",
                *(self._name, self._seen.line + 1),
            )
        for chunk, first_line, rewind in self._chunks(line_format):
            positions = {self._key: seen.position() | line_format.position}
            yield replace(self._batch(chunk, first_line, positions), rewind=rewind)

    def _read_format(self, position: Any) -> LineFormat | None:
        """Detects the format from the first lines, and finds the first record."""
        ahead = self._stream.peek(
            LARGEST_RECORD, enough=lambda ahead: b"\n" in _without_leading_blanks(ahead)
        )
        text = _without_leading_blanks(ahead)
        first, ended, rest = text.partition(b"\n")
        self.held_back = len(text)
        # What follows a lone bracket tells how the file is laid out.
        needs_more = not is_decided(text) or (not ended and len(ahead) < LARGEST_RECORD)
        if not text or (self._growing and needs_more and not is_whole_record(first)):
            return None
        self._start = len(ahead) - len(text)
        name, request = self._name, self._request
        line_format: LineFormat
        if self._is_json(first.strip(), rest.partition(b"\n")[0].strip()):
            line_format = JsonLines(request)
        elif b"\0" in first:
            raise SourceError(f"{name} is not UTF-8 text, nor any other format that is known")
        elif len(ahead) >= LARGEST_RECORD and not ended:
            raise SourceError(f"{self._place(count_lines(ahead) + 1)}: {TOO_LARGE}")
        elif header := self._read_header():
            line_format = CsvFormat(name, header, request, position)
        else:
            return None
        return line_format

    def _read_header(self) -> Header | None:
        def search(ahead: bytes, *, growing: bool = True) -> tuple[Header, int] | None:
            text = as_utf8(ahead, self._encoding)
            found = find_header(text, self._name, self._request, growing=growing)
            # The rows below a header tell how to read it, so a pipe waits for one.
            if not found or (growing and b"\n" not in text[found[1] :]):
                return None
            return found[0], _in_original(ahead, text, found[1])

        ahead = self._stream.peek(LARGEST_RECORD, enough=lambda ahead: bool(search(ahead)))
        if not (found := search(ahead, growing=self._growing)):
            return None
        header, self._start = found
        return header

    def _is_json(self, first: bytes, second: bytes) -> bool:
        if second.startswith(b'{"') and second.endswith(b"}"):
            return True  # even if the text starts in the middle of a record
        suffixes = PurePath(self._name.lower()).suffixes[-2:]
        is_named = not _JSON_SUFFIXES.isdisjoint(suffixes)
        return is_named or self._stream.unit != "line" or bool(_JSON_START.match(first))

    def _chunks(self, line_format: LineFormat) -> Iterator[tuple[Chunk, int, Any]]:
        """Each chunk of records, with the number of its first line and its `Batch.rewind`."""
        pending = b""
        block_size = SAMPLE_BYTES if self._request.sample_projection else BLOCK_BYTES
        while True:
            block = self._stream.read(block_size)
            pending += block
            ended = not block and (not self._growing or line_format.is_whole(pending))
            text = pending if ended else pending[: pending.rfind(b"\n") + 1]
            if not text and len(pending) > LARGEST_RECORD:
                start, first_line = [pending[:TAIL_BYTES]], self._seen.line + 1
                if (rest := self._skip_line(pending)) is None:
                    return
                pending = rest
                batch = Batch(size=1, decode_errors={0: TOO_LARGE}, raw=start.__getitem__)
                yield Chunk(batch, [0], 0), first_line, lambda positions, _: positions
            while text:
                first_line, final = self._seen.line + 1, ended or len(text) > LARGEST_RECORD
                chunk = line_format.decode(
                    utf8 := as_utf8(text, self._encoding), first_line, final=final
                )
                if not (used := _in_original(text, utf8, chunk.used)):
                    break
                rewind = partial(self._rewound, copy(self._seen), text, chunk.lines)
                self._seen.advance(text[:used])
                text, pending = text[used:], pending[used:]
                yield chunk, first_line, rewind
            if not block:
                self.held_back = len(pending)
                return

    def _rewound(
        self, seen: TextFingerprint, text: bytes, lines: Any, after: Positions, row: int
    ) -> Positions:
        """`seen` is the fingerprint from before the text."""
        if line := lines[row]:
            seen.advance(text[: line_starts(text)[line]])
        return {self._key: after[self._key] | seen.position()}

    def _skip_line(self, block: bytes) -> bytes | None:
        """Skips a line too long to hold. Returns what follows, or None if the line may grow."""
        start = self._seen.offset
        while block:
            end = block.find(b"\n") + 1
            self._seen.advance(block[: end or None])
            if end:
                return block[end:]
            # A plain file has a known size, but a few compressed bytes can expand for hours.
            if self._seen.offset - start > _LONGEST_SKIPPED and not self._stream.is_file:
                self._report_endless_line()
            block = self._stream.read(BLOCK_BYTES)
        return None if self._growing else b""

    def _report_endless_line(self) -> None:
        cause = f"{self._place(self._seen.line + 1)}: {TOO_LARGE}, and has no end within 256 MiB"
        if not self._request.config.state:
            raise SourceError(cause)
        self._request.gap(cause, "look further")

    def _place(self, line: int) -> str:
        return f"{self._name}, {self._stream.unit} {line}"

    def _batch(self, chunk: Chunk, first_line: int, positions: dict[str, Any]) -> Batch:
        return replace(
            chunk.batch,
            source=self._name,
            partition=self._key,
            place=lambda row: self._place(first_line + int(chunk.lines[row])),
            positions=positions,
        )


def _in_original(text: bytes, utf8: bytes, offset: int) -> int:
    """Where a line of the UTF-8 starts in the text that it was made from."""
    if offset >= len(utf8):
        return len(text)
    return int(line_starts(text)[count_lines(utf8[:offset])]) if utf8 is not text else offset


def _without_leading_blanks(data: bytes) -> bytes:
    """Without a byte-order mark and blank lines in front."""
    data = data.removeprefix(codecs.BOM_UTF8)
    blank = len(data) - len(data.lstrip())
    return b"" if blank == len(data) else data[data.rfind(b"\n", 0, blank) + 1 :]
