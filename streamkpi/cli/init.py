"""`streamkpi init`: samples a source, and writes a configuration to start from."""

import logging
import os
from pathlib import Path
from typing import Annotated

import typer

from streamkpi.cli.flags import Text, option
from streamkpi.errors import ConfigError, SourceError

log = logging.getLogger("streamkpi")


def init(
    source: Annotated[
        str, typer.Argument(metavar="SOURCE", help="A file, a glob or kafka://HOST:PORT/TOPIC.")
    ],
    task: Annotated[Text, option("TASK", "The task, where more than one fits.")] = None,
    config: Annotated[Path | None, option("TOML", "A file whose [kafka] has the login.")] = None,
    output: Annotated[Path | None, option("PATH", "Write to this new file.")] = None,
) -> None:
    """Look at a file or a topic, and write a configuration to start from."""
    from streamkpi.cli.starter_config import StarterConfig
    from streamkpi.cli.terminal import start_logging, write_text
    from streamkpi.config.loading import read_toml
    from streamkpi.config.schema import STANDARD_INPUT
    from streamkpi.connectors.sources import source_at
    from streamkpi.ingest.inference.schema import SchemaInference, provisional_config

    start_logging(timed=False)
    if output and os.path.lexists(output):
        raise ConfigError(f"--output: {output} exists already")
    kafka = read_toml(config).get("kafka", {}) if config else {}
    keys = {"kafka": kafka | {"start": "earliest"}} | ({} if task is None else {"task": task})
    reader = source_at(source, provisional_config(keys), until_end=True)
    inference = SchemaInference(keys, {"predictions": reader}, keep=bool)
    if not inference.sample().size:
        raise SourceError(f"{reader.name} has no record to look at")
    if not ("://" in source or source == STANDARD_INPUT or Path(source).is_absolute()):
        # A configuration's paths are relative to its own folder.
        folder = output.absolute().parent if output else Path.cwd()
        source = os.path.relpath(Path.cwd().resolve() / source, folder.resolve())
    starter = StarterConfig(inference, source, kafka)
    write_text(starter.text(), output)
    if output:
        log.warning("Wrote %s. Check it, and then: streamkpi run %s", output, output)
    for question in starter.questions:
        log.warning("Still to settle: %s.", question)
