"""`streamkpi run`: one thread reads, while the main one shows progress and takes signals."""

import logging
from pathlib import Path

from streamkpi.api.monitor import Monitor
from streamkpi.cli.display import Display
from streamkpi.cli.stopping import Supervisor
from streamkpi.cli.terminal import require_usable, start_logging
from streamkpi.connectors.sources import configured_sources
from streamkpi.errors import ConfigError
from streamkpi.monitor.config import STANDARD_INPUT, make_config
from streamkpi.monitor.config_file import read_toml

log = logging.getLogger("streamkpi")


def run_monitor(toml: Path, *, until_end: bool, accept_gap: bool, supervisor: Supervisor) -> None:
    start_logging(timed=True)
    keys = read_toml(toml)
    config = make_config(keys)
    for side in ("predictions", "labels"):
        if (table := getattr(config, side)) and not table.source:
            raise ConfigError(f"{side}.source is not set, so there are no {side} to read")
    sources = configured_sources(config, until_end=until_end)
    names = " and ".join(source.name for source in sources.values())
    with Monitor(**keys) as monitor:
        log.info("Monitoring %s from %s into %s", config.name, names, config.state)
        if monitor.url:
            log.info("Serving %s at %s", config.name, monitor.url)
        if config.labels and not (config.labels.wait or config.retention):
            log.warning("labels.wait is not set, so every prediction waits in the state for ever.")
        display = Display(monitor, supervisor.wait)
        supervisor.start(lambda: monitor._run(sources, accept_gap=accept_gap))
        display.show()
    # Nothing can wake a read of standard input, and there is nothing to tidy up after it.
    addresses = config.predictions.source, config.labels and config.labels.source
    supervisor.finish(patience=0.2 if STANDARD_INPUT in addresses else 5)
    display.log_line()
    log.info("Stopped after a last checkpoint")
    status = monitor._status()
    # Labels alone are of use, since their predictions may come later.
    is_useless = status.rejected == status.read if config.labels else True
    if status.read and is_useless and not (monitor._latest_windows(1) or supervisor.interrupted):
        require_usable(monitor.query(), names)
