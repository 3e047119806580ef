"""Class probabilities that are spread over columns, named as "cat,dog" or as "p_*"."""

import re
from collections.abc import Collection, Iterable

_PATH_SUBSCRIPT = re.compile(r'\[(?:\*|"[^"]*")\]')


def is_spread(field: str) -> bool:
    field = _PATH_SUBSCRIPT.sub("", field)
    return "," in field or "*" in field


def spread_over(field: str, columns: Iterable[object], fields: Collection[str]) -> dict[str, str]:
    """The class that each of the field's columns stands for.

    A pattern skips the other `fields`, and the columns that a more specific one of them matches.
    """
    names = [name for name in columns if isinstance(name, str)]
    if "*" not in field:
        listed = set(listed_in(field))
        return {name: name for name in names if name in listed}
    taken = set(fields)
    for other in fields:
        if "," in other or ("*" in other and len(other) > len(field)):
            taken.update(spread_over(other, names, ()))
    start, _, end = field.partition("*")
    found = {
        name: name[len(start) : len(name) - len(end)]
        for name in names
        if len(name) > len(start) + len(end)
        and name.startswith(start)
        and name.endswith(end)
        and name not in taken
    }
    # Beside p0 and p1, p* does not stand for price.
    is_numbered = start[-1:].isalpha() and {"0", "1"} <= set(found.values())
    return {name: x for name, x in found.items() if x.isdecimal() or not is_numbered}


def listed_in(field: str) -> list[str]:
    return [name.strip() for name in field.split(",")]
