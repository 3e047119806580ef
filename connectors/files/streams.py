"""Opens a file or a pipe as a stream of UTF-8 lines, whatever its compression and encoding."""

import codecs
import gzip
import io
from collections.abc import Callable

import pyarrow as pa

from streamkpi.connectors.formats.json_documents import LONGEST_BATCH_LINE, as_lines, is_decided
from streamkpi.errors import SourceError

_UNSUPPORTED = {
    b"PK\x03\x04": "a zip archive or a spreadsheet",
    b"\xd0\xcf\x11\xe0": "a spreadsheet",
    b"\xfd7zXZ": "compressed with xz",
    b"BZh9": "compressed with bzip2",
    b"ARROW1": "an Arrow file",
    b"Obj\x01": "an Avro file",
    b"SQLite format": "an SQLite database",
    b"\xff\xfe\0\0": "in UTF-32",
    b"\0\0\xfe\xff": "in UTF-32",
}
_ZSTD = (b"\x28\xb5\x2f\xfd", b"\x50\x2a\x4d\x18")  # the second is how pzstd starts
_PIECE = 2**16


class ByteStream:
    """A byte stream with lookahead. A read may be short, and is empty only at the end."""

    closed = False  # Arrow's PythonFile needs this

    def __init__(
        self, read: Callable[[int], bytes], file: io.FileIO | None = None, unit: str = "line"
    ) -> None:
        self.unit = unit  # what messages call a line: "record" in a JSON array
        self._read = read
        self._file = file  # set if the stream's offsets are the file's
        self.is_file = file is not None
        self._ahead = b""

    def peek(self, size: int, *, enough: Callable[[bytes], bool] | None = None) -> bytes:
        while len(self._ahead) < size and not (enough and enough(self._ahead)):
            if not (piece := self._read(max(_PIECE, len(self._ahead)))):
                break
            self._ahead += piece
        return self._ahead[:size]

    def peek_line(self, size: int) -> bytes:
        """As `peek`, but waits for no more bytes once it has a whole line."""
        return self.peek(size, enough=lambda ahead: b"\n" in ahead)

    def read(self, size: int = _PIECE) -> bytes:
        if size and not self._ahead:
            self._ahead = self._read(size)
        piece, self._ahead = self._ahead[:size], self._ahead[size:]
        return piece

    def close(self) -> None:
        """Whoever opened the file closes it."""

    def skip_to(self, offset: int) -> None:
        """Only for a stream that has not been read yet."""
        if self._file:
            self._ahead = b""
            self._file.seek(offset)
            return
        while offset and (piece := self.read(min(offset, 16 * _PIECE))):
            offset -= len(piece)


def decompressed(stream: ByteStream, name: str) -> ByteStream:
    head = stream.peek_line(4)
    if head.startswith(b"\x1f\x8b"):
        stream = ByteStream(gzip.GzipFile(fileobj=stream, mode="rb").read)  # type: ignore[call-overload]
    elif head in _ZSTD:
        stream = ByteStream(pa.CompressedInputStream(pa.PythonFile(stream, "r"), "zstd").read)
    head = stream.peek_line(16)
    for magic, kind in _UNSUPPORTED.items():
        if head.startswith(magic):
            raise SourceError(f"{name} is {kind}: give CSV, JSON or Parquet, plain, gzip or zstd")
    return stream


def as_utf8_lines(stream: ByteStream) -> ByteStream:
    if encoding := _utf16_of(stream.peek_line(4)):
        stream = _from_utf16(stream, encoding)
    head = stream.peek(LONGEST_BATCH_LINE, enough=is_decided)
    if read_lines := as_lines(head, stream.read):
        return ByteStream(read_lines, unit="record")
    head = stream.peek_line(_PIECE)
    if b"\n" not in head and b"\r" in head[:-1]:
        read = stream.read
        stream = ByteStream(lambda size: read(size).replace(b"\r", b"\n"))
    return stream


def _utf16_of(head: bytes) -> str | None:
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    zeros = [byte == 0 for byte in head]
    if zeros == [False, True] * 2:
        return "utf-16-le"
    return "utf-16-be" if zeros == [True, False] * 2 else None


def _from_utf16(stream: ByteStream, encoding: str) -> ByteStream:
    decoder = codecs.getincrementaldecoder(encoding)("surrogatepass")

    def next_piece(size: int) -> bytes:
        while piece := stream.read(size):
            if text := decoder.decode(piece):
                return text.encode(errors="surrogatepass")
        return b""

    return ByteStream(next_piece)
