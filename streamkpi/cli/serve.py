"""`streamkpi serve`: the dashboards and the endpoints of stores, with monitors or without."""

import logging
import os
from typing import Annotated

from streamkpi.cli import flags
from streamkpi.cli.flags import Text, Tomls, option
from streamkpi.cli.signals import Supervisor
from streamkpi.errors import ConfigError, StoreError, counted, printable

log = logging.getLogger("streamkpi")


def serve(
    paths: Tomls,
    host: Annotated[
        Text, option("ADDRESS", "The address to listen on. Default: 127.0.0.1.")
    ] = None,
    port: flags.Port = None,
) -> None:
    """Serve the dashboard and Prometheus metrics until stopped.

    It reads the monitors' stores, whether the monitors are running or not. --host and --port
    override the keys under [serve].
    """
    supervisor = Supervisor()
    from msgspec.structs import replace

    from streamkpi.cli.terminal import start_logging
    from streamkpi.config.fleet import fleet_serve, load_fleet, with_fleet_links
    from streamkpi.config.serve import ServeConfig
    from streamkpi.outputs.server.access import validated
    from streamkpi.outputs.server.app import App
    from streamkpi.outputs.server.listener import Listener
    from streamkpi.store.store import Store

    start_logging(timed=True)
    fleet = with_fleet_links(list(load_fleet(paths).values()))
    served = [config for config in fleet if config.serve or len(fleet) == 1]
    if not served:
        raise ConfigError(
            f"serve: none of the {len(fleet)} models has a [serve] table, and in a fleet only "
            "those that have one are served. Add it to them, or to a file that they extend"
        )
    given = {key: value for key, value in (("host", host), ("port", port)) if value is not None}
    keys = validated(replace(fleet_serve(served) or ServeConfig(), **given))
    if left_out := [printable(config.name) for config in fleet if config not in served]:
        log.info("Not served, for lack of a [serve] table: %s", ", ".join(left_out))
    for config in served:
        try:
            Store(config, writing=False).close()
        except Exception as error:
            if len(served) == 1 and not isinstance(error, StoreError):
                raise  # in a fleet, a store that does not fit is that model's fault alone
            log.warning("%s. Serving starts all the same.", error)
    listener = Listener(App(served, keys), keys)
    what = served[0].name if len(served) == 1 else counted(len(served), "model")
    log.info("Serving %s at %s", what, replace(keys, port=listener.port).url)
    supervisor.start(listener.run)
    supervisor.wait(None)
    supervisor.finish(timeout=0)
    # Nothing is left to save, and Python's shutdown would abort on a request that is inside Arrow.
    logging.shutdown()
    os._exit(0)
