"""The interface of formats that have a record on each line, and JSON Lines itself."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from streamkpi.connectors.formats.json_records import JsonDecoder, binary_array, is_whole_record
from streamkpi.ingest.parsing.matching import matching
from streamkpi.ingest.source import Batch, ReadRequest


def line_ends(text: bytes) -> NDArray[np.intp]:
    return np.flatnonzero(np.frombuffer(text, np.uint8) == ord("\n"))


def line_starts(text: bytes) -> NDArray[np.intp]:
    """Where each line starts, and last where the text ends."""
    starts = np.append(0, line_ends(text) + 1)
    return starts if starts[-1] == len(text) else np.append(starts, len(text))


def count_lines(text: bytes) -> int:
    """Several times as quick as `bytes.count`."""
    return int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord("\n")))


class Chunk(NamedTuple):
    """The records at the start of some text."""

    batch: Batch
    lines: Sequence[int] | NDArray[np.intp]  # where each record starts, counting from 0
    used: int  # bytes of the text


class LineFormat(Protocol):
    @property
    def position(self) -> dict[str, Any]:
        """The state to save with the offset, for a restart."""

    def decode(self, text: bytes, first_line: int, *, final: bool) -> Chunk:
        """Decodes whole lines of UTF-8. Unless `final`, it may use no bytes, to ask for more."""

    def is_whole(self, line: bytes) -> bool:
        """Whether a last line that has no line ending is certainly a complete record."""


class JsonLines:
    def __init__(self, request: ReadRequest) -> None:
        self._decoder = JsonDecoder(request.projection)
        self.position: dict[str, Any] = {}

    def decode(self, text: bytes, first_line: int, *, final: bool) -> Chunk:
        starts = line_starts(text)
        messages = binary_array(text, starts[1:])
        lines: Any = range(len(messages))
        # A blank line is no record. Most lines show at once that they are not blank.
        firsts = np.frombuffer(text, np.uint8)[starts[:-1]]
        if (firsts <= ord(" ")).any():
            filled = np.flatnonzero(matching(messages, r"[^ \t-\r]"))
            lines, messages = filled.tolist(), messages.take(filled)

        def raw(row: int) -> bytes:
            return bytes(messages[row].as_py()).removesuffix(b"\n")

        return Chunk(replace(self._decoder.decode(messages), raw=raw), lines, len(text))

    def is_whole(self, line: bytes) -> bool:
        return is_whole_record(line)
