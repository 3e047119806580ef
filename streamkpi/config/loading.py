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
_TABLES_WITH_SECRETS = ("kafka", "spark", "notify", "serve")
_RELATIVE_SQLITE = re.compile(r"(sqlite(?:\+\w+)?:///)([^/$].*)")
_VARIABLE = re.compile(r"\$\{(\w+)\}")
_VARIABLE_OR_ESCAPE = re.compile(rf"{_VARIABLE.pattern}|\$\$\{{")


def read_toml(path: str | os.PathLike[str]) -> dict[str, Any]:
    """A file's keys, with variables filled in and relative paths resolved from its folder."""
    file = Path(path)
    try:
        keys = tomllib.loads(file.read_text(encoding="utf-8-sig"))
        # Secrets are filled in on connecting, so that `query` works without them.
        for key, value in keys.items():
            source = value.get("source") if isinstance(value, dict) else None
            kept = {"source": source} if isinstance(source, str) and is_database(source) else {}
            if kept:
                keys[key] = expand(value | {"source": ""}, key) | kept
            elif key not in _TABLES_WITH_SECRETS:
                keys[key] = expand(value, key)
            elif key == "serve" and isinstance(value, dict) and "public_url" in value:
                value["public_url"] = expand(value["public_url"], "serve.public_url")
        return _resolve_paths(file, keys)
    except OSError as error:
        raise ConfigError(f"cannot read {file}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{file}: {error}") from None


def monitor_config(path: str | os.PathLike[str]) -> Config:
    return with_window(make_config(read_toml(path)))


def _resolve_paths(file: Path, keys: dict[str, Any]) -> dict[str, Any]:
    config, folder = make_config(keys), file.absolute().parent

    def resolved(path: str) -> str:
        return str(folder / _expand_home(path))

    keys.setdefault("name", file.stem)
    keys["state"] = resolved(config.state or f"{file.stem}.db")
    for side in ("predictions", "labels", "reference"):
        source = keys.get(side, {}).get("source")
        if source and source != STANDARD_INPUT and "://" not in source:
            pattern = _expand_home(source)
            literal = (folder / pattern).exists()
            keys[side]["source"] = str((folder if literal else glob.escape(str(folder))) / pattern)
        elif source and (database := _RELATIVE_SQLITE.fullmatch(source)):
            keys[side]["source"] = database[1] + quote(f"{folder}/") + database[2]
        if descriptor := keys.get(side, {}).get("descriptor"):
            keys[side]["descriptor"] = resolved(descriptor)
    checkpoint = expand(config.spark.checkpoint, "spark.checkpoint")
    if checkpoint:
        keys["spark"]["checkpoint"] = checkpoint if "://" in checkpoint else resolved(checkpoint)
    if options := flattened(config.kafka.options):
        keys["kafka"]["options"] = options
    for option in KAFKA_FILE_OPTIONS:
        value = options.get(option)
        if isinstance(value, str) and value != "probe" and not _VARIABLE.match(value):
            options[option] = resolved(value)
    for option in options.keys() & KAFKA_TOKEN_PROVIDERS:
        module, colon, attribute = str(options[option]).partition(":")
        if (folder / f"{module}.py").is_file():
            options[option] = f"{folder / module}.py{colon}{attribute}"
    for key in REGISTRY_FILES:
        path = getattr(config.kafka.schema_registry, key, None)
        if path and not _VARIABLE.match(path):
            keys["kafka"]["schema_registry"][key] = resolved(path)
    return keys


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
