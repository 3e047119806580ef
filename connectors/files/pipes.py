"""Standard input and named pipes, buffered so that taking a sample consumes no records."""

import io
import select
import tempfile
import time
import weakref

from streamkpi.config.schema import STANDARD_INPUT
from streamkpi.connectors.files.streams import ByteStream


class Pipe:
    def __init__(self, name: str) -> None:
        is_input = name == STANDARD_INPUT
        self._file = io.FileIO(0 if is_input else name, closefd=not is_input)
        self._kept = tempfile.SpooledTemporaryFile(2**24)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        weakref.finalize(self, self._kept.close)

    def stream(self, *, keep: bool) -> ByteStream:
        """Reads from the start. With `keep`, the next stream gives the same bytes again."""

        def read(size: int) -> bytes:
            if piece := self._kept.read(size):
                return piece
            piece = _read_available(self._file, size)
            if keep:
                self._kept.write(piece)
            return piece

        self._kept.seek(0)
        return ByteStream(read)


def _read_available(pipe: io.FileIO, size: int) -> bytes:
    """Waits for some bytes, then takes all that have arrived, so a slow pipe delays nothing."""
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
