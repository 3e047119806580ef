"""`streamkpi init`: looks at a source, and writes a configuration to start from."""

import logging
import os
from pathlib import Path
from typing import Any

from streamkpi.cli.draft import Draft
from streamkpi.cli.terminal import start_logging, write_text
from streamkpi.config.loading import SECRET_OPTION, read_toml
from streamkpi.config.schema import STANDARD_INPUT
from streamkpi.connectors.sources import source_at
from streamkpi.errors import ConfigError, SourceError
from streamkpi.ingest.inference.schema import SchemaInference, provisional_config

log = logging.getLogger("streamkpi")


def write_start(
    address: str, keys: dict[str, Any], login: Path | None, output: Path | None
) -> None:
    start_logging(timed=False)
    if output and os.path.lexists(output):
        raise ConfigError(f"--output: {output} exists already")
    kafka = read_toml(login).get("kafka", {}) if login else {}
    keys = keys | {"kafka": kafka | {"start": "earliest"}}
    source = source_at(address, provisional_config(keys), until_end=True)
    look = SchemaInference(keys, {"predictions": source}, keep=bool)
    if not look.sample().size:
        raise SourceError(f"{look.sample().source} has no record to look at")
    home = output.absolute().parent if output else Path.cwd()
    draft = Draft(look, _as_seen_from(home, address), _without_secrets(kafka))
    write_text(draft.text(), output)
    if output:
        log.warning("Wrote %s. Check it, and then: streamkpi run %s", output, output)
    for question in draft.questions:
        log.warning("Still to settle: %s.", question)


def _as_seen_from(home: Path, address: str) -> str:
    if "://" in address or address == STANDARD_INPUT or Path(address).is_absolute():
        return address
    return os.path.relpath(Path.cwd().resolve() / address, home.resolve())


def _without_secrets(kafka: dict[str, Any]) -> dict[str, Any]:
    """The table [kafka], with a variable in place of each secret that is written out."""

    def hidden(key: str, value: Any) -> Any:
        if isinstance(value, dict):
            return {
                name: hidden(name if key == "options" else f"{key}_{name}", x)
                for name, x in value.items()
            }
        is_secret = SECRET_OPTION.search(key) or (
            "@" in str(value) and key.startswith("schema_registry")
        )
        variable = key.upper().replace(".", "_")
        return f"${{{variable}}}" if is_secret and "${" not in str(value) else value

    return {key: hidden(key, value) for key, value in kafka.items()}
