"""Chooses the connector for whatever a user names or passes."""

import os
from collections.abc import Iterable, Mapping

from streamkpi.config.schema import KAFKA_SCHEME, Config, is_database
from streamkpi.connectors.files import FileSource
from streamkpi.connectors.formats.tables import FrameSource
from streamkpi.errors import ConfigError
from streamkpi.ingest.source import Side, Source


def source_at(
    address: str, config: Config, side: Side = "predictions", *, until_end: bool
) -> Source:
    if address.startswith(KAFKA_SCHEME):
        from streamkpi.connectors.kafka.source import KafkaSource, options_of

        return KafkaSource(address, until_end=until_end, **options_of(config))
    table = config.table_of(side)
    if is_database(address) or ("://" in address and table.query):
        from streamkpi.connectors.sql.source import SqlSource

        if not table.query:
            raise ConfigError(f"{side}.query: give the SELECT statement to read the database with")
        return SqlSource(address, table.query, table.cursor, side, until_end=until_end)
    if "://" in address:
        scheme = address.partition("://")[0]
        raise ConfigError(f"cannot read {scheme}://: give {KAFKA_SCHEME}, a database, a path or -")
    return FileSource(address, follow=not until_end)


def configured_sources(config: Config, *, until_end: bool) -> dict[Side, Source]:
    if not (addresses := config.addresses()):
        raise ConfigError("predictions.source is not set, so there is nothing to read")
    return {
        side: source_at(at, config, side, until_end=until_end) for side, at in addresses.items()
    }


def as_source(
    records: object, config: Config, side: Side = "predictions"
) -> Source | Iterable[object]:
    if isinstance(records, str | os.PathLike):
        return source_at(os.fspath(records), config, side, until_end=True)
    if FrameSource.accepts(records):
        return FrameSource(records)
    if isinstance(records, Mapping) or not isinstance(records, Source | Iterable):
        raise TypeError(
            "expected a path, a table, a source or an iterable of records, "
            f"got {type(records).__name__}"
        )
    return records
