"""What the formats with one record to a line have in common, and JSON Lines itself."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from streamkpi.connectors.json_records import JsonDecoder, is_json_object
from streamkpi.metrics.columns import Faults
from streamkpi.monitor.layout import Layout

__all__: list[str] = []


@dataclass(frozen=True)
class Records:
    """The records at the start of some text."""

    columns: Mapping[str, Any]
    unreadable: Faults
    lines: Sequence[int]  # where each record starts, counting from 0
    raw: Callable[[int], bytes]
    used: int  # bytes of the text


class LineFormat(Protocol):
    def decode(self, text: bytes, *, final: bool) -> Records:
        """Reads whole lines. Unless `final`, it may leave a record that has not ended."""

    def is_whole(self, line: bytes) -> bool:
        """Whether a last line with no end is surely all of its record."""


class JsonLines:
    def __init__(self, layout: Layout) -> None:
        self._decoder = JsonDecoder(layout)

    def decode(self, text: bytes, *, final: bool) -> Records:
        messages = text.removesuffix(b"\n").split(b"\n")
        lines: Sequence[int] = range(len(messages))
        if not all(map(bytes.strip, messages)):
            lines = [at for at in lines if messages[at].strip()]
            messages = [messages[at] for at in lines]
        columns, unreadable = self._decoder.decode(messages)
        return Records(columns, unreadable, lines, messages.__getitem__, len(text))

    def is_whole(self, line: bytes) -> bool:
        return is_json_object(line)
