"""All that can be checked of a configuration without connecting to anything."""

from contextlib import closing
from pathlib import Path

from msgspec.structs import replace

from streamkpi.api.reference import load_reference
from streamkpi.config.schema import KAFKA_SCHEME, Config
from streamkpi.connectors.files.listing import files_at
from streamkpi.connectors.kafka.decoding import MessageDecoder
from streamkpi.connectors.notify.targets import notifiers_for
from streamkpi.connectors.sources import source_at
from streamkpi.errors import ConfigError, SourceError
from streamkpi.ingest.source import ReadRequest
from streamkpi.outputs.server.access import validated
from streamkpi.store.settings import check_order_of_fields
from streamkpi.store.store import Store


def require_sources(config: Config) -> None:
    for side in ("predictions", "labels"):
        if (table := getattr(config, side)) and not table.source:
            raise ConfigError(f"{side}.source is not set, so there are no {side} to read")


def check_runnable(config: Config) -> None:
    """Making each source and target refuses a wrong address, option or variable."""
    require_sources(config)
    for side, address in config.addresses().items():
        source_at(address, config, side, until_end=False)
        if config.table_of(side).descriptor and address.startswith(KAFKA_SCHEME):
            MessageDecoder(ReadRequest(config, {}, side), None, "")
    notifiers_for(config)
    if config.serve:
        validated(config.serve)
    if (state := Path(config.state or "")).is_dir() or not state.parent.is_dir():
        cause = "is a folder" if state.is_dir() else "is in a folder that does not exist"
        raise ConfigError(f"state: {state} {cause}")


def check_reference(config: Config) -> None:
    """Reads it into a temporary store. A monitor's own store may have a copy in its place."""
    source = config.reference.source if config.reference else None
    if source and (files_at(source) or not Path(config.state or "").exists()):
        with closing(Store(replace(config, state=None), writing=True)) as store:
            try:
                load_reference(store, None)
            except SourceError as error:
                raise ConfigError(error) from None


def check_store(config: Config) -> bool:
    """Whether it has a store, which it then fits. Raises StoreError if that cannot be read."""
    path = Path(config.state or "")
    if not (path.exists() and path.stat().st_size):
        return False
    with closing(Store(config, writing=False)) as store, store.transaction():
        check_order_of_fields(config, store.state, path)
    return True
