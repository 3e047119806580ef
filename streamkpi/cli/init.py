"""`streamkpi init`: samples a source, and writes a configuration to start from."""

import logging
import os
from pathlib import Path
from typing import Annotated

import typer

from streamkpi.cli.flags import K, Levels, Text, Texts, keys_of, option
from streamkpi.errors import ConfigError, SourceError

log = logging.getLogger("streamkpi")


def init(
    context: typer.Context,
    source: Annotated[
        str, typer.Argument(metavar="SOURCE", help="A file, a glob or kafka://HOST:PORT/TOPIC.")
    ],
    task: Annotated[
        Text, option("TASK", "The kind of model, such as multiclass, if it cannot be inferred.")
    ] = None,
    k: K = None,
    levels: Levels = None,
    where: Annotated[
        Texts, option("FIELD=VALUE", "Select one model in a source that several share. Repeatable.")
    ] = None,
    labels: Annotated[
        Text,
        option("SOURCE", "A separate file or topic of labels, joined to the predictions by id."),
    ] = None,
    config: Annotated[
        Path | None, option("TOML", "A configuration whose [kafka] table has the broker's login.")
    ] = None,
    output: Annotated[
        Path | None, option("PATH", "Write to this new file instead of standard output.")
    ] = None,
) -> None:
    """Write a starting configuration for a file or a topic.

    The task and the fields are inferred from the first records. Anything that cannot be inferred
    is written as "?", for you to fill in.
    """
    from streamkpi.cli.starter_config import StarterConfig
    from streamkpi.cli.terminal import start_logging, write_text
    from streamkpi.config.loading import read_toml
    from streamkpi.connectors.sources import source_at
    from streamkpi.ingest.inference.schema import SchemaInference, provisional_config
    from streamkpi.ingest.source import Side, Source

    start_logging(timed=False)
    if output and os.path.lexists(output):
        raise ConfigError(f"--output: {output} exists already")
    kafka = read_toml(config).get("kafka", {}) if config else {}
    keys = {"kafka": kafka | {"start": "earliest"}} | keys_of(context)
    reader = source_at(source, provisional_config(keys), until_end=True)
    sources: dict[Side, Source] = {"predictions": reader}
    if labels:
        sources["labels"] = source_at(labels, provisional_config(keys), "labels", until_end=True)
    inference = SchemaInference(keys, sources, keep=bool)
    if not inference.sample().size:
        matching = f" with {' and '.join(where)} among its first records" if where else ""
        raise SourceError(f"{reader.name} has no record{matching}")
    folder = output.absolute().parent if output else Path.cwd()
    address, label_address = _seen_from(folder, source), labels and _seen_from(folder, labels)
    starter = StarterConfig(inference, address, kafka, label_address)
    write_text(starter.text(), output)
    if output:
        log.warning("Wrote %s. Check it, and then: streamkpi run %s", output, output)
    for question in starter.questions:
        log.warning("Still to decide: %s.", question)


def _seen_from(folder: Path, address: str) -> str:
    """A configuration's paths are relative to its own folder."""
    from streamkpi.config.schema import STANDARD_INPUT

    if "://" in address or address == STANDARD_INPUT or Path(address).is_absolute():
        return address
    return os.path.relpath(Path.cwd().resolve() / address, folder.resolve())
