"""Parses JSON as producers really write it, and finds its structure without parsing it."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

DEEPEST = 64
TOO_DEEP = f"the record is nested too deeply: the limit is {DEEPEST} levels"
NOT_DECODED = "is not text in the source's encoding. The option encoding names another"

_PIECE = 2**20
_IS_TOKEN = np.isin(np.arange(256), list(b'"{}[],\n\r'))
_STEP = np.isin(np.arange(256), list(b"{[")).astype(int) - np.isin(np.arange(256), list(b"}]"))
_AS_BRACKETS = bytes.maketrans(b"{", b"[")
_ALL_BUT_OPENERS = bytes(set(range(256)) - set(b"{[\0"))


class JsonTokens(NamedTuple):
    """The quotes, brackets, commas and line ends of some JSON."""

    at: NDArray[np.intp]
    byte: NDArray[np.uint8]
    in_string: NDArray[np.bool_]
    depth: NDArray[np.int64]  # after the token


class JsonTokenizer:
    """Finds the structural tokens of JSON that arrives in pieces."""

    def __init__(self) -> None:
        self.depth = 0
        self.in_string = False
        self._escape = b""

    def scan(self, piece: bytes) -> JsonTokens:
        plain = (self._escape + piece).replace(b"\\\\", b"__").replace(b'\\"', b"__")
        data = np.frombuffer(plain, np.uint8)[len(self._escape) :]
        self._escape = b"\\" if plain.endswith(b"\\") else b""
        at = np.flatnonzero(_IS_TOKEN[data])
        byte = data[at]
        in_string = np.logical_xor.accumulate(byte == ord('"')) ^ self.in_string
        depth = self.depth + np.cumsum(np.where(in_string, 0, _STEP[byte]))
        if len(at):
            self.depth, self.in_string = int(depth[-1]), bool(in_string[-1])
        return JsonTokens(at, byte, in_string, depth)


def is_too_deep(text: bytes) -> bool:
    if text.count(b"{") + text.count(b"[") <= DEEPEST:
        return False
    tokenizer = JsonTokenizer()
    pieces = (text[start : start + _PIECE] for start in range(0, len(text), _PIECE))
    return any(tokenizer.scan(piece).depth.max(initial=0) > DEEPEST for piece in pieces)


def may_be_too_deep(texts: Sequence[bytes]) -> bool:
    """Whether any text has more than DEEPEST brackets. Far faster than `is_too_deep` on each."""
    return b"[" * (DEEPEST + 1) in b"\0".join(texts).translate(_AS_BRACKETS, _ALL_BUT_OPENERS)


def parse_json(text: bytes, encoding: str | None = None) -> Any:
    """Python writes NaN and Infinity into JSON, and only its own parser takes them."""
    if is_too_deep(text):
        raise ValueError(TOO_DEEP)
    try:
        return json.loads(_decoded(text, encoding))
    except json.JSONDecodeError as error:
        cause = f"{error.msg.removesuffix(' at')} at character {error.pos + 1}"
        raise ValueError(f"not JSON: {cause}") from None
    except RecursionError:
        raise ValueError(TOO_DEEP) from None


def _decoded(text: bytes, encoding: str | None) -> str:
    try:
        return text.decode().removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        if encoding:
            return text.decode(encoding)
        raise ValueError(f"not JSON: byte {error.start + 1} {NOT_DECODED}") from None
