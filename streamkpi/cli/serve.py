"""`streamkpi serve`: the dashboard and the endpoints of a store, with a monitor or without."""

import logging
from pathlib import Path

from msgspec.structs import replace

from streamkpi.cli.signals import Supervisor
from streamkpi.cli.terminal import start_logging
from streamkpi.config.loading import monitor_config
from streamkpi.config.serve import ServeConfig
from streamkpi.errors import StoreError
from streamkpi.outputs.server.access import settled
from streamkpi.outputs.server.listener import Listener
from streamkpi.store.store import Store

log = logging.getLogger("streamkpi")


def serve_store(toml: Path, host: str | None, port: int | None, supervisor: Supervisor) -> None:
    start_logging(timed=True)
    config = monitor_config(toml)
    flags = {key: value for key, value in (("host", host), ("port", port)) if value is not None}
    keys = settled(replace(config.serve or ServeConfig(), **flags))
    try:
        Store(config, writing=False).close()
    except StoreError as error:
        log.warning("%s. Serving starts all the same.", error)
    listener = Listener(config, keys)
    log.info("Serving %s at %s", config.name, replace(keys, port=listener.port).url)
    supervisor.start(listener.run)
    supervisor.wait(None)
    supervisor.finish(patience=0)
