"""Opens a file or a pipe as a stream of UTF-8 lines, whatever it is packed or encoded in."""

import codecs
import gzip
import io
import select
import time
from collections.abc import Callable

from streamkpi.errors import SourceError

__all__: list[str] = []

_UNSUPPORTED = {
    b"PK\x03\x04": "a zip archive or a spreadsheet",
    b"\xd0\xcf\x11\xe0": "a spreadsheet",
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
    b"\xfd7zXZ": "compressed with xz",
    b"BZh9": "compressed with bzip2",
    b"ARROW1": "an Arrow file",
    b"Obj\x01": "an Avro file",
    b"SQLite format": "an SQLite database",
    b"\xff\xfe\0\0": "in UTF-32",
    b"\0\0\xfe\xff": "in UTF-32",
}
_PIECE = 2**16


class Stream:
    """Bytes that can be looked at before they are read. A read may be short, but is empty last."""

    def __init__(self, read: Callable[[int], bytes], file: io.FileIO | None = None) -> None:
        self._read = read
        self._file = file  # if its offsets are the stream's own
        self._ahead = b""

    @property
    def is_file(self) -> bool:
        return self._file is not None

    def peek(self, size: int, *, enough: Callable[[bytes], bool] | None = None) -> bytes:
        while len(self._ahead) < size and not (enough and enough(self._ahead)):
            if not (piece := self._read(max(_PIECE, len(self._ahead)))):
                break
            self._ahead += piece
        return self._ahead[:size]

    def read(self, size: int = _PIECE) -> bytes:
        if size and not self._ahead:
            self._ahead = self._read(size)
        piece, self._ahead = self._ahead[:size], self._ahead[size:]
        return piece

    def skip_to(self, offset: int) -> None:
        """Only for a stream that has not been read yet."""
        if self._file:
            self._ahead = b""
            self._file.seek(offset)
            return
        while offset and (piece := self.read(min(offset, 16 * _PIECE))):
            offset -= len(piece)


def unpacked(file: io.FileIO, name: str) -> Stream:
    from_start = file.seekable() and file.tell() == 0
    stream = Stream(file.read, file) if from_start else Stream(lambda size: _ready(file, size))
    if stream.peek(2) == b"\x1f\x8b":
        stream = Stream(gzip.GzipFile(fileobj=stream, mode="rb").read)  # type: ignore[call-overload]
    head = stream.peek(16, enough=lambda ahead: b"\n" in ahead)
    for magic, kind in _UNSUPPORTED.items():
        if head.startswith(magic):
            raise SourceError(
                f"{name} is {kind}: give CSV, TSV, JSON Lines or Parquet, plain or gzip"
            )
    return stream


def as_text(stream: Stream) -> Stream:
    if stream.peek(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
        stream = _from_utf16(stream)
    head = stream.peek(_PIECE, enough=lambda ahead: b"\n" in ahead)
    if b"\n" not in head and b"\r" in head[:-1]:
        read = stream.read
        stream = Stream(lambda size: read(size).replace(b"\r", b"\n"))
    return stream


def _from_utf16(stream: Stream) -> Stream:
    decoder = codecs.getincrementaldecoder("utf-16")("surrogatepass")

    def next_piece(size: int) -> bytes:
        while piece := stream.read(size):
            if text := decoder.decode(piece):
                return text.encode(errors="surrogatepass")
        return b""

    return Stream(next_piece)


def _ready(pipe: io.FileIO, size: int) -> bytes:
    """Waits for some bytes, then takes all that have come: a slow pipe must not hold them up."""
    select.select([pipe], [], [])
    pieces = [pipe.read(size)]
    size -= len(pieces[0])
    deadline = time.monotonic() + 0.1
    while size and pieces[-1] and time.monotonic() < deadline:
        if not select.select([pipe], [], [], 0.002)[0]:
            break
        pieces.append(pipe.read(size))
        size -= len(pieces[-1])
    return b"".join(pieces)
