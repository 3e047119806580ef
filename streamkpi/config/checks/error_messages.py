"""Rewrites msgspec's validation errors as messages that name the key and suggest a fix."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec

from streamkpi.config.schema import Config
from streamkpi.config.table import annotations_of
from streamkpi.errors import ConfigError, shown, suggestion

_ERROR = re.compile(r"(?P<cause>.*?)(?: - at (?:`key` in )?`\$\.?(?P<path>[\w.\[\]]*)`)?", re.S)
_UNKNOWN_KEY = re.compile(r"Object contains unknown field `(.*)`", re.S)
_MISSING_KEY = re.compile(r"Object missing required field `(.*)`")
_TABLE_LISTS = ("alerts", "notify", "metrics")
_MONITOR_TABLES = ("", "fields", "predictions")  # a key in these applies to the whole monitor
_REGISTRY = "kafka.schema_registry"
_TYPE_NAMES = {
    "str": "text",
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "array": "a list",
    "object": "a table",
}
# By table: keys that users expect to find there, and what does that job.
_ALTERNATIVES = {
    "alerts": {
        "where": "a rule cannot filter records, but `by` checks each value of a segment separately",
        "segments": "a rule names its segment in `by`",
        "features": "a rule names the fields to watch in `drift`, `quality` or `field`",
        "fields": "a rule names the fields to watch in `drift`, `quality` or `field`",
        "metrics": "a rule watches one `metric`",
        "threshold": "a rule's limit is `below` or `above`",
        "window": "the span that a rule looks at is `over`",
        "wait": "`for` says how long a limit must be passed before the rule fires",
        "notify": "a [[notify]] table selects its rules with `match`",
    },
    "notify": dict.fromkeys(
        ("where", "labels", "severity", "alerts"),
        'a target selects its alerts with `match`, as in match = { severity = "page" }',
    ),
    "metrics": dict.fromkeys(
        ("where", "weight"),
        "put it in the expression, as in sum = \"amount * (country == 'DE')\"",
    ),
}


def explain_error(error: msgspec.ValidationError, keys: dict[str, Any]) -> str:
    """`keys` is what failed to convert to a `Config`."""
    match = _ERROR.fullmatch(str(error))
    assert match
    cause, path = match["cause"], match["path"] or ""  # as in alerts[0].below
    name = re.sub(r"\[\d+\]", "", path)  # as in alerts.below
    if isinstance(error.__cause__, ConfigError):  # from __post_init__, as "KEY: cause"
        return f"{path}.{cause}".removeprefix(".")
    if unknown := _UNKNOWN_KEY.fullmatch(cause):
        full_key = f"{path}.{unknown[1]}" if path else unknown[1]
        return f"unknown key {shown(full_key)}: {_key_advice(unknown[1], name)}"
    if missing := _MISSING_KEY.fullmatch(cause):
        return f"{path}.{missing[1]}: this key is required"
    if "`key` in" in str(error):
        return f"{path or 'the configuration'}: every key must be text"
    if path in _TABLE_LISTS and cause.endswith("got `object`"):
        return f"{path}: give a list of tables, as [[{path}]] does in a file"
    if cause.startswith(("Invalid enum", "Expected")) and ", got `" not in cause:
        return f"{path}: {_value_advice(_value_at(keys, path), dict(_all_keys())[name])}"
    return f"{path}: {cause[0].lower()}" + re.sub("`(.*?)`", _types_in_words, cause[1:])


def _types_in_words(match: re.Match[str]) -> str:
    names = match[1].replace(" | null", "").split(" | ")
    return " or ".join(_TYPE_NAMES.get(name, name) for name in names)


def _value_advice(value: object, annotation: list[Any]) -> str:
    """For a value of the right type that a `Meta` or a `Literal` refuses."""
    for part in annotation:
        if isinstance(part, msgspec.Meta):
            return f"{part.description}, got {shown(value)}"
    choices = [part for part in annotation if isinstance(part, str)]
    return f"unknown value {shown(value)}: {suggestion(value, choices)}"


def _key_advice(key: str, table: str) -> str:
    """A key that another table has may mean something else there, so a move is not always right."""
    known = [name.rpartition(".")[::2] for name, _ in _all_keys()]
    own = [known_key for home, known_key in known if home == table]
    homes = [home for home, known_key in known if known_key == key]
    if homes == [_REGISTRY]:
        if table in ("kafka", *_MONITOR_TABLES, "labels"):
            return (
                "the broker's settings go under [kafka.options], with the client's own names, and "
                f"a schema registry's go under [{_REGISTRY}]"
            )
    elif inner := [home for home in homes if home.startswith(f"{table}.")]:
        return f"it belongs {_place(inner[0])}"
    elif homes and table in _MONITOR_TABLES:
        likely = [home for home in homes if home in ("", "fields")] or homes
        return "it belongs " + " or ".join(map(_place, likely))
    advice = _ALTERNATIVES.get(table, {}).get(key)
    if home := [each for each in homes if each in _MONITOR_TABLES]:
        move = f"Only if you mean it for the whole monitor, put it {_place(home[0])}"
        return f"{advice or 'this table does not take it'}. {move}"
    return advice or suggestion(key, own)


def _place(table: str) -> str:
    if not table:
        return "at the top level (in a file, above the first [table])"
    return f"under [[{table}]]" if table in _TABLE_LISTS else f"under [{table}]"


def _all_keys(table: Any = Config, prefix: str = "") -> Iterator[tuple[str, list[Any]]]:
    """Every key's dotted name, with the types, choices and constraints in its annotation."""
    for key, parts in annotations_of(table).items():
        yield prefix + key, parts
        for part in parts:
            if isinstance(part, msgspec.StructMeta):
                yield from _all_keys(part, f"{prefix}{key}.")


def _value_at(keys: Any, path: str) -> Any:
    for step in re.findall(r"\w+", path):
        keys = keys[int(step) if step.isdigit() else step]
    return keys
