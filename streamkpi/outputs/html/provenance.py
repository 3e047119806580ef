"""Which records a page is about."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

_MOST_NAMED = 3


class Provenance(NamedTuple):
    source: str = ""
    conditions: Sequence[str] = ()


def input_name(files: Sequence[str]) -> str:
    """Without folders, which mean nothing to those whom a page is sent to."""
    names = ["standard input" if file == "-" else Path(file).name for file in files]
    return ", ".join(names[:_MOST_NAMED]) + ", …" * (len(names) > _MOST_NAMED)


def conditions_in_words(where: Mapping[str, object]) -> list[str]:
    return [f"{field} = {value}" for field, value in where.items()]


def provenance_of(files: Sequence[str], where: Sequence[str] | None) -> Provenance:
    """`where` has a command's FIELD=VALUE flags."""
    return Provenance(input_name(files), [flag.replace("=", " = ", 1) for flag in where or ()])
