"""`streamkpi serve`: the dashboard and the endpoints of a store, with a monitor or without."""

import logging
import os
from typing import Annotated

from streamkpi.cli import flags
from streamkpi.cli.flags import Text, option
from streamkpi.cli.signals import Supervisor
from streamkpi.errors import StoreError

log = logging.getLogger("streamkpi")


def serve(
    toml: flags.Toml,
    host: Annotated[Text, option("ADDRESS", "In place of serve.host (127.0.0.1).")] = None,
    port: flags.Port = None,
) -> None:
    """Serve a monitor's dashboard and /metrics from its store, until stopped."""
    supervisor = Supervisor()
    from msgspec.structs import replace

    from streamkpi.cli.terminal import start_logging
    from streamkpi.config.loading import monitor_config
    from streamkpi.config.serve import ServeConfig
    from streamkpi.outputs.server.access import validated
    from streamkpi.outputs.server.app import App
    from streamkpi.outputs.server.listener import Listener
    from streamkpi.store.store import Store

    start_logging(timed=True)
    config = monitor_config(toml)
    given = {key: value for key, value in (("host", host), ("port", port)) if value is not None}
    keys = validated(replace(config.serve or ServeConfig(), **given))
    try:
        Store(config, writing=False).close()
    except StoreError as error:
        log.warning("%s. Serving starts all the same.", error)
    listener = Listener(App(config, keys), keys)
    log.info("Serving %s at %s", config.name, replace(keys, port=listener.port).url)
    supervisor.start(listener.run)
    supervisor.wait(None)
    supervisor.finish(timeout=0)
    # Nothing is left to save, and Python's shutdown would abort on a request that is inside Arrow.
    logging.shutdown()
    os._exit(0)
