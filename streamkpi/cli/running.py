"""`streamkpi run`: one thread reads, while the main one shows progress and takes signals."""

import logging
from pathlib import Path

from streamkpi.api.monitor import Monitor
from streamkpi.cli.display import Display
from streamkpi.cli.stopping import Supervisor
from streamkpi.cli.terminal import start_logging
from streamkpi.connectors.sources import source_at
from streamkpi.errors import ConfigError, SourceError
from streamkpi.monitor.config import STANDARD_INPUT, make_config, read_toml

log = logging.getLogger("streamkpi")


def run_monitor(toml: Path, *, until_end: bool, supervisor: Supervisor) -> None:
    start_logging(timed=True)
    keys = read_toml(toml)
    config = make_config(keys)
    if not (address := config.predictions.source):
        raise ConfigError(f"{toml}: predictions.source is not set, so there is nothing to read")
    source = source_at(address, config, until_end=until_end)
    with Monitor(**keys) as monitor:
        log.info("Monitoring %s from %s into %s", config.name, source.name, config.state)
        display = Display(monitor, supervisor.wait)
        supervisor.start(lambda: monitor.consume(source))
        display.show()
    # Nothing can wake a read of standard input, and there is nothing to tidy up after it.
    supervisor.finish(patience=0.2 if address == STANDARD_INPUT else 5)
    display.log_line()
    log.info("Stopped after a last checkpoint")
    engine = monitor._engine
    if engine.records and engine.records == engine.rejected and not supervisor.interrupted:
        raise SourceError(
            f"no usable record in {source.name}: all {engine.records:,} were rejected"
        )
