"""The digests by which a file's content is known again, under any name and in any compression.

They are saved in the file's position. For a text, up to its `offset` and `line`:

- `head`, `tail` and `last`: of its first bytes, of its last bytes, and of its last line;
- `crc`: of all of it;
- `marks`: the `crc` at the ends of some lines, to know a shorter copy once the original is gone.

For Parquet and workbooks, which are tables, they are `footer` and `sample`. A position may lack all
but `head`, `tail` and `footer`.
"""

import hashlib
import zlib
from bisect import bisect_right
from collections.abc import Mapping
from itertools import accumulate
from typing import Any, BinaryIO

from streamkpi.connectors.files.streams import ByteStream
from streamkpi.connectors.formats.lines import count_lines, line_ends

Position = Mapping[str, Any]

HEAD_BYTES, TAIL_BYTES = 1024, 4096
MARK_SIZE = 8  # in hexadecimal digits
# Each of the first 16 lines, and then an eighth further each time: 110 marks for a million lines.
_MARKED_LINES = list(accumulate(range(256), lambda line, _: line + max(line // 8, 1), initial=1))
_SAMPLES, _SAMPLE_BYTES = 16, 2**16


class TextFingerprint:
    """The digests of a text so far."""

    def __init__(self, head_size: int = HEAD_BYTES) -> None:
        self.offset = self.line = self.crc = 0
        self.marks = ""
        self.tail = self._head = b""
        self._head_size = head_size

    def resume(self, stream: ByteStream, position: Position) -> bool:
        """Moves an unread stream to the position. False if other bytes come before that."""
        self.offset, self.line = position.get("offset", 0), position.get("line", 0)
        self.crc, self.marks = position.get("crc", 0), marks_of(position)
        self._head = stream.peek(min(self.offset, self._head_size))
        self.tail = tail_before(stream, self.offset) or b""
        return digest(self.tail) == position.get("tail")

    def advance(self, text: bytes) -> None:
        lines, whole, done = self.line + count_lines(text), memoryview(text), 0
        if marked := _MARKED_LINES[_marks_in(self.line) : _marks_in(lines)]:
            for end in line_ends(text)[[line - self.line - 1 for line in marked]].tolist():
                self.crc, done = zlib.crc32(whole[done:end], self.crc), end
                self.marks += f"{self.crc:08x}"
        self.crc = zlib.crc32(whole[done:], self.crc)
        self.offset, self.line = self.offset + len(text), lines
        self._head += text[: max(self._head_size - len(self._head), 0)]
        self.tail = (self.tail + text[-TAIL_BYTES:])[-TAIL_BYTES:]

    def agrees_with(self, position: Position) -> bool:
        """Whether the two texts are the same at every mark that both have."""
        marks = marks_of(position)
        return marks.startswith(self.marks) or self.marks.startswith(marks)

    def position(self) -> dict[str, Any]:
        # A line that has not ended gets a mark for now, since it may be the file's only record.
        unended = "" if self.tail.endswith(b"\n") else f"{self.crc:08x}"
        return {
            "offset": self.offset,
            "line": self.line,
            "head": [len(self._head), digest(self._head)],
            "tail": digest(self.tail),
            "last": line_digest(self.tail.rstrip().rpartition(b"\n")[2]),
            "crc": self.crc,
            "marks": self.marks + unended,
        }


def marks_of(position: Position) -> str:
    """The marks of the lines that have ended."""
    return str(position.get("marks", "")[: MARK_SIZE * _marks_in(position.get("line", 0))])


def _marks_in(lines: int) -> int:
    return bisect_right(_MARKED_LINES, lines)


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def line_digest(line: bytes) -> int:
    return zlib.crc32(line.rstrip()[-HEAD_BYTES:])


def tail_before(stream: ByteStream, offset: int) -> bytes | None:
    """Moves an unread stream to the offset, and gives the bytes before. None if it ends sooner."""
    size = min(offset, TAIL_BYTES)
    stream.skip_to(offset - size)
    tail = stream.read(len(stream.peek(size)))
    return tail if len(tail) == size else None


def table_fingerprint(file: BinaryIO) -> dict[str, str]:
    """The footer has only sizes and ranges, which files may share. So the data is sampled too."""
    size, samples = file.seek(-8, 2), []
    length, is_parquet = int.from_bytes(file.read(4), "little"), file.read() == b"PAR1"
    file.seek(-8 - (length if is_parquet else min(size, _SAMPLE_BYTES)), 2)
    footer = digest(file.read())
    for start in range(0, size, max(size // _SAMPLES, _SAMPLE_BYTES)):
        file.seek(start)
        samples.append(file.read(_SAMPLE_BYTES))
    return {"footer": footer, "sample": digest(b"".join(samples))}


def is_same_table(fingerprint: Position, position: Position) -> bool:
    return all(position.get(key, value) == value for key, value in fingerprint.items())
