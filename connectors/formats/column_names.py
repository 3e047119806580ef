"""Finds the fields among the columns that a table lists."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import islice
from typing import Any

import pyarrow as pa

from streamkpi.config.class_columns import listed_in, spread_over
from streamkpi.config.patterns import matches, parent_of
from streamkpi.errors import ConfigError, SourceError, shown
from streamkpi.ingest.columns import as_values, to_array
from streamkpi.ingest.paths import Route, routes_of
from streamkpi.ingest.projection import WORD_GAPS, Projection, first_step, folded

_MOST_SAMPLED = 500


def choose_columns(
    projection: Projection, source: str, header: Sequence[str], structs: Collection[str] = ()
) -> dict[str, list[int]]:
    """The indexes of the columns to read, by field name. Raises if a required one is missing.

    `structs` are the columns whose members the header lists too, by their paths.
    """

    def no_column(name: str, role: str) -> ConfigError:
        advice = projection.advice(name, role, header, "It has")
        return ConfigError(f"{source} has no column {advice}")

    names = _match_names(projection, header)
    listed = set(names)
    wanted = listed.intersection(projection.fields)
    found = set(wanted)
    for path in set(projection.paths) - listed:
        roots = {route.root for route in routes_of(path) if _may_exist(route, listed)}
        wanted |= roots
        found |= {path} if roots else set()
    for field in projection.spread:
        if field not in found and (spread := spread_over(field, names, projection.taken)):
            # A struct is read whole, as an object in JSON is: its name is no part of a class's.
            inner = None if "*" in field else first_step(field)
            struct = inner[0] if inner and inner[0] in structs else None
            for name in [] if "*" in field else listed_in(field):
                if name not in (header if struct else spread):
                    raise no_column(name, projection.spread_over)
            wanted.update([struct] if struct else spread)
            found.add(field)
    for name, role in projection.lacking(found):
        raise no_column(name, role)
    for pattern in projection.patterns:
        matched = _matched(projection, pattern, names, structs)
        if not matched and (root := parent_of(pattern).partition(".")[0]) in listed - set(structs):
            matched = [root]  # it may hold a mapping in each row
        if not (matched or projection.may_lack(pattern)):
            raise no_column(pattern, "a feature")
        wanted.update(matched)
    if projection.sample_filter:
        sampled = list(islice(filter(projection.sample_filter, names), _MOST_SAMPLED))
        wanted.update(sampled or names[:1])
    places = defaultdict(list)
    for at, name in enumerate(names):
        first_will_do = projection.sample_filter or name in projection.incidental
        if name in wanted and not (first_will_do and name in places):
            places[name].append(at)
    return dict(places)


def merged_columns(
    places: Mapping[str, list[int]], columns: Iterable[Any], source: str
) -> dict[str, Any]:
    """One column for each name. After an SQL join, a name may have several that are equal."""
    merged, remaining = {}, iter(columns)
    for name, indexes in places.items():
        merged[name], *others = islice(remaining, len(indexes))
        for other in others:
            if differing := _first_difference(merged[name], other):
                raise SourceError(
                    f"{source} has more than one column named {shown(name)}, and they differ: "
                    f"one has {differing}. Rename one of them"
                )
    return merged


def _first_difference(first: Any, second: Any) -> str | None:
    if isinstance(first, pa.Array) and isinstance(second, pa.Array) and first.equals(second):
        return None
    for one, other in zip(*(as_values(to_array(x)) for x in (first, second)), strict=True):
        if one != other and repr(one) != repr(other):  # NaN does not equal itself
            return f"{shown(one)} where another has {shown(other)}"
    return None


def _matched(
    projection: Projection, pattern: str, names: list[str], structs: Collection[str]
) -> list[str]:
    """A column's exact name wins. A struct is no feature, and its members need its name first."""
    if pattern in names:
        return [pattern]
    others = set(structs) - {parent_of(pattern)}
    return [
        name
        for name in names
        if matches(pattern, name) and projection.is_matched(name)
        if name not in structs and name.rpartition(".")[0] not in others
    ]


def _match_names(projection: Projection, header: Sequence[str]) -> list[str]:
    """The header, with each name that loosely matches a missing field changed to that field."""
    classes = [name for field in projection.spread if "*" not in field for name in listed_in(field)]
    wanted, exact = {*projection.keys, *classes}, set(header)
    lacking = defaultdict(list)
    for name in wanted - exact:
        lacking[folded(name)].append(name)
    names = list(header)
    for at, name in enumerate(header):
        if name not in wanted and len(fitting := lacking.get(folded(name), [])) == 1:
            names[at] = fitting[0]
    for pattern in projection.spread:
        if "*" in pattern and not spread_over(pattern, names, projection.taken):
            start, _, end = pattern.partition("*")
            loose = re.compile(rf"\s*{_loosely(start)}(.+?){_loosely(end)}\s*", re.IGNORECASE)
            for at, name in enumerate(names):
                if name not in wanted and (match := loose.fullmatch(name)):
                    names[at] = start + match[1] + end
    return names


def _loosely(text: str) -> str:
    return r"[\s_-]".join(map(re.escape, WORD_GAPS.split(text)))


def _may_exist(route: Route, names: Collection[str]) -> bool:
    """False if the schema rules the path out: a struct lacks the field that a step names."""
    if (path := route.root) not in names:
        return False
    for step in route.steps:
        if not any(name.startswith(f"{path}.") for name in names):
            return True
        if (path := f"{path}.{step.key}") not in names:
            return False
    return True
