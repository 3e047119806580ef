"""Reads a configuration from a TOML file, with its paths and environment variables."""

import glob
import os
import re
import tomllib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote

from streamkpi.config.schema import (
    KAFKA_FILE_OPTIONS,
    KAFKA_TOKEN_PROVIDERS,
    REGISTRY_FILES,
    STANDARD_INPUT,
    Config,
    is_database,
)
from streamkpi.config.validation import make_config, with_window
from streamkpi.errors import ConfigError, shown

SECRET_OPTION = re.compile(r"password|secret|passphrase|key\.pem|oauthbearer\.config|token$")
_OWN_KEYS = ("name", "state", "instance")  # they tell monitors apart, so none is inherited
_TABLES_WITH_SECRETS = ("kafka", "spark", "notify", "serve")
_RELATIVE_SQLITE = re.compile(r"(sqlite(?:\+\w+)?:///)([^/$].*)")
_VARIABLE = re.compile(r"\$\{(\w+)\}")
_VARIABLE_OR_ESCAPE = re.compile(rf"{_VARIABLE.pattern}|\$\$\{{")


def read_toml(path: str | os.PathLike[str]) -> dict[str, Any]:
    """A file's keys, over those of the file that it extends.

    Variables are filled in, and each relative path is resolved from the folder of its own file.
    """
    file = Path(path)
    keys = _read_with_parents(file, [])
    try:
        config = make_config(keys)
    except ValueError as error:
        raise ConfigError(f"{file}: {error}") from None
    keys.setdefault("name", file.stem)
    return keys | {"state": config.state or str(file.absolute().parent / f"{file.stem}.db")}


def _read_with_parents(file: Path, children: list[Path]) -> dict[str, Any]:
    try:
        keys = _with_variables(tomllib.loads(file.read_text(encoding="utf-8-sig")))
        parent, folder = keys.pop("extends", None), file.absolute().parent
        _resolve_paths(folder, keys)
        if parent is None:
            return keys
        if not (isinstance(parent, str) and parent):
            raise ConfigError("extends: give the path of one TOML file")
        chain, parent = [*children, file.resolve()], file.parent / _expand_home(parent)
        if parent.resolve() in chain:
            raise ConfigError(f"extends: {parent} leads back to this file")
        inherited = _read_with_parents(parent, chain)
        return _merged({key: x for key, x in inherited.items() if key not in _OWN_KEYS}, keys)
    except OSError as error:
        raise ConfigError(f"cannot read {file}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{file}: {error}") from None


def _merged(inherited: dict[str, Any], own: dict[str, Any]) -> dict[str, Any]:
    """Tables merge key by key. Any other value replaces the inherited one."""
    merged = inherited | own
    for key in inherited.keys() & own.keys():
        if isinstance(inherited[key], dict) and isinstance(own[key], dict):
            merged[key] = _merged(inherited[key], own[key])
    return merged


def _with_variables(keys: dict[str, Any]) -> dict[str, Any]:
    """Secrets are filled in on connecting, so that `query` works without them."""
    for key, value in keys.items():
        source = value.get("source") if isinstance(value, dict) else None
        kept = {"source": source} if isinstance(source, str) and is_database(source) else {}
        if kept:
            keys[key] = expand(value | {"source": ""}, key) | kept
        elif key not in _TABLES_WITH_SECRETS:
            keys[key] = expand(value, key)
        elif key == "serve" and isinstance(value, dict) and "public_url" in value:
            value["public_url"] = expand(value["public_url"], "serve.public_url")
    return keys


def monitor_config(path: str | os.PathLike[str]) -> Config:
    return with_window(make_config(read_toml(path)))


def _resolve_paths(folder: Path, keys: dict[str, Any]) -> None:
    """The keys are not validated yet, so a value of the wrong type is left as it is."""

    def resolve(table: dict[str, Any], *names: str) -> None:
        for name in names:
            if (path := _text(table, name)) and not _VARIABLE.match(path):
                table[name] = str(folder / _expand_home(path))

    resolve(keys, "state")
    for table in (_table(keys, side) for side in ("predictions", "labels", "reference")):
        source = _text(table, "source")
        if source and source != STANDARD_INPUT and "://" not in source:
            pattern = _expand_home(source)
            literal = (folder / pattern).exists()
            table["source"] = str((folder if literal else glob.escape(str(folder))) / pattern)
        elif database := _RELATIVE_SQLITE.fullmatch(source):
            table["source"] = database[1] + quote(f"{folder}/") + database[2]
        resolve(table, "descriptor")
    spark, kafka = _table(keys, "spark"), _table(keys, "kafka")
    if checkpoint := expand(_text(spark, "checkpoint"), "spark.checkpoint"):
        spark["checkpoint"] = checkpoint
        resolve(spark, *["checkpoint"] * ("://" not in checkpoint))
    if options := flattened(_table(kafka, "options")):
        kafka["options"] = options
    resolve(options, *(name for name in KAFKA_FILE_OPTIONS if options.get(name) != "probe"))
    for option in options.keys() & KAFKA_TOKEN_PROVIDERS:
        module, colon, attribute = str(options[option]).partition(":")
        if (folder / f"{module}.py").is_file():
            options[option] = f"{folder / module}.py{colon}{attribute}"
    resolve(_table(kafka, "schema_registry"), *REGISTRY_FILES)


def _table(keys: dict[str, Any], name: str) -> dict[str, Any]:
    return table if isinstance(table := keys.get(name), dict) else {}


def _text(keys: dict[str, Any], name: str) -> str:
    return text if isinstance(text := keys.get(name), str) else ""


def expand(value: Any, place: str, escape: Callable[[str], str] = str) -> Any:
    """Fills in each ${NAME} from the environment. $${ stands for a plain ${."""

    def lookup(match: re.Match[str]) -> str:
        if not match[1]:
            return "${"
        if match[1] not in os.environ:
            raise ConfigError(f"{place}: the environment variable {match[1]} is not set")
        return escape(os.environ[match[1]])

    if isinstance(value, dict):
        return {key: expand(child, f"{place}.{key}") for key, child in value.items()}
    if isinstance(value, list):
        return [expand(child, place) for child in value]
    return _VARIABLE_OR_ESCAPE.sub(lookup, value) if isinstance(value, str) else value


def flattened(options: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Restores dotted keys such as ssl.ca.location, which TOML reads as nested tables."""
    flat: dict[str, Any] = {}
    for key, value in options.items():
        is_table = isinstance(value, dict)
        flat |= flattened(value, f"{prefix}{key}.") if is_table else {f"{prefix}{key}": value}
    return flat


def _expand_home(path: str) -> Path:
    try:
        return Path(path).expanduser()
    except RuntimeError:
        raise ConfigError(f"{shown(path)}: no such home folder") from None
