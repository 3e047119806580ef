"""Finds the reference data that a configuration names, or that a caller passes."""

import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from streamkpi.connectors.files.listing import files_at
from streamkpi.connectors.files.reader import name_of
from streamkpi.connectors.memory import RecordSource
from streamkpi.connectors.sources import as_source
from streamkpi.engine.reference import check_pinned, pin_reference, release_reference
from streamkpi.errors import ConfigError
from streamkpi.ingest.source import Source
from streamkpi.state.baselines import PINS, REFERENCE_OWNER
from streamkpi.store.store import Store

log = logging.getLogger("streamkpi")


def take_reference(configuration: dict[str, Any]) -> Any:
    """Makes `reference` a table of keys. Returns its records, unless they are in a file."""
    if (given := configuration.get("reference")) is None:
        return None
    table = configuration["reference"] = (
        dict(given) if isinstance(given, Mapping) else {"source": given}
    )
    if isinstance(records := table.pop("source", None), str | os.PathLike):
        table["source"], records = os.fspath(records), None
    return records


def load_reference(store: Store, records: Any = None) -> None:
    if not (reference := store.config.reference):
        release_reference(store)
        return
    with store.transaction():
        pinned = store.state.read(PINS).get(REFERENCE_OWNER)
    if records is None and (address := reference.source):
        is_pinned = pinned and Path(pinned.source or "").name == Path(name_of(address)).name
        if is_pinned and not files_at(address):
            check_pinned(store)
            log.info("The reference %s is gone, so its pinned copy serves.", address)
            return
        records = address
    if records is not None:
        source = as_source(records, store.config)
        if isinstance(source, Source) and source.waits_for_more:
            raise ConfigError(f"reference: it needs an end, and {source.name} waits for more")
        pin_reference(store, source if isinstance(source, Source) else RecordSource(source))
    elif not pinned:
        raise ConfigError("reference.source is not set, so there is no reference to read")
    else:
        check_pinned(store)
