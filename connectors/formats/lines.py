"""The interface of formats that have a record on each line, and JSON Lines itself."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from streamkpi.connectors.formats.json_records import JsonDecoder, is_whole_record, record_at
from streamkpi.ingest.source import Batch, ReadRequest


def line_ends(text: bytes) -> NDArray[np.intp]:
    return np.flatnonzero(np.frombuffer(text, np.uint8) == ord("\n"))


def count_lines(text: bytes) -> int:
    """Several times as quick as `bytes.count`."""
    return int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord("\n")))


class Chunk(NamedTuple):
    """The records at the start of some text."""

    batch: Batch
    lines: Sequence[int]  # where each record starts, counting from 0
    used: int  # bytes of the text


class LineFormat(Protocol):
    @property
    def position(self) -> dict[str, Any]:
        """The state to save with the offset, for a restart."""

    def decode(self, text: bytes, first_line: int, *, final: bool) -> Chunk:
        """Decodes whole lines. Unless `final`, it may use no bytes, to ask for more text."""

    def is_whole(self, line: bytes) -> bool:
        """Whether a last line that has no line ending is certainly a complete record."""


class JsonLines:
    def __init__(self, request: ReadRequest) -> None:
        self._decoder = JsonDecoder(request)
        self.position: dict[str, Any] = {}

    def decode(self, text: bytes, first_line: int, *, final: bool) -> Chunk:
        ends = line_ends(text)
        if text.endswith(b"\n") and (scanned := self._decoder.scan(text, ends)):
            raw = partial(record_at, text, ends)
            if all(raw(row).strip() for row in scanned.decode_errors):  # a blank line is no record
                return Chunk(replace(scanned, raw=raw), range(len(ends)), len(text))
        messages = text.removesuffix(b"\n").split(b"\n")
        lines: Sequence[int] = range(len(messages))
        if not all(map(bytes.strip, messages)):
            lines = [at for at in lines if messages[at].strip()]
            messages = [messages[at] for at in lines]
        batch = replace(self._decoder.parse(messages), raw=messages.__getitem__)
        return Chunk(batch, lines, len(text))

    def is_whole(self, line: bytes) -> bool:
        return is_whole_record(line)
