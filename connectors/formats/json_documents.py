"""Turns a JSON array, or indented JSON, into JSON Lines as it is read.

Every byte keeps its offset, so a saved position works as it does in any other text.
"""

import re
from collections.abc import Callable

import numpy as np

from streamkpi.ingest.json_text import JsonTokenizer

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
    """Whether the start of a text is long enough to show how its JSON is laid out."""
    return not _UNDECIDED.fullmatch(head)


def as_lines(head: bytes, read: Callable[[int], bytes]) -> Callable[[int], bytes] | None:
    """Wraps `read` to give one record a line. None if `head` shows that there is no need."""
    on_a_line = _ARRAY_ON_A_LINE.match(head)
    if _ARRAY.match(head) and not (on_a_line and on_a_line.end() < LONGEST_BATCH_LINE):
        return _LineRewriter(read, depth=1).read
    return _LineRewriter(read, depth=0).read if _INDENTED.match(head) else None


class _LineRewriter:
    def __init__(self, read: Callable[[int], bytes], depth: int) -> None:
        """`depth` is the nesting depth of the records: 1 in an array, and otherwise 0."""
        self._read, self._depth = read, depth
        self._tokenizer = JsonTokenizer()
        self._line = 1

    def read(self, size: int) -> bytes:
        if not (piece := self._read(min(size, _PIECE))):
            if self._tokenizer.depth or self._tokenizer.in_string:
                raise DamagedDocument("its JSON is not closed")
            return b""
        at, byte, in_string, depth = self._tokenizer.scan(piece)
        is_break = (byte == ord("\n")) | (byte == ord("\r"))
        # After either fault, nothing would tell where the later records start.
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
