"""`streamkpi serve`: the dashboard and the endpoints of a store, with a monitor or without."""

import logging
from pathlib import Path

from msgspec.structs import replace

from streamkpi.cli.stopping import Supervisor
from streamkpi.cli.terminal import start_logging
from streamkpi.errors import StoreError
from streamkpi.monitor.config_file import monitor_config
from streamkpi.monitor.serve_keys import ServeKeys
from streamkpi.monitor.store import Store
from streamkpi.outputs.server.guard import settled
from streamkpi.outputs.server.listening import Listener

log = logging.getLogger("streamkpi")


def serve_store(toml: Path, host: str | None, port: int | None, supervisor: Supervisor) -> None:
    start_logging(timed=True)
    config = monitor_config(toml)
    flags = {key: value for key, value in (("host", host), ("port", port)) if value is not None}
    keys = settled(replace(config.serve or ServeKeys(), **flags))
    try:
        Store(config, writing=False).close()
    except StoreError as error:
        log.warning("%s. Serving starts all the same.", error)
    listener = Listener(config, keys)
    log.info("Serving %s at %s", config.name, replace(keys, port=listener.port).url)
    supervisor.start(listener.run)
    supervisor.wait(None)
    supervisor.finish(patience=0)
