"""`streamkpi run`: one thread reads, while the main one shows progress and takes signals."""

import logging
from pathlib import Path

from streamkpi.api.monitor import Monitor
from streamkpi.cli.display import Display
from streamkpi.cli.stopping import Supervisor
from streamkpi.cli.terminal import require_usable, start_logging
from streamkpi.connectors.sources import configured_source
from streamkpi.monitor.config import STANDARD_INPUT, make_config, read_toml

log = logging.getLogger("streamkpi")


def run_monitor(toml: Path, *, until_end: bool, supervisor: Supervisor) -> None:
    start_logging(timed=True)
    keys = read_toml(toml)
    config = make_config(keys)
    source = configured_source(config, until_end=until_end)
    with Monitor(**keys) as monitor:
        log.info("Monitoring %s from %s into %s", config.name, source.name, config.state)
        display = Display(monitor, supervisor.wait)
        supervisor.start(lambda: monitor.consume(source))
        display.show()
    # Nothing can wake a read of standard input, and there is nothing to tidy up after it.
    supervisor.finish(patience=0.2 if config.predictions.source == STANDARD_INPUT else 5)
    display.log_line()
    log.info("Stopped after a last checkpoint")
    if monitor._status().read and not monitor._latest_windows(1) and not supervisor.interrupted:
        require_usable(monitor.query(), source.name)
