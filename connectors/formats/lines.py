"""What the formats with one record to a line have in common, and JSON Lines itself."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from streamkpi.connectors.formats.json_records import JsonDecoder, is_whole_record, record_at
from streamkpi.ingest.source import ReadRequest
from streamkpi.metrics.inputs.columns import RowErrors


def line_ends(text: bytes) -> NDArray[np.intp]:
    return np.flatnonzero(np.frombuffer(text, np.uint8) == ord("\n"))


def count_lines(text: bytes) -> int:
    """Several times as quick as `bytes.count`."""
    return int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord("\n")))


@dataclass(frozen=True)
class Records:
    """The records at the start of some text."""

    columns: Mapping[str, Any]
    unreadable: RowErrors
    lines: Sequence[int]  # where each record starts, counting from 0
    raw: Callable[[int], bytes]
    used: int  # bytes of the text
    has_arrays: bool = False
    favours_commas: bool = False


class LineFormat(Protocol):
    @property
    def position(self) -> dict[str, Any]:
        """What a restart must know beyond the offset."""

    def decode(self, text: bytes, first_line: int, *, final: bool) -> Records:
        """Reads whole lines from the start. It reads none only if it needs more, unless `final`."""

    def is_whole(self, line: bytes) -> bool:
        """Whether a last line with no end is surely all of its record."""


class JsonLines:
    def __init__(self, request: ReadRequest) -> None:
        self._decoder = JsonDecoder(request)
        self.position: dict[str, Any] = {}

    def decode(self, text: bytes, first_line: int, *, final: bool) -> Records:
        ends = line_ends(text)
        if text.endswith(b"\n") and (scanned := self._decoder.scan(text, ends)):
            raw = partial(record_at, text, ends)
            if all(raw(row).strip() for row in scanned.unreadable):  # a blank line is no record
                return Records(*scanned[:2], range(len(ends)), raw, len(text))
        messages = text.removesuffix(b"\n").split(b"\n")
        lines: Sequence[int] = range(len(messages))
        if not all(map(bytes.strip, messages)):
            lines = [at for at in lines if messages[at].strip()]
            messages = [messages[at] for at in lines]
        columns, unreadable, has_arrays = self._decoder.parse(messages)
        return Records(columns, unreadable, lines, messages.__getitem__, len(text), has_arrays)

    def is_whole(self, line: bytes) -> bool:
        return is_whole_record(line)
