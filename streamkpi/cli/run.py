"""`streamkpi run`: one thread reads, while the main one shows progress and takes signals."""

import logging
from typing import Annotated

import typer

from streamkpi.cli.flags import Text, Toml, option
from streamkpi.cli.signals import Supervisor
from streamkpi.errors import ConfigError

log = logging.getLogger("streamkpi")


def run(
    toml: Toml,
    until_end: Annotated[
        bool, typer.Option("--until-end", help="Stop once the sources are drained.")
    ] = False,
    accept_gap: Annotated[
        bool,
        typer.Option("--accept-gap", help="Pass over records that are lost, and record the gap."),
    ] = False,
    spark: Annotated[
        Text, option("MASTER", "Read and count on Spark: local[*], yarn, spark://...")
    ] = None,
) -> None:
    """Monitor a topic or files until stopped. A restart carries on."""
    supervisor = Supervisor()
    from streamkpi.api.monitor import Monitor
    from streamkpi.cli.display import Display
    from streamkpi.cli.terminal import require_usable, start_logging
    from streamkpi.config.loading import read_toml
    from streamkpi.config.schema import KAFKA_SCHEME, STANDARD_INPUT
    from streamkpi.config.validation import make_config
    from streamkpi.connectors.files.reader import name_of
    from streamkpi.connectors.sources import source_at

    start_logging(timed=True)
    keys = read_toml(toml)
    config = make_config(keys)
    for side in ("predictions", "labels"):
        if (table := getattr(config, side)) and not table.source:
            raise ConfigError(f"{side}.source is not set, so there are no {side} to read")
    # Making each source refuses a wrong address or option before a store is created.
    names = " and ".join(
        name_of(address)
        if spark and not (address.startswith(KAFKA_SCHEME) or config.table_of(side).query)
        else source_at(address, config, side, until_end=False).name
        for side, address in config.addresses().items()
    )
    if spark is not None:
        from streamkpi.connectors.spark.monitor import SparkMonitor
    with Monitor(**keys) if spark is None else SparkMonitor(spark, **keys) as monitor:
        log.info("Monitoring %s from %s into %s", config.name, names, config.state)
        if monitor.url:
            log.info("Serving %s at %s", config.name, monitor.url)
        if config.labels and not (config.labels.wait or config.retention):
            log.warning("labels.wait is not set, so every prediction waits in the state for ever.")
        display = Display(monitor, supervisor.wait)
        supervisor.start(lambda: monitor.run(until_end=until_end, accept_gap=accept_gap))
        display.show()
    # Nothing can wake a read of standard input, and there is nothing to tidy up after it.
    supervisor.finish(timeout=0.2 if STANDARD_INPUT in config.addresses().values() else 5)
    display.log_line()
    log.info("Stopped after a last checkpoint")
    status = monitor.progress()
    # With a join, a run that read only labels succeeds: their predictions may come later.
    may_be_empty = not config.labels or status.rejected == status.read
    if status.read and may_be_empty and not (monitor.latest_windows(1) or supervisor.interrupted):
        require_usable(monitor.query(), names)
