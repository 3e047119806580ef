"""Turns a JSON array, or indented JSON, into JSON Lines as it is read.

Every byte keeps its offset, so a reading resumes as it does in any other text.
"""

import re
from collections.abc import Callable

import numpy as np

from streamkpi.ingest.json_text import Scanner

# An array on a line no longer than this is one record with a batch of rows, and more may follow.
LONGEST_BATCH_LINE = 2**20

_ARRAY = re.compile(rb"(?:\xef\xbb\xbf)?\s*\[\s*[{\]]")
_ARRAY_ON_A_LINE = re.compile(rb"(?:\xef\xbb\xbf)?\s*\[[^\n]*\][ \r]*(?:\n|\Z)")
_INDENTED = re.compile(rb'(?:\xef\xbb\xbf)?\s*\{[ \t\r]*\n\s*"')
_UNDECIDED = re.compile(rb"(?:\xef\xbb\xbf)?\s*(?:\[\s*|\[[^\n]*|\{\s*)?")
_PIECE = 2**20


class DamagedDocument(EOFError):
    pass


def is_decided(head: bytes) -> bool:
    """Whether enough of a text has come to tell its form."""
    return not _UNDECIDED.fullmatch(head)


def as_lines(head: bytes, read: Callable[[int], bytes]) -> Callable[[int], bytes] | None:
    """A new way to read the text that begins with `head`. None if it has a record to a line."""
    on_a_line = _ARRAY_ON_A_LINE.match(head)
    if _ARRAY.match(head) and not (on_a_line and on_a_line.end() < LONGEST_BATCH_LINE):
        return _Relining(read, depth=1).read
    return _Relining(read, depth=0).read if _INDENTED.match(head) else None


class _Relining:
    def __init__(self, read: Callable[[int], bytes], depth: int) -> None:
        """The records are at this depth."""
        self._read, self._depth = read, depth
        self._scanner = Scanner()
        self._line = 1

    def read(self, size: int) -> bytes:
        if not (piece := self._read(min(size, _PIECE))):
            if self._scanner.depth or self._scanner.in_string:
                raise DamagedDocument("its JSON is not closed")
            return b""
        at, byte, in_string, depth = self._scanner.scan(piece)
        is_break = (byte == ord("\n")) | (byte == ord("\r"))
        # Past either, nothing would tell where the later records start.
        if len(broken := at[(is_break & in_string) | (depth < 0)]):
            line = self._line + piece.count(b"\n", 0, broken[0])
            raise DamagedDocument(f"a quote or a bracket has no partner on line {line}")
        self._line += piece.count(b"\n")
        text = np.frombuffer(piece, np.uint8).copy()
        text[at[is_break & (depth + self._depth > 0)]] = ord(" ")
        if self._depth:
            text[at[~in_string & (byte == ord("[")) & (depth == 1)]] = ord(" ")
            ends = ((byte == ord(",")) & (depth == 1)) | ((byte == ord("]")) & (depth == 0))
            text[at[~in_string & ends]] = ord("\n")
        return text.tobytes()
