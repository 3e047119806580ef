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
_TABLE_LISTS = ("alerts", "notify", "metrics")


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
    if "`key` in" in str(error):
        return f"{path or 'the configuration'}: every key must be text"
    if path in _TABLE_LISTS and cause.endswith("got `object`"):
        return f"{path}: give a list of tables, as [[{path}]] does in a file"
    if cause.startswith(("Invalid enum", "Expected")) and ", got `" not in cause:
        return f"{path}: {_value_advice(_value_at(keys, path), dict(_all_keys())[name])}"
    return f"{path}: {cause[0].lower()}{cause[1:]}".replace(" | null", "").replace("`", "")


def _value_advice(value: object, annotation: list[Any]) -> str:
    """For a value of the right type that a `Meta` or a `Literal` refuses."""
    for part in annotation:
        if isinstance(part, msgspec.Meta):
            return f"{part.description}, got {shown(value)}"
    choices = [part for part in annotation if isinstance(part, str)]
    return f"unknown value {shown(value)}: {suggestion(value, choices)}"


def _key_advice(key: str, table: str) -> str:
    known = [name.rpartition(".")[::2] for name, _ in _all_keys()]
    homes = [home for home, known_key in known if known_key == key]
    if not homes:
        return suggestion(key, [known_key for home, known_key in known if home == table])
    # A key that a table inside this one has, such as labels.fields.id, most likely belongs there.
    home = next((each for each in homes if each.startswith(f"{table}.")), homes[0])
    heading = f"[[{home}]]" if home in _TABLE_LISTS else f"[{home}]"
    return f"it belongs under {heading}" if home else "it belongs at the top"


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
