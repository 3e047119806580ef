"""Opens a file or a pipe as a stream of lines, whatever its compression and encoding."""

import codecs
import gzip
import io
from collections.abc import Callable

import pyarrow as pa

from streamkpi.connectors.formats.json_documents import LONGEST_BATCH_LINE, as_lines, is_decided
from streamkpi.connectors.formats.json_tables import LARGEST_TABLE, TABLE_START, table_as_lines
from streamkpi.errors import SourceError

_UNSUPPORTED = {
    b"\xfd7zXZ": "compressed with xz",
    b"BZh9": "compressed with bzip2",
    b"ARROW1": "an Arrow file",
    b"Obj\x01": "an Avro file",
    b"SQLite format": "an SQLite database",
}
_ZSTD = (b"\x28\xb5\x2f\xfd", b"\x50\x2a\x4d\x18")  # the second is how pzstd starts
_ENCODINGS = "ascii utf-8 utf-8-sig utf-16 utf-16-le utf-16-be utf-32 cp1252".split()  # noqa: SIM905
# chardet takes text with such bytes, as with DOS's end of file, for binary data.
_NO_CONTROLS = bytes.maketrans(bytes(range(14, 32)), b" " * 18)
_PIECE = 2**16
ENCODING_SAMPLE = 2**20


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
            if not (piece := self._read(max(ENCODING_SAMPLE, len(self._ahead)))):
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
            raise unsupported(name, kind)
    return stream


def unsupported(name: str, kind: str) -> SourceError:
    return SourceError(f"{name} is {kind}: give CSV, JSON, Parquet or Excel, plain, gzip or zstd")


def as_lines_of_text(stream: ByteStream) -> tuple[ByteStream, str]:
    """The text with a record on each line, and its encoding. UTF-16 and -32 come as UTF-8."""
    import chardet  # its models are slow to load

    encoding = chardet.detect(
        stream.peek_line(ENCODING_SAMPLE).translate(_NO_CONTROLS),
        max_bytes=ENCODING_SAMPLE,
        include_encodings=_ENCODINGS,
        prefer_superset=False,
        compat_names=False,
    )["encoding"]
    if encoding and encoding.startswith(("utf-16", "utf-32")):
        stream = _transcoded(stream, encoding)
    head = stream.peek(LONGEST_BATCH_LINE, enough=is_decided)
    if read_lines := as_lines(head, stream.read):
        stream = ByteStream(read_lines, unit="record")
    elif b"\n" not in (head := stream.peek_line(_PIECE)) and b"\r" in head[:-1]:
        read = stream.read
        stream = ByteStream(lambda size: read(size).replace(b"\r", b"\n"))
    return _with_table_as_lines(stream, encoding or "utf-8"), encoding or "utf-8"


def _with_table_as_lines(stream: ByteStream, encoding: str) -> ByteStream:
    if not TABLE_START.match(stream.peek_line(_PIECE)):
        return stream
    first, _, rest = stream.peek_line(LARGEST_TABLE).partition(b"\n")
    if rest.strip() or not (lines := table_as_lines(first, encoding)):
        return stream
    stream.read(len(first))
    table = io.BytesIO(lines)
    return ByteStream(lambda size: table.read(size) or stream.read(size), unit="record")


def as_utf8(text: bytes, encoding: str) -> bytes:
    """Bytes that do not decode stay as they are, so that only a row that needs them is lost."""
    if text.isascii():
        return text
    if not encoding.startswith(("ascii", "utf")):
        text = text.decode(encoding, "surrogateescape").encode(errors="surrogateescape")
    return text.removeprefix(codecs.BOM_UTF8).replace(b"\n" + codecs.BOM_UTF8, b"\n")


def _transcoded(stream: ByteStream, encoding: str) -> ByteStream:
    decoder = codecs.getincrementaldecoder(encoding)("surrogatepass")

    def next_piece(size: int) -> bytes:
        while piece := stream.read(size):
            if text := decoder.decode(piece):
                return text.encode(errors="surrogatepass")
        return b""

    return ByteStream(next_piece)
