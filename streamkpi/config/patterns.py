"""Patterns of field names, in which `*` stands for any text and `?` for one character."""

import re
from collections.abc import Iterable
from functools import lru_cache

_BRACKETS = re.compile(r'(\["[^"]*"\]|\[[^\]]*\])')
_WILDCARDS = {"*": ".*", "?": "."}
_DIGITS = re.compile(r"([0-9]{1,100})")


def is_pattern(text: str) -> bool:
    """Not for a path such as rows[*].score."""
    return not _WILDCARDS.keys().isdisjoint(_BRACKETS.sub("", text))


def matches(pattern: str, name: str) -> bool:
    """A name that is no pattern matches itself alone."""
    return pattern == name or bool(_regex(pattern).fullmatch(name))


def parent_of(pattern: str) -> str:
    """The path of the object whose keys the pattern matches, or "" for the record itself."""
    return re.split(r"[*?]", pattern, maxsplit=1)[0].rpartition(".")[0]


def in_natural_order(names: Iterable[str]) -> list[str]:
    """So that f2 comes before f10."""

    def key(name: str) -> tuple[list[str | int], str]:
        return [int(x) if at % 2 else x for at, x in enumerate(_DIGITS.split(name))], name

    return sorted(names, key=key)


@lru_cache(1024)
def _regex(pattern: str) -> re.Pattern[str]:
    pieces = (
        re.escape(piece) if at % 2 else "".join(_WILDCARDS.get(x) or re.escape(x) for x in piece)
        for at, piece in enumerate(_BRACKETS.split(pattern))
    )
    return re.compile("".join(pieces), re.DOTALL)
