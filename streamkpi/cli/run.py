"""`streamkpi run`: one thread reads, while the main one shows progress and takes signals."""

import logging
from pathlib import Path
from typing import Any

from streamkpi.api.monitor import Monitor
from streamkpi.cli.display import Display
from streamkpi.cli.signals import Supervisor
from streamkpi.cli.terminal import require_usable, start_logging
from streamkpi.config.loading import read_toml
from streamkpi.config.schema import KAFKA_SCHEME, STANDARD_INPUT, Config
from streamkpi.config.validation import make_config
from streamkpi.connectors.files.reader import name_of
from streamkpi.connectors.sources import source_at
from streamkpi.errors import ConfigError

log = logging.getLogger("streamkpi")


def run_monitor(
    toml: Path, *, until_end: bool, accept_gap: bool, spark: str | None, supervisor: Supervisor
) -> None:
    start_logging(timed=True)
    keys = read_toml(toml)
    config = make_config(keys)
    for side in ("predictions", "labels"):
        if (table := getattr(config, side)) and not table.source:
            raise ConfigError(f"{side}.source is not set, so there are no {side} to read")
    addresses = config.addresses().values()
    names = " and ".join(_name_of(address, config, on_spark=bool(spark)) for address in addresses)
    with _open(keys, spark) as monitor:
        log.info("Monitoring %s from %s into %s", config.name, names, config.state)
        if monitor.url:
            log.info("Serving %s at %s", config.name, monitor.url)
        if config.labels and not (config.labels.wait or config.retention):
            log.warning("labels.wait is not set, so every prediction waits in the state for ever.")
        display = Display(monitor, supervisor.wait)
        supervisor.start(lambda: monitor.run(until_end=until_end, accept_gap=accept_gap))
        display.show()
    # Nothing can wake a read of standard input, and there is nothing to tidy up after it.
    supervisor.finish(patience=0.2 if STANDARD_INPUT in addresses else 5)
    display.log_line()
    log.info("Stopped after a last checkpoint")
    status = monitor.progress()
    # Labels alone are of use, since their predictions may come later.
    is_useless = status.rejected == status.read if config.labels else True
    if status.read and is_useless and not (monitor.latest_windows(1) or supervisor.interrupted):
        require_usable(monitor.query(), names)


def _name_of(address: str, config: Config, *, on_spark: bool) -> str:
    """A wrong address or option is refused here, before a state is made."""
    if on_spark and not address.startswith(KAFKA_SCHEME):
        return name_of(address)
    return source_at(address, config, until_end=False).name


def _open(keys: dict[str, Any], spark: str | None) -> Monitor:
    if spark is None:
        return Monitor(**keys)
    from streamkpi.connectors.spark.monitor import SparkMonitor

    return SparkMonitor(spark, **keys)
