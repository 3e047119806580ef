"""All that can be checked of a configuration without connecting to anything."""

from contextlib import closing
from pathlib import Path

from streamkpi.config.schema import Config
from streamkpi.connectors.files.listing import files_at
from streamkpi.connectors.notify.targets import notifiers_for
from streamkpi.connectors.sources import source_at
from streamkpi.errors import ConfigError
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
    notifiers_for(config)
    if config.serve:
        validated(config.serve)
    reference = config.reference.source if config.reference else None
    if reference and not (files_at(reference) or Path(config.state or "").exists()):
        raise ConfigError(f"reference.source: no file matches {reference}")


def check_store(config: Config) -> bool:
    """Whether it has a store, which it then fits. Raises StoreError if that cannot be read."""
    path = Path(config.state or "")
    if not (path.exists() and path.stat().st_size):
        return False
    with closing(Store(config, writing=False)) as store, store.transaction():
        check_order_of_fields(config, store.state, path)
    return True
