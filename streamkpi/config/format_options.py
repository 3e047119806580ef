"""How a source writes its numbers, times and text, where there is more than one way."""

import codecs
import logging
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, tzinfo

from streamkpi.config.zones import from_wall_clock
from streamkpi.errors import shown
from streamkpi.times import Times

_ASCII = bytes(range(32, 127)).decode() + "\r\n\t"


@dataclass(frozen=True)
class FormatOptions:
    decimal: str | None = None
    date_order: str | None = None
    zone: tzinfo = UTC
    encoding: str | None = None  # of text that is not UTF-8
    warn: Callable[[str], None] = logging.getLogger("streamkpi").warning

    def instants(self, wall_times: Times) -> Times:
        if self.zone is UTC:
            return wall_times
        instants, ambiguous = from_wall_clock(wall_times, self.zone)
        if ambiguous:
            self.warn(
                f"The clocks of {self.zone} changed on {ambiguous.date()}, so some times without "
                "a zone are unclear. They are read with the offset from before the change."
            )
        return instants


def encoding_named(name: str) -> str:
    try:
        encoding = codecs.lookup(name).name
        # These are detected from a file's content, and converted to UTF-8 on reading.
        if encoding.startswith(("utf-8", "utf-16")):
            return "utf-8"
        if _ASCII.encode().decode(encoding) == _ASCII and "é".encode(encoding, "replace"):
            return encoding
    except (LookupError, ValueError):
        pass
    raise ValueError(f"{shown(name)} is no encoding that extends ASCII, as cp1250 and gbk do")
